//! A graph never changes an answer, and never fails a valid request.

use crate::support::*;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

/// Enough for a shape to get a graph, have it checked, and replay it.
const RECURRING: i32 = 6;

fn run(pipeline: &Pipeline, count: usize, from: i32) -> Result<Vec<i32>> {
    let mut out = vec![0; count];
    pipeline.run(&numbers(count, from), &[count], &mut out)?;
    Ok(out)
}

/// A pipeline that gives what the buffer in the slot holds.
fn reading(context: &Context, slot: &Arc<Mutex<Arc<Buffer>>>) -> Result<Pipeline> {
    let kernels = Kernels::load(context)?;
    let slot = slot.clone();
    Pipeline::builder(context)
        .lanes(1)
        .build(move |lane| Ok(kernels.add(&slot.lock().unwrap(), &*lane.output()?, 0)?))
}

#[test]
fn a_buffer_that_is_closed_and_replaced_is_captured_again() {
    scenario(|context| {
        let slot = Arc::new(Mutex::new(context.upload(&[2])?));
        let pipeline = reading(context, &slot)?;
        for value in [2, 5, 7] {
            *slot.lock().unwrap() = context.upload(&[value])?;
            let hits = pipeline.stats()?.graph_hits;
            for from in 0..RECURRING {
                assert_eq!(run(&pipeline, 1, from)?, [value]);
            }
            assert!(pipeline.stats()?.graph_hits > hits);
        }
        Ok(())
    });
}

#[test]
fn a_buffer_that_is_only_closed_stays_with_its_graph() {
    scenario(|context| {
        let slot = Arc::new(Mutex::new(context.upload(&[2])?));
        let pipeline = reading(context, &slot)?;
        pipeline.warm_up(&ints(1), false)?;
        slot.lock().unwrap().close();
        assert_eq!([run(&pipeline, 1, 0)?, run(&pipeline, 1, 1)?], [[2], [2]]);
        refused!(run(&pipeline, 2, 0), Closed);
        Ok(())
    });
}

#[test]
fn a_graph_goes_with_another_librarys_memory() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let table = Arc::new(Mutex::new(ForeignMemory::holding(context, &[3])?));
        let seen = table.clone();
        let pipeline = Pipeline::builder(context).lanes(1).build(move |lane| {
            let table = seen.lock().unwrap().address;
            Ok(kernels.add_unseen(lane.stream()?.handle()?, table, lane.output()?.address()?, 0, 1)?)
        })?;
        for value in 3..6 {
            // The old table goes only once the new one has another address.
            *table.lock().unwrap() = ForeignMemory::holding(context, &[value])?;
            let hits = pipeline.stats()?.graph_hits;
            for from in 0..RECURRING {
                assert_eq!(run(&pipeline, 1, from)?, [value]);
            }
            assert!(pipeline.stats()?.graph_hits > hits);
        }
        Ok(())
    });
}

#[test]
fn a_copy_from_another_librarys_host_memory_is_not_replayed() {
    scenario(|context| {
        record_log();
        let staging = Arc::new(ForeignStaging::new(context)?);
        let source = staging.clone();
        let pipeline = Pipeline::builder(context).lanes(1).build(move |lane| {
            source.upload(7, lane.output()?.address()?, lane.stream()?.handle()?);
            Ok(())
        })?;
        for from in 0..RECURRING {
            assert_eq!(run(&pipeline, 1, from)?, [7]);
            staging.set(-1);
        }
        assert_eq!((pipeline.stats()?.graphs, times_logged("host memory")), (0, 1));
        Ok(())
    });
}

#[test]
fn work_that_strays_to_another_stream_is_not_replayed() {
    scenario(|context| {
        record_log();
        let kernels = Kernels::load(context)?;
        let detour = Detour::new(context, 4)?;
        let pipeline = Pipeline::builder(context)
            .lanes(1)
            .build(move |lane| Ok(detour.add(&kernels, lane, &*lane.input()?, &*lane.output()?, 10)?))?;
        for from in 0..3 * RECURRING {
            serve(&pipeline, 4, from)?;
        }
        assert_eq!((pipeline.stats()?.graphs, times_logged("another answer")), (0, 1));
        Ok(())
    });
}

#[test]
fn a_capture_waits_for_another_pipelines_direct_run() {
    scenario(|context| {
        let kernels = Arc::new(Kernels::load(context)?);
        let has_synchronized = Arc::new(AtomicBool::new(false));
        let both_running = Arc::new(Barrier::new(2));

        let meeting = both_running.clone();
        let flag = has_synchronized.clone();
        let adder = kernels.clone();
        let captured = Pipeline::builder(context).lanes(1).build(move |lane| {
            if lane.is_capturing() {
                assert!(flag.load(SeqCst), "it began during the other's direct run");
            } else {
                meeting.wait();
            }
            Ok(adder.add(&*lane.input()?, &*lane.output()?, 10)?)
        })?;
        let tuning = Pipeline::builder(context).lanes(1).graphs(false).build(move |lane| {
            both_running.wait();
            for _ in 0..200 {
                cu!(driver(), must cuCtxSynchronize());
            }
            has_synchronized.store(true, SeqCst);
            Ok(kernels.add(&*lane.input()?, &*lane.output()?, 10)?)
        })?;
        on_threads(2, |thread| Ok(if thread == 0 { captured.warm_up(&ints(4), false) } else { serve(&tuning, 4, 0) }?));
        assert_eq!((captured.stats()?.graphs, captured.stats()?.failed_captures), (1, 0));
        Ok(())
    });
}

#[test]
fn a_replay_does_not_wait_for_a_capture() {
    scenario(|context| {
        let kernels = Arc::new(Kernels::load(context)?);
        let warmed = Arc::new(kernels.pipeline(Pipeline::builder(context).lanes(1))?);
        warmed.warm_up(&ints(4), false)?;
        let neighbour = warmed.clone();
        let pipeline = Pipeline::builder(context).lanes(1).build(move |lane| {
            if lane.is_capturing() {
                elsewhere(|| Ok(serve(&neighbour, 4, 1)?));
            }
            Ok(kernels.add(&*lane.input()?, &*lane.output()?, 10)?)
        })?;
        pipeline.warm_up(&ints(4), false)?;
        assert_eq!((pipeline.stats()?.graphs, warmed.stats()?.graph_hits), (1, 1));
        Ok(())
    });
}

#[test]
fn lanes_take_turns_with_a_shared_buffer_and_say_so_once() {
    for graphs in [false, true] {
        scenario(|context| {
            record_log();
            let kernels = Kernels::load(context)?;
            let scratch = context.alloc(16)?;
            let pipeline = Pipeline::builder(context).lanes(4).graphs(graphs).build(move |lane| {
                kernels.add(&*lane.input()?, &scratch, 4)?;
                std::thread::yield_now();
                Ok(kernels.add(&scratch, &*lane.output()?, 6)?)
            })?;
            pipeline.warm_up(&ints(4), false)?;
            on_threads(4, |thread| Ok((0..50).try_for_each(|step| serve(&pipeline, 4, thread as i32 * 1000 + step))?));
            assert_eq!(times_logged("take turns"), 1);
            Ok(())
        });
    }
}

/// A pipeline of one lane whose scratch is 64 KiB for each element.
fn with_scratch(builder: PipelineBuilder, context: &Context) -> Result<Pipeline> {
    let kernels = Kernels::load(context)?;
    builder.lanes(1).build(move |lane| {
        let scratch = lane.stream()?.context()?.alloc(lane.shape()[0] << 16)?;
        kernels.add(&*lane.input()?, &scratch, 4)?;
        Ok(kernels.add(&scratch, &*lane.output()?, 6)?)
    })
}

#[test]
fn a_lanes_graphs_share_their_scratch_in_any_order() {
    scenario(|context| {
        let buffers_held = |counts: Vec<usize>| -> Result<usize> {
            let pipeline = with_scratch(Pipeline::builder(context), context)?;
            for &count in &counts {
                pipeline.warm_up(&ints(count), false)?;
            }
            counts.iter().try_for_each(|&count| serve(&pipeline, count, 1))?;
            assert_eq!(pipeline.stats()?.graphs, 16);
            drain()?;
            Ok(stats().buffers)
        };
        let before = stats().buffers;
        // One block for each power of two.
        assert_eq!(buffers_held((1..=16).collect())? - before, 5);
        assert_eq!(buffers_held((1..=16).rev().collect())? - before, 5);
        Ok(())
    });
}

#[test]
fn a_shape_past_max_graph_bytes_runs_directly() {
    scenario(|context| {
        record_log();
        let pipeline = with_scratch(Pipeline::builder(context).max_graph_bytes(Some(1 << 18)), context)?;
        for count in [2, 16, 15] {
            (0..RECURRING).try_for_each(|from| serve(&pipeline, count, from))?;
        }
        assert_eq!((pipeline.stats()?.graphs, times_logged("max_graph_bytes")), (1, 1));
        Ok(())
    });
}

#[test]
fn a_long_warm_up_is_not_taken_for_shapes_that_never_recur() {
    scenario(|context| {
        record_log();
        let builder = Pipeline::builder(context).lanes(1).max_graphs(1100);
        let pipeline = Arc::new(Kernels::load(context)?).pipeline(builder)?;
        for extent in 0..1100 {
            let inputs = vec![Layout::of::<i32>(&[1]), Layout::of::<i32>(&[extent, 0])];
            pipeline.warm_up(&Signature { inputs, ..ints(1) }, false)?;
        }
        assert_eq!((pipeline.stats()?.graphs, times_logged("never from a graph")), (1100, 0));
        Ok(())
    });
}

#[test]
fn shapes_that_never_recur_are_not_captured_and_that_is_said_once() {
    scenario(|context| {
        record_log();
        let pipeline = Arc::new(Kernels::load(context)?).pipeline(Pipeline::builder(context).lanes(1))?;
        let mut out = [0];
        for shape in 0..1100usize {
            // Eleven axes, each of size 0 or 1, beside a scalar that gives the body something to do.
            let axes: Vec<_> = (0..11).map(|bit| shape >> bit & 1).collect();
            let empty = Layout::of::<i32>(&[&axes[..], &[0]].concat());
            let signature = Signature { inputs: vec![Layout::of::<i32>(&[1]), empty], ..ints(1) };
            pipeline.run_bytes(&1i32.to_ne_bytes(), bytemuck::cast_slice_mut(&mut out), &signature)?;
            assert_eq!(out, [11]);
        }
        assert_eq!((pipeline.stats()?.captures, times_logged("never from a graph")), (0, 1));
        Ok(())
    });
}

#[test]
fn discarding_graphs_lets_a_changed_host_value_through() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let amount = Arc::new(AtomicUsize::new(1));
        let seen = amount.clone();
        let pipeline = Pipeline::builder(context)
            .lanes(1)
            .build(move |lane| Ok(kernels.add(&*lane.input()?, &*lane.output()?, seen.load(SeqCst) as i32)?))?;
        pipeline.warm_up(&ints(1), false)?;
        amount.store(10, SeqCst);
        assert_eq!(run(&pipeline, 1, 0)?, [1]);
        pipeline.discard_graphs()?;
        (0..RECURRING).try_for_each(|from| serve(&pipeline, 1, from))?;
        assert_eq!(pipeline.stats()?.graphs, 1);
        Ok(())
    });
}

#[test]
fn a_fault_that_another_library_meets_first_is_fatal() {
    alone(&[], || {
        driver();
        let context = Context::primary(0)?;
        let kernels = Kernels::load(&context)?;
        let pipeline = Pipeline::builder(&context).lanes(1).build(move |lane| {
            let stream = lane.stream()?.handle()?;
            kernels.add_unseen(stream, 16, 16, 0, 1)?;
            Err(format!("my library's own error {}", cu!(driver(), cuStreamSynchronize(stream))).into())
        })?;
        refused!(run(&pipeline, 1, 0), Fatal, "restart");
        Ok(())
    });
}
