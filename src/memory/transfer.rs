//! Copies and fills.
//!
//! Ordinary host memory always goes through pooled pinned memory. Left to itself the driver may block such a copy
//! behind the stream's earlier work, or, if the memory happens to be pinned, read it after the call has returned.

use super::ordering::{self, Uses};
use super::{Allocation, Region};
use crate::base::access::Access;
use crate::driver::memory::{self, Route};
use crate::error::{Result, bail};
use crate::stream::{Mode, Timeline};
use std::sync::Arc;

/// Large copies go in pieces, so that they pin only two of these.
const PIECE: usize = 4 << 20;

/// Enqueues a copy of all of `source` to the start of `target`.
pub(crate) fn copy(stream: &Arc<Timeline>, route: Route, target: &Region, source: &Region) -> Result<Mode> {
    let target = target.room_for(source.nbytes)?;
    source.memory.context.core.check()?;
    target.memory.context.core.check()?;
    if source.nbytes == 0 {
        return Ok(Mode::Run);
    }
    let (to, from) = match route {
        Route::ToDevice => (target.device(), source.host()),
        Route::ToHost => (target.host(), source.device()),
        Route::OnDevice | Route::Peer { .. } => (target.device(), source.device()),
    };
    if to.abs_diff(from) < source.nbytes {
        bail!(InvalidArgument, "the source and the target of a copy overlap: copy through another buffer");
    }
    let _active = stream.core.activate()?;
    let uses = Uses::of([(&target.memory, Access::Write), (&source.memory, Access::Read)]);
    ordering::submit(stream, &uses, || {
        source.check_loan()?;
        target.check_loan()?;
        // SAFETY: both ranges were checked, and the noted uses keep them until the stream has passed the copy.
        Ok(unsafe { memory::copy(route, to, from, source.nbytes, stream.raw) }?)
    })
}

pub(crate) fn fill(stream: &Arc<Timeline>, target: &Region, pattern: &[u8]) -> Result<()> {
    let width = pattern.len();
    if !matches!(width, 1 | 2 | 4) {
        bail!(InvalidArgument, "a fill takes a value of 1, 2 or 4 bytes, but got {width}");
    }
    if !(target.nbytes.is_multiple_of(width) && target.device().is_multiple_of(width)) {
        bail!(
            InvalidArgument,
            "a fill with {width}-byte values needs a size and an offset that are multiples of {width}"
        );
    }
    let _active = stream.core.activate()?;
    if target.nbytes > 0 {
        ordering::submit(stream, &Uses::of([(&target.memory, Access::Write)]), || {
            target.check_loan()?;
            // SAFETY: the range is the region's, and the noted use keeps it until the stream has passed the fill.
            Ok(unsafe { memory::fill(target.device(), target.nbytes, pattern, stream.raw) }?)
        })?;
    }
    Ok(())
}

fn staging(like: &Region, nbytes: usize) -> Result<Region> {
    Allocation::pinned(like.memory.context.clone(), nbytes, None).map(Region::whole)
}

fn wait_for_room(stream: &Timeline, nbytes: usize) -> Result<()> {
    loop {
        let obstacle = stream.uploads.lock().obstacle(nbytes, |point| stream.is_past(point));
        match obstacle {
            Some(point) => stream.wait_for(point)?,
            None => return Ok(()),
        }
    }
}

pub(crate) fn upload(stream: &Arc<Timeline>, target: &Region, data: &[u8]) -> Result<()> {
    let target = target.room_for(data.len())?;
    let _active = stream.core.activate()?;
    let mode = stream.admit()?;
    if mode == Mode::ForeignCapture {
        bail!(Capturing, "another library's graph would outlive the staging of an upload: copy from a pinned buffer");
    }
    let mut in_flight: [Option<Region>; 2] = [None, None];
    for (index, piece) in data.chunks(PIECE).enumerate() {
        // A graph keeps its staging, and waits for nothing now.
        if let Some(earlier) = in_flight[index % 2].take() {
            earlier.memory.wait(Access::Write)?;
        }
        if mode == Mode::Run {
            wait_for_room(stream, piece.len())?;
        }
        let staged = staging(&target, piece.len())?;
        staged.fill_from(piece)?;
        if copy(stream, Route::ToDevice, &target.slice(index * PIECE, piece.len())?, &staged)? == Mode::Run {
            // The staging needs this event to be reused, and it lets readers elsewhere wait for just the upload.
            let point = stream.latest();
            stream.uploads.lock().add(point, piece.len());
            stream.event_for(point)?;
        }
        in_flight[index % 2] = Some(staged);
    }
    Ok(())
}

pub(crate) fn download(stream: &Arc<Timeline>, source: &Region, out: &mut [u8]) -> Result<()> {
    source.require_size("the buffer", out.len())?;
    let _active = stream.core.activate()?;
    stream.refuse_capture("a download")?;
    let staged = staging(source, out.len().min(PIECE))?;
    for (index, piece) in out.chunks_mut(PIECE).enumerate() {
        copy(stream, Route::ToHost, &staged, &source.slice(index * PIECE, piece.len())?)?;
        stream.synchronize()?;
        staged.copy_to(piece)?;
    }
    Ok(())
}
