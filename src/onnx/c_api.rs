//! The part of ONNX Runtime's C interface that the SDK uses, under the names of onnxruntime_c_api.h.
//!
//! The `ort-sys` crate has all of it. But a build can hold only one version of that crate, with one way of linking, so
//! depending on it would break a program that uses `ort` itself. The tests check each declaration here against it.

#![allow(non_camel_case_types, non_snake_case, clippy::enum_variant_names, clippy::upper_case_acronyms)]

use std::ffi::{c_char, c_int, c_void};

pub(super) const ORT_API_VERSION: u32 = 23;

macro_rules! opaque {
    ($($name:ident)*) => {$(
        #[repr(C)]
        pub(super) struct $name([u8; 0]);
    )*};
}

opaque! {
    OrtAllocator OrtApi OrtCUDAProviderOptionsV2 OrtCustomOpDomain OrtEnv OrtIoBinding OrtKernelContext OrtKernelInfo
    OrtMemoryInfo OrtRunOptions OrtSession OrtSessionOptions OrtStatus OrtTensorTypeAndShapeInfo OrtValue
}

/// Null for success. Any other must be released.
#[repr(transparent)]
#[must_use]
pub(super) struct OrtStatusPtr(pub(super) *mut OrtStatus);

/// Each has only the values that the SDK passes, unless ONNX Runtime writes it.
macro_rules! enums {
    ($($name:ident { $($variant:ident = $value:literal,)* })*) => {
        $(
            #[repr(i32)]
            #[derive(Clone, Copy, PartialEq)]
            #[allow(dead_code, reason = "some values come only from ONNX Runtime")]
            pub(super) enum $name { $($variant = $value,)* }
        )*

        #[test]
        fn each_value_is_as_in_ort_sys() {
            $($(assert_eq!($name::$variant as i32, ort_sys::$name::$variant as i32, stringify!($variant));)*)*
        }
    };
}

enums! {
    GraphOptimizationLevel { ORT_DISABLE_ALL = 0, }
    OrtAllocatorType { OrtDeviceAllocator = 0, }
    OrtCustomOpInputOutputCharacteristic { INPUT_OUTPUT_REQUIRED = 0, INPUT_OUTPUT_OPTIONAL = 1, }
    OrtErrorCode { ORT_FAIL = 1, ORT_INVALID_ARGUMENT = 2, }
    OrtLoggingLevel { ORT_LOGGING_LEVEL_FATAL = 4, }
    OrtMemType { OrtMemTypeDefault = 0, }
    OrtMemoryInfoDeviceType {
        OrtMemoryInfoDeviceType_CPU = 0,
        OrtMemoryInfoDeviceType_GPU = 1,
        OrtMemoryInfoDeviceType_FPGA = 2,
        OrtMemoryInfoDeviceType_NPU = 3,
    }
    ONNXTensorElementDataType {
        ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT = 1,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8 = 2,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8 = 3,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT16 = 4,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16 = 5,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32 = 6,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64 = 7,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL = 9,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16 = 10,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_DOUBLE = 11,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT32 = 12,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT64 = 13,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX64 = 14,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_COMPLEX128 = 15,
        ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16 = 16,
    }
}

#[repr(C)]
pub(super) struct OrtApiBase {
    pub(super) GetApi: unsafe extern "system" fn(u32) -> *const OrtApi,
    pub(super) GetVersionString: unsafe extern "system" fn() -> *const c_char,
}

type Query<T> = unsafe extern "system" fn(*const OrtCustomOp) -> T;
type QueryAt<T> = unsafe extern "system" fn(*const OrtCustomOp, usize) -> T;
/// A function that the SDK does not supply.
type Unused = Option<unsafe extern "system" fn()>;

#[repr(C)]
pub(super) struct OrtCustomOp {
    pub(super) version: u32,
    pub(super) CreateKernel: Unused,
    pub(super) GetName: Option<Query<*const c_char>>,
    pub(super) GetExecutionProviderType: Option<Query<*const c_char>>,
    pub(super) GetInputType: Option<QueryAt<ONNXTensorElementDataType>>,
    pub(super) GetInputTypeCount: Option<Query<usize>>,
    pub(super) GetOutputType: Option<QueryAt<ONNXTensorElementDataType>>,
    pub(super) GetOutputTypeCount: Option<Query<usize>>,
    pub(super) KernelCompute: Unused,
    pub(super) KernelDestroy: Option<unsafe extern "system" fn(*mut c_void)>,
    pub(super) GetInputCharacteristic: Option<QueryAt<OrtCustomOpInputOutputCharacteristic>>,
    pub(super) GetOutputCharacteristic: Option<QueryAt<OrtCustomOpInputOutputCharacteristic>>,
    pub(super) GetInputMemoryType: Option<QueryAt<OrtMemType>>,
    pub(super) GetVariadicInputMinArity: Unused,
    pub(super) GetVariadicInputHomogeneity: Unused,
    pub(super) GetVariadicOutputMinArity: Unused,
    pub(super) GetVariadicOutputHomogeneity: Unused,
    pub(super) CreateKernelV2: Option<
        unsafe extern "system" fn(
            *const OrtCustomOp,
            *const OrtApi,
            *const OrtKernelInfo,
            *mut *mut c_void,
        ) -> OrtStatusPtr,
    >,
    pub(super) KernelComputeV2: Option<unsafe extern "system" fn(*mut c_void, *mut OrtKernelContext) -> OrtStatusPtr>,
    pub(super) InferOutputShapeFn: Unused,
    pub(super) GetStartVersion: Unused,
    pub(super) GetEndVersion: Unused,
    pub(super) GetMayInplace: Unused,
    pub(super) ReleaseMayInplace: Unused,
    pub(super) GetAliasMap: Unused,
    pub(super) ReleaseAliasMap: Unused,
}

/// `OrtApi` is a table of functions, which only ever grows at its end. Each is declared here with its place.
macro_rules! functions {
    ($($place:literal $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {
        pub(super) struct Functions {
            $(pub(super) $name: unsafe extern "system" fn($($argument),*) $(-> $result)?,)*
        }

        impl Functions {
            /// # Safety
            /// `GetApi` gave the table for `ORT_API_VERSION`.
            pub(super) unsafe fn read(table: *const OrtApi) -> Self {
                // SAFETY: that version has a function of this type in each of these places.
                unsafe { Self { $($name: std::ptr::read(table.cast::<*const c_void>().add($place).cast()),)* } }
            }
        }

        #[test]
        fn each_function_is_as_in_ort_sys() {
            $(
                assert_eq!(std::mem::offset_of!(ort_sys::OrtApi, $name), $place * size_of::<usize>(), stringify!($name));
                assert_eq!(type_of(|ours: &Functions| ours.$name), type_of(|theirs: &ort_sys::OrtApi| theirs.$name));
            )*
        }
    };
}

functions! {
    0 CreateStatus(OrtErrorCode, *const c_char) -> OrtStatusPtr;
    1 GetErrorCode(*const OrtStatus) -> OrtErrorCode;
    2 GetErrorMessage(*const OrtStatus) -> *const c_char;
    3 CreateEnv(OrtLoggingLevel, *const c_char, *mut *mut OrtEnv) -> OrtStatusPtr;
    7 CreateSession(*const OrtEnv, *const c_char, *const OrtSessionOptions, *mut *mut OrtSession) -> OrtStatusPtr;
    8 CreateSessionFromArray(
        *const OrtEnv, *const c_void, usize, *const OrtSessionOptions, *mut *mut OrtSession
    ) -> OrtStatusPtr;
    9 Run(
        *mut OrtSession, *const OrtRunOptions, *const *const c_char, *const *const OrtValue, usize,
        *const *const c_char, usize, *mut *mut OrtValue
    ) -> OrtStatusPtr;
    10 CreateSessionOptions(*mut *mut OrtSessionOptions) -> OrtStatusPtr;
    11 SetOptimizedModelFilePath(*mut OrtSessionOptions, *const c_char) -> OrtStatusPtr;
    17 DisableMemPattern(*mut OrtSessionOptions) -> OrtStatusPtr;
    23 SetSessionGraphOptimizationLevel(*mut OrtSessionOptions, GraphOptimizationLevel) -> OrtStatusPtr;
    24 SetIntraOpNumThreads(*mut OrtSessionOptions, c_int) -> OrtStatusPtr;
    26 CreateCustomOpDomain(*const c_char, *mut *mut OrtCustomOpDomain) -> OrtStatusPtr;
    27 CustomOpDomain_Add(*mut OrtCustomOpDomain, *const OrtCustomOp) -> OrtStatusPtr;
    28 AddCustomOpDomain(*mut OrtSessionOptions, *mut OrtCustomOpDomain) -> OrtStatusPtr;
    30 SessionGetInputCount(*const OrtSession, *mut usize) -> OrtStatusPtr;
    39 CreateRunOptions(*mut *mut OrtRunOptions) -> OrtStatusPtr;
    48 CreateTensorAsOrtValue(
        *mut OrtAllocator, *const i64, usize, ONNXTensorElementDataType, *mut *mut OrtValue
    ) -> OrtStatusPtr;
    49 CreateTensorWithDataAsOrtValue(
        *const OrtMemoryInfo, *mut c_void, usize, *const i64, usize, ONNXTensorElementDataType, *mut *mut OrtValue
    ) -> OrtStatusPtr;
    51 GetTensorMutableData(*mut OrtValue, *mut *mut c_void) -> OrtStatusPtr;
    60 GetTensorElementType(*const OrtTensorTypeAndShapeInfo, *mut ONNXTensorElementDataType) -> OrtStatusPtr;
    61 GetDimensionsCount(*const OrtTensorTypeAndShapeInfo, *mut usize) -> OrtStatusPtr;
    62 GetDimensions(*const OrtTensorTypeAndShapeInfo, *mut i64, usize) -> OrtStatusPtr;
    65 GetTensorTypeAndShape(*const OrtValue, *mut *mut OrtTensorTypeAndShapeInfo) -> OrtStatusPtr;
    68 CreateMemoryInfo(*const c_char, OrtAllocatorType, c_int, OrtMemType, *mut *mut OrtMemoryInfo) -> OrtStatusPtr;
    76 AllocatorFree(*mut OrtAllocator, *mut c_void) -> OrtStatusPtr;
    78 GetAllocatorWithDefaultOptions(*mut *mut OrtAllocator) -> OrtStatusPtr;
    85 KernelInfoGetAttribute_float(*const OrtKernelInfo, *const c_char, *mut f32) -> OrtStatusPtr;
    86 KernelInfoGetAttribute_int64(*const OrtKernelInfo, *const c_char, *mut i64) -> OrtStatusPtr;
    90 KernelContext_GetInput(*const OrtKernelContext, usize, *mut *const OrtValue) -> OrtStatusPtr;
    91 KernelContext_GetOutput(*mut OrtKernelContext, usize, *const i64, usize, *mut *mut OrtValue) -> OrtStatusPtr;
    93 ReleaseStatus(*mut OrtStatus);
    94 ReleaseMemoryInfo(*mut OrtMemoryInfo);
    95 ReleaseSession(*mut OrtSession);
    96 ReleaseValue(*mut OrtValue);
    97 ReleaseRunOptions(*mut OrtRunOptions);
    99 ReleaseTensorTypeAndShapeInfo(*mut OrtTensorTypeAndShapeInfo);
    100 ReleaseSessionOptions(*mut OrtSessionOptions);
    130 AddSessionConfigEntry(*mut OrtSessionOptions, *const c_char, *const c_char) -> OrtStatusPtr;
    133 RunWithBinding(*mut OrtSession, *const OrtRunOptions, *const OrtIoBinding) -> OrtStatusPtr;
    134 CreateIoBinding(*mut OrtSession, *mut *mut OrtIoBinding) -> OrtStatusPtr;
    135 ReleaseIoBinding(*mut OrtIoBinding);
    136 BindInput(*mut OrtIoBinding, *const c_char, *const OrtValue) -> OrtStatusPtr;
    138 BindOutputToDevice(*mut OrtIoBinding, *const c_char, *const OrtMemoryInfo) -> OrtStatusPtr;
    140 GetBoundOutputValues(
        *const OrtIoBinding, *mut OrtAllocator, *mut *mut *mut OrtValue, *mut usize
    ) -> OrtStatusPtr;
    150 AddInitializer(*mut OrtSessionOptions, *const c_char, *const OrtValue) -> OrtStatusPtr;
    165 AddRunConfigEntry(*mut OrtRunOptions, *const c_char, *const c_char) -> OrtStatusPtr;
    204 SessionOptionsAppendExecutionProvider_CUDA_V2(
        *mut OrtSessionOptions, *const OrtCUDAProviderOptionsV2
    ) -> OrtStatusPtr;
    205 CreateCUDAProviderOptions(*mut *mut OrtCUDAProviderOptionsV2) -> OrtStatusPtr;
    206 UpdateCUDAProviderOptions(
        *mut OrtCUDAProviderOptionsV2, *const *const c_char, *const *const c_char, usize
    ) -> OrtStatusPtr;
    208 ReleaseCUDAProviderOptions(*mut OrtCUDAProviderOptionsV2);
    225 MemoryInfoGetDeviceType(*const OrtMemoryInfo, *mut OrtMemoryInfoDeviceType);
    380 SessionGetMemoryInfoForInputs(*const OrtSession, *mut *const OrtMemoryInfo, usize) -> OrtStatusPtr;
}

/// The name of a field's type, without the modules that tell our declarations from theirs.
#[cfg(test)]
fn type_of<Owner, Field>(_: fn(&Owner) -> Field) -> String {
    std::any::type_name::<Field>().replace(concat!(module_path!(), "::"), "").replace("ort_sys::", "")
}

#[test]
fn each_struct_is_as_in_ort_sys() {
    macro_rules! compare {
        ($name:ident: $($field:ident)*) => {
            assert_eq!(size_of::<$name>(), size_of::<ort_sys::$name>());
            $(
                assert_eq!(std::mem::offset_of!($name, $field), std::mem::offset_of!(ort_sys::$name, $field));
                assert_eq!(type_of(|ours: &$name| ours.$field), type_of(|theirs: &ort_sys::$name| theirs.$field));
            )*
        };
    }
    assert_eq!(ORT_API_VERSION, ort_sys::ORT_API_VERSION);
    compare!(OrtApiBase: GetApi GetVersionString);
    compare!(OrtCustomOp:
        version GetName GetExecutionProviderType GetInputType GetInputTypeCount GetOutputType GetOutputTypeCount
        KernelDestroy GetInputCharacteristic GetOutputCharacteristic GetInputMemoryType CreateKernelV2 KernelComputeV2
    );
}
