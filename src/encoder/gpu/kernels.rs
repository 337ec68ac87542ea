//! The built kernels, and launching them.

use crate::base::access::Access;
use crate::context::{Core, describe_device};
use crate::driver::context::{Attribute as DeviceAttribute, device_attribute};
use crate::driver::kernel::{Attribute, RawFunction};
use crate::encoder::network::Network;
use crate::encoder::options::Precision;
use crate::error::{Result, bail};
use crate::kernel::Loaded;
use crate::memory::ordering::{self, Uses};
use crate::stream::{Mode, StreamRef, capture};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::sync::Arc;

/// Which kernels a GPU can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::encoder) enum Generation {
    /// Only those in float32.
    BeforeAmpere,
    /// Those that use `mma.sync`, which every later GPU has too.
    Ampere,
    Hopper,
}

impl Generation {
    pub(in crate::encoder) fn of(device: i32) -> Result<Self> {
        let device = describe_device(device)?;
        Ok(match (device.compute_major, device.compute_minor) {
            (..=7, _) => Self::BeforeAmpere,
            (9, 0) => Self::Hopper,
            _ => Self::Ampere,
        })
    }

    pub(in crate::encoder) fn portable(self) -> Self {
        if self == Self::Hopper { Self::Ampere } else { self }
    }
}

fn image(generation: Generation, precision: Precision) -> &'static [u8] {
    match (generation, precision) {
        (_, Precision::Float32) => include_bytes!("../kernels/built/float32.ptx"),
        (Generation::Hopper, Precision::Float16) => include_bytes!("../kernels/built/hopper-float16.cubin"),
        (Generation::Hopper, Precision::Bfloat16) => include_bytes!("../kernels/built/hopper-bfloat16.cubin"),
        (_, Precision::Float16) => include_bytes!("../kernels/built/ampere-float16.ptx"),
        (_, Precision::Bfloat16) => include_bytes!("../kernels/built/ampere-bfloat16.ptx"),
    }
}

/// The kernels in half precision that only the general layer needs. The build in float32 has its own.
fn general_image(generation: Generation, precision: Precision) -> Option<&'static [u8]> {
    Some(match (generation, precision) {
        (_, Precision::Float32) => return None,
        (Generation::Hopper, Precision::Float16) => include_bytes!("../kernels/built/general-hopper-float16.cubin"),
        (Generation::Hopper, Precision::Bfloat16) => include_bytes!("../kernels/built/general-hopper-bfloat16.cubin"),
        (_, Precision::Float16) => include_bytes!("../kernels/built/general-ampere-float16.ptx"),
        (_, Precision::Bfloat16) => include_bytes!("../kernels/built/general-ampere-bfloat16.ptx"),
    })
}

/// One kernel of a pack, ready to be enqueued.
pub(super) struct Launch {
    pub(super) kernel: String,
    pub(super) grid: [usize; 2],
    pub(super) threads: usize,
    pub(super) shared_bytes: usize,
    is_general: bool,
    argument: Vec<u8>,
}

impl Launch {
    pub(super) fn new(
        kernel: impl Into<String>,
        grid: [usize; 2],
        threads: usize,
        argument: impl bytemuck::Pod,
    ) -> Self {
        Self {
            kernel: kernel.into(),
            grid,
            threads,
            shared_bytes: 0,
            is_general: false,
            argument: bytemuck::bytes_of(&argument).to_vec(),
        }
    }

    pub(super) fn with_shared_bytes(self, shared_bytes: usize) -> Self {
        Self { shared_bytes, ..self }
    }

    /// Says that the kernel is one of those that only the general layer needs.
    pub(super) fn general(self) -> Self {
        Self { is_general: true, ..self }
    }
}

pub(super) struct Kernels {
    pub(super) generation: Generation,
    pub(super) multiprocessors: usize,
    module: Arc<Loaded>,
    general_module: Option<Arc<Loaded>>,
    functions: Mutex<HashMap<String, RawFunction>>,
}

impl Kernels {
    pub(super) fn load(
        core: &Arc<Core>,
        network: &Network,
        generation: Generation,
        precision: Precision,
    ) -> Result<Self> {
        let count = DeviceAttribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
        let module = Loaded::internal(core, image(generation, precision))?;
        let mut general_module = None;
        if !network.has_bert_layers()
            && let Some(image) = general_image(generation, precision)
        {
            general_module = Some(Arc::new(Loaded::internal(core, image)?));
        }
        Ok(Self {
            generation: if precision == Precision::Float32 { Generation::BeforeAmpere } else { generation },
            multiprocessors: device_attribute(core.name.device, count)? as usize,
            module: Arc::new(module),
            general_module,
            functions: Mutex::default(),
        })
    }

    fn module_of(&self, launch: &Launch) -> &Arc<Loaded> {
        match &self.general_module {
            Some(module) if launch.is_general => module,
            _ => &self.module,
        }
    }

    /// The driver loads a kernel when it is first asked for, which can wait for every stream. The context must be current.
    pub(super) fn function(&self, launch: &Launch) -> Result<RawFunction> {
        if let Some(&known) = self.functions.lock().get(&launch.kernel) {
            return Ok(known);
        }
        let function = self.module_of(launch).function(&launch.kernel)?;
        if function.parameter_sizes(Some(1))? != [launch.argument.len()] {
            bail!(Internal, "the kernel `{}` was built for another argument: run ci/build-kernels", launch.kernel);
        }
        // A kernel always has the same amount.
        function
            .set_attribute(Attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, launch.shared_bytes as i32)?;
        self.functions.lock().insert(launch.kernel.clone(), function);
        Ok(function)
    }

    /// For `overlaps`, see Note [Overlapping kernels].
    ///
    /// # Safety
    /// The stream's context is current, and the kernel stays within `uses` and the memory of the stream's lane.
    pub(super) unsafe fn enqueue(
        &self,
        launch: &Launch,
        overlaps: bool,
        stream: &StreamRef,
        uses: &Uses,
    ) -> Result<()> {
        let function = self.function(launch)?;
        let grid = [launch.grid[0] as u32, launch.grid[1] as u32, 1];
        let block = [launch.threads as u32, 1, 1];
        let start = if overlaps { RawFunction::launch_overlapping } else { RawFunction::launch };
        let parameters = [launch.argument.as_ptr()];
        // SAFETY: the argument has the size of the kernel's one parameter, and the rest is the caller's word.
        let work = || Ok(unsafe { start(function, grid, block, launch.shared_bytes as u32, stream.raw, &parameters) }?);
        if ordering::submit(stream, uses, work)? == Mode::OwnCapture {
            capture::keep(stream.id, [(self.module_of(launch).clone() as _, Access::Read)]);
        }
        Ok(())
    }
}
