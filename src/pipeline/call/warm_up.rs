//! Making graphs ahead of time.

use super::serve::{self, Caller};
use super::{Batch, waiting};
use crate::base::report;
use crate::error::{Result, bail};
use crate::pipeline::lane::{Capture, Executor};
use crate::pipeline::pack::{self, Extent, Job, Needs, Placement, Plan};
use crate::pipeline::request::{Request, Sizes};
use crate::pipeline::scheduler::Scheduler;
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use std::sync::Arc;
use std::time::{Duration, Instant};

const REPORT_PERIOD: Duration = Duration::from_secs(1);

/// Largest first, each with the rows of requests that fill it.
type Plans = Vec<(Plan, Vec<usize>)>;

/// Runs a plan on each lane in turn, with filler for its inputs and requests of these rows, and captures it.
pub(crate) fn plan(scheduler: &Arc<Scheduler>, plan: &Plan, rows: impl Iterator<Item = usize> + Clone) -> Result<()> {
    for index in 0..scheduler.options().lanes {
        waiting::block_on(scheduler, Some(index), async {
            let mut lane = waiting::keep_lane(scheduler, Some(index)).await?;
            scheduler.executor.gather_on_host(&lane, plan, &[], rows.clone());
            let run =
                scheduler.executor.start(&mut lane, plan.clone(), SmallVec::new(), Instant::now(), Capture::Now)?;
            serve::wait_for_run(scheduler, lane, run, Caller::Blocking).await.map(drop)
        })?;
    }
    Ok(())
}

/// Warms up each shape that `run_many` would meet in a batch.
pub(crate) fn batch(scheduler: &Arc<Scheduler>, batch: &Batch) -> Result<()> {
    batch.sizes().map(drop)?;
    let jobs = batch.jobs(&scheduler.executor, None)?;
    let mut warmed = FxHashSet::default();
    for turn in jobs.chunks(serve::jobs_in_a_turn(scheduler, &jobs)) {
        for (one, rows) in plans_for_turn(scheduler, turn)? {
            if warmed.insert(one.clone()) {
                plan(scheduler, &one, rows.into_iter())?;
            }
        }
    }
    Ok(())
}

/// The plans in which jobs that join the queue together can run.
fn plans_for_turn(scheduler: &Scheduler, turn: &[Job]) -> Result<Plans> {
    // With declared arrays, its packs depend on who else is waiting.
    let (None, Some(extent)) = (&scheduler.executor.packing, turn[0].extent()) else {
        return plans_for(scheduler, &turn[0]);
    };
    // Without them, only these requests show which lengths the body can take.
    let mut rows: Vec<_> = turn.iter().map(|job| job.rows).collect();
    if pack::is_one_pack(turn) {
        return Ok(vec![(extent.plan(pack::rows_needed(turn), Placement::default(), scheduler.options())?, rows)]);
    }
    rows.sort_unstable();
    plans_of_every_size(scheduler, extent, rows[0], rows[rows.len() - 1])
}

/// Every plan in which jobs like this one can run.
fn plans_for(scheduler: &Scheduler, job: &Job) -> Result<Plans> {
    let extent = match &job.needs {
        Needs::OwnRun(plan) => return Ok(vec![(plan.clone(), vec![job.rows])]),
        Needs::PlaceInPack(extent) => extent,
        Needs::Lane => unreachable!("a request needs a run"),
    };
    let (shortest, longest) = match extent.packing.row_axis.map(|index| &extent.packing.declaration.axes[index]) {
        Some(axis) => (axis.min, axis.max.unwrap_or(usize::MAX)),
        None => (1, 1),
    };
    plans_of_every_size(scheduler, extent, shortest, longest)
}

fn plans_of_every_size(scheduler: &Scheduler, extent: &Extent, shortest: usize, longest: usize) -> Result<Plans> {
    let smallest = extent.capacity.size_for(shortest);
    let mut plans = Vec::new();
    for size in extent.capacity.sizes_above(0).filter(|&size| size >= smallest) {
        let each = longest.min(size).max(1);
        let rows = vec![each; (size / each).min(extent.capacity.slots(size))];
        plans.push((extent.plan(size, Placement::default(), scheduler.options())?, rows));
    }
    plans.reverse();
    Ok(plans)
}

/// Every combination of sizes of the axes other than the row axis, largest first. Without graphs, only the largest.
fn combinations(executor: &Executor, graphs: bool, limit: usize) -> Result<Vec<Sizes>> {
    let row_axis = executor.packing.as_ref().and_then(|packing| packing.row_axis);
    let mut all = vec![Sizes::new()];
    for (index, axis) in executor.declaration.axes.iter().enumerate() {
        let sizes = match axis.max {
            _ if Some(index) == row_axis => axis.min..=axis.min,
            Some(max) if graphs => axis.min.max(1).min(max)..=max,
            Some(max) => max..=max,
            None => bail!(InvalidArgument, "warm_up_all needs max_sizes for the axis `{}`, or use warm_up", axis.name),
        };
        let count = all.len().saturating_mul((sizes.end() - sizes.start()).saturating_add(1));
        if count > limit {
            return too_many(count, limit);
        }
        let extend = |earlier: &Sizes, size| earlier.iter().copied().chain([size]).collect();
        all = all.iter().flat_map(|earlier| sizes.clone().rev().map(|size| extend(earlier, size))).collect();
    }
    Ok(all)
}

fn too_many<T>(count: usize, limit: usize) -> Result<T> {
    bail!(
        TooLarge,
        "this pipeline's requests come in {count} sizes or more, and its max_graphs is {limit}: raise that, or \
         warm_up the sizes that matter"
    )
}

/// Warms up every size that the declared arrays allow. The largest goes first, so that the rest reuse its memory.
pub(crate) fn all(scheduler: &Arc<Scheduler>) -> Result<()> {
    let options = scheduler.options();
    let executor = &scheduler.executor;
    let declaration = &executor.declaration;
    if declaration.is_empty() {
        bail!(InvalidArgument, "warm_up_all needs declared inputs, to know the sizes: declare them, or use warm_up");
    }
    let limit = if options.graphs { options.max_graphs } else { usize::MAX };
    let mut plans = Vec::new();
    for sizes in combinations(executor, options.graphs, limit)? {
        let layout = |spec| declaration.layout(spec, &sizes).expect("the inputs name their own axes");
        let job = executor.measure(Request::of_layouts(declaration.inputs.iter().map(layout)))?;
        plans.extend(plans_for(scheduler, &job)?);
        if plans.len() > limit {
            return too_many(plans.len(), limit);
        }
    }
    if !options.graphs {
        plans.truncate(1);
    }

    let name = &options.name;
    let total = plans.len();
    report::info(format!("{name}: warming up {total} sizes on {} lanes", options.lanes));
    let start = Instant::now();
    let mut last_report = start;
    for (done, (one, rows)) in (1..).zip(plans) {
        plan(scheduler, &one, rows.into_iter())?;
        if done == total || last_report.elapsed() >= REPORT_PERIOD {
            last_report = Instant::now();
            report::info(format!(
                "{name}: warmed up {done} of {total} sizes in {:.1} s",
                start.elapsed().as_secs_f64()
            ));
        }
    }
    Ok(())
}
