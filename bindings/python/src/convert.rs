//! Conversions between Python and Rust values. Unlike PyO3's, they fail with a `CudaError` that names the argument.

use std::collections::{BTreeMap, HashMap};
use std::convert::Infallible;
use std::fmt::Display;
use std::hash::{DefaultHasher, Hash, Hasher};

use cushare::ffi::heap;
use pyo3::exceptions::{PyException, PyMemoryError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyInt, PyList, PyString, PyTuple};
use pyo3::{Borrowed, IntoPyObjectExt};
use smallvec::{SmallVec, smallvec};

use crate::interpreter::has_buffer_protocol;
use crate::{errors, interpreter};

/// Why a value cannot be used.
pub enum Bad {
    /// The rest of a sentence whose subject is the value.
    Says(String),
    /// Reading it raised an exception.
    Raised(PyErr),
}

impl From<PyErr> for Bad {
    fn from(error: PyErr) -> Self {
        Self::Raised(error)
    }
}

impl Bad {
    pub fn says(text: impl Into<String>) -> Self {
        Self::Says(text.into())
    }

    #[cold]
    pub fn expected(wanted: &str, value: &Bound<'_, PyAny>) -> Self {
        let shown = || Ok(interpreter::call_in(value.py(), "reprlib", "repr", (value,))?.to_string());
        let said =
            shown().and_then(|shown| Ok(format!("must be {wanted}, but is {shown} ({})", value.get_type().name()?)));
        said.map_or_else(Self::Raised, Self::Says)
    }

    /// Turns a complaint about a part into one about the whole.
    pub fn within(self, lead: &str) -> Self {
        match self {
            Self::Says(text) => Self::Says(format!("{lead} {text}")),
            raised => raised,
        }
    }

    #[cold]
    pub fn at(self, py: Python<'_>, place: impl Display) -> PyErr {
        match self {
            Self::Says(text) => errors::invalid(py, format!("{place} {text}")),
            Self::Raised(error) if errors::is_ours(py, &error) || !error.is_instance_of::<PyException>(py) => error,
            Self::Raised(cause) if cause.is_instance_of::<PyMemoryError>(py) => {
                errors::named(py, "OutOfMemoryError", format!("{place} is too large for the host's free memory"))
            }
            Self::Raised(cause) => {
                let error = errors::invalid(py, format!("{place} cannot be read: {cause}"));
                error.set_cause(py, Some(cause));
                error
            }
        }
    }
}

pub trait FromPy: Sized {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad>;
}

pub trait ToPy {
    fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>>;
}

#[inline]
pub fn read<T: FromPy>(value: &Bound<'_, PyAny>, place: impl Display) -> PyResult<T> {
    T::from_py(value).map_err(|bad| bad.at(value.py(), place))
}

/// An argument as the caller gave it, or left it out.
pub struct Given<'a, 'py>(Option<Borrowed<'a, 'py, PyAny>>);

impl<'a, 'py> FromPyObject<'a, 'py> for Given<'a, 'py> {
    type Error = Infallible;

    fn extract(value: Borrowed<'a, 'py, PyAny>) -> Result<Self, Infallible> {
        Ok(Self(Some(value)))
    }
}

impl Given<'_, '_> {
    pub const MISSING: Self = Self(None);

    #[inline]
    pub fn read<T: FromPy>(self, place: &str) -> PyResult<T> {
        read(&self.0.expect("PyO3 has checked that required arguments are there"), place)
    }

    #[inline]
    pub fn read_or<T: FromPy>(self, place: &str, default: T) -> PyResult<T> {
        self.0.map_or(Ok(default), |value| read(&value, place))
    }
}

/// An `__index__` may be Python code, or may drop the GIL. See Note [Daemon threads at exit].
#[inline]
fn as_plain_integer<'py>(value: &Bound<'py, PyAny>) -> PyResult<Option<Bound<'py, PyAny>>> {
    if value.is_instance_of::<PyInt>() || has_buffer_protocol(value) {
        return Ok(Some(value.clone()));
    }
    none_on_error(value.py(), interpreter::call_in(value.py(), "operator", "index", (value,)))
}

/// Like `Result::ok` for a call of Python code, except that a Ctrl-C which lands there is passed on.
fn none_on_error<T>(py: Python<'_>, result: PyResult<T>) -> PyResult<Option<T>> {
    match result {
        Err(error) if !error.is_instance_of::<PyException>(py) => Err(error),
        result => Ok(result.ok()),
    }
}

macro_rules! simple {
    ($prepare:expr; $($ty:ty: $wanted:expr),*) => {$(
        impl FromPy for $ty {
            #[inline]
            fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
                $prepare(value)?.and_then(|plain| plain.extract().ok()).ok_or_else(|| Bad::expected(&$wanted, value))
            }
        }

        impl ToPy for $ty {
            #[inline]
            fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
                self.into_bound_py_any(py)
            }
        }
    )*};
}

macro_rules! integers {
    ($($ty:ty),*) => { simple!(as_plain_integer; $($ty: format!("a whole number from {} to {}", <$ty>::MIN, <$ty>::MAX)),*); };
}

integers!(u8, i8, u16, i16, u32, i32, u64, i64, usize, isize);
simple!(|value| PyResult::Ok(Some(value)); f32: "a number", f64: "a number", bool: "True or False", String: "a str that UTF-8 can encode");

impl ToPy for &str {
    fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        self.into_bound_py_any(py)
    }
}

impl ToPy for () {
    fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        Ok(py.None().into_bound(py))
    }
}

impl ToPy for Py<PyAny> {
    fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        Ok(self.into_bound(py))
    }
}

/// For a future that can also fail with an exception of Python's.
impl<T: ToPy> ToPy for PyResult<T> {
    fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        self?.to_py(py)
    }
}

impl<T: FromPy> FromPy for Option<T> {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        (!value.is_none()).then(|| T::from_py(value)).transpose()
    }
}

impl<T: ToPy> ToPy for Option<T> {
    fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        self.map_or_else(|| ().to_py(py), |value| value.to_py(py))
    }
}

/// Reads each item of a list, a tuple or any other iterable.
pub fn each<T>(
    value: &Bound<'_, PyAny>,
    mut read: impl FnMut(&Bound<'_, PyAny>) -> Result<T, Bad>,
) -> Result<Vec<T>, Bad> {
    /// Roughly what an array's export takes in small allocations.
    const EXPORT_BYTES: usize = 256;
    let py = value.py();
    let not_iterable = || Bad::expected("a list or a tuple", value);
    // A str is a sequence of its letters, which is never what was meant.
    if value.is_instance_of::<PyString>() {
        return Err(not_iterable());
    }
    let mut iterable = value.clone();
    if !(value.is_exact_instance_of::<PyList>()
        || value.is_exact_instance_of::<PyTuple>()
        || has_buffer_protocol(value))
    {
        // Its items may come from Python code. See Note [Daemon threads at exit].
        let items =
            none_on_error(py, interpreter::call_in(py, "builtins", "iter", (value,)))?.ok_or_else(not_iterable)?;
        iterable = interpreter::call_in(py, "builtins", "list", (items,))?;
    }
    let owned_bytes = if std::mem::needs_drop::<T>() { EXPORT_BYTES } else { 0 };
    let mut items = Vec::new();
    for (index, item) in iterable.try_iter().map_err(|_| not_iterable())?.enumerate() {
        let item = read(&item?).map_err(|bad| bad.within(&format!("has an item {index} that")))?;
        heap::push(&mut items, item, owned_bytes).map_err(|error| errors::from_core(py, &error))?;
    }
    Ok(items)
}

impl<T: FromPy> FromPy for Vec<T> {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        each(value, T::from_py)
    }
}

/// One thing, or a tuple or list of them.
pub struct Several<T> {
    pub items: SmallVec<[T; 1]>,
    pub listed: bool,
}

impl<T: FromPy> FromPy for Several<T> {
    #[inline]
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        let listed = value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>();
        Ok(Self { items: if listed { Vec::from_py(value)?.into() } else { smallvec![T::from_py(value)?] }, listed })
    }
}

impl<T: FromPy> FromPy for HashMap<String, T> {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        let entries = value.cast::<PyDict>().map_err(|_| Bad::expected("a dict", value))?.copy()?;
        let mut map = Self::new();
        for (key, item) in entries {
            let key = String::from_py(&key).map_err(|bad| bad.within("has a key that"))?;
            let item = T::from_py(&item).map_err(|bad| bad.within(&format!("has a `{key}` that")))?;
            map.insert(key, item);
        }
        Ok(map)
    }
}

impl<T: ToPy> ToPy for HashMap<String, T> {
    fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let entries = PyDict::new(py);
        for (key, item) in self.into_iter().collect::<BTreeMap<_, _>>() {
            entries.set_item(key, item.to_py(py)?)?;
        }
        Ok(entries.into_any())
    }
}

impl<T: ToPy> ToPy for Vec<T> {
    fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let items = self.into_iter().map(|item| item.to_py(py)).collect::<PyResult<Vec<_>>>()?;
        Ok(PyTuple::new(py, items)?.into_any())
    }
}

/// A sequence that a call returns. Elsewhere a sequence is a tuple.
pub struct List<T>(pub Vec<T>);

impl<T: ToPy> ToPy for List<T> {
    fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        py.get_type::<PyList>().call1((self.0.to_py(py)?,))
    }
}

/// Bytes that a call returns.
#[allow(dead_code, reason = "generated code uses it once the UDL returns bytes")]
pub struct Bytes(pub Vec<u8>);

impl ToPy for Bytes {
    fn to_py(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        Ok(PyBytes::new(py, &self.0).into_any())
    }
}

pub fn hash(value: &impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

pub fn no_pickle(py: Python<'_>, class: &str) -> PyErr {
    let remedy = "send plain data, and make the object where it is used";
    errors::invalid(py, format!("cannot pickle or copy a cushare.{class}, which belongs to this process: {remedy}"))
}
