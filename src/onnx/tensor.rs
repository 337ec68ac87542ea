//! ONNX Runtime's tensors, and their element types.

use super::c_api::ONNXTensorElementDataType::{self, *};
use super::c_api::{OrtAllocator, OrtAllocatorType, OrtMemType, OrtMemoryInfo, OrtValue};
use super::library::{Owned, api, c_text, call};
use crate::base::layout::{ElementType, Layout};
use crate::error::{Result, bail};
use std::ffi::c_void;
use std::ptr::null_mut;

const ELEMENTS: [(ElementType, ONNXTensorElementDataType); 15] = [
    (ElementType::Bool, ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL),
    (ElementType::Int8, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8),
    (ElementType::Uint8, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8),
    (ElementType::Int16, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16),
    (ElementType::Uint16, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16),
    (ElementType::Int32, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32),
    (ElementType::Uint32, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32),
    (ElementType::Int64, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64),
    (ElementType::Uint64, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64),
    (ElementType::Float16, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16),
    (ElementType::Bfloat16, ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16),
    (ElementType::Float32, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT),
    (ElementType::Float64, ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE),
    (ElementType::Complex64, ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX64),
    (ElementType::Complex128, ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX128),
];

/// From the number that a file, or the C API, gives a type.
pub(super) fn element_of(number: i32) -> Option<ElementType> {
    ELEMENTS.iter().find(|(_, theirs)| *theirs as i32 == number).map(|(ours, _)| *ours)
}

fn onnx_type(element: ElementType) -> ONNXTensorElementDataType {
    ELEMENTS.iter().find(|(ours, _)| *ours == element).expect("the table has every element type").1
}

pub(super) fn number_of(element: ElementType) -> i32 {
    onnx_type(element) as i32
}

/// For a layout whose size has been checked.
pub(super) fn signed_shape(layout: &Layout) -> Vec<i64> {
    layout.shape.iter().map(|&size| size as i64).collect()
}

pub(super) fn host_allocator() -> Result<*mut OrtAllocator> {
    let mut allocator = null_mut();
    // SAFETY: it only writes the pointer, to an allocator that is never freed.
    unsafe { call!(GetAllocatorWithDefaultOptions(&mut allocator)) }?;
    Ok(allocator)
}

/// ONNX Runtime's name for the memory of one GPU.
pub(super) struct DeviceMemory(pub(super) Owned<OrtMemoryInfo>);

impl DeviceMemory {
    pub(super) fn of(device: i32) -> Result<Self> {
        let name = c_text("Cuda")?;
        let allocator = OrtAllocatorType::OrtDeviceAllocator;
        // SAFETY: the name is a C string, which the call looks up and does not keep.
        let info = unsafe {
            Owned::new(api().ReleaseMemoryInfo, |out| {
                call!(CreateMemoryInfo(name.as_ptr(), allocator, device, OrtMemType::OrtMemTypeDefault, out))
            })
        }?;
        Ok(Self(info))
    }
}

/// # Safety
/// `value` is a live tensor.
pub(super) unsafe fn layout_of(value: *const OrtValue) -> Result<Layout> {
    let mut number = 0;
    let mut rank = 0;
    // SAFETY: the caller's word, and the shape has room for the rank. The type is read as an integer, since a later
    // version may have more than the enum.
    let shape = unsafe {
        let info = Owned::new(api().ReleaseTensorTypeAndShapeInfo, |out| call!(GetTensorTypeAndShape(value, out)))?;
        call!(GetTensorElementType(info.raw(), (&raw mut number).cast()))?;
        call!(GetDimensionsCount(info.raw(), &mut rank))?;
        let mut shape = vec![0; rank];
        call!(GetDimensions(info.raw(), shape.as_mut_ptr(), rank))?;
        shape
    };
    let Some(element) = element_of(number) else {
        bail!(InvalidArgument, "the model gave a tensor of ONNX's type {number}, which the SDK does not have");
    };
    Ok(Layout { element, shape: shape.into_iter().map(|size| size as usize).collect() })
}

/// # Safety
/// `value` is a live tensor.
pub(super) unsafe fn data_of(value: *const OrtValue) -> Result<*mut c_void> {
    let mut data = null_mut();
    // SAFETY: the caller's word. Despite its name, the call changes nothing.
    unsafe { call!(GetTensorMutableData(value.cast_mut(), &mut data)) }?;
    Ok(data)
}

pub(super) struct Tensor {
    pub(super) value: Owned<OrtValue>,
    pub(super) layout: Layout,
    pub(super) nbytes: usize,
    pub(super) address: usize,
}

impl Tensor {
    pub(super) fn of(value: Owned<OrtValue>) -> Result<Self> {
        // SAFETY: the value is live, and the calls fail for one that is no tensor.
        let layout = unsafe { layout_of(value.raw()) }?;
        // SAFETY: as above.
        let address = unsafe { data_of(value.raw()) }? as usize;
        Ok(Self { value, nbytes: layout.nbytes()?, layout, address })
    }

    /// # Safety
    /// The range is the device's, and lasts as long as any run that is given this tensor.
    pub(super) unsafe fn over(memory: &DeviceMemory, address: usize, layout: Layout) -> Result<Self> {
        let nbytes = layout.nbytes()?;
        let shape = signed_shape(&layout);
        // SAFETY: the caller's word, and the lengths are those of the data and the shape.
        let value = unsafe {
            Owned::new(api().ReleaseValue, |out| {
                call!(CreateTensorWithDataAsOrtValue(
                    memory.0.raw(),
                    address as *mut c_void,
                    nbytes,
                    shape.as_ptr(),
                    shape.len(),
                    onnx_type(layout.element),
                    out
                ))
            })
        }?;
        Ok(Self { value, layout, nbytes, address })
    }
}

/// A tensor in host memory, all of which has been written.
pub(super) struct HostTensor(Tensor);

impl HostTensor {
    /// `fill` is given zeros.
    pub(super) fn new(layout: &Layout, fill: impl FnOnce(&mut [u8]) -> Result<()>) -> Result<Self> {
        layout.nbytes()?;
        let shape = signed_shape(layout);
        let allocator = host_allocator()?;
        // SAFETY: the length is the shape's.
        let value = unsafe {
            Owned::new(api().ReleaseValue, |out| {
                call!(CreateTensorAsOrtValue(allocator, shape.as_ptr(), shape.len(), onnx_type(layout.element), out))
            })
        }?;
        let tensor = Tensor::of(value)?;
        if tensor.nbytes > 0 {
            let data = tensor.address as *mut u8;
            // SAFETY: the tensor has this many bytes, which nothing else refers to yet.
            fill(unsafe {
                data.write_bytes(0, tensor.nbytes);
                std::slice::from_raw_parts_mut(data, tensor.nbytes)
            })?;
        }
        Ok(Self(tensor))
    }

    /// # Safety
    /// It is a result of a run that has ended, in host memory.
    pub(super) unsafe fn from_result(tensor: Tensor) -> Self {
        Self(tensor)
    }

    pub(super) fn tensor(&self) -> &Tensor {
        &self.0
    }

    pub(super) fn bytes(&self) -> &[u8] {
        if self.0.nbytes == 0 {
            return &[];
        }
        // SAFETY: both constructors leave this many written bytes, which the tensor owns and nothing changes.
        unsafe { std::slice::from_raw_parts(self.0.address as *const u8, self.0.nbytes) }
    }
}
