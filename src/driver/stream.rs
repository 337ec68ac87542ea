//! Driver calls on streams, events and graphs. See Note [Handles].

use super::context::RawContext;
use super::{Failure, api, code, fetch, handles, is_ready};
use cudarc::driver::sys::{CUevent_flags, CUgraph, CUstream, CUstream_flags, CUstreamCaptureMode};

handles!(RawStream, RawEvent, RawGraph, RawGraphExec);

impl RawStream {
    pub(crate) const LEGACY: Self = Self(1);
    pub(crate) const PER_THREAD: Self = Self(2);

    /// # Safety
    /// `address` is a `CUstream` that is alive at each use of the result.
    pub(crate) unsafe fn from_address(address: usize) -> Self {
        if address == 0 { Self::LEGACY } else { Self(address) }
    }

    pub(super) fn as_pointer(self) -> CUstream {
        self.pointer()
    }

    /// A non-blocking stream in the current context.
    pub(crate) fn create(priority: i32) -> Result<Self, Failure> {
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: the pointer is to a local.
        Self::made(|stream| unsafe { api::cuStreamCreateWithPriority(stream, flags, priority) })
    }

    /// # Safety
    /// The caller owns the stream, and nothing uses it again.
    pub(crate) unsafe fn destroy(self) -> Result<(), Failure> {
        // SAFETY: the caller's word.
        unsafe { api::cuStreamDestroy_v2(self.pointer()) }
    }

    pub(crate) fn context(self) -> Result<RawContext, Failure> {
        // SAFETY: the pointer is to a local, and what the driver writes there is a context.
        unsafe {
            let context = fetch(std::ptr::null_mut(), |context| api::cuStreamGetCtx(self.pointer(), context))?;
            Ok(RawContext::from_address(context as usize))
        }
    }

    pub(crate) fn priority(self) -> Result<i32, Failure> {
        // SAFETY: the pointer is to a local.
        fetch(0, |priority| unsafe { api::cuStreamGetPriority(self.pointer(), priority) })
    }

    pub(crate) fn is_done(self) -> Result<bool, Failure> {
        // SAFETY: see Note [Handles].
        is_ready(unsafe { api::cuStreamQuery(self.pointer()) })
    }

    pub(crate) fn synchronize(self) -> Result<(), Failure> {
        // SAFETY: see Note [Handles].
        unsafe { api::cuStreamSynchronize(self.pointer()) }
    }

    pub(crate) fn wait_event(self, event: RawEvent) -> Result<(), Failure> {
        // SAFETY: see Note [Handles].
        unsafe { api::cuStreamWaitEvent(self.pointer(), event.pointer(), 0) }
    }

    /// Whether work on this stream would join or spoil a capture.
    pub(crate) fn is_capturing(self) -> Result<bool, Failure> {
        // SAFETY: the pointer is to a local.
        match fetch(0, |status| unsafe { api::cuStreamIsCapturing(self.pointer(), status) }) {
            Err(Failure { code: code::CAPTURE_IMPLICIT, .. }) => Ok(true),
            status => status.map(|status| status != 0),
        }
    }

    /// Thread-local mode leaves other threads free, and still catches this thread's uncapturable calls.
    pub(crate) fn begin_capture(self) -> Result<(), Failure> {
        // SAFETY: see Note [Handles].
        unsafe {
            api::cuStreamBeginCapture_v2(self.pointer(), CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        }
    }

    pub(crate) fn end_capture(self) -> Result<RawGraph, Failure> {
        // SAFETY: the pointer is to a local.
        RawGraph::made(|graph| unsafe { api::cuStreamEndCapture(self.pointer(), graph) })
    }
}

impl RawEvent {
    pub(crate) fn create(timing: bool) -> Result<Self, Failure> {
        let flags = if timing { CUevent_flags::CU_EVENT_DEFAULT } else { CUevent_flags::CU_EVENT_DISABLE_TIMING };
        // SAFETY: the pointer is to a local.
        Self::made(|event| unsafe { api::cuEventCreate(event, flags as u32) })
    }

    /// # Safety
    /// The caller owns the event, and nothing uses it again.
    pub(crate) unsafe fn destroy(self) -> Result<(), Failure> {
        // SAFETY: the caller's word.
        unsafe { api::cuEventDestroy_v2(self.pointer()) }
    }

    pub(crate) fn record(self, stream: RawStream) -> Result<(), Failure> {
        // SAFETY: see Note [Handles].
        unsafe { api::cuEventRecord(self.pointer(), stream.pointer()) }
    }

    pub(crate) fn is_done(self) -> Result<bool, Failure> {
        // SAFETY: see Note [Handles].
        is_ready(unsafe { api::cuEventQuery(self.pointer()) })
    }

    pub(crate) fn synchronize(self) -> Result<(), Failure> {
        // SAFETY: see Note [Handles].
        unsafe { api::cuEventSynchronize(self.pointer()) }
    }

    pub(crate) fn milliseconds_until(self, end: Self) -> Result<f32, Failure> {
        // SAFETY: the pointer is to a local.
        fetch(0.0, |elapsed| unsafe { api::cuEventElapsedTime(elapsed, self.pointer(), end.pointer()) })
    }
}

impl RawGraph {
    pub(super) fn as_pointer(self) -> CUgraph {
        self.pointer()
    }

    pub(crate) fn node_count(self) -> Result<usize, Failure> {
        // SAFETY: with no array the driver writes only the count, to a local.
        fetch(0, |count| unsafe { api::cuGraphGetNodes(self.pointer(), std::ptr::null_mut(), count) })
    }

    pub(crate) fn instantiate(self) -> Result<RawGraphExec, Failure> {
        // SAFETY: the pointer is to a local.
        RawGraphExec::made(|exec| unsafe { api::cuGraphInstantiateWithFlags(exec, self.pointer(), 0) })
    }

    /// # Safety
    /// The caller owns the graph, and nothing uses it again.
    pub(crate) unsafe fn destroy(self) -> Result<(), Failure> {
        // SAFETY: the caller's word.
        unsafe { api::cuGraphDestroy(self.pointer()) }
    }
}

impl RawGraphExec {
    /// Does ahead of time what the first launch would have to.
    pub(crate) fn upload(self, stream: RawStream) -> Result<(), Failure> {
        // SAFETY: see Note [Handles].
        unsafe { api::cuGraphUpload(self.pointer(), stream.pointer()) }
    }

    /// # Safety
    /// All the memory and code that the graph uses outlives this run of it.
    pub(crate) unsafe fn launch(self, stream: RawStream) -> Result<(), Failure> {
        // SAFETY: the caller's word.
        unsafe { api::cuGraphLaunch(self.pointer(), stream.pointer()) }
    }

    /// # Safety
    /// The caller owns it, and nothing launches it again. The driver lets a run in flight finish.
    pub(crate) unsafe fn destroy(self) -> Result<(), Failure> {
        // SAFETY: the caller's word.
        unsafe { api::cuGraphExecDestroy(self.pointer()) }
    }
}
