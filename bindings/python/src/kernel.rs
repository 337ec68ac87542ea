//! Loading code from whatever the user has, and the variadic launch.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cushare::{Arg, Buffer, Dim3, ElementType};
use pyo3::Borrowed;
use pyo3::exceptions::PyRuntimeWarning;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyFloat, PyInt, PyList, PyString, PyTuple};
use smallvec::SmallVec;

use crate::convert::{Bad, FromPy, Given, ToPy};
use crate::generated::{self, Context, Kernel, PinnedBuffer};
use crate::host::{self, Export, Readable};
use crate::import::{self, Producers};
use crate::{gil, interpreter};

enum Source {
    File(String),
    Text(String),
    Image(Readable),
}

impl FromPy for Source {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        if value.is_instance_of::<PyString>() {
            let text = String::from_py(value)?;
            let is_code = text.contains(['\n', '\r']) || (text.contains(".version") && !Path::new(&text).exists());
            return Ok(if is_code { Self::Text(text) } else { Self::File(text) });
        }
        if value.hasattr("__fspath__")? {
            let path = value.extract::<PathBuf>()?.into_os_string().into_string();
            return path.map(Self::File).map_err(|_| Bad::says("is a path that is not UTF-8: pass the file's bytes"));
        }
        Readable::from_py(value).map(Self::Image).map_err(|_| Bad::expected("PTX text, bytes or a path", value))
    }
}

#[pymethods]
impl Context {
    /// Loads PTX text, the bytes of PTX, a cubin or a fatbin, or a file of any of these or of CUDA C.
    ///
    /// The driver waits for every stream while it loads.
    fn load<'py>(&self, py: Python<'py>, source: Given) -> PyResult<Bound<'py, PyAny>> {
        let mut source = source.read("Context.load: `source`")?;
        let load = || match &mut source {
            Source::File(path) => self.inner.load_file(path),
            Source::Text(text) => self.inner.load_image(text.as_bytes()),
            Source::Image(image) => self.inner.load_image(image.bytes()),
        };
        gil::release(py, load)?.to_py(py)
    }
}

impl FromPy for Dim3 {
    #[inline]
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        let bad = || Bad::expected("one, two or three whole numbers", value);
        let mut extents = [1; 3];
        if value.is_exact_instance_of::<PyInt>()
            || !(value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>())
        {
            extents[0] = value.extract().map_err(|_| bad())?;
        } else {
            let given = value.len().ok().filter(|&count| count > 0).and_then(|count| extents.get_mut(..count));
            for (extent, item) in given.ok_or_else(bad)?.iter_mut().zip(value.try_iter()?) {
                *extent = item?.extract().map_err(|_| bad())?;
            }
        }
        let [x, y, z] = extents;
        Ok(Self { x, y, z })
    }
}

/// The usual arguments, for which nothing need be made. They are told by their exact type where that can be.
#[inline]
fn plain<'a>(value: Borrowed<'a, '_, PyAny>) -> Option<Arg<'a>> {
    if let Ok(buffer) = value.cast_exact::<generated::Buffer>() {
        Some(Arg::Device(&buffer.get().inner))
    } else if value.is_instance_of::<PyInt>() {
        let unsigned = |_| value.extract().map(|bits| Arg::Scalar(ElementType::Uint64, bits));
        value.extract().map(Arg::Integer).or_else(unsigned).ok()
    } else if let Ok(pinned) = value.cast_exact::<PinnedBuffer>() {
        Some(Arg::Pinned(&pinned.get().inner))
    } else if let Some((element, bits)) = host::number(&value) {
        Some(Arg::Scalar(element.ty, bits))
    } else if let Ok(number) = value.cast::<PyFloat>() {
        Some(Arg::Float(number.value()))
    } else {
        value.is_none().then_some(Arg::Scalar(ElementType::Uint64, 0))
    }
}

/// What had to be made for any other argument.
enum Made {
    Struct(Vec<u8>),
    /// An array of one record, which is how CuPy takes a struct.
    Record(Vec<u8>),
    Foreign(Arc<Buffer>),
}

#[inline(never)]
fn make(kernel: &Kernel, value: &Bound<'_, PyAny>, producers: &mut Producers) -> Result<Made, Bad> {
    if value.is_instance_of::<PyInt>() {
        return Err(Bad::expected("a number that fits 64 bits", value));
    }
    if let Ok(bytes) = value.cast_exact::<PyBytes>() {
        return Ok(Made::Struct(bytes.as_bytes().to_vec()));
    }
    if let Ok(Some(export)) = Export::of(value)
        && let Some(bytes) = export.scalar()
        && !value.is_instance_of::<PyString>()
    {
        return export.element().map(|_| Made::Struct(bytes.to_vec()));
    }
    if let Ok(Some(export)) = Export::of(value)
        && let Some(bytes) = export.only_record()?
    {
        return Ok(Made::Record(bytes.to_vec()));
    }
    let context = gil::hold_plain(value.py(), || kernel.inner.context())?;
    let wanted = "a buffer, a GPU array, a number or a struct (upload an array in host memory first)";
    import::borrow(&context, value, Some(producers))?.map(Made::Foreign).ok_or_else(|| Bad::expected(wanted, value))
}

#[pymethods]
impl Kernel {
    /// Checks the arguments against its parameters, and enqueues it on the current stream.
    ///
    /// `grid` and `block` are a number, or up to three. An argument is a buffer, another library's GPU array, a
    /// number, a NumPy or ctypes scalar or struct, an array of one record, or `None` for a null pointer.
    #[pyo3(
        signature = (grid, block, *args, shared_bytes = Given::MISSING),
        text_signature = "($self, grid, block, *args, shared_bytes=0)"
    )]
    fn launch(&self, grid: Given, block: Given, args: &Bound<'_, PyTuple>, shared_bytes: Given) -> PyResult<()> {
        let py = args.py();
        let grid: Dim3 = grid.read("Kernel.launch: `grid`")?;
        let block: Dim3 = block.read("Kernel.launch: `block`")?;
        let shared_bytes = shared_bytes.read_or("Kernel.launch: `shared_bytes`", 0)?;
        let mut made = Vec::new();
        let mut producers = Producers::default();
        let mut arguments = SmallVec::<[Arg; 12]>::new();
        for (index, value) in args.iter_borrowed().enumerate() {
            let argument = plain(value);
            if argument.is_none() {
                let place = |bad: Bad| bad.at(py, format!("kernel `{}`: argument {}", self.inner.name(), index + 1));
                made.push((index, make(self, &value, &mut producers).map_err(place)?));
            }
            arguments.push(argument.unwrap_or(Arg::Raw(&[])));
        }
        for (index, made) in &made {
            arguments[*index] = match made {
                Made::Struct(bytes) => Arg::Raw(bytes),
                Made::Record(bytes) => Arg::Record(bytes),
                Made::Foreign(buffer) => Arg::Device(buffer),
            };
        }
        if let Some(doubt) = self.inner.doubt_about(&arguments) {
            interpreter::call_in(py, "warnings", "warn", (doubt, py.get_type::<PyRuntimeWarning>()))?;
        }
        gil::hold(py, || {
            // SAFETY: what a kernel does is the Python caller's word.
            unsafe { self.inner.launch_shared(grid, block, shared_bytes, &arguments) }?;
            producers.follow_our_work()
        })
    }
}
