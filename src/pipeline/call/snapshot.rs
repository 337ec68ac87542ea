//! Copies of a request's inputs, for a caller who goes on running, and may reuse its arrays, before it has its results.

use crate::base::stats::Counter;
use crate::driver::memory::Route;
use crate::error::Result;
use crate::memory::{Allocation, Region, transfer};
use crate::pipeline::request::{Input, Request, Source};
use crate::pipeline::scheduler::Scheduler;

/// A request that no longer depends on its caller's arrays.
#[cfg(feature = "ffi")]
pub(crate) fn of_all_inputs(scheduler: &Scheduler, request: Request) -> Result<Request<'static>> {
    check_if_large(scheduler, &request)?;
    of_device_inputs(scheduler, request)?.into_owned()
}

/// For a caller in Rust, who cannot change a host array while it is borrowed, but can write to a buffer.
pub(crate) fn of_device_inputs<'a>(scheduler: &Scheduler, mut request: Request<'a>) -> Result<Request<'a>> {
    let is_callers = |input: &Input| matches!(input.source, Source::Device { is_copy: false, .. });
    if !request.inputs.iter().any(is_callers) {
        return Ok(request);
    }
    check_if_large(scheduler, &request)?;
    for input in &mut request.inputs {
        if let Source::Device { region, is_copy: false } = &input.source {
            input.source = Source::Device { region: copy_of(region)?, is_copy: true };
        }
    }
    Ok(request)
}

/// A request that is too large is refused before it is copied. Any other is checked when it is served.
fn check_if_large(scheduler: &Scheduler, request: &Request) -> Result<()> {
    let mut nbytes = 0usize;
    for input in &request.inputs {
        nbytes = nbytes.saturating_add(input.layout.nbytes()?);
    }
    if nbytes > scheduler.options().max_input_bytes {
        scheduler.executor.job(request.clone())?;
    }
    Ok(())
}

/// The copy goes on the current stream, and later writes to `source` wait for it.
fn copy_of(source: &Region) -> Result<Region> {
    let stream = source.current_stream()?;
    let context = source.memory.context.clone();
    let copy = Region::whole(Allocation::on_device(context, &stream.timeline, source.nbytes, Some(Counter::Buffers))?);
    transfer::copy(&stream.timeline, Route::OnDevice, &copy, source)?;
    // Without an event now, the lane would also wait for what the caller enqueues next.
    stream.timeline.event_for(stream.timeline.latest())?;
    Ok(copy)
}
