//! Reads a call's texts, a slice at a time, so that an iterable of any length takes little memory.

use std::time::{Duration, Instant};

use pyo3::exceptions::PyUnicodeEncodeError;
use pyo3::prelude::*;
use pyo3::pybacked::{PyBackedBytes, PyBackedStr};
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyIterator, PyList, PyString, PyTuple};

use crate::convert::{Bad, FromPy};
use crate::interpreter;

/// A `str` as UTF-8, which can be read without the GIL.
pub enum Text {
    /// The string's own bytes.
    Ascii(PyBackedStr),
    /// A copy. Asking such a string for its UTF-8 would leave that cached in it for as long as it lives.
    Encoded(PyBackedBytes),
}

impl Text {
    pub fn as_str(&self) -> &str {
        match self {
            Self::Ascii(text) => text,
            // SAFETY: Python's strict encoder made these bytes, and they cannot change.
            Self::Encoded(bytes) => unsafe { str::from_utf8_unchecked(bytes) },
        }
    }
}

impl FromPy for Text {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        static IS_ASCII: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = value.py();
        let text = value.cast::<PyString>().map_err(|_| Bad::expected("a str", value))?;
        let is_ascii =
            IS_ASCII.get_or_try_init(py, || py.get_type::<PyString>().getattr("isascii").map(Bound::unbind))?;
        if is_ascii.bind(py).call1((text,))?.is_truthy()? {
            return Ok(Self::Ascii(text.clone().try_into()?));
        }
        match text.encode_utf8() {
            Ok(bytes) => Ok(Self::Encoded(bytes.into())),
            Err(error) if error.is_instance_of::<PyUnicodeEncodeError>(py) => {
                let position = error.value(py).getattr("start")?;
                Err(Bad::says(format!("has a lone surrogate at character {position}, so it is not valid Unicode")))
            }
            Err(error) => Err(error.into()),
        }
    }
}

/// A text, or a pair of them.
pub struct Item {
    pub first: Text,
    pub second: Option<Text>,
}

impl Item {
    fn read_pair(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        let not_a_pair = || Bad::expected("two texts, in a tuple or a list", value);
        let is_array = || PyResult::Ok(interpreter::attribute(value, "__array_interface__")?.is_some());
        let is_listed = value.is_instance_of::<PyTuple>() || value.is_instance_of::<PyList>();
        if value.is_instance_of::<PyString>() || !(is_listed || is_array()?) || value.len().ok() != Some(2) {
            return Err(not_a_pair());
        }
        Ok(Self {
            first: Text::from_py(&value.get_item(0)?).map_err(|bad| bad.within("has a first text that"))?,
            second: Some(Text::from_py(&value.get_item(1)?).map_err(|bad| bad.within("has a second text that"))?),
        })
    }

    /// Its bytes, and an allowance that bounds the count of short items in a slice.
    fn weight(&self) -> usize {
        128 + self.first.as_str().len() + self.second.as_ref().map_or(0, |text| text.as_str().len())
    }
}

/// Which argument the items are.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Texts,
    Pairs,
    Documents,
}

/// When a call reads its items.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    Now,
    /// The caller may change a container meanwhile.
    Later,
}

pub struct Items {
    call: &'static str,
    kind: Kind,
    /// There is none after the last item.
    iterator: Option<Py<PyIterator>>,
    /// It is a list's or a tuple's, and so runs no Python code.
    is_plain: bool,
    place: usize,
    /// How many there probably are, or 0.
    pub expected: usize,
}

impl Items {
    pub fn open(call: &'static str, kind: Kind, value: &Bound<'_, PyAny>, reading: Reading) -> PyResult<Self> {
        let py = value.py();
        let is_plain = value.is_exact_instance_of::<PyList>() || value.is_exact_instance_of::<PyTuple>();
        let (iterator, expected) = match value.cast_exact::<PyList>() {
            Ok(list) if reading == Reading::Later => (list.to_tuple().try_iter()?, list.len()),
            _ if is_plain => (value.try_iter()?, value.len()?),
            _ => {
                let (name, wanted, most_axes) = match kind {
                    Kind::Texts => ("texts", "a str, or an iterable of them", 1),
                    Kind::Pairs => ("pairs", "an iterable of pairs of texts", 2),
                    Kind::Documents => ("documents", "an iterable of texts", 1),
                };
                let arguments = (value, most_axes, reading == Reading::Later);
                let opened: Option<_> =
                    interpreter::call_in(py, "cushare._iterables", "iterate", arguments)?.extract()?;
                opened.ok_or_else(|| Bad::expected(wanted, value).at(py, format_args!("{call}: `{name}`")))?
            }
        };
        Ok(Self { call, kind, iterator: Some(iterator.unbind()), is_plain, place: 0, expected })
    }

    pub fn has_ended(&self) -> bool {
        self.iterator.is_none()
    }

    /// Reads until it has about `bytes`, or `time` has passed. An iterator's own exception passes through.
    pub fn next_slice(&mut self, py: Python<'_>, bytes: usize, time: Duration) -> PyResult<Vec<Item>> {
        let start = Instant::now();
        let mut slice = Vec::new();
        let mut weight = 0;
        while let Some(value) = self.next_value(py)? {
            let item = self.read(&value)?;
            weight += item.weight();
            slice.push(item);
            self.place += 1;
            if weight >= bytes || (!self.is_plain && start.elapsed() >= time) {
                return Ok(slice);
            }
        }
        self.iterator = None;
        Ok(slice)
    }

    fn next_value<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        static NEXT: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let Some(iterator) = &self.iterator else { return Ok(None) };
        if self.is_plain {
            return iterator.bind(py).clone().next().transpose();
        }
        // See Note [Daemon threads at exit]. No iterator yields the function `next`, so that marks the end.
        let next = NEXT.import(py, "builtins", "next")?;
        let value = interpreter::call(next, (iterator, next))?;
        Ok((!value.is(next)).then_some(value))
    }

    fn read(&self, value: &Bound<'_, PyAny>) -> PyResult<Item> {
        let text = || Text::from_py(value).map(|first| Item { first, second: None });
        let (noun, item) = match self.kind {
            Kind::Texts => ("text", text()),
            Kind::Documents => ("document", text()),
            Kind::Pairs => ("pair", Item::read_pair(value)),
        };
        item.map_err(|bad| bad.at(value.py(), format_args!("{}: {noun} {}", self.call, self.place)))
    }
}

/// The argument of a call that takes one text or many.
pub enum Texts {
    One(Text),
    Many(Items),
}

impl Texts {
    pub fn read(call: &'static str, value: &Bound<'_, PyAny>, reading: Reading) -> PyResult<Self> {
        if value.is_instance_of::<PyString>() {
            return crate::convert::read(value, format_args!("{call}: the text")).map(Self::One);
        }
        Items::open(call, Kind::Texts, value, reading).map(Self::Many)
    }
}
