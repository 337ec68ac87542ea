//! Who gets a pipeline's lanes.

use crate::support::*;
use std::time::Duration;

#[test]
fn a_lease_fills_pinned_memory_and_keeps_results_on_the_device() {
    scenario(|context| {
        let pipeline = Arc::new(Kernels::load(context)?).pipeline(Pipeline::builder(context).lanes(1))?;
        for from in 0..4 {
            let lease = pipeline.lease(ints(3), true)?;
            refused!(lease.submit(), InvalidArgument, "input 0");
            lease.pinned_input(0)?.write(&numbers(3, from))?;
            lease.submit()?;
            assert_eq!(lease.lane()?.output()?.download::<i32>()?, numbers(3, from + 10));
            refused!(lease.read_output(0, &mut [0; 3]), InvalidArgument, "on the device");
        }
        Ok(())
    });
}

#[test]
fn waiters_are_served_in_order_and_a_cancelled_one_loses_no_lane() {
    scenario(|context| {
        let pipeline = Arc::new(Kernels::load(context)?).pipeline(Pipeline::builder(context).lanes(1))?;
        let held = pipeline.lease(ints(1), false)?;
        let mut waiters = [(); 3].map(|()| Box::pin(pipeline.lease_async(ints(1), false)));
        assert!(waiters.iter_mut().all(|waiter| is_pending(waiter.as_mut())) && pipeline.stats()?.waiting == 3);
        let [first, second, mut third] = waiters;
        drop((held, first));
        assert!(is_pending(third.as_mut()));
        drop(pollster::block_on(second)?);
        drop(pollster::block_on(third)?);
        let mut out = [0];
        pollster::block_on(pipeline.run_async(&[1], &[1], &mut out))?;
        assert_eq!(out, [11]);
        Ok(())
    });
}

#[test]
fn a_request_that_is_cancelled_in_flight_keeps_its_lane_until_it_ends() {
    scenario(|context| {
        let kernels = Arc::new(Kernels::load(context)?);
        let pipeline = kernels.pipeline(Pipeline::builder(context).lanes(1))?;
        let stall = pipeline.lease(ints(1), false)?.lane()?.stream()?.enter().and_then(|_inside| kernels.stall())?;
        assert!(is_pending(std::pin::pin!(pipeline.run_async(&[1], &[1], &mut [0]))));
        assert_eq!(pipeline.stats()?.idle_lanes, 0);
        drop(stall);
        Ok(serve(&pipeline, 1, 5)?)
    });
}

#[test]
fn a_task_that_is_slow_to_wake_holds_no_lane_and_still_gets_its_own_result() {
    scenario(|context| {
        let kernels = Arc::new(Kernels::load(context)?);
        let pipeline = kernels.pipeline(Pipeline::builder(context).lanes(1))?;
        let stall = pipeline.lease(ints(1), false)?.lane()?.stream()?.enter().and_then(|_inside| kernels.stall())?;
        let mut slow_out = [0];
        let mut slow = Box::pin(pipeline.run_async(&[1], &[1], &mut slow_out));
        assert!(is_pending(slow.as_mut()));
        drop(stall);

        let mut prompt_out = [0];
        pollster::block_on(pipeline.run_async(&[2], &[1], &mut prompt_out))?;
        pollster::block_on(slow)?;
        assert_eq!((slow_out, prompt_out), ([11], [12]));
        let metrics = pipeline.metrics()?;
        assert_eq!((metrics.requests, metrics.cancelled), (2, 0));
        Ok(())
    });
}

#[test]
fn a_full_pipeline_times_out_and_closing_wakes_waiters() {
    scenario(|context| {
        let kernels = Arc::new(Kernels::load(context)?);
        let impatient =
            kernels.pipeline(Pipeline::builder(context).lanes(1).lane_timeout(Some(Duration::from_millis(5))))?;
        let patient = kernels.pipeline(Pipeline::builder(context).lanes(1))?;
        let _held = (impatient.lease(ints(1), false)?, patient.lease(ints(1), false)?);
        refused!(serve(&impatient, 1, 0), Timeout, "add lanes");
        refused!(impatient.warm_up(&ints(1), false), Timeout);
        refused!(pollster::block_on(impatient.lease_async(ints(1), false)), Timeout);
        on_threads(2, |index| {
            if index == 0 {
                refused!(serve(&patient, 1, 0), Closed);
            } else {
                until(|| patient.stats().unwrap().waiting == 1);
                patient.close();
            }
            Ok(())
        });
        Ok(())
    });
}

#[test]
fn many_callers_and_many_shapes_stay_within_bounds() {
    scenario(|context| {
        let pipeline = Arc::new(Kernels::load(context)?).pipeline(Pipeline::builder(context).lanes(2).max_graphs(3))?;
        drain()?;
        let before = stats();
        on_threads(20, |thread| Ok((0..60).try_for_each(|round| serve(&pipeline, 1 + (round + thread) % 30, 0))?));
        drain()?;
        let own = pipeline.stats()?;
        let after = stats();
        assert!(own.graph_hits > 0 && own.lane_waits > 0 && own.graph_hits + own.graph_misses == 1200, "{own:?}");
        assert_eq!((after.graphs, after.pool_bytes, after.pinned_bytes), (6, before.pool_bytes, before.pinned_bytes));
        Ok(())
    });
}

#[test]
fn views_of_a_lease_end_with_it() {
    scenario(|context| {
        let kernels = Arc::new(Kernels::load(context)?);
        let pipeline = kernels.pipeline(Pipeline::builder(context).lanes(1))?;
        let lease = pipeline.lease(ints(2), false)?;
        let lane = lease.lane()?;
        let input = lease.pinned_input(0)?;
        input.write(&[1, 2]).and_then(|()| lease.submit())?;
        let on_host = lease.pinned_output(0)?;
        let on_device = lane.output()?.slice(4, 4)?;
        assert_eq!(on_device.download::<i32>()?, [12]);
        drop(lease);
        serve(&pipeline, 2, 100)?;
        refused!(on_host.read(&mut [0; 2]), Closed, "lease has ended");
        refused!(on_device.download::<i32>(), Closed);
        refused!(lane.output()?.download::<i32>(), Closed);
        refused!(input.write(&[3, 4]), Closed);
        refused!(kernels.add(&on_device, &on_device, 1), Closed);
        Ok(())
    });
}

#[test]
fn what_an_abandoned_lease_enqueued_does_not_reach_the_next_request() {
    scenario(|context| {
        let kernels = Arc::new(Kernels::load(context)?);
        let junk = context.upload(&[900])?;
        let spin = kernels.module.kernel("spin")?;
        let pipeline = kernels.pipeline(Pipeline::builder(context).lanes(1))?;
        let lease = pipeline.lease(ints(1), false)?;
        let input = lease.pinned_input(0)?;
        let inside = lease.lane()?.stream()?.enter()?;
        // SAFETY: `spin` touches no memory.
        unsafe { spin.launch(1, 1, &args![50_000_000u64]) }?;
        junk.copy_to_pinned(&input)?;
        drop((inside, lease));
        Ok(serve(&pipeline, 1, 0)?)
    });
}
