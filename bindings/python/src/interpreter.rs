//! Running Python code from beneath Rust frames.
//!
//! Note [Daemon threads at exit]
//! Before 3.14, CPython ends a daemon thread that asks for the GIL during shutdown with `pthread_exit`. That unwinds
//! the stack, and aborts the process when it meets Rust frames. PyO3 parks the thread instead where it takes the GIL
//! itself. These functions do the same where Python code, which may drop the GIL at any time, runs on our behalf.

use std::hint::black_box;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::call::PyCallArgs;
use pyo3::exceptions::PyAttributeError;
use pyo3::ffi::{self, PyObject};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};

static MAY_SWITCH_GREENLETS: AtomicBool = AtomicBool::new(false);

/// `detach` asks for `Send` only to keep out Python objects, which must not be touched without the GIL.
pub struct SameThread<T>(pub T);
// SAFETY: it is passed only into and out of `detach`, which runs its closure on the calling thread.
unsafe impl<T> Send for SameThread<T> {}

struct ParkOnUnwind;

impl Drop for ParkOnUnwind {
    fn drop(&mut self) {
        loop {
            std::thread::park();
        }
    }
}

type Call = unsafe extern "C" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> *mut PyObject;
type UnwindingCall = unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject, *mut PyObject) -> *mut PyObject;

pub fn call_with<'py>(
    callable: &Bound<'py, PyAny>,
    arguments: &Bound<'py, PyTuple>,
    keywords: Option<&Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = callable.py();
    let addresses = [callable.as_ptr(), arguments.as_ptr(), keywords.map_or_else(Default::default, Bound::as_ptr)];
    // SAFETY: the GIL is held, and the arguments are live objects of the types that the function asks for.
    let call = || unsafe { call_raw(addresses) };
    let result = if MAY_SWITCH_GREENLETS.load(Relaxed) { with_count_put_aside(py, call) } else { call() };
    // SAFETY: the result is a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(py, result) }
}

/// # Safety
/// As for `PyObject_Call`.
unsafe fn call_raw([callable, arguments, keywords]: [*mut PyObject; 3]) -> *mut PyObject {
    // SAFETY: the two types differ only in whether the callee may unwind. `black_box` hides which function this is,
    // or the optimiser would trust PyO3's declaration that it cannot.
    let call = black_box(unsafe { mem::transmute::<Call, UnwindingCall>(ffi::PyObject_Call) });
    let guard = ParkOnUnwind;
    // SAFETY: the caller's word.
    let result = unsafe { call(callable, arguments, keywords) };
    mem::forget(guard);
    result
}

/// Notes whether Python code that we call may switch to another greenlet.
pub fn look_for_greenlets(py: Python<'_>) -> PyResult<()> {
    if imported_as(intern!(py, "gevent"))?.is_some() || imported_as(intern!(py, "eventlet"))?.is_some() {
        MAY_SWITCH_GREENLETS.store(true, Relaxed);
    }
    Ok(())
}

/// PyO3 counts for each thread how deep its calls are, and aborts if greenlets end theirs out of order. `detach` keeps
/// the count on this greenlet's stack meanwhile.
#[cold]
fn with_count_put_aside<T>(py: Python<'_>, call: impl FnOnce() -> T) -> T {
    let call = SameThread(call);
    py.detach(|| {
        // SAFETY: this thread held the GIL a moment ago, and gives it back below.
        let state = unsafe { ffi::PyGILState_Ensure() };
        let result = { call }.0();
        // SAFETY: it is the state from above, on the same thread.
        unsafe { ffi::PyGILState_Release(state) };
        SameThread(result)
    })
    .0
}

pub fn call<'py, A>(callable: &Bound<'py, PyAny>, arguments: A) -> PyResult<Bound<'py, PyAny>>
where
    A: PyCallArgs<'py> + IntoPyObject<'py, Target = PyTuple, Output = Bound<'py, PyTuple>>,
{
    call_with(callable, &arguments.into_pyobject(callable.py()).map_err(Into::into)?, None)
}

/// Calls a function of a module, which is imported if need be.
pub fn call_in<'py, A>(py: Python<'py>, module: &str, function: &str, arguments: A) -> PyResult<Bound<'py, PyAny>>
where
    A: PyCallArgs<'py> + IntoPyObject<'py, Target = PyTuple, Output = Bound<'py, PyTuple>>,
{
    call(&import(py, module)?.getattr(function)?, arguments)
}

pub fn import<'py>(py: Python<'py>, module: &str) -> PyResult<Bound<'py, PyAny>> {
    match imported(py, module)? {
        Some(module) => Ok(module),
        None => call(&py.import("importlib")?.getattr("import_module")?, (module,)),
    }
}

/// A module, if something has imported it to the end.
pub fn imported<'py>(py: Python<'py>, module: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
    imported_as(&PyString::new(py, module))
}

pub fn imported_as<'py>(name: &Bound<'py, PyString>) -> PyResult<Option<Bound<'py, PyAny>>> {
    // SAFETY: the GIL is held. The result is a new reference, or null with or without an exception set.
    let found = unsafe { Bound::from_owned_ptr_or_opt(name.py(), ffi::PyImport_GetModule(name.as_ptr())) };
    PyErr::take(name.py()).map_or(Ok(found), Err)
}

/// It is true of NumPy's arrays and numbers, which run no Python code when they are read.
#[inline]
pub fn has_buffer_protocol(value: &Bound<'_, PyAny>) -> bool {
    unsafe extern "C" {
        fn PyObject_CheckBuffer(object: *mut PyObject) -> std::ffi::c_int;
    }
    // SAFETY: the GIL is held, and the object is live.
    unsafe { PyObject_CheckBuffer(value.as_ptr()) != 0 }
}

/// An attribute that may be missing, or be a property.
pub fn attribute<'py>(object: &Bound<'py, PyAny>, name: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
    match call_in(object.py(), "builtins", "getattr", (object, name)) {
        Err(error) if error.is_instance_of::<PyAttributeError>(object.py()) => Ok(None),
        found => found.map(Some),
    }
}
