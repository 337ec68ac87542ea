//! Arrays in host memory, from the buffer protocol or from DLPack, as the dense bytes that the core takes.
//!
//! Like NumPy, we read and write them with the GIL released. Their owner keeps the memory in place meanwhile, and a
//! thread that changes an array during a call gets a mixture of old and new values.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{ptr, slice};

use pyo3::ffi::PyObject;
use pyo3::prelude::*;

use crate::array::Array;
use crate::convert::{Bad, FromPy};
use crate::dlpack::Access;
use crate::element::Element;
use crate::{dlpack, errors, interpreter, overlap};

/// `Py_buffer`. It joined the stable ABI in Python 3.11, so PyO3 hides it from a wheel that also serves 3.10, where
/// the struct and its functions are the same.
#[repr(C)]
pub struct RawBuffer {
    buf: *mut c_void,
    obj: *mut PyObject,
    len: isize,
    itemsize: isize,
    readonly: c_int,
    ndim: c_int,
    format: *const c_char,
    shape: *const isize,
    strides: *const isize,
    suboffsets: *const isize,
    internal: *mut c_void,
}

impl RawBuffer {
    #[inline]
    fn element(&self) -> Result<Option<&'static Element>, Bad> {
        // SAFETY: a format is a C string that lives as long as the export.
        let format = if self.format.is_null() { c"B" } else { unsafe { CStr::from_ptr(self.format) } };
        Element::of_format(format.to_bytes(), self.itemsize as usize)
    }
}

/// `PyBUF_RECORDS_RO`
const STRIDES_AND_FORMAT: c_int = 0x1c;

unsafe extern "C" {
    fn PyObject_GetBuffer(object: *mut PyObject, view: *mut RawBuffer, flags: c_int) -> c_int;
    fn PyBuffer_Release(view: *mut RawBuffer);
    pub fn PyBuffer_FillInfo(
        view: *mut RawBuffer,
        owner: *mut PyObject,
        data: *mut c_void,
        len: isize,
        readonly: c_int,
        flags: c_int,
    ) -> c_int;
}

/// An export through the buffer protocol. It is boxed, because an exporter may point into the struct.
pub struct Export(Box<RawBuffer>);

// SAFETY: its fields are only read, and it is released with the GIL held.
unsafe impl Send for Export {}

impl Drop for Export {
    fn drop(&mut self) {
        // SAFETY: the buffer was filled by `PyObject_GetBuffer`, and this is its only release.
        Python::attach(|_| unsafe { PyBuffer_Release(&raw mut *self.0) });
    }
}

impl Export {
    /// There is none if the object lacks the protocol.
    pub fn of(value: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        // SAFETY: the GIL is held, the object is live, and a successful call fills the struct.
        unsafe {
            if !interpreter::has_buffer_protocol(value) {
                return Ok(None);
            }
            let mut raw = Box::<RawBuffer>::new_zeroed();
            match PyObject_GetBuffer(value.as_ptr(), raw.as_mut_ptr(), STRIDES_AND_FORMAT) {
                0 => Ok(Some(Self(raw.assume_init()))),
                _ => Err(PyErr::fetch(value.py())),
            }
        }
    }

    /// The bytes of an export with no dimensions.
    pub fn scalar(&self) -> Option<&[u8]> {
        // SAFETY: such an export is one item of `len` bytes, which stays in place until it is released.
        (self.0.ndim == 0).then(|| unsafe { dense(self.0.buf as usize, self.0.len as usize) })
    }

    /// The bytes of an array that holds one struct and nothing else.
    pub fn only_record(&self) -> Result<Option<&[u8]>, Bad> {
        // SAFETY: the format is null or a C string, which lasts until the export is released.
        let is_struct = !self.0.format.is_null() && unsafe { CStr::from_ptr(self.0.format) }.to_bytes().contains(&b'{');
        if !is_struct || self.0.len != self.0.itemsize || self.element()?.is_some() {
            return Ok(None);
        }
        // SAFETY: the one item of `len` bytes stays in place until the export is released.
        Ok(Some(unsafe { dense(self.0.buf as usize, self.0.len as usize) }))
    }

    pub fn element(&self) -> Result<Option<&'static Element>, Bad> {
        self.0.element()
    }

    fn array(&self) -> Result<Array, Bad> {
        let raw = &*self.0;
        // SAFETY: the shape and the strides are null or hold `ndim` numbers.
        let numbers =
            |at: *const isize| (!at.is_null()).then(|| unsafe { slice::from_raw_parts(at, raw.ndim as usize) });
        let shape = numbers(raw.shape).unwrap_or_default().iter().map(|&extent| extent as usize).collect();
        let item = (self.element()?, raw.itemsize as usize);
        Array::new(raw.buf as usize, item, shape, numbers(raw.strides).map(Into::into), raw.readonly != 0)
    }
}

/// The type and bits of a NumPy or ctypes number of up to 8 bytes. Unlike an `Export`, this allocates nothing.
#[inline]
pub fn number(value: &Bound<'_, PyAny>) -> Option<(&'static Element, u64)> {
    let mut raw = MaybeUninit::<RawBuffer>::zeroed();
    // SAFETY: the GIL is held, and the object is live. A successful call fills the struct, which stays in place until
    // it is released. With no dimensions, the export is one item.
    unsafe {
        if !interpreter::has_buffer_protocol(value) {
            return None;
        }
        if PyObject_GetBuffer(value.as_ptr(), raw.as_mut_ptr(), STRIDES_AND_FORMAT) != 0 {
            PyErr::take(value.py());
            return None;
        }
        let raw = raw.assume_init_mut();
        let element = if raw.ndim == 0 { raw.element().ok().flatten() } else { None };
        let number = element.filter(|element| element.size <= 8).map(|element| {
            let bytes = dense(raw.buf as usize, element.size);
            (element, bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte)))
        });
        PyBuffer_Release(raw);
        number
    }
}

/// # Safety
/// `nbytes` from `address` must be readable for `'a`.
unsafe fn dense<'a>(address: usize, nbytes: usize) -> &'a [u8] {
    // SAFETY: the caller's promise. An empty array may have a null address.
    if nbytes == 0 { &[] } else { unsafe { slice::from_raw_parts(address as *const u8, nbytes) } }
}

/// The buffer protocol would give a masked array's hidden values as if they were data.
fn refuse_masked(value: &Bound<'_, PyAny>) -> Result<(), Bad> {
    static LAST_PLAIN_TYPE: AtomicPtr<PyObject> = AtomicPtr::new(ptr::null_mut());
    if LAST_PLAIN_TYPE.load(Ordering::Relaxed) == value.get_type_ptr().cast() {
        return Ok(());
    }
    if let Some(masked) = interpreter::imported(value.py(), "numpy.ma")?
        && value.is_instance(&masked.getattr("MaskedArray")?)?
    {
        return Err(Bad::says("is a masked array: choose what to send with .filled(value)"));
    }
    let previous = LAST_PLAIN_TYPE.swap(value.get_type().into_ptr(), Ordering::Relaxed);
    // SAFETY: the static owns a reference to its type, so that no other type can take that address.
    drop(unsafe { Bound::from_owned_ptr_or_opt(value.py(), previous) });
    Ok(())
}

#[allow(dead_code, reason = "held so that the memory stays in place")]
enum Owner {
    Export(Export),
    Capsule(Py<PyAny>),
}

/// An array to read from.
pub struct Readable {
    pub array: Array,
    /// A dense copy, for an array that cannot be used where it lies. Its room is reserved early, when failing is easy.
    staging: Option<Vec<u8>>,
    owner: Owner,
}

impl FromPy for Readable {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        Self::new(value, Access::Read)
    }
}

impl Readable {
    fn new(value: &Bound<'_, PyAny>, access: Access) -> Result<Self, Bad> {
        let (array, owner) = match Export::of(value) {
            Ok(Some(export)) => {
                refuse_masked(value)?;
                (export.array()?, Owner::Export(export))
            }
            refused => match dlpack::device_of(value)? {
                Some(device) if device.is_host() => {
                    dlpack::take(value, None, access).map(|(array, capsule)| (array, Owner::Capsule(capsule)))?
                }
                Some(_) => return Err(Bad::says("must be in host memory, but is on a GPU: see Context.borrow_array")),
                None => {
                    refused?;
                    return Err(Bad::expected("an array or bytes, such as np.asarray(values, np.float32)", value));
                }
            },
        };
        let mut this = Self { array, staging: None, owner };
        if this.array.strides.is_some() {
            this.stage(value.py())?;
        }
        Ok(this)
    }

    /// Makes `bytes` give a copy.
    pub fn stage(&mut self, py: Python<'_>) -> PyResult<()> {
        let nbytes = self.array.nbytes;
        let no_room = || errors::named(py, "OutOfMemoryError", format!("no room for a dense copy of {nbytes} bytes"));
        self.staging.get_or_insert_default().try_reserve_exact(nbytes).map_err(|_| no_room())
    }

    pub fn bytes(&mut self) -> &[u8] {
        // SAFETY: the owner keeps every element of the array readable while `self` lives.
        let run = |address, nbytes| unsafe { dense(address, nbytes) };
        let Some(staging) = &mut self.staging else { return run(self.array.address, self.array.nbytes) };
        if staging.is_empty() {
            self.array.for_each_run(|address, nbytes| staging.extend_from_slice(run(address, nbytes)));
        }
        staging
    }
}

/// An array to write to. Fill `bytes_mut`, then call `finish`.
pub struct Writable(Readable);

impl FromPy for Writable {
    fn from_py(value: &Bound<'_, PyAny>) -> Result<Self, Bad> {
        let inner = Readable::new(value, Access::InPlace)?;
        if inner.array.readonly {
            return Err(Bad::says("is read-only: pass a writable array, such as np.empty(shape, dtype)"));
        }
        if overlap::within(&inner.array).map_err(|error| errors::from_core(value.py(), &error))? {
            return Err(Bad::says("has elements that share memory, so it cannot be written in place"));
        }
        Ok(Self(inner))
    }
}

impl AsRef<Array> for Readable {
    fn as_ref(&self) -> &Array {
        &self.array
    }
}

impl AsRef<Array> for Writable {
    fn as_ref(&self) -> &Array {
        &self.0.array
    }
}

impl Writable {
    /// Whether its library refuses to move it meanwhile, as the buffer protocol demands.
    pub fn is_held_in_place(&self) -> bool {
        matches!(self.0.owner, Owner::Export(_))
    }

    /// # Safety
    /// The call holds no other slice of the same memory meanwhile. That other Python threads leave the array alone is
    /// the Python caller's word, as it is in NumPy.
    pub unsafe fn bytes_mut(&mut self) -> &mut [u8] {
        let Readable { array, staging, .. } = &mut self.0;
        match staging {
            Some(staging) => {
                staging.resize(array.nbytes, 0);
                staging
            }
            None if array.nbytes == 0 => &mut [],
            // SAFETY: the array is dense and writable, its owner keeps it in place while `self` lives, and the caller
            // vouches that this slice is the only one.
            None => unsafe { slice::from_raw_parts_mut(array.address as *mut u8, array.nbytes) },
        }
    }

    /// Moves what was written to where a strided array keeps it.
    pub fn finish(&mut self) {
        let Some(mut rest) = self.0.staging.as_deref() else { return };
        self.0.array.for_each_run(|address, nbytes| {
            let run;
            (run, rest) = rest.split_at(nbytes);
            // SAFETY: the run is part of the writable array, and the staging copy is separate memory.
            unsafe { ptr::copy_nonoverlapping(run.as_ptr(), address as *mut u8, nbytes) };
        });
    }
}
