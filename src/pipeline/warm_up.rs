//! Making graphs ahead of time.

use super::batch::Batch;
use super::call::{Caller, Started};
use super::declaration::Sizes;
use super::executor::Share;
use super::launch::Capture;
use super::metrics::Arrival;
use super::plan::Plan;
use super::planner::{Extent, Placement, Planner};
use super::queue::{Admission, Wanted};
use super::request::{Input, Request, Source};
use super::scheduler::Scheduler;
use super::waiting;
use crate::base::report;
use crate::error::{Result, bail};
use rustc_hash::FxHashSet;
use smallvec::SmallVec;
use std::sync::Arc;
use std::time::{Duration, Instant};

const REPORT_PERIOD: Duration = Duration::from_secs(1);

/// Runs a plan on each lane in turn, with filler for its inputs and requests of these rows, and captures it.
pub(super) fn plan(scheduler: &Arc<Scheduler>, plan: &Plan, rows: impl Iterator<Item = usize> + Clone) -> Result<()> {
    for index in 0..scheduler.options().lanes {
        let wanted = Wanted::Only(index);
        waiting::block_on(scheduler, wanted, async {
            let mut lane = waiting::claim(scheduler, wanted, Admission::New).await?;
            scheduler.executor.gather_on_host(&lane, plan, &[], rows.clone());
            let nothing = Share { rows: 0, members: None, keep_on_device: false, wanted: None };
            let shares = if plan.keep_on_device { SmallVec::new() } else { SmallVec::from_buf([nothing]) };
            let run = scheduler.executor.start(&mut lane, plan.clone(), shares, Instant::now(), Capture::Now)?;
            let no_one = Arrival { requests: 0, ..Arrival::now() };
            Started::Held(lane, run, no_one).finish(scheduler, Caller::Blocking).await.map(drop)
        })?;
    }
    Ok(())
}

/// Warms up each shape that `run_many` would meet in a batch.
pub(super) fn batch(scheduler: &Arc<Scheduler>, batch: &Batch) -> Result<()> {
    let count = batch.sizes()?.len();
    let mut warmed = FxHashSet::default();
    if !scheduler.is_declared() {
        for group in batch.groups(scheduler.options())? {
            if warmed.insert(group.plan.clone()) {
                plan(scheduler, &group.plan, batch.rows_in(&group))?;
            }
        }
        return Ok(());
    }
    // Its packs depend on who else is waiting, so all sizes are warmed up.
    let planner = &scheduler.executor.planner;
    for index in 0..count {
        let mut request = batch.request(index, &[]);
        let extent = planner.measure(&mut request, scheduler.options())?;
        for (one, rows) in plans_for(scheduler, &request, &extent)? {
            if warmed.insert(one.clone()) {
                plan(scheduler, &one, rows.into_iter())?;
            }
        }
        if planner.packing.is_some() {
            break;
        }
    }
    Ok(())
}

/// Every plan in which requests like this one can run, largest first, each with the rows of requests that fill it.
fn plans_for(scheduler: &Scheduler, request: &Request, extent: &Extent) -> Result<Vec<(Plan, Vec<usize>)>> {
    let planner = &scheduler.executor.planner;
    let Some(packing) = &planner.packing else {
        return Ok(vec![(planner.plan_unpacked(request, &extent.sizes, scheduler.options())?, vec![extent.rows])]);
    };
    let (shortest, longest) = match packing.row_axis.map(|index| &planner.declaration.axes[index]) {
        Some(axis) => (axis.min, axis.max.unwrap_or(usize::MAX)),
        None => (1, 1),
    };
    let smallest = extent.capacity.size_for(shortest);
    let mut plans = Vec::new();
    for size in extent.capacity.sizes_above(0).filter(|&size| size >= smallest) {
        let each = longest.min(size).max(1);
        let rows = vec![each; (size / each).min(extent.capacity.slots(size))];
        plans.push((planner.plan_pack(extent, size, Placement::default(), scheduler.options())?, rows));
    }
    plans.reverse();
    Ok(plans)
}

/// Every combination of sizes of the axes other than the row axis, largest first. Without graphs, only the largest.
fn combinations(planner: &Planner, graphs: bool, limit: usize) -> Result<Vec<Sizes>> {
    let row_axis = planner.packing.as_ref().and_then(|packing| packing.row_axis);
    let mut all = vec![Sizes::new()];
    for (index, axis) in planner.declaration.axes.iter().enumerate() {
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
pub(super) fn all(scheduler: &Arc<Scheduler>) -> Result<()> {
    let options = scheduler.options();
    let planner = &scheduler.executor.planner;
    let declaration = &planner.declaration;
    if declaration.is_empty() {
        bail!(InvalidArgument, "warm_up_all needs declared inputs, to know the sizes: declare them, or use warm_up");
    }
    let limit = if options.graphs { options.max_graphs } else { usize::MAX };
    let mut plans = Vec::new();
    for sizes in combinations(planner, options.graphs, limit)? {
        let input = |spec| {
            let layout = declaration.layout(spec, &sizes).expect("the inputs name their own axes");
            Input { name: None, layout, source: Source::Host(Default::default()) }
        };
        let mut request = Request::new(declaration.inputs.iter().map(input));
        let extent = planner.measure(&mut request, options)?;
        plans.extend(plans_for(scheduler, &request, &extent)?);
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
