//! A CPU kernel for `com.microsoft.PackedMultiHeadAttention`, so that packed files run on the simulator.
//!
//! ONNX Runtime has the operator only for CUDA. This takes the form that those files have: separate queries, keys
//! and values of `[rows, width]`, and no bias. It gives spare rows NaN, as the GPU's kernels leave them unwritten.

use super::c_api::ONNXTensorElementDataType::{self, *};
use super::c_api::OrtCustomOpInputOutputCharacteristic::{self, *};
use super::c_api::{
    OrtApi, OrtCustomOp, OrtCustomOpDomain, OrtErrorCode, OrtKernelContext, OrtKernelInfo, OrtMemType, OrtStatusPtr,
};
use super::library::{Failure, api, call};
use super::tensor::{data_of, layout_of, signed_shape};
use crate::base::layout::{ElementType, Layout};
use crate::error::{Result, bail};
use half::f16;
use once_cell::sync::OnceCell;
use std::ffi::{CString, c_char, c_void};
use std::ptr::{null, null_mut};

const BIAS: usize = 3;
const OFFSETS: usize = 5;
const INPUTS: usize = 6;

struct Attention {
    heads: usize,
    /// With 0, it follows from a head's size.
    scale: f32,
}

impl Attention {
    /// One request's rows.
    fn attend(&self, width: usize, queries: &[f32], keys: &[f32], values: &[f32], results: &mut [f32]) {
        let head_size = width / self.heads;
        let scale = if self.scale == 0.0 { (head_size as f32).sqrt().recip() } else { self.scale };
        let mut scores = Vec::new();
        results.fill(0.0);
        for (query_row, result_row) in queries.chunks(width).zip(results.chunks_mut(width)) {
            for head in 0..self.heads {
                let part = head * head_size..(head + 1) * head_size;
                let query = &query_row[part.clone()];
                let score = |key: &[f32]| scale * query.iter().zip(&key[part.clone()]).map(|(q, k)| q * k).sum::<f32>();
                scores.clear();
                scores.extend(keys.chunks(width).map(score));
                let highest = scores.iter().copied().fold(f32::NEG_INFINITY, f32::max);
                for score in &mut scores {
                    *score = (*score - highest).exp();
                }
                let total: f32 = scores.iter().sum();
                for (score, value_row) in scores.iter().zip(values.chunks(width)) {
                    for (result, value) in result_row[part.clone()].iter_mut().zip(&value_row[part.clone()]) {
                        *result += score / total * value;
                    }
                }
            }
        }
    }

    /// # Safety
    /// ONNX Runtime is running this kernel with `context`.
    unsafe fn compute(&self, context: *mut OrtKernelContext) -> Result<()> {
        // SAFETY: the caller's word.
        let input = |index| unsafe { read_input(context, index) };
        let (Some(queries), Some(keys), Some(values), None, Some(offsets)) =
            (input(0)?, input(1)?, input(2)?, input(BIAS)?, input(OFFSETS)?)
        else {
            bail!(InvalidArgument, "on the simulator, packed attention takes queries, keys and values, and no bias");
        };
        let layout = &queries.layout;
        let has_heads = matches!(layout.shape[..], [_, width] if width > 0 && width.checked_rem(self.heads) == Some(0));
        if !has_heads || keys.layout != *layout || values.layout != *layout {
            bail!(InvalidArgument, "on the simulator, packed attention takes three arrays of one shape [rows, width]");
        }
        let width = layout.shape[1];
        let [all_queries, all_keys, all_values] = [&queries, &keys, &values].map(Array::floats);
        let mut results = vec![f32::NAN; all_queries.len()];
        let offsets: Vec<i32> = bytemuck::pod_collect_to_vec(&offsets.bytes);
        for bounds in offsets.windows(2) {
            if bounds[0] < 0 || bounds[0] > bounds[1] || bounds[1] as usize > layout.shape[0] {
                bail!(InvalidArgument, "packed attention has the offsets {bounds:?} for {} rows", layout.shape[0]);
            }
            let own = bounds[0] as usize * width..bounds[1] as usize * width;
            let [queries, keys, values] = [&all_queries, &all_keys, &all_values].map(|all| &all[own.clone()]);
            self.attend(width, queries, keys, values, &mut results[own]);
        }
        // SAFETY: the caller's word. There is a result for each query, and the output has their element type.
        unsafe { write_output(context, layout, &results) }
    }
}

struct Array {
    layout: Layout,
    bytes: Vec<u8>,
}

impl Array {
    fn floats(&self) -> Vec<f32> {
        if self.layout.element == ElementType::Float16 {
            bytemuck::pod_collect_to_vec(&self.bytes).into_iter().map(f16::to_f32).collect()
        } else {
            bytemuck::pod_collect_to_vec(&self.bytes)
        }
    }
}

/// # Safety
/// ONNX Runtime is running a CPU kernel with `context`.
unsafe fn read_input(context: *mut OrtKernelContext, index: usize) -> Result<Option<Array>> {
    let mut value = null();
    // SAFETY: the caller's word. An input that is there is a host tensor, which lasts until the kernel returns.
    unsafe {
        call!(KernelContext_GetInput(context, index, &mut value))?;
        if value.is_null() {
            return Ok(None);
        }
        let layout = layout_of(value)?;
        let bytes = match layout.nbytes()? {
            0 => Vec::new(),
            nbytes => std::slice::from_raw_parts(data_of(value)?.cast::<u8>(), nbytes).to_vec(),
        };
        Ok(Some(Array { layout, bytes }))
    }
}

/// # Safety
/// ONNX Runtime is running a CPU kernel with `context`, and `results` are the elements of its output, of `layout`.
unsafe fn write_output(context: *mut OrtKernelContext, layout: &Layout, results: &[f32]) -> Result<()> {
    let bytes: Vec<u8> = if layout.element == ElementType::Float16 {
        results.iter().flat_map(|&result| f16::from_f32(result).to_ne_bytes()).collect()
    } else {
        bytemuck::cast_slice(results).to_vec()
    };
    let shape = signed_shape(layout);
    let mut value = null_mut();
    // SAFETY: the caller's word.
    unsafe {
        call!(KernelContext_GetOutput(context, 0, shape.as_ptr(), shape.len(), &mut value))?;
        if !bytes.is_empty() {
            data_of(value)?.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        }
    }
    Ok(())
}

unsafe extern "system" fn create_kernel(
    _: *const OrtCustomOp,
    _: *const OrtApi,
    info: *const OrtKernelInfo,
    kernel: *mut *mut c_void,
) -> OrtStatusPtr {
    let mut heads = 0;
    let mut scale = 0.0;
    // SAFETY: ONNX Runtime passes the node's details, and a place for the kernel.
    unsafe {
        // The scale is optional.
        _ = call!(KernelInfoGetAttribute_float(info, c"scale".as_ptr(), &mut scale));
        let status = (api().KernelInfoGetAttribute_int64)(info, c"num_heads".as_ptr(), &mut heads);
        if status.0.is_null() {
            *kernel = Box::into_raw(Box::new(Attention { heads: heads as usize, scale })).cast();
        }
        status
    }
}

unsafe extern "system" fn run_kernel(kernel: *mut c_void, context: *mut OrtKernelContext) -> OrtStatusPtr {
    // SAFETY: ONNX Runtime passes what `create_kernel` made, and the context of this run.
    match unsafe { (*kernel.cast::<Attention>()).compute(context) } {
        Ok(()) => OrtStatusPtr(null_mut()),
        Err(error) => {
            let message = CString::new(error.to_string()).unwrap_or_default();
            // SAFETY: the call copies the C string.
            unsafe { (api().CreateStatus)(OrtErrorCode::ORT_FAIL, message.as_ptr()) }
        }
    }
}

unsafe extern "system" fn destroy_kernel(kernel: *mut c_void) {
    // SAFETY: ONNX Runtime passes what `create_kernel` made, once.
    drop(unsafe { Box::from_raw(kernel.cast::<Attention>()) });
}

extern "system" fn name(_: *const OrtCustomOp) -> *const c_char {
    c"PackedMultiHeadAttention".as_ptr()
}

extern "system" fn provider(_: *const OrtCustomOp) -> *const c_char {
    c"CPUExecutionProvider".as_ptr()
}

extern "system" fn count<const COUNT: usize>(_: *const OrtCustomOp) -> usize {
    COUNT
}

/// Of an input, or of the output.
extern "system" fn element<const IS_HALF: bool>(_: *const OrtCustomOp, index: usize) -> ONNXTensorElementDataType {
    if index > BIAS {
        ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32
    } else if IS_HALF {
        ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16
    } else {
        ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT
    }
}

extern "system" fn presence(_: *const OrtCustomOp, index: usize) -> OrtCustomOpInputOutputCharacteristic {
    if (1..=BIAS).contains(&index) { INPUT_OUTPUT_OPTIONAL } else { INPUT_OUTPUT_REQUIRED }
}

extern "system" fn memory_type(_: *const OrtCustomOp, _: usize) -> OrtMemType {
    OrtMemType::OrtMemTypeDefault
}

const fn operator<const IS_HALF: bool>() -> OrtCustomOp {
    OrtCustomOp {
        // The first whose kernels can fail. ONNX Runtime reads no field that came after it.
        version: 16,
        GetName: Some(name),
        GetExecutionProviderType: Some(provider),
        GetInputTypeCount: Some(count::<INPUTS>),
        GetInputType: Some(element::<IS_HALF>),
        GetInputCharacteristic: Some(presence),
        GetInputMemoryType: Some(memory_type),
        GetOutputTypeCount: Some(count::<1>),
        GetOutputType: Some(element::<IS_HALF>),
        GetOutputCharacteristic: Some(presence),
        CreateKernelV2: Some(create_kernel),
        KernelComputeV2: Some(run_kernel),
        KernelDestroy: Some(destroy_kernel),
        CreateKernel: None,
        KernelCompute: None,
        GetVariadicInputMinArity: None,
        GetVariadicInputHomogeneity: None,
        GetVariadicOutputMinArity: None,
        GetVariadicOutputHomogeneity: None,
        InferOutputShapeFn: None,
        GetStartVersion: None,
        GetEndVersion: None,
        GetMayInplace: None,
        ReleaseMayInplace: None,
        GetAliasMap: None,
        ReleaseAliasMap: None,
    }
}

/// It is made once, and never freed.
pub(super) fn domain() -> Result<*mut OrtCustomOpDomain, Failure> {
    static OPERATORS: [OrtCustomOp; 2] = [operator::<false>(), operator::<true>()];
    static DOMAIN: OnceCell<usize> = OnceCell::new();
    let address = DOMAIN.get_or_try_init(|| {
        let mut domain = null_mut();
        // SAFETY: the name is a C string, and the operators are static.
        unsafe {
            call!(CreateCustomOpDomain(c"com.microsoft".as_ptr(), &mut domain))?;
            for operator in &OPERATORS {
                call!(CustomOpDomain_Add(domain, operator))?;
            }
        }
        Ok(domain as usize)
    })?;
    Ok(*address as *mut OrtCustomOpDomain)
}
