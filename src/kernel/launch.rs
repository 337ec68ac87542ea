//! Kernels, and launching them.

use super::args::{Arg, Dim3, Parameter};
use super::signature::Kind;
use super::variables::Code;
use crate::base::access::Access;
use crate::base::slot::{Borrowed, Slot};
use crate::context::{Context, Shared};
use crate::driver::context::{Attribute as DeviceAttribute, RawContext, device_attribute};
use crate::driver::kernel::{Attribute, RawFunction};
use crate::error::{CudaError, Result, bail};
use crate::memory::{Handle, ordering, ordering::Uses};
use crate::stream::{self, Mode, capture};
use parking_lot::Mutex;
use smallvec::SmallVec;
use std::{fmt, sync::Arc};

const MAX_GRID: [i64; 3] = [i32::MAX as i64, 65_535, 65_535];
const MAX_BLOCK: [i64; 3] = [1024, 1024, 64];

/// A GPU function.
pub struct Kernel {
    function: Slot<Function>,
    name: String,
    parameters: Vec<Parameter>,
    is_cooperative: bool,
}

struct Function {
    context: Arc<Shared>,
    code: Arc<Code>,
    symbol: String,
    raw: RawFunction,
    max_threads: i64,
    /// The dynamic shared memory that it may have without asking for more.
    default_shared: usize,
    asked_for_more: Mutex<bool>,
}

impl Kernel {
    pub(super) fn new(context: Arc<Shared>, code: Arc<Code>, symbol: String, name: &str) -> Result<Self> {
        let _active = context.core.activate()?;
        let raw = code.loaded.function(&symbol)?;
        let outline = code.loaded.outline.as_ref().and_then(|outline| outline.kernels.get(&symbol));
        let is_cooperative = outline.is_some_and(|outline| outline.has_grid_barrier);
        let kinds = outline.map(|outline| &outline.parameters);
        let sizes = raw.parameter_sizes(kinds.map(Vec::len))?;
        let kinds = kinds.filter(|kinds| kinds.len() == sizes.len());
        let parameter = |(index, size)| Parameter { size, kind: kinds.map_or(Kind::Unknown, |kinds| kinds[index]) };
        let parameters = sizes.into_iter().enumerate().map(parameter).collect();
        let max_threads = raw.attribute(Attribute::CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?.into();
        let default_shared = raw.attribute(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)? as usize;
        let function =
            Function { context, code, symbol, raw, max_threads, default_shared, asked_for_more: Mutex::new(false) };
        Ok(Self { function: Slot::new("kernel", function), name: name.into(), parameters, is_cooperative })
    }

    /// The name that it was found by.
    pub fn name(&self) -> String {
        self.name.clone()
    }

    /// The size in bytes of each parameter.
    pub fn parameter_sizes(&self) -> Vec<usize> {
        self.parameters.iter().map(|parameter| parameter.size).collect()
    }

    /// The raw `CUfunction`.
    pub fn handle(&self) -> Result<usize> {
        let function = self.function.borrow()?;
        function.context.core.check().map(|()| function.raw.address())
    }

    /// Its context.
    pub fn context(&self) -> Result<Arc<Context>> {
        Ok(Arc::new(Context::of(self.function.borrow()?.context.clone())))
    }

    /// Whether all the blocks of a launch run at once, as `grid.sync()` needs. That is seen in source and in PTX.
    pub fn is_cooperative(&self) -> bool {
        self.is_cooperative
    }

    /// The same kernel with cooperative launches, for a cubin's, in which a grid-wide barrier cannot be seen.
    pub fn cooperative(&self) -> Result<Arc<Self>> {
        let Function { context, code, symbol, .. } = &*self.function.borrow()?;
        let kernel = Self::new(context.clone(), code.clone(), symbol.clone(), &self.name)?;
        Ok(Arc::new(Self { is_cooperative: true, ..kernel }))
    }

    /// How many blocks of this size the GPU can run at once, which is the most that a cooperative launch may have.
    pub fn max_active_blocks(&self, block_threads: i32, shared_bytes: i32) -> Result<i32> {
        let function = self.function.borrow()?;
        let block = self.extent("block", block_threads.into(), 1, MAX_BLOCK, function.max_threads)?;
        let Ok(shared_bytes) = usize::try_from(shared_bytes) else {
            bail!(InvalidArgument, "shared_bytes cannot be negative, but is {shared_bytes}");
        };
        let _active = function.context.core.activate()?;
        if shared_bytes > function.default_shared {
            self.allow_shared(&function, shared_bytes)?;
        }
        function.max_active_blocks(block, shared_bytes)
    }

    /// Why one of `arguments`, which a launch would accept, may still not be what the kernel takes.
    pub fn doubt_about(&self, arguments: &[Arg]) -> Option<String> {
        let mut pairs = (1..).zip(arguments.iter().zip(&self.parameters));
        pairs.find_map(|(position, (argument, parameter))| parameter.doubt(&self.name, position, argument))
    }

    /// Checks `arguments` against its parameters, and enqueues it on the current stream. An empty grid does nothing.
    ///
    /// # Safety
    /// The kernel touches only the memory that it is given, within bounds, and does not write to read-only views.
    #[inline]
    pub unsafe fn launch(&self, grid: impl Into<Dim3>, block: impl Into<Dim3>, arguments: &[Arg]) -> Result<()> {
        // SAFETY: the caller's word.
        unsafe { self.launch_shared(grid, block, 0, arguments) }
    }

    /// Like [`Self::launch`], with dynamic shared memory for each block.
    ///
    /// # Safety
    /// As for [`Self::launch`].
    pub unsafe fn launch_shared(
        &self,
        grid: impl Into<Dim3>,
        block: impl Into<Dim3>,
        shared_bytes: usize,
        arguments: &[Arg],
    ) -> Result<()> {
        let function = self.function.borrow()?;
        let grid = self.extent("grid", grid.into(), 0, MAX_GRID, i64::MAX)?;
        let is_empty = grid.contains(&0);
        // A block's size is often the lesser of some limit and the request's size.
        let least_block = if is_empty { 0 } else { 1 };
        let block = self.extent("block", block.into(), least_block, MAX_BLOCK, function.max_threads)?;
        let revision = function.code.revision.now();
        let variables = function.code.used_by(&function.symbol);
        let mut words = SmallVec::new();
        let mut uses = Uses::of([]);
        self.marshal(&function, arguments, &mut words, &mut uses)?;
        for (variable, access) in &variables {
            uses.add(Handle::in_slot(&variable.region)?, *access);
        }
        let place = |(word, argument): (&u64, &Arg)| match argument {
            Arg::Raw(bytes) | Arg::Record(bytes) => bytes.as_ptr(),
            _ => std::ptr::from_ref(word).cast(),
        };
        let places: SmallVec<[*const u8; 16]> = words.iter().zip(arguments).map(place).collect();

        let claim = stream::current(&function.context)?;
        let stream = &claim.timeline;
        self.refuse_foreign_scope(&function)?;
        let _active = function.context.core.activate()?;
        if shared_bytes > function.default_shared {
            self.allow_shared(&function, shared_bytes)?;
        }
        if self.is_cooperative && !is_empty {
            self.check_cooperative_grid(&function, grid, block, shared_bytes)?;
        }
        let launch = || {
            uses.holders().try_for_each(|region| region.check_loan())?;
            if is_empty {
                return Ok(());
            }
            let launch = if self.is_cooperative { RawFunction::launch_cooperatively } else { RawFunction::launch };
            // SAFETY: each place holds a value of its parameter's size. What the kernel does is the caller's word.
            Ok(unsafe { launch(function.raw, grid, block, shared_bytes as u32, stream.raw, &places) }?)
        };
        if ordering::submit(stream, &uses, launch)? == Mode::OwnCapture {
            capture::keep(stream.id, [(function.code.loaded.clone() as _, Access::Read)]);
            capture::keep_revision(stream.id, &function.code.revision, revision);
        }
        Ok(())
    }

    fn check_cooperative_grid(
        &self,
        function: &Function,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: usize,
    ) -> Result<()> {
        let blocks: i64 = grid.into_iter().map(i64::from).product();
        let most = function.max_active_blocks(block, shared_bytes)?;
        if blocks > most.into() {
            bail!(
                InvalidArgument,
                "kernel `{}` is cooperative, so all its blocks must run at once, and the GPU holds {most} of this \
                 size, not {blocks}: launch fewer, and let each loop over its share",
                self.name
            );
        }
        Ok(())
    }

    /// Inside a stream scope of another context, the caller means that stream, on which this kernel cannot run.
    /// Entering the kernel's own context within that scope is a detour, and means its own current stream.
    #[inline]
    fn refuse_foreign_scope(&self, function: &Function) -> Result<()> {
        let own = &function.context.core;
        match stream::innermost_scope(&function.context) {
            Some(scope) if RawContext::current()? != Some(own.raw) => {
                scope.core.require_same("the current stream", own, || format!("kernel `{}`", self.name))
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn extent(&self, what: &str, extent: Dim3, min: i64, max: [i64; 3], max_product: i64) -> Result<[u32; 3]> {
        let Dim3 { x, y, z } = extent;
        let within = [x, y, z].iter().zip(max).all(|(extent, max)| (min..=max).contains(extent));
        if within && x * y * z <= max_product {
            return Ok([x as u32, y as u32, z as u32]);
        }
        let limit = if within {
            format!("it may have at most {max_product} threads")
        } else {
            format!("each extent must be from {min} to {max:?}")
        };
        bail!(InvalidArgument, "kernel `{}` cannot be launched with a {what} of ({x}, {y}, {z}): {limit}", self.name)
    }

    /// Gives each argument as a little-endian word, of which the driver reads as much as its parameter takes.
    #[inline]
    fn marshal<'a>(
        &self,
        function: &Function,
        arguments: &[Arg<'a>],
        words: &mut SmallVec<[u64; 16]>,
        uses: &mut Uses<Borrowed<'a, Handle>>,
    ) -> Result<()> {
        let name = &self.name;
        let wanted = self.parameters.len();
        let got = arguments.len();
        if got != wanted {
            let (position, fault) = if got < wanted { (got + 1, "missing") } else { (wanted + 1, "one too many") };
            bail!(
                InvalidArgument,
                "kernel `{name}` takes {wanted} arguments, but got {got}: argument {position} is {fault}"
            );
        }
        for (position, (argument, parameter)) in (1..).zip(arguments.iter().zip(&self.parameters)) {
            if !parameter.accepts(argument) {
                return Err(CudaError::InvalidArgument(parameter.complain(name, position, argument)));
            }
            let mut address_of = |region: Borrowed<'a, Handle>, access| -> Result<u64> {
                let address = region.device();
                let owner = &region.memory.context.core;
                owner.require_same(&format_args!("argument {position}"), &function.context.core, || {
                    format!("kernel `{name}`")
                })?;
                uses.add(region, access);
                Ok(address as u64)
            };
            words.push(match *argument {
                Arg::Device(buffer) => address_of(Handle::in_slot(&buffer.region)?, buffer.access)?,
                Arg::Pinned(buffer) => address_of(Handle::in_slot(&buffer.region)?, Access::Write)?,
                Arg::Scalar(_, bits) => bits,
                Arg::Integer(value) => value as u64,
                Arg::Float(value) if parameter.size == 4 => (value as f32).to_bits().into(),
                Arg::Float(value) => value.to_bits(),
                Arg::Raw(_) | Arg::Record(_) => 0,
            });
        }
        Ok(())
    }

    /// Raises the function's allowance to all that the device has, so that threads need not agree on an amount.
    #[cold]
    fn allow_shared(&self, function: &Function, shared_bytes: usize) -> Result<()> {
        let per_block = DeviceAttribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN;
        let fixed = function.raw.attribute(Attribute::CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        let most = device_attribute(function.context.core.name.device, per_block)? - fixed;
        if shared_bytes > most as usize {
            bail!(
                TooLarge,
                "kernel `{}` asks for {shared_bytes} bytes of dynamic shared memory, and can have {most}",
                self.name
            );
        }
        let mut asked = function.asked_for_more.lock();
        if !*asked {
            function.raw.set_attribute(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, most)?;
            *asked = true;
        }
        Ok(())
    }

    /// Lets go of the kernel.
    pub fn close(&self) {
        self.function.close();
    }
}

impl Function {
    /// The context must be current.
    fn max_active_blocks(&self, block: [u32; 3], shared_bytes: usize) -> Result<i32> {
        let count = DeviceAttribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        let multiprocessors = device_attribute(self.context.core.name.device, count)?;
        Ok(multiprocessors * self.raw.blocks_per_multiprocessor(block.iter().product(), shared_bytes)?)
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Kernel({}, parameters of {:?} bytes{})", self.name, self.parameter_sizes(), self.function.state())
    }
}
