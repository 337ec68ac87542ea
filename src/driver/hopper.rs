//! Driver calls for what came with Hopper: launches that overlap, and descriptions of matrices for its copy engine.

use super::kernel::RawFunction;
use super::stream::RawStream;
use super::{Failure, api};
use cudarc::driver::sys::{
    CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, CUtensorMapDataType, CUtensorMapFloatOOBfill,
    CUtensorMapInterleave, CUtensorMapL2promotion, CUtensorMapSwizzle,
};

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
pub(crate) struct TensorMap([u64; 16]);

impl TensorMap {
    /// Describes a matrix of 16-bit values, of which `box_rows` by 64 are copied at a time, to swizzled rows.
    pub(crate) fn of(address: usize, rows: usize, columns: usize, box_rows: usize) -> Result<Self, Failure> {
        let mut map = Self([0; 16]);
        // SAFETY: the pointers are to a local of the size and alignment of a map, and to arrays of the rank's length.
        unsafe {
            api::cuTensorMapEncodeTiled(
                std::ptr::from_mut(&mut map).cast(),
                CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT16,
                2,
                address as *mut _,
                [columns as u64, rows as u64].as_ptr(),
                [2 * columns as u64].as_ptr(),
                [64, box_rows as u32].as_ptr(),
                [1, 1].as_ptr(),
                CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
                CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        }?;
        Ok(map)
    }
}

impl RawFunction {
    /// Like `launch`, but the kernel may start before the one ahead of it has ended.
    ///
    /// # Safety
    /// As for [`Self::launch`], and the kernel waits with `griddepcontrol` before it uses that one's work.
    pub(crate) unsafe fn launch_overlapping(
        self,
        grid: [u32; 3],
        block: [u32; 3],
        shared_bytes: u32,
        on: RawStream,
        parameters: &[*const u8],
    ) -> Result<(), Failure> {
        // SAFETY: all zeros is the attribute that says nothing.
        let mut attribute: CUlaunchAttribute = unsafe { std::mem::zeroed() };
        attribute.id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        attribute.value.programmaticStreamSerializationAllowed = 1;
        let config = CUlaunchConfig {
            gridDimX: grid[0],
            gridDimY: grid[1],
            gridDimZ: grid[2],
            blockDimX: block[0],
            blockDimY: block[1],
            blockDimZ: block[2],
            sharedMemBytes: shared_bytes,
            hStream: on.as_pointer(),
            attrs: &raw mut attribute,
            numAttrs: 1,
        };
        let values = parameters.as_ptr().cast_mut().cast();
        // SAFETY: the caller's word. The driver only reads the parameters and the configuration.
        unsafe { api::cuLaunchKernelEx(&config, self.pointer(), values, std::ptr::null_mut()) }
    }
}
