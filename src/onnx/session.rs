//! ONNX Runtime's sessions, their options, and their runs.

use super::c_api::{
    GraphOptimizationLevel, OrtMemoryInfoDeviceType, OrtRunOptions, OrtSession, OrtSessionOptions, OrtValue,
};
use super::library::{Failure, Owned, Runtime, api, c_text, call};
use super::tensor::{DeviceMemory, HostTensor, Tensor, host_allocator};
use super::{attention, cuda_provider};
use crate::driver::stream::RawStream;
use crate::error::Result;
use camino::Utf8Path;
use std::ffi::{CStr, CString};
use std::ptr::{null, null_mut};

pub(super) struct SessionOptions(Owned<OrtSessionOptions>);

impl SessionOptions {
    fn new() -> Result<Self> {
        // SAFETY: the pair of functions is the API's.
        let options = unsafe { Owned::new(api().ReleaseSessionOptions, |out| call!(CreateSessionOptions(out))) }?;
        // A pattern is kept for every shape, without limit.
        // SAFETY: the options are live.
        unsafe { call!(DisableMemPattern(options.raw())) }?;
        Ok(Self(options))
    }

    pub(super) fn for_cpu() -> Result<Self> {
        let mut options = Self::new()?;
        options.set(c"session.intra_op.allow_spinning", c"0")?;
        Ok(options)
    }

    /// Only for a file that uses the operator: in any other, this stops ONNX Runtime from finding its fused ones.
    pub(super) fn add_packed_attention(&mut self) -> Result<()> {
        // SAFETY: the options are live, and the domain is never freed.
        Ok(unsafe { call!(AddCustomOpDomain(self.0.raw(), attention::domain()?)) }?)
    }

    /// # Safety
    /// The stream is of the device's primary context, and outlives any session made with these options.
    pub(super) unsafe fn for_cuda(device: i32, stream: RawStream) -> Result<Self> {
        let mut options = Self::new()?;
        // A kernel that repacks its weights would keep a copy for each lane.
        options.set(c"session.disable_prepacking", c"1")?;
        // The fused operator takes a mask for a length, and so gives wrong results for one with holes.
        options.set(c"optimization.disable_specified_optimizers", c"EmbedLayerNormFusion")?;
        let device = c_text(&device.to_string())?;
        let stream = c_text(&stream.address().to_string())?;
        let settings: [(&CStr, &CStr); 5] = [
            (c"device_id", &device),
            (c"user_compute_stream", &stream),
            // Without this key, the C interface drops the stream in silence, and runs on the default one.
            (c"has_user_compute_stream", c"1"),
            // Precision is never lowered unasked.
            (c"use_tf32", c"0"),
            // The default times every algorithm on each new shape.
            (c"cudnn_conv_algo_search", c"HEURISTIC"),
        ];
        // SAFETY: the options are live, and the stream is the caller's word.
        unsafe {
            call!(SetIntraOpNumThreads(options.0.raw(), 1))?;
            cuda_provider::append(options.0.raw(), &settings)?;
        }
        Ok(options)
    }

    fn set(&mut self, key: &CStr, value: &CStr) -> Result<()> {
        // SAFETY: the options are live, and the call copies both C strings.
        Ok(unsafe { call!(AddSessionConfigEntry(self.0.raw(), key.as_ptr(), value.as_ptr())) }?)
    }

    /// Has the session write its optimised model to `path`, and the larger weights to a file of this name beside it.
    pub(super) fn save_optimized(&mut self, path: &Utf8Path, weights: &str) -> Result<()> {
        self.set(c"session.optimized_model_external_initializers_file_name", &c_text(weights)?)?;
        self.set(c"session.optimized_model_external_initializers_min_size_in_bytes", c"1024")?;
        let path = c_text(path.as_str())?;
        // SAFETY: the options are live, and the call copies the C string.
        Ok(unsafe { call!(SetOptimizedModelFilePath(self.0.raw(), path.as_ptr())) }?)
    }

    /// For a model that is given as bytes.
    pub(super) fn find_external_data_in(&mut self, folder: &Utf8Path) -> Result<()> {
        self.set(c"session.model_external_initializers_file_folder_path", &c_text(folder.as_str())?)
    }

    pub(super) fn skip_optimization(&mut self) -> Result<()> {
        // SAFETY: the options are live.
        Ok(unsafe { call!(SetSessionGraphOptimizationLevel(self.0.raw(), GraphOptimizationLevel::ORT_DISABLE_ALL)) }?)
    }

    /// # Safety
    /// The tensor and its memory outlive any session made with these options.
    pub(super) unsafe fn share_weight(&mut self, name: &CStr, tensor: &Tensor) -> Result<()> {
        // SAFETY: the caller's word, and the call copies the name.
        Ok(unsafe { call!(AddInitializer(self.0.raw(), name.as_ptr(), tensor.value.raw())) }?)
    }
}

/// What a run's inputs and outputs are called, in the order in which they are passed.
pub(super) struct Names {
    pub(super) inputs: Vec<CString>,
    pub(super) outputs: Vec<CString>,
}

pub(super) struct Session {
    session: Owned<OrtSession>,
    without_waiting: Owned<OrtRunOptions>,
}

/// # Safety
/// `value` is a result that nothing else owns.
unsafe fn own(value: *mut OrtValue) -> Result<Owned<OrtValue>, Failure> {
    // SAFETY: the caller's word.
    unsafe {
        Owned::new(api().ReleaseValue, |out| {
            *out = value;
            Ok(())
        })
    }
}

/// # Safety
/// The values are results that nothing else owns.
unsafe fn own_results(values: &[*mut OrtValue]) -> Result<Vec<Tensor>> {
    // All are owned before any is examined, so that a failure frees the rest.
    // SAFETY: the caller's word.
    let values = values.iter().map(|&value| unsafe { own(value) }).collect::<Result<Vec<_>, _>>()?;
    values.into_iter().map(Tensor::of).collect()
}

impl Session {
    pub(super) fn open(runtime: &Runtime, path: &CStr, options: &SessionOptions) -> Result<Self, Failure> {
        // SAFETY: the environment and the options are live, and the path is a C string.
        unsafe { Self::new(|out| call!(CreateSession(runtime.environment, path.as_ptr(), options.0.raw(), out))) }
    }

    pub(super) fn open_bytes(runtime: &Runtime, model: &[u8], options: &SessionOptions) -> Result<Self, Failure> {
        let (data, length) = (model.as_ptr().cast(), model.len());
        // SAFETY: the environment and the options are live, and the call copies what it keeps of the bytes.
        unsafe {
            Self::new(|out| call!(CreateSessionFromArray(runtime.environment, data, length, options.0.raw(), out)))
        }
    }

    /// # Safety
    /// If `create` succeeds, it has written a new session.
    unsafe fn new(create: impl FnOnce(&mut *mut OrtSession) -> Result<(), Failure>) -> Result<Self, Failure> {
        // SAFETY: the caller's word. The texts are C strings, and the pairs of functions are the API's.
        unsafe {
            let session = Owned::new(api().ReleaseSession, create)?;
            let without_waiting = Owned::new(api().ReleaseRunOptions, |out| call!(CreateRunOptions(out)))?;
            let key = c"disable_synchronize_execution_providers";
            call!(AddRunConfigEntry(without_waiting.raw(), key.as_ptr(), c"1".as_ptr()))?;
            Ok(Self { session, without_waiting })
        }
    }

    /// Whether the session reads any of its inputs in host memory.
    pub(super) fn reads_an_input_on_the_host(&self) -> Result<bool> {
        let mut count = 0;
        // SAFETY: the session is live, and the list has room for its inputs. The session owns what the list gets.
        unsafe {
            call!(SessionGetInputCount(self.session.raw(), &mut count))?;
            let mut places = vec![null(); count];
            call!(SessionGetMemoryInfoForInputs(self.session.raw(), places.as_mut_ptr(), count))?;
            Ok(places.into_iter().filter(|place| !place.is_null()).any(|place| {
                let mut device = OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_CPU;
                (api().MemoryInfoGetDeviceType)(place, &mut device);
                device == OrtMemoryInfoDeviceType::OrtMemoryInfoDeviceType_CPU
            }))
        }
    }

    pub(super) fn run_on_host(&self, names: &Names, inputs: &[HostTensor]) -> Result<Vec<HostTensor>> {
        assert_eq!(inputs.len(), names.inputs.len());
        let input_names: Vec<_> = names.inputs.iter().map(|name| name.as_ptr()).collect();
        let output_names: Vec<_> = names.outputs.iter().map(|name| name.as_ptr()).collect();
        let values: Vec<_> = inputs.iter().map(|input| input.tensor().value.raw().cast_const()).collect();
        let mut results = vec![null_mut(); output_names.len()];
        // SAFETY: each list has the length that is passed. Results that are not bound come back in host memory.
        unsafe {
            call!(Run(
                self.session.raw(),
                null(),
                input_names.as_ptr(),
                values.as_ptr(),
                values.len(),
                output_names.as_ptr(),
                output_names.len(),
                results.as_mut_ptr()
            ))?;
            Ok(own_results(&results)?.into_iter().map(|result| HostTensor::from_result(result)).collect())
        }
    }

    /// Enqueues a run on the session's stream. The results are on the device, and may be read only on that stream.
    pub(super) fn enqueue(&self, names: &Names, inputs: &[Tensor], memory: &DeviceMemory) -> Result<Vec<Tensor>> {
        let allocator = host_allocator()?;
        let mut list = null_mut();
        let mut count = 0;
        // SAFETY: every object is live, and the inputs' memory was vouched for when they were made. The list holds
        // `count` values that are ours, and is itself the allocator's.
        unsafe {
            let binding = Owned::new(api().ReleaseIoBinding, |out| call!(CreateIoBinding(self.session.raw(), out)))?;
            for (name, input) in names.inputs.iter().zip(inputs) {
                call!(BindInput(binding.raw(), name.as_ptr(), input.value.raw()))?;
            }
            for name in &names.outputs {
                call!(BindOutputToDevice(binding.raw(), name.as_ptr(), memory.0.raw()))?;
            }
            call!(RunWithBinding(self.session.raw(), self.without_waiting.raw(), binding.raw()))?;
            call!(GetBoundOutputValues(binding.raw(), allocator, &mut list, &mut count))?;
            if count == 0 {
                return Ok(Vec::new());
            }
            let results = own_results(std::slice::from_raw_parts(list, count));
            call!(AllocatorFree(allocator, list.cast()))?;
            results
        }
    }
}
