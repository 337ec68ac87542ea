//! A model on ONNX Runtime's CUDA provider, which is the body of a pipeline on a GPU.
//!
//! A session is tied to one stream, so each lane has its own. Optimising makes new weights, which sessions cannot
//! share. So the model is optimised once, into a temporary file, whose weights are uploaded once and lent to them all.

use super::arrays::{Feeds, TokenLimits};
use super::cuda_provider::CudaProvider;
use super::file::ModelFile;
use super::library::{Runtime, c_text};
use super::proto::{self, Initializer};
use super::session::{Session, SessionOptions};
use super::tensor::{self, DeviceMemory, Tensor};
use super::verdicts::{Marked, Verdicts};
use super::{attention_check, operators};
use crate::base::{closeness, exit::InLibrary, layout::Layout, report};
use crate::context::ContextGuard;
use crate::context::reclaim::{self, JobKind};
use crate::driver::memory::{self, Route};
use crate::error::{CudaError, Result, bail};
use crate::memory::{Allocation, Region, transfer};
use crate::pipeline::{DirectRun, Lane};
use crate::stream::StreamRef;
use camino::Utf8Path;
use std::ffi::CString;
use std::os::unix::fs::FileExt;

const WEIGHTS_FILE: &str = "weights";
const ALIGNMENT: usize = 256;
const UPLOAD_STEP: usize = 16 << 20;

/// A weight in the temporary file.
struct StoredWeight {
    name: CString,
    layout: Layout,
    nbytes: usize,
    offset: u64,
}

impl StoredWeight {
    /// There is none for a small one, or one of a type that the SDK lacks. Each session loads those for itself.
    fn of(initializer: &Initializer) -> Option<Self> {
        let entry = |key| proto::look_up(&initializer.external_data, key);
        if entry("location")? != WEIGHTS_FILE {
            return None;
        }
        let shape = initializer.shape.iter().map(|&size| usize::try_from(size).ok()).collect::<Option<_>>()?;
        let layout = Layout { element: tensor::element_of(initializer.element)?, shape };
        Some(Self {
            name: c_text(&initializer.name).ok()?,
            nbytes: layout.nbytes().ok()?,
            layout,
            offset: entry("offset").map_or(Some(0), |text| text.parse().ok())?,
        })
    }
}

struct Weights {
    tensors: Vec<(CString, Tensor)>,
    _memory: Region,
}

fn temporary_file_failure(error: std::io::Error) -> CudaError {
    CudaError::InvalidArgument(format!(
        "loading an ONNX file on a GPU needs a temporary copy of it, which failed ({error}): set TMPDIR to a folder \
         with room for one"
    ))
}

impl Weights {
    fn upload(optimized: &ModelFile, device: &DeviceMemory, stream: &StreamRef) -> Result<Self> {
        let stored: Vec<_> = optimized.graph.initializers.iter().filter_map(StoredWeight::of).collect();
        let total = stored.iter().map(|weight| weight.nbytes.next_multiple_of(ALIGNMENT)).sum();
        let memory = Region::whole(Allocation::on_device(stream.context.clone(), stream, total, None)?);
        let mut tensors = Vec::new();
        let mut start = 0;
        let mut bytes = Vec::new();
        for weight in stored {
            let file =
                std::fs::File::open(optimized.path.with_file_name(WEIGHTS_FILE)).map_err(temporary_file_failure)?;
            for done in (0..weight.nbytes).step_by(UPLOAD_STEP) {
                bytes.resize(UPLOAD_STEP.min(weight.nbytes - done), 0);
                file.read_exact_at(&mut bytes, weight.offset + done as u64).map_err(temporary_file_failure)?;
                transfer::upload(stream, &memory.slice(start + done, bytes.len())?, &bytes)?;
                stream.synchronize()?;
            }
            // SAFETY: the range is in `memory`, which `Sessions` frees only after the sessions and their work.
            tensors.push((weight.name, unsafe { Tensor::over(device, memory.device() + start, weight.layout) }?));
            start += weight.nbytes.next_multiple_of(ALIGNMENT);
        }
        Ok(Self { tensors, _memory: memory })
    }
}

/// The fields are in the order in which they must be dropped.
struct Sessions {
    by_lane: Vec<Session>,
    weights: Weights,
    streams: Vec<StreamRef>,
}

impl Sessions {
    /// A session frees its memory at once, which waits for the whole device and would spoil a capture.
    fn release(self) {
        let prepare = || {
            let guards = (DirectRun::begin()?, ContextGuard::enter(&self.streams[0].context)?);
            self.streams.iter().try_for_each(|stream| stream.synchronize())?;
            Ok(guards)
        };
        match report::clean_up("closing an ONNX model", prepare) {
            Some(_guards) => drop(self),
            // ONNX Runtime's destructors abort on a lost context, whose memory is gone anyway.
            None => std::mem::forget(self.by_lane),
        }
    }
}

pub(super) struct CudaModel {
    /// There until this is dropped.
    sessions: Option<Sessions>,
    provider: &'static CudaProvider,
    device: DeviceMemory,
    reads_an_input_on_the_host: bool,
    /// That of its narrowest weights. cuBLAS does not round alike on every run while several streams use it.
    tolerance: f64,
    /// Why the model must run without graphs.
    pub(super) obstacle_to_graphs: Option<String>,
    pub(super) has_cpu_nodes: bool,
}

/// Writes the model as ONNX Runtime optimises it for this GPU.
fn optimize(runtime: &Runtime, file: &ModelFile, stream: &StreamRef, folder: &Utf8Path) -> Result<ModelFile> {
    let path = folder.join("optimized.onnx");
    // SAFETY: `load` has checked the stream's context, and the session ends here.
    let mut options = unsafe { SessionOptions::for_cuda(stream.core.name.device, stream.raw) }?;
    options.save_optimized(&path, WEIGHTS_FILE)?;
    file.open(runtime, options)?;
    ModelFile::read(&path)
}

impl CudaModel {
    pub(super) fn load(
        runtime: &Runtime,
        file: &ModelFile,
        limits: Option<TokenLimits>,
        streams: Vec<StreamRef>,
    ) -> Result<Self> {
        let first = streams[0].clone();
        if !first.core.is_primary() {
            bail!(WrongContext, "ONNX Runtime works only in a device's primary context: pass that one to from_onnx");
        }
        let _inside = InLibrary::enter()?;
        // ONNX Runtime waits for the whole device as it loads, and sets the thread's context.
        let _no_captures = DirectRun::begin()?;
        let _guard = ContextGuard::enter(&first.context)?;
        let provider = CudaProvider::get(runtime)?;
        provider.clear_last_error();
        if let Some(limits) = limits {
            // SAFETY: the context is the primary one, and the check's sessions end with it.
            let options = unsafe { SessionOptions::for_cuda(first.core.name.device, first.raw) }?;
            attention_check::run(runtime, file, limits, &options)?;
        }

        let folder = tempfile::tempdir().map_err(temporary_file_failure)?;
        let Some(folder) = Utf8Path::from_path(folder.path()) else {
            bail!(InvalidArgument, "the path of the temporary folder is not UTF-8: set TMPDIR to another");
        };
        let optimized = optimize(runtime, file, &first, folder)?;
        let device = DeviceMemory::of(first.core.name.device)?;
        let weights = Weights::upload(&optimized, &device, &first)?;
        let mut sessions = Sessions { by_lane: Vec::new(), weights, streams };
        let path = c_text(optimized.path.as_str())?;
        for stream in &sessions.streams {
            // SAFETY: the context is the primary one, and `Sessions` drops the streams after the sessions.
            let mut options = unsafe { SessionOptions::for_cuda(stream.core.name.device, stream.raw) }?;
            options.skip_optimization()?;
            for (name, tensor) in &sessions.weights.tensors {
                // SAFETY: `Sessions` drops the weights after the sessions.
                unsafe { options.share_weight(name, tensor) }?;
            }
            sessions
                .by_lane
                .push(Session::open(runtime, &path, &options).map_err(|failure| file.load_failure(failure))?);
        }

        let reads_an_input_on_the_host = sessions.by_lane[0].reads_an_input_on_the_host()?;
        let weight_types = optimized.graph.initializers.iter().filter_map(|weight| tensor::element_of(weight.element));
        Ok(Self {
            sessions: Some(sessions),
            provider,
            device,
            reads_an_input_on_the_host,
            tolerance: weight_types.map(closeness::tolerance).fold(0.0, f64::max),
            obstacle_to_graphs: operators::obstacle_to_graphs(&optimized),
            has_cpu_nodes: reads_an_input_on_the_host || operators::has_cpu_nodes(&optimized),
        })
    }

    pub(super) fn allows_graphs(&self) -> bool {
        !self.has_cpu_nodes && self.obstacle_to_graphs.is_none()
    }

    pub(super) fn run(&self, feeds: &Feeds, lane: &Lane, verdicts: Option<&Verdicts>) -> Result<()> {
        let _inside = InLibrary::enter()?;
        let sessions = self.sessions.as_ref().expect("they last until the model is dropped");
        let stream = &sessions.streams[lane.index()];
        if self.reads_an_input_on_the_host {
            // ONNX Runtime copies it with no regard for the stream that is still writing it.
            stream.synchronize()?;
        }
        let mut inputs = Vec::new();
        for buffer in feeds.buffers(lane)? {
            let layout = buffer.layout().expect("a lane's arrays have layouts");
            // SAFETY: it is the lane's memory, which lasts until the work on the lane's stream has ended.
            inputs.push(unsafe { Tensor::over(&self.device, buffer.address()?, layout) }?);
        }
        self.provider.clear_last_error();
        let results = sessions.by_lane[lane.index()].enqueue(&feeds.names, &inputs, &self.device);
        // The thread may be the caller's, whose own CUDA calls would meet it.
        self.provider.clear_last_error();
        let results = results?;
        let (results, marks) = results.split_at(feeds.own_outputs);
        if let Some(verdicts) = verdicts {
            let marked = |mark: &Tensor| Marked { address: mark.address, layout: mark.layout.clone() };
            // SAFETY: these are the marks. The session reuses a result's memory only for later work on this stream.
            unsafe { verdicts.enqueue(lane, &marks.iter().map(marked).collect::<Vec<_>>()) }?;
        }

        lane.set_output_layouts(results.iter().map(|result| result.layout.clone()).collect())?;
        lane.notes.lock().inner_tolerance = self.tolerance;
        if lane.is_capturing() && results.iter().all(|result| result.nbytes == 0) {
            lane.notes.lock().refusal = Some("its results are empty".into());
            bail!(Capturing, "there may be no work to capture");
        }
        for (output, result) in lane.outputs()?.iter().zip(results).filter(|(_, result)| result.nbytes > 0) {
            // SAFETY: both have this layout. The session reuses a result's memory only for later work on this stream.
            unsafe { memory::copy(Route::OnDevice, output.address()?, result.address, result.nbytes, stream.raw) }?;
        }
        Ok(())
    }
}

impl Drop for CudaModel {
    fn drop(&mut self) {
        if let Some(sessions) = self.sessions.take() {
            reclaim::once(JobKind::Blocking, move || sessions.release());
        }
    }
}
