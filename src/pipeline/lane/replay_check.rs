//! Compares a graph's replay with a direct run of the same real request.
//!
//! Another library's work that strays to another stream is left out of a capture, and nothing shows that but a stale
//! answer. The replay goes first, since a direct run would refresh what the stray work left behind.

use super::{CapturedPlan, LaneState, Program};
use crate::base::{closeness, heap};
use crate::error::Result;
use crate::memory::{Region, transfer};
use crate::pipeline::pack::Plan;
use std::hash::BuildHasher;

pub(crate) struct Comparison {
    /// If the two disagree: by how much, as a share of an output's largest value.
    pub(crate) mismatch: Option<f64>,
    /// That of the direct run, whose results are the request's.
    pub(crate) completed_plan: Option<Plan>,
}

/// There is none for inputs that are on the device.
pub(crate) fn digest_of_inputs(lane: &LaneState, plan: &Plan) -> Option<u64> {
    let digest = |staging: &[u8]| rustc_hash::FxBuildHasher.hash_one(&staging[..plan.bytes_in()]);
    (!plan.placement.inputs_on_device).then(|| lane.read_staging(digest))
}

/// Serves the request, and waits for it. The context must be current.
pub(crate) fn compare(
    lane: &mut LaneState,
    program: &Program,
    plan: &Plan,
    captured: &CapturedPlan,
) -> Result<Comparison> {
    // A body may write to its inputs, and those on the device are not copied in again.
    let kept_inputs = download(lane, &lane.memory.input, plan.copied_in().start)?;
    captured.graph.replay(&lane.stream)?;
    let replayed_plan = captured.completed_plan.as_ref().unwrap_or(plan);
    let replayed = download(lane, &lane.memory.output, replayed_plan.output_bytes())?;

    lane.memory.signals.set_done(false);
    transfer::upload(&lane.stream, &lane.memory.input, &kept_inputs)?;
    let completed_plan = lane.run_directly(program, plan)?.completed_plan;
    if completed_plan != captured.completed_plan {
        return Ok(Comparison { mismatch: Some(f64::INFINITY), completed_plan });
    }
    let direct = download(lane, &lane.memory.output, replayed_plan.output_bytes())?;

    let mut mismatch = None;
    for (layout, span) in replayed_plan.signature.outputs.iter().zip(&replayed_plan.outputs) {
        let rows = layout.shape.first().copied().unwrap_or(1);
        let own = span.start..span.start + span.len() / rows.max(1) * own_rows(lane, plan, rows);
        let difference = closeness::difference(layout.element, &direct[own.clone()], &replayed[own]);
        if difference > closeness::tolerance(layout.element).max(captured.inner_tolerance) {
            mismatch = Some(difference);
        }
    }
    Ok(Comparison { mismatch, completed_plan })
}

/// Waits for the stream, even if there is nothing to read.
fn download(lane: &LaneState, memory: &Region, nbytes: usize) -> Result<Vec<u8>> {
    let mut bytes = heap::with_capacity(nbytes)?;
    bytes.resize(nbytes, 0);
    transfer::download(&lane.stream, &memory.slice(0, nbytes)?, &mut bytes)?;
    lane.stream.synchronize()?;
    Ok(bytes)
}

/// How many of an output's `rows` belong to requests. A pack's spare rows and slots may hold anything.
fn own_rows(lane: &LaneState, plan: &Plan, rows: usize) -> usize {
    let Some(span) = plan.offsets.clone() else { return rows };
    let offsets: Vec<i32> =
        lane.read_staging(|staging| staging[span].as_chunks().0.iter().map(|word| i32::from_ne_bytes(*word)).collect());
    let total = offsets.last().copied().unwrap_or(0);
    if rows == plan.slots() {
        return offsets.iter().take_while(|&&offset| offset < total).count();
    }
    if rows == plan.rows() { rows.min(total as usize) } else { rows }
}
