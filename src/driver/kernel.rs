//! Driver calls on modules and functions. See Note [Handles].

use super::stream::RawStream;
use super::{Failure, api, code, fetch, handles};
pub(crate) use cudarc::driver::sys::CUfunction_attribute as Attribute;
use cudarc::driver::sys::CUjit_option;
use std::ffi::{CStr, c_void};

handles!(RawModule, RawFunction);

impl RawModule {
    /// A failure comes with the driver's log.
    ///
    /// # Safety
    /// `image` is text that ends in NUL, or a whole cubin or fatbin: the driver is told no length.
    pub(crate) unsafe fn load(image: &[u8]) -> Result<Self, (Failure, String)> {
        let mut log = vec![0u8; 16 << 10];
        let mut options = [CUjit_option::CU_JIT_ERROR_LOG_BUFFER, CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
        // SAFETY: the caller's word for the image. The log is as long as the option says.
        let loaded = Self::made(|module| unsafe {
            api::cuModuleLoadDataEx(module, image.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
        });
        loaded
            .map_err(|failure| (failure, CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into()))
    }

    /// Waits for every stream, and unloads.
    ///
    /// # Safety
    /// The caller owns the module, and nothing launches its functions again.
    pub(crate) unsafe fn unload(self) -> Result<(), Failure> {
        // SAFETY: the caller's word.
        unsafe { api::cuModuleUnload(self.pointer()) }
    }

    pub(crate) fn function(self, name: &CStr) -> Result<RawFunction, Failure> {
        // SAFETY: the pointers are to a local and a C string.
        RawFunction::made(|function| unsafe { api::cuModuleGetFunction(function, self.pointer(), name.as_ptr()) })
    }

    pub(crate) fn function_names(self) -> Result<Vec<String>, Failure> {
        // SAFETY: the pointer is to a local.
        let count = fetch(0, |count| unsafe { api::cuModuleGetFunctionCount(count, self.pointer()) })?;
        let mut functions = vec![std::ptr::null_mut(); count as usize];
        if count > 0 {
            // SAFETY: the list has room for `count` handles.
            unsafe { api::cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, self.pointer()) }?;
        }
        let mut names = Vec::new();
        for function in functions {
            // SAFETY: the pointer is to a local, and the driver has just given the handle.
            let name = fetch(std::ptr::null(), |name| unsafe { api::cuFuncGetName(name, function) })?;
            // SAFETY: the driver gave a C string that lasts as long as the module.
            names.push(unsafe { CStr::from_ptr(name) }.to_string_lossy().into_owned());
        }
        Ok(names)
    }

    /// A variable's address and size.
    pub(crate) fn variable(self, name: &CStr) -> Result<(usize, usize), Failure> {
        let mut address = 0;
        let mut nbytes = 0;
        // SAFETY: the pointers are to locals and a C string.
        unsafe { api::cuModuleGetGlobal_v2(&mut address, &mut nbytes, self.pointer(), name.as_ptr()) }?;
        Ok((address as usize, nbytes))
    }
}

impl RawFunction {
    /// The driver shows the count only by failing past it, which compute-sanitizer reports. So give it where known.
    pub(crate) fn parameter_sizes(self, count: Option<usize>) -> Result<Vec<usize>, Failure> {
        let mut sizes = Vec::new();
        while Some(sizes.len()) != count {
            // SAFETY: both pointers are to locals.
            match fetch(0, |size| unsafe { api::cuFuncGetParamInfo(self.pointer(), sizes.len(), &mut 0, size) }) {
                Err(Failure { code: code::INVALID_VALUE, .. }) => break,
                size => sizes.push(size?),
            }
        }
        Ok(sizes)
    }

    pub(crate) fn attribute(self, attribute: Attribute) -> Result<i32, Failure> {
        // SAFETY: the pointer is to a local.
        fetch(0, |value| unsafe { api::cuFuncGetAttribute(value, attribute, self.pointer()) })
    }

    pub(crate) fn set_attribute(self, attribute: Attribute, value: i32) -> Result<(), Failure> {
        // SAFETY: see Note [Handles].
        unsafe { api::cuFuncSetAttribute(self.pointer(), attribute, value) }
    }

    pub(crate) fn blocks_per_multiprocessor(self, threads: u32, shared_bytes: usize) -> Result<i32, Failure> {
        // SAFETY: the pointer is to a local.
        fetch(0, |blocks| unsafe {
            api::cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, self.pointer(), threads as i32, shared_bytes)
        })
    }

    /// # Safety
    /// As for [`Self::launch`].
    pub(crate) unsafe fn launch_cooperatively(
        self,
        [gx, gy, gz]: [u32; 3],
        [bx, by, bz]: [u32; 3],
        shared_bytes: u32,
        on: RawStream,
        parameters: &[*const u8],
    ) -> Result<(), Failure> {
        let values = parameters.as_ptr().cast_mut().cast();
        // SAFETY: the caller's word. The driver only reads the parameters.
        unsafe {
            api::cuLaunchCooperativeKernel(
                self.pointer(),
                gx,
                gy,
                gz,
                bx,
                by,
                bz,
                shared_bytes,
                on.as_pointer(),
                values,
            )
        }
    }

    /// # Safety
    /// `parameters` points to one value of the right size for each parameter, and running the kernel is sound.
    #[inline]
    pub(crate) unsafe fn launch(
        self,
        [gx, gy, gz]: [u32; 3],
        [bx, by, bz]: [u32; 3],
        shared_bytes: u32,
        on: RawStream,
        parameters: &[*const u8],
    ) -> Result<(), Failure> {
        let function = self.pointer();
        let values = parameters.as_ptr().cast_mut().cast();
        let extra = std::ptr::null_mut();
        // SAFETY: the caller's word. The driver only reads the parameters.
        unsafe { api::cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared_bytes, on.as_pointer(), values, extra) }
    }
}
