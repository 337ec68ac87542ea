//! Fails each driver call of a representative run in turn.

use crate::support::*;

const INJECTED: i32 = 999;

/// Gives how many captures failed, since such a request is still served.
fn representative_run() -> Result<usize> {
    let context = Context::create(1)?;
    let _inside = context.enter()?;
    let kernels = Arc::new(Kernels::load(&context)?);
    let buffer = context.upload(&[1, 2])?;
    let pinned = context.alloc_pinned(8)?;
    let event = context.event(false)?;
    let stream = context.stream(-1)?;
    let mut out = [0; 2];
    stream.enter().and_then(|_inside| kernels.add(&buffer, &buffer, 1).and_then(|()| event.record()))?;
    buffer.use_on(&stream).and_then(|()| stream.handle())?;
    buffer.copy_to_pinned(&pinned).and_then(|()| pinned.read(&mut out))?;
    assert_eq!(out, [2, 3]);
    pollster::block_on(event.finished())?;

    let pipeline = kernels.pipeline(Pipeline::builder(&context).lanes(1).max_input_bytes(64).max_output_bytes(64))?;
    let served = (0..3).try_for_each(|from| serve(&pipeline, 2, from));
    if served.is_err() {
        serve(&pipeline, 2, 7).expect("the lane is not lost");
    }
    served.and_then(|()| context.synchronize())?;
    Ok(pipeline.stats()?.failed_captures)
}

#[test]
fn every_failed_call_gives_a_typed_error_and_leaks_nothing() {
    scenario_with_failures(|_| {
        let simulator = Simulator::new()?;
        let foreign = ForeignContext::new();
        let objects = live_objects();
        let held = simulator.counts();
        let mut nth = 0;
        let mut errors = 0;
        let mut misses = 0;
        // The background threads' polls make the count of calls vary a little, so one miss is not yet the end.
        while misses < 20 {
            nth += 1;
            let noted = stats().destructor_errors;
            push(foreign.0);
            simulator.fail_call("", nth, INJECTED)?;
            let outcome = representative_run();
            let left = live_objects();
            let missed = simulator.clear_failures();
            assert_eq!([pop(), current()], [foreign.0, 0], "call {nth}: {outcome:?}");
            assert_eq!((left, simulator.counts()), (objects, held.clone()), "call {nth}: {outcome:?}");
            assert_eq!(simulator.take_violations(), [""; 0], "call {nth}: {outcome:?}");
            match outcome {
                Err(CudaError::Driver { code: INJECTED, call, message }) if message.contains(call) => errors += 1,
                Err(other) => panic!("call {nth}: {other:?}"),
                Ok(failed_captures) => {
                    assert!(missed + failed_captures + stats().destructor_errors > noted, "call {nth} failed unseen")
                }
            }
            misses += missed;
        }
        assert!(errors > 200, "only {errors} of {nth} calls were the caller's");
        Ok(())
    });
}
