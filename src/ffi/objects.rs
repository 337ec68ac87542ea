//! The UDL's methods whose Rust form is different.

use super::{Address, Scope};
use crate::error::{CudaError, Result};
use crate::stream::Timeline;
use crate::*;
use smallvec::SmallVec;
use std::sync::Arc;

pub(super) fn size(name: &str, value: impl Into<i64>) -> Result<usize> {
    let value = value.into();
    usize::try_from(value).map_err(|_| CudaError::InvalidArgument(format!("{name} cannot be negative, but is {value}")))
}

pub(super) fn optional_size(name: &str, value: Option<impl Into<i64>>) -> Result<Option<usize>> {
    value.map(|value| size(name, value)).transpose()
}

pub trait Release {
    fn release(&self);
}

macro_rules! release {
    ($($object:ty),*) => {$(
        impl Release for $object {
            fn release(&self) {
                self.close();
            }
        }
    )*};
}
release!(Context, Stream, Event, Buffer, PinnedBuffer, Module, Kernel, Pipeline, Lane, Lease, Encoder);

pub trait ContextExt: Sized {
    #[deprecated(note = "it cannot check the handle: Rust callers use the unsafe `Context::from_raw`")]
    fn borrow(handle: Address) -> Result<Self>;
    fn scope(&self) -> Result<Arc<Scope>>;
    #[deprecated(note = "it cannot check the handle: Rust callers use the unsafe `Context::stream_from_raw`")]
    fn borrow_stream(&self, handle: Address) -> Result<Arc<Stream>>;
}

impl ContextExt for Context {
    fn borrow(handle: Address) -> Result<Self> {
        // SAFETY: the foreign caller's word, on the terms that the UDL states.
        unsafe { Self::from_raw(handle) }
    }

    fn scope(&self) -> Result<Arc<Scope>> {
        self.enter().map(Scope::of_context)
    }

    fn borrow_stream(&self, handle: Address) -> Result<Arc<Stream>> {
        // SAFETY: the foreign caller's word, on the terms that the UDL states.
        unsafe { self.stream_from_raw(handle) }
    }
}

pub trait StreamExt {
    fn scope(&self) -> Result<Arc<Scope>>;
    fn bind(&self) -> Result<Arc<Scope>>;
}

/// Keeps a raw `CUstream` from being destroyed. The stream may still pass to another owner.
pub struct StreamKeeper(#[expect(dead_code, reason = "held for its drop")] Arc<Timeline>);

impl StreamKeeper {
    pub fn of(stream: &Stream) -> Result<Self> {
        Ok(Self(stream.stream.get()?.claim.timeline.clone()))
    }
}

impl StreamExt for Stream {
    fn scope(&self) -> Result<Arc<Scope>> {
        self.enter().map(Scope::of_stream)
    }

    fn bind(&self) -> Result<Arc<Scope>> {
        self.make_current().map(Scope::of_stream)
    }
}

#[derive(Clone, Debug)]
pub enum KernelArg {
    Device { buffer: Arc<Buffer> },
    Pinned { buffer: Arc<PinnedBuffer> },
    Scalar { element: ElementType, bits: i64 },
    Integer { value: i64 },
    Raw { data: Vec<u8> },
}

impl KernelArg {
    fn borrowed(&self) -> Arg<'_> {
        match self {
            Self::Device { buffer } => Arg::Device(buffer),
            Self::Pinned { buffer } => Arg::Pinned(buffer),
            Self::Scalar { element, bits } => Arg::Scalar(*element, *bits as u64),
            Self::Integer { value } => Arg::Integer(*value),
            Self::Raw { data } => Arg::Raw(data),
        }
    }
}

pub trait KernelExt {
    #[deprecated(note = "it cannot check what the kernel does: Rust callers use the unsafe `Kernel::launch_shared`")]
    fn launch_with(&self, grid: Dim3, block: Dim3, arguments: Vec<KernelArg>, shared_bytes: i32) -> Result<()>;
}

impl KernelExt for Kernel {
    fn launch_with(&self, grid: Dim3, block: Dim3, arguments: Vec<KernelArg>, shared_bytes: i32) -> Result<()> {
        let arguments: SmallVec<[Arg; 16]> = arguments.iter().map(KernelArg::borrowed).collect();
        // SAFETY: what the kernel does is the foreign caller's word.
        unsafe { self.launch_shared(grid, block, size("shared_bytes", shared_bytes)?, &arguments) }
    }
}
