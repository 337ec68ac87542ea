//! Graph captures: ours among neighbours, and neighbours' among us.

use crate::support::*;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

#[test]
fn wrong_stream() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let other = context.stream(0)?;
        let ours = Pipeline::builder(context).lanes(1).build(move |lane| {
            Ok(other.enter().and_then(|_inside| kernels.add(&*lane.input()?, &*lane.output()?, 10))?)
        })?;
        let (raw, _) = foreign_stream(context)?;
        let scratch = inside(context.handle()?, || cu!(driver(), cuMemAlloc_v2(4) -> out));
        let theirs = Pipeline::builder(context)
            .lanes(1)
            .build(move |_| Ok(cu!(driver(), must cuMemsetD32Async(scratch, 1, 1, raw))))?;
        for pipeline in [&ours, &theirs, &ours, &theirs, &theirs] {
            refused!(serve(pipeline, 1, 0), WrongStream, "lane.stream");
        }
        cu!(driver(), must cuMemFree_v2(scratch));
        cu!(driver(), must cuStreamDestroy_v2(raw));
        Ok(())
    });
}

#[test]
fn foreign_capture() {
    scenario(|context| {
        let kernels = Arc::new(Kernels::load(context)?);
        let result = context.upload(&[0])?;
        let pipeline = kernels.pipeline(Pipeline::builder(context))?;
        let doomed = Kernels::load(context)?;
        let (raw, theirs) = foreign_stream(context)?;
        let address = result.address()?;
        let mut captured = 0;
        let _inside = context.enter()?;
        result.use_on(&theirs)?;
        cu!(driver(), must cuStreamBeginCapture_v2(raw, 0));
        cu!(driver(), must cuMemsetD32Async(address, 7, 1, raw));
        elsewhere(|| {
            (0..12).try_for_each(|round| serve(&pipeline, 1 + round % 3, 0))?;
            assert_eq!(context.upload(&[1])?.download::<i32>()?, [1]);
            drop((context.alloc_pinned(3 << 20)?, context.event(true)?, context.stream(0)?, doomed, pipeline));
            context.synchronize()?;
            assert_eq!(health().state, Health::Healthy);
            Ok(context.trim()?)
        });
        cu!(driver(), must cuStreamEndCapture(raw, &mut captured));
        let graph = cu!(driver(), cuGraphInstantiateWithFlags(captured, 0) -> out);
        cu!(driver(), must cuGraphLaunch(graph, raw));
        result.use_on(&theirs)?;
        assert_eq!(result.download::<i32>()?, [7]);
        cu!(driver(), must cuGraphExecDestroy(graph));
        cu!(driver(), must cuGraphDestroy(captured));
        cu!(driver(), must cuStreamDestroy_v2(raw));
        Ok(())
    });
}

#[test]
fn own_capture() {
    scenario(|context| {
        let pipeline = Arc::new(Kernels::load(context)?).pipeline(Pipeline::builder(context).lanes(2))?;
        let finished = [AtomicBool::new(false), AtomicBool::new(false)];
        on_threads(4, |thread| {
            if let Some(finished) = finished.get(thread) {
                let served = (0..400).try_for_each(|round| serve(&pipeline, 1 + round / 4, round as i32));
                finished.store(true, Relaxed);
                return Ok(served?);
            }
            while !finished.iter().all(|finished| finished.load(Relaxed)) {
                drop((context.upload(&[1])?, context.event(false)?, context.stream(0)?));
                context.synchronize()?;
            }
            Ok(())
        });
        let stats = pipeline.stats()?;
        assert!(stats.captures >= 100 && stats.graph_hits >= 200 && stats.failed_captures == 0, "{stats:?}");
        Ok(())
    });
}

#[test]
fn a_spoiled_capture_runs_directly_and_is_tried_again() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let handle = context.handle()?;
        let spoils = AtomicBool::new(true);
        let pipeline = Pipeline::builder(context).lanes(1).build(move |lane| {
            if lane.is_capturing() && spoils.swap(false, Relaxed) {
                assert_ne!(elsewhere(|| Ok(inside(handle, || cu!(driver(), cuCtxSynchronize())))), 0);
            }
            Ok(kernels.add(&*lane.input()?, &*lane.output()?, 10)?)
        })?;
        (0..6).try_for_each(|from| serve(&pipeline, 2, from))?;
        let stats = pipeline.stats()?;
        assert!(stats.failed_captures == 1 && stats.graph_hits > 0, "{stats:?}");
        Ok(())
    });
}

#[test]
fn a_body_that_cannot_be_captured_runs_directly() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let pipeline = Pipeline::builder(context).lanes(1).build(move |lane| {
            let first = lane.input()?.download::<i32>()?[0];
            Ok(kernels.add(&*lane.input()?, &*lane.output()?, first)?)
        })?;
        for value in 0..8 {
            let mut out = [0];
            pipeline.run(&[value], &[1], &mut out)?;
            assert_eq!(out, [2 * value]);
        }
        let stats = pipeline.stats()?;
        assert!(stats.graphs == 0 && stats.last_capture_failure.unwrap().contains("download"));
        Ok(())
    });
}

#[test]
fn a_body_that_writes_pinned_memory_runs_directly() {
    scenario(|context| {
        let pinned = context.alloc_pinned(4)?;
        let pipeline = Pipeline::builder(context).lanes(1).build(move |lane| {
            pinned.write(&[lane.shape()[0] as i32])?;
            Ok(lane.output()?.copy_from_pinned(&pinned)?)
        })?;
        for count in [3, 3, 5, 5, 3, 5] {
            let mut out = [0];
            pipeline.run(&numbers(count, 0), &[count], &mut out)?;
            assert_eq!(out, [count as i32]);
        }
        Ok(assert!(pipeline.stats()?.last_capture_failure.unwrap().contains("pinned buffer")))
    });
}

#[test]
fn a_body_cannot_stray_through_another_thread() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let pipeline = Pipeline::builder(context).lanes(1).build(move |lane| {
            let input = lane.input()?;
            let output = lane.output()?;
            output.fill(0u8)?;
            Ok(elsewhere(|| Ok(kernels.add(&input, &output, 10)))?)
        })?;
        Ok(refused!(serve(&pipeline, 1, 0), WrongStream, "lane.stream"))
    });
}

#[test]
fn a_body_that_is_short_of_memory_under_capture_does_not_wait_for_itself() {
    scenario(|_| {
        let context = Arc::new(Context::create(0)?);
        let kernels = Kernels::load(&context)?;
        let inner = context.clone();
        let pipeline = Pipeline::builder(&context).lanes(1).build(move |lane| {
            inner.alloc(8 << 20)?.use_on(&*lane.stream()?)?;
            Ok(kernels.add(&*lane.input()?, &*lane.output()?, 10)?)
        })?;
        context.set_memory_limit(Some(20 << 20))?;
        Ok((0..8).try_for_each(|from| serve(&pipeline, 1, from))?)
    });
}

#[test]
fn a_declared_use_on_a_stream_that_is_being_captured_is_never_skipped() {
    scenario(|context| {
        let stream = context.stream(0)?;
        let [kept, dropped] = [context.upload(&[1])?, context.upload(&[1])?];
        let raw = stream.handle()?;
        let mut graph = 0;
        let _inside = context.enter()?;
        kept.use_on(&stream).and_then(|()| dropped.use_on(&stream))?;
        let address = kept.address()?;
        cu!(driver(), must cuMemsetD32Async(address, 7, 1, raw));
        cu!(driver(), must cuStreamBeginCapture_v2(raw, 0));
        refused!(kept.download::<i32>(), Capturing, "declared use");
        drop(dropped);
        refused!(drain(), Capturing, "end that capture");
        cu!(driver(), must cuStreamEndCapture(raw, &mut graph));
        cu!(driver(), must cuGraphDestroy(graph));
        Ok(assert_eq!(kept.download::<i32>()?, [7]))
    });
}
