//! A request's arrays, and its results.

use crate::base::heap;
use crate::base::layout::{Element, Layout};
use crate::error::{Result, bail};
use crate::memory::{Buffer, Region};
use std::borrow::Cow;
use std::{fmt, sync::Arc};

#[derive(Clone)]
pub(crate) enum Source<'a> {
    Host(Cow<'a, [u8]>),
    Device {
        region: Region,
        /// Whether the memory is the request's own, so that its caller cannot write to it.
        is_copy: bool,
    },
    /// An optional input that the request left out.
    Absent,
}

/// One array of a [`Request`].
#[derive(Clone)]
pub struct Input<'a> {
    pub(crate) name: Option<Cow<'a, str>>,
    pub(crate) layout: Layout,
    pub(crate) source: Source<'a>,
}

impl<'a> Input<'a> {
    /// An array of this shape in host memory.
    pub fn of<T: Element>(values: &'a [T], shape: &[usize]) -> Self {
        Self::from_bytes(bytemuck::cast_slice(values), Layout::of::<T>(shape))
    }

    /// An array of any element type in host memory, from its bytes.
    pub fn from_bytes(bytes: impl Into<Cow<'a, [u8]>>, layout: Layout) -> Self {
        Self { name: None, layout, source: Source::Host(bytes.into()) }
    }

    /// An array that is already on the GPU. The buffer needs a layout: see [`Buffer::with_layout`].
    pub fn on_device(buffer: &Buffer) -> Result<Self> {
        let Some(layout) = buffer.layout() else {
            bail!(InvalidArgument, "a buffer in a request needs an element type and a shape: make a view with them");
        };
        Ok(Self { name: None, layout, source: Source::Device { region: buffer.region()?, is_copy: false } })
    }

    /// The same, as the declared input of this name rather than by its position.
    #[must_use]
    pub fn named(self, name: impl Into<Cow<'a, str>>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    fn into_owned(self) -> Result<Input<'static>> {
        let source = match self.source {
            Source::Host(Cow::Borrowed(bytes)) => Source::Host(Cow::Owned(heap::copy_of(bytes)?)),
            Source::Host(Cow::Owned(bytes)) => Source::Host(Cow::Owned(bytes)),
            Source::Device { region, is_copy } => Source::Device { region, is_copy },
            Source::Absent => Source::Absent,
        };
        Ok(Input { name: self.name.map(|name| name.into_owned().into()), layout: self.layout, source })
    }

    /// For an input that has been checked.
    pub(crate) fn nbytes(&self) -> usize {
        self.layout.shape.iter().product::<usize>() * self.layout.element.size()
    }

    pub(crate) fn is_on_device(&self) -> bool {
        matches!(self.source, Source::Device { .. })
    }
}

impl fmt::Debug for Input<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Input({}{})", self.layout, if self.is_on_device() { ", on the device" } else { "" })
    }
}

/// What one caller asks of a pipeline.
#[derive(Clone, Debug)]
pub struct Request<'a> {
    pub(crate) inputs: Vec<Input<'a>>,
    pub(crate) outputs: Option<Vec<Layout>>,
    pub(crate) keep_on_device: bool,
    /// For one that stands for several requests, laid end to end: the rows of each. Each has its own slot in a pack.
    pub(crate) members: Option<Vec<usize>>,
}

impl<'a> Request<'a> {
    /// A request with these inputs, by position or [by name](Input::named).
    pub fn new(inputs: impl IntoIterator<Item = Input<'a>>) -> Self {
        Self { inputs: inputs.into_iter().collect(), outputs: None, keep_on_device: false, members: None }
    }

    /// See `members`. There must be no more of them than a pack has slots.
    #[cfg(feature = "encoder")]
    pub(crate) fn with_members(self, rows: Vec<usize>) -> Self {
        Self { members: Some(rows), ..self }
    }

    /// A request with no data, from which to make a plan.
    pub(crate) fn of_layouts(inputs: impl IntoIterator<Item = Layout>) -> Self {
        Self::new(inputs.into_iter().map(|layout| Input::from_bytes(Vec::new(), layout)))
    }

    /// The same, with copies of the host arrays that it borrows.
    pub(crate) fn into_owned(self) -> Result<Request<'static>> {
        let Self { inputs, outputs, keep_on_device, members } = self;
        let inputs = inputs.into_iter().map(Input::into_owned).collect::<Result<_>>()?;
        Ok(Request { inputs, outputs, keep_on_device, members })
    }

    pub(crate) fn slots(&self) -> usize {
        self.members.as_ref().map_or(1, Vec::len)
    }

    /// Says what the results must be. Where outputs are declared this is only checked.
    #[must_use]
    pub fn expecting(self, outputs: Vec<Layout>) -> Self {
        Self { outputs: Some(outputs), ..self }
    }

    /// Whether the results stay on the GPU, as buffers. They come to the host unless set.
    #[must_use]
    pub fn keep_on_device(self, keep_on_device: bool) -> Self {
        Self { keep_on_device, ..self }
    }
}

#[derive(Clone)]
pub(crate) enum Place {
    Host(Vec<u8>),
    Device(Arc<Buffer>),
}

/// One result of a request.
#[derive(Clone)]
pub struct Output {
    pub(crate) layout: Layout,
    pub(crate) place: Place,
}

impl Output {
    /// Its element type and shape.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// Its bytes, unless it was kept on the device.
    pub fn bytes(&self) -> Result<&[u8]> {
        match &self.place {
            Place::Host(bytes) => Ok(bytes),
            Place::Device(_) => bail!(InvalidArgument, "this result was kept on the device: take its buffer"),
        }
    }

    /// Its elements, unless it was kept on the device. `T` must be its element type.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if self.layout.element != T::TYPE {
            bail!(InvalidArgument, "this result is {}, so it cannot be read as {}", self.layout, T::TYPE);
        }
        let bytes = self.bytes()?;
        let mut values = heap::with_capacity(bytes.len() / size_of::<T>())?;
        values.extend(bytes.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned::<T>));
        Ok(values)
    }

    /// Its buffer, if it was kept on the device.
    pub fn buffer(&self) -> Result<Arc<Buffer>> {
        match &self.place {
            Place::Device(buffer) => Ok(buffer.clone()),
            Place::Host(_) => bail!(InvalidArgument, "this result is on the host: ask for keep_on_device"),
        }
    }
}

impl fmt::Debug for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let place = if matches!(self.place, Place::Device(_)) { ", on the device" } else { "" };
        write!(f, "Output({}{place})", self.layout)
    }
}
