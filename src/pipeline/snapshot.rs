//! Copies of a request's inputs, for a caller who goes on running, and may reuse its arrays, before it has its results.

use super::call;
use super::request::{Input, Request, Source};
use super::scheduler::Scheduler;
use crate::base::{heap, stats::Counter};
use crate::driver::memory::Route;
use crate::error::Result;
use crate::memory::{Allocation, Region, transfer};

/// A request that no longer depends on its caller's arrays.
#[cfg(feature = "ffi")]
pub(super) fn of_all_inputs(scheduler: &Scheduler, request: Request) -> Result<Request<'static>> {
    check_if_large(scheduler, &request)?;
    let request = of_device_inputs(scheduler, request)?;
    let mut inputs = Vec::with_capacity(request.inputs.len());
    for mut input in request.inputs {
        let name = input.name.take().map(|name| name.into_owned().into());
        inputs.push(Input { name, ..input.into_owned()? });
    }
    Ok(Request { inputs, outputs: request.outputs, keep_on_device: request.keep_on_device, members: request.members })
}

/// For a caller in Rust, who cannot change a host array while it is borrowed, but can write to a buffer.
pub(super) fn of_device_inputs<'a>(scheduler: &Scheduler, mut request: Request<'a>) -> Result<Request<'a>> {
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

/// Applies `snapshot` to each request, and says which one an error is about.
pub(super) fn of_each<'a, 'b>(
    scheduler: &Scheduler,
    requests: Vec<Request<'a>>,
    snapshot: impl Fn(&Scheduler, Request<'a>) -> Result<Request<'b>>,
) -> Result<Vec<Request<'b>>> {
    heap::require_room(requests.len(), call::BOOKKEEPING_BYTES)?;
    let mut copies = heap::with_capacity(requests.len())?;
    for (index, request) in requests.into_iter().enumerate() {
        copies.push(snapshot(scheduler, request).map_err(|error| call::name_request(index, error))?);
    }
    Ok(copies)
}

/// A request that is too large is refused before it is copied. Any other is checked when it is served.
fn check_if_large(scheduler: &Scheduler, request: &Request) -> Result<()> {
    let mut nbytes = 0usize;
    for input in &request.inputs {
        nbytes = nbytes.saturating_add(input.layout.nbytes()?);
    }
    if nbytes > scheduler.options().max_input_bytes {
        call::check(scheduler, &mut request.clone())?;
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
