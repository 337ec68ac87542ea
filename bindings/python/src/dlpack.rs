//! DLPack's capsules, read and made. The structs follow dlpack.h, version 1.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};
use std::slice;

use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};

use crate::array::{Array, Shape, Strides};
use crate::convert::{Bad, FromPy};
use crate::element::Element;
use crate::{gil, interpreter};

const READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;

/// What the SDK will do with an array.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// It reads it now, so a copy will do.
    Read,
    /// It may write it, or read it after its owner has.
    InPlace,
}

#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct Device {
    pub kind: i32,
    pub index: i32,
}

impl Device {
    const CPU: i32 = 1;
    pub const CUDA: i32 = 2;
    const PINNED: i32 = 3;
    pub const MANAGED: i32 = 13;

    pub fn is_host(self) -> bool {
        matches!(self.kind, Self::CPU | Self::PINNED)
    }
}

#[repr(C)]
struct Tensor {
    data: *mut c_void,
    device: Device,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    manager: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Self)>,
    flags: u64,
    tensor: Tensor,
}

/// The two forms of a capsule's contents. DLPack 1 lets a producer answer with either, and a consumer ask for either.
trait Managed: Sized {
    /// The capsule's name until a consumer takes it over.
    const NAME: &CStr;
    fn new(tensor: Tensor, manager: *mut c_void, flags: u64) -> Self;
    fn manager(&self) -> *mut c_void;
}

impl Managed for Unversioned {
    const NAME: &CStr = c"dltensor";

    fn new(tensor: Tensor, manager: *mut c_void, _flags: u64) -> Self {
        Self { tensor, manager, deleter: Some(delete) }
    }

    fn manager(&self) -> *mut c_void {
        self.manager
    }
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";

    fn new(tensor: Tensor, manager: *mut c_void, flags: u64) -> Self {
        Self { version: [1, 0], manager, deleter: Some(delete), flags, tensor }
    }

    fn manager(&self) -> *mut c_void {
        self.manager
    }
}

/// Where an object's memory is, if it speaks DLPack.
pub fn device_of(value: &Bound<'_, PyAny>) -> Result<Option<Device>, Bad> {
    let Some(method) = interpreter::attribute(value, "__dlpack_device__")? else { return Ok(None) };
    let pair = interpreter::call_with(&method, &PyTuple::empty(value.py()), None)?;
    Ok(Some(Device { kind: i32::from_py(&pair.get_item(0)?)?, index: i32::from_py(&pair.get_item(1)?)? }))
}

/// Asks an object for its memory, made ready on `stream`. The memory is ours until the capsule is dropped.
///
/// The capsule keeps its name, so its own destructor calls the producer's deleter, with the GIL held.
pub fn take(value: &Bound<'_, PyAny>, stream: Option<isize>, access: Access) -> Result<(Array, Py<PyAny>), Bad> {
    let py = value.py();
    // PyTorch exports the memory of such a view, as in `x.conj().imag`, without its sign.
    if let Some(is_negated) = interpreter::attribute(value, "is_neg")?
        && interpreter::call_with(&is_negated, &PyTuple::empty(py), None)?.is_truthy()?
    {
        return Err(Bad::says("is a lazily negated view: call .resolve_neg() first"));
    }
    let capsule = ask_for_capsule(value, stream, access)?;
    let pointer = |name| capsule.cast::<PyCapsule>().ok()?.pointer_checked(Some(name)).ok();
    // SAFETY: a capsule of either name holds the struct of that name, which lives as long as the capsule. The version
    // comes first in every major version of the versioned one.
    let array = unsafe {
        match (pointer(Versioned::NAME), pointer(Unversioned::NAME)) {
            (Some(managed), _) if managed.cast::<u32>().read() == 1 => {
                let managed = managed.cast::<Versioned>().as_ref();
                if access == Access::InPlace && managed.flags & IS_COPIED != 0 {
                    return Err(Bad::says("was exported as a copy, so writes to it would be lost: pass a plain array"));
                }
                describe(&managed.tensor, managed.flags & READ_ONLY != 0)?
            }
            (_, Some(managed)) => describe(&managed.cast::<Unversioned>().as_ref().tensor, false)?,
            _ => return Err(Bad::says("gave no capsule of DLPack 0 or 1")),
        }
    };
    Ok((array, capsule.unbind()))
}

fn ask_for_capsule<'py>(
    value: &Bound<'py, PyAny>,
    stream: Option<isize>,
    access: Access,
) -> Result<Bound<'py, PyAny>, Bad> {
    let py = value.py();
    let method = value.getattr("__dlpack__")?;
    let keywords = PyDict::new(py);
    keywords.set_item("stream", stream)?;
    keywords.set_item("max_version", (1, 0))?;
    keywords.set_item("copy", (access == Access::InPlace).then_some(false))?;
    match interpreter::call_with(&method, &PyTuple::empty(py), Some(&keywords)) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            Err(Bad::says(format!("does not take the keywords of DLPack 1 ({error}): upgrade its library")))
        }
        answer => Ok(answer?),
    }
}

/// # Safety
/// The tensor's shape and strides must be null or hold `ndim` numbers.
unsafe fn describe(tensor: &Tensor, readonly: bool) -> Result<Array, Bad> {
    if !tensor.bits.is_multiple_of(8) {
        return Err(Bad::says(format!("has elements of {} bits, which are not whole bytes", tensor.bits)));
    }
    let size = usize::from(tensor.bits / 8) * usize::from(tensor.lanes);
    let element = Element::of_dlpack(tensor.code, size).filter(|_| tensor.lanes == 1);
    // SAFETY: the caller's promise.
    let numbers = |at: *const i64| (!at.is_null()).then(|| unsafe { slice::from_raw_parts(at, tensor.ndim as usize) });
    let shape: Shape = numbers(tensor.shape).unwrap_or_default().iter().map(|&extent| extent as usize).collect();
    let in_bytes = |strides: &[i64]| strides.iter().map(|&step| (step as isize).wrapping_mul(size as isize)).collect();
    let strides: Option<Strides> = numbers(tensor.strides).map(in_bytes);
    Array::new(tensor.data as usize + tensor.byte_offset as usize, (element, size), shape, strides, readonly)
}

/// What an exported tensor points into.
struct Manager {
    shape: Vec<i64>,
    strides: Vec<i64>,
    _owner: Box<dyn Send>,
}

/// A capsule for dense memory. `owner` is dropped when the consumer has finished, on any thread, GIL or not.
pub fn give<'py>(
    py: Python<'py>,
    array: &Array,
    device: Device,
    versioned: bool,
    owner: Box<dyn Send>,
) -> PyResult<Bound<'py, PyCapsule>> {
    let shape: Vec<_> = array.shape.iter().map(|&extent| extent as i64).collect();
    let strides = (1..=shape.len()).map(|axis| shape[axis..].iter().fold(1, |step, &n| n.wrapping_mul(step))).collect();
    let manager = Box::new(Manager { shape, strides, _owner: owner });
    let tensor = Tensor {
        data: if array.nbytes == 0 { ptr::null_mut() } else { array.address as *mut c_void },
        device,
        ndim: array.shape.len() as i32,
        code: array.element.expect("an export has an element type").dlpack_code,
        bits: array.item_size as u8 * 8,
        lanes: 1,
        shape: manager.shape.as_ptr(),
        strides: manager.strides.as_ptr(),
        byte_offset: 0,
    };
    let manager = Box::into_raw(manager).cast();
    let flags = if array.readonly { READ_ONLY } else { 0 };
    match versioned {
        true => capsule(py, Versioned::new(tensor, manager, flags)),
        false => capsule(py, Unversioned::new(tensor, manager, flags)),
    }
}

fn capsule<M: Managed>(py: Python<'_>, managed: M) -> PyResult<Bound<'_, PyCapsule>> {
    let pointer = NonNull::from(Box::leak(Box::new(managed))).cast();
    // SAFETY: the pointer stays valid until `delete`, which either the destructor or the consumer calls.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, pointer, M::NAME, Some(delete_unless_taken::<M>)) }
}

unsafe extern "C" fn delete<M: Managed>(managed: *mut M) {
    // SAFETY: both boxes were leaked by `give`, and DLPack has the deleter called once.
    let manager = unsafe { Box::from_raw(Box::from_raw(managed).manager().cast::<Manager>()) };
    gil::unknown(|| drop(manager));
}

unsafe extern "C" fn delete_unless_taken<M: Managed>(capsule: *mut PyObject) {
    // SAFETY: Python calls this with the GIL held. A consumer that takes the tensor over renames the capsule.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}
