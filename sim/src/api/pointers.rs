//! The pointers that callers pass. Only a C caller can make these, and it answers for them as cuda.h says.

use crate::codes::{INVALID_VALUE, Result};
use std::ffi::{CStr, c_char};

/// Null, or valid for as many values as the function's contract says.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub(crate) struct Ptr<T>(*mut T);

impl<T: Copy> Ptr<T> {
    pub(crate) fn null() -> Self {
        Self(std::ptr::null_mut())
    }

    pub(crate) fn address(self) -> usize {
        self.0 as usize
    }

    pub(crate) fn cast<U>(self) -> Ptr<U> {
        Ptr(self.0.cast())
    }

    pub(crate) fn at(self, index: usize) -> Self {
        if self.0.is_null() { self } else { Self(self.0.wrapping_add(index)) }
    }

    pub(crate) fn get(self) -> Result<T> {
        // SAFETY: the C caller's word.
        (!self.0.is_null()).then(|| unsafe { self.0.read_unaligned() }).ok_or(INVALID_VALUE)
    }

    pub(crate) fn set(self, value: T) -> Result {
        // SAFETY: the C caller's word.
        (!self.0.is_null()).then(|| unsafe { self.0.write_unaligned(value) }).ok_or(INVALID_VALUE)
    }
}

impl Ptr<u8> {
    pub(crate) fn bytes(self, count: usize) -> Result<Vec<u8>> {
        // SAFETY: the C caller's word.
        (!self.0.is_null()).then(|| unsafe { std::slice::from_raw_parts(self.0, count) }.to_vec()).ok_or(INVALID_VALUE)
    }

    /// The bytes up to a NUL.
    pub(crate) fn text(self) -> Result<Vec<u8>> {
        // SAFETY: the C caller's word.
        (!self.0.is_null())
            .then(|| unsafe { CStr::from_ptr(self.0 as *const c_char) }.to_bytes().to_vec())
            .ok_or(INVALID_VALUE)
    }

    /// Writes as much of `text` as leaves room for a NUL.
    pub(crate) fn set_text(self, text: &str, room: usize) -> Result {
        let bytes = text.bytes().take(room.checked_sub(1).ok_or(INVALID_VALUE)?);
        bytes.chain([0]).enumerate().try_for_each(|(index, byte)| self.at(index).set(byte))
    }
}
