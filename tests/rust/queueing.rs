//! The queue: its bound, finishing, callers that are not running, and keeping callers' data apart.

use crate::support::*;
use pollster::block_on;
use std::time::Duration;

#[test]
fn many_requests() {
    scenario(|context| {
        let pipeline = ragged(context, ragged_options(context).max_waiting(Some(2)))?;
        let lease = hold_lane(&pipeline)?;
        let requests = (0..200).map(|index| ragged_request(index % 9, index as i32)).collect();
        let many = queued(pipeline.serve_many_async(requests));
        let lone = queued(pipeline.serve_async(ragged_request(3, 3)));
        drop(lease);
        check_ragged(&block_on(lone)?, 3, 3)?;
        assert_eq!(pipeline.metrics()?.requests, 17);
        let results = block_on(many)?;
        assert_eq!(results.len(), 200);
        for (index, results) in results.iter().enumerate() {
            check_ragged(results, index % 9, index as i32)?;
        }
        let with_a_bad_one = vec![ragged_request(1, 0), ragged_request(1, 5000)];
        refused!(pipeline.serve_many(with_a_bad_one), InvalidArgument, "request 1", "`first`");
        Ok(assert_eq!(pipeline.metrics()?.requests, 201))
    });
}

#[test]
fn full_queue() {
    scenario(|context| {
        let pipeline = ragged(context, ragged_options(context).max_waiting(Some(2)))?;
        let lease = hold_lane(&pipeline)?;
        let [cancelled, kept] = [1, 2].map(|rows| queued(pipeline.serve_async(ragged_request(rows, 0))));
        refused!(pipeline.serve(ragged_request(3, 0)), Timeout, "max_waiting of 2");
        assert_eq!(pipeline.metrics()?.waiting, 2);
        drop(cancelled);
        let late = queued(pipeline.serve_async(ragged_request(4, 0)));
        drop(lease);
        check_ragged(&block_on(kept)?, 2, 0)?;
        check_ragged(&block_on(late)?, 4, 0)?;
        let metrics = pipeline.metrics()?;
        assert_eq!((metrics.requests, metrics.cancelled, metrics.errors["Timeout"], metrics.waiting), (2, 1, 1, 0));
        assert_eq!((metrics.fill, metrics.pack_size.counts[1], metrics.latency.count), (6.0 / 16.0, 1, 2));
        assert!(metrics.latency.sum > metrics.queue_time.sum && metrics.queue_time.counts.iter().sum::<usize>() == 2);
        Ok(())
    });
}

#[test]
fn finishing() {
    scenario(|context| {
        let pipeline = ragged(context, ragged_options(context))?;
        let lease = hold_lane(&pipeline)?;
        let lone = queued(pipeline.serve_async(ragged_request(2, 0)));
        let many = queued(pipeline.serve_many_async(vec![ragged_request(1, 1); 40]));
        let finish = queued(pipeline.finish_async());
        refused!(pipeline.serve(ragged_request(1, 0)), Closed, "finishing");
        drop(lease);
        assert_eq!(block_on(many)?.len(), 40);
        block_on(finish)?;
        check_ragged(&block_on(lone)?, 2, 0)?;
        refused!(pipeline.stats(), Closed);
        pipeline.finish()?;
        Ok(assert_eq!(pipeline.metrics()?.requests, 41))
    });
}

#[test]
fn jobs_time_out_and_closing_ends_their_wait() {
    scenario(|context| {
        let impatient = ragged(context, ragged_options(context).lane_timeout(Some(Duration::from_millis(5))))?;
        let patient = ragged(context, ragged_options(context))?;
        let _leases = [hold_lane(&impatient)?, hold_lane(&patient)?];
        refused!(impatient.serve(ragged_request(1, 0)), Timeout, "add lanes");
        refused!(impatient.serve_many(vec![ragged_request(1, 0); 40]), Timeout);
        assert_eq!(impatient.stats()?.waiting, 0);
        let waiter = queued(patient.serve_async(ragged_request(1, 0)));
        patient.close();
        Ok(refused!(block_on(waiter), Closed))
    });
}

#[test]
fn the_body_never_runs_on_a_tasks_thread() {
    scenario(|context| {
        let polling_thread = std::thread::current().id();
        let is_elsewhere = move || assert_ne!(std::thread::current().id(), polling_thread);
        let declared = ragged_with(context, ragged_options(context), move |_| Ok(is_elsewhere()))?;
        let open = Pipeline::builder(context).lanes(1).build(move |lane| {
            is_elsewhere();
            Ok(lane.output()?.copy_from(&*lane.input()?)?)
        })?;
        for from in 0..4 {
            check_ragged(&block_on(declared.serve_async(ragged_request(2, from)))?, 2, from)?;
            let mut out = [-1];
            block_on(open.run_async(&[from], &[1], &mut out))?;
            assert_eq!(out, [from]);
        }
        Ok(())
    });
}

#[test]
fn a_blocking_caller_that_finds_a_free_lane_runs_its_own_job() {
    scenario(|context| {
        let caller = std::thread::current().id();
        let is_here = move || assert_eq!(std::thread::current().id(), caller);
        let declared = ragged_with(context, ragged_options(context), move |_| Ok(is_here()))?;
        check_ragged(&declared.serve(ragged_request(2, 0))?, 2, 0)?;
        let open = Pipeline::builder(context).lanes(1).max_packed_requests(2).build(move |lane| {
            is_here();
            Ok(lane.output()?.copy_from(&*lane.input()?)?)
        })?;
        let mut out = [0u8; 3];
        open.run(&[1u8, 2, 3], &[3], &mut out)?;
        assert_eq!(out, [1, 2, 3]);
        let row = Layout::of::<u8>(&[]);
        let batch = Batch { offsets: vec![0, 1, 3], input_row: row.clone(), output_row: row, pooled: false };
        open.run_many_bytes(&[4, 5, 6], &mut out, &batch)?;
        Ok(assert_eq!((out, open.metrics()?.packs), ([4, 5, 6], 2)))
    });
}

#[test]
fn a_blocking_caller_that_cannot_share_a_pack_runs_its_own_job_after_waiting() {
    scenario(|context| {
        let caller = std::thread::current().id();
        let builder = Pipeline::builder(context).lanes(1).max_packed_requests(2).graphs(false);
        let pipeline = builder.build(move |lane| {
            assert_eq!(std::thread::current().id(), caller);
            Ok(lane.output()?.copy_from(&*lane.input()?)?)
        })?;
        let after_waiting = |call: &mut dyn FnMut() -> Result<()>| {
            let lease = pipeline.lease(ints(1), false)?;
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    until(|| pipeline.stats().unwrap().waiting > 0);
                    drop(lease);
                });
                call()
            })
        };
        let mut out = [0u8; 3];
        after_waiting(&mut || pipeline.run(&[1u8, 2, 3], &[3], &mut out))?;
        assert_eq!(out, [1, 2, 3]);
        let row = Layout::of::<u8>(&[]);
        let batch = Batch { offsets: vec![0, 1, 3], input_row: row.clone(), output_row: row, pooled: false };
        after_waiting(&mut || pipeline.run_many_bytes(&[4, 5, 6], &mut out, &batch))?;
        Ok(assert_eq!((out, pipeline.stats()?.lane_waits), ([4, 5, 6], 2)))
    });
}

#[test]
fn tasks_that_wait_for_a_lease_and_are_not_polled_hold_no_one_up_and_are_served_later() {
    scenario(|context| {
        let pipeline = Arc::new(Kernels::load(context)?).pipeline(Pipeline::builder(context).lanes(1))?;
        let held = pipeline.lease(ints(1), false)?;
        let absent: Vec<_> = (0..1000).map(|_| queued(pipeline.lease_async(ints(1), false))).collect();
        drop(held);
        serve(&pipeline, 1, 0)?;
        Ok(absent.into_iter().try_for_each(|task| block_on(task).map(drop))?)
    });
}

#[test]
fn tasks_that_are_not_polled_hold_no_lane() {
    scenario(|context| {
        let kernels = Arc::new(Kernels::load(context)?);
        let pipeline = kernels.pipeline(Pipeline::builder(context).lanes(1))?;
        let request = |value| Request::new([owned(&[value])]).expecting(ints(1).outputs);
        let lease = pipeline.lease(ints(1), false)?;
        let stall = lease.lane()?.stream()?.enter().and_then(|_inside| kernels.stall())?;
        drop(lease);
        let in_flight = queued(pipeline.serve_async(request(0)));
        let waiting = [1, 2, 3].map(|value| queued(pipeline.serve_async(request(value))));
        drop(stall);
        serve(&pipeline, 1, 50)?;
        for (value, task) in (10..).zip([in_flight].into_iter().chain(waiting)) {
            assert_eq!(block_on(task)?[0].to_vec::<i32>()?, [value]);
        }
        Ok(())
    });
}

#[test]
fn threads_that_wait_for_each_others_leases_get_an_error() {
    scenario(|context| {
        let pipeline = Arc::new(Kernels::load(context)?).pipeline(Pipeline::builder(context).lanes(2))?;
        let both_hold = Barrier::new(2);
        let outcomes = on_threads(2, |_| {
            let _lease = pipeline.lease(ints(1), false)?;
            both_hold.wait();
            Ok(serve(&pipeline, 1, 0))
        });
        assert!(outcomes.iter().any(|outcome| matches!(outcome, Err(CudaError::WrongThread(_)))), "{outcomes:?}");
        Ok(serve(&pipeline, 1, 0)?)
    });
}

#[test]
fn a_waker_that_panics_fails_no_other_request() {
    struct Panics;
    impl std::task::Wake for Panics {
        fn wake(self: Arc<Self>) {
            std::panic::resume_unwind(Box::new("a broken runtime"));
        }
    }

    scenario(|context| {
        let pipeline = ragged(context, ragged_options(context))?;
        let lease = hold_lane(&pipeline)?;
        let mut broken = Box::pin(pipeline.serve_async(ragged_request(1, 0)));
        assert!(broken.as_mut().poll(&mut std::task::Context::from_waker(&Arc::new(Panics).into())).is_pending());
        let neighbour = queued(pipeline.serve_async(ragged_request(2, 0)));
        drop(lease);
        check_ragged(&block_on(neighbour)?, 2, 0)?;
        Ok(check_ragged(&block_on(pipeline.serve_async(ragged_request(3, 0)))?, 3, 0)?)
    });
}

#[test]
fn drain_waits_for_what_another_thread_drops_as_an_abandoned_run_ends() {
    /// It runs just after the abandoned request has been answered, and stands for a thread with an object's last reference.
    struct DropsLate(Mutex<Option<Arc<Buffer>>>);
    impl std::task::Wake for DropsLate {
        fn wake(self: Arc<Self>) {
            until(|| stats().pending_frees == 0);
            self.0.lock().unwrap().take();
        }
    }

    scenario(|context| {
        let barrier = Arc::new(Barrier::new(2));
        let (in_body, first_call) = (barrier.clone(), std::sync::Once::new());
        let pipeline =
            ragged_with(context, ragged_options(context), move |_| Ok(first_call.call_once(|| _ = in_body.wait())))?;
        let buffers_before = stats().buffers;
        let waker = Arc::new(DropsLate(Mutex::new(Some(context.alloc(4)?)))).into();
        let lease = hold_lane(&pipeline)?;
        let abandoned = queued(pipeline.serve_async(ragged_request(1, 0)));
        let mut neighbour = Box::pin(pipeline.serve_async(ragged_request(2, 0)));
        assert!(neighbour.as_mut().poll(&mut std::task::Context::from_waker(&waker)).is_pending());
        drop(lease);
        drop(abandoned);
        barrier.wait();
        drain()?;
        assert_eq!((stats().buffers, stats().pending_frees), (buffers_before, 0));
        Ok(check_ragged(&block_on(neighbour)?, 2, 0)?)
    });
}

#[test]
fn a_body_that_misreads_a_request_finds_no_earlier_callers_data() {
    scenario(|context| {
        let add = Kernels::load(context)?.add;
        // It takes every request for `shape[0]` ints in, and as many out.
        let pipeline = Pipeline::builder(context).lanes(1).build(move |lane| {
            let count = lane.shape()[0].min(256);
            // SAFETY: a lane has room for that many, whatever the request's own size.
            Ok(unsafe { add.launch(1, 256, &args![&lane.input()?, &lane.output()?, 0, count as i32]) }?)
        })?;
        // The largest secret is past what the copy kernel clears. Later rounds replay graphs.
        for secret_len in [256, 100_000, 256, 100_000, 256, 100_000] {
            let tell_secret = || pipeline.run(&vec![777; secret_len], &[secret_len], &mut vec![0; secret_len]);
            let mut out = [1; 256];
            tell_secret()?;
            pipeline.run(&[0u8; 250], &[250], &mut out)?;
            assert_eq!(out, [0; 256], "an input of too small a type");
            tell_secret()?;
            pipeline.run(&[0], &[1], &mut out)?;
            assert_eq!(out, [0; 256], "too large an output");

            tell_secret()?;
            let lease = pipeline.lease(ints(256), false)?;
            lease.pinned_input(0)?.read(&mut out)?;
            let lane = lease.lane()?;
            assert_eq!([out.to_vec(), lane.input()?.download()?, lane.output()?.download()?], [[0; 256]; 3]);
        }
        Ok(())
    });
}

#[test]
fn a_leases_pinned_output_shows_each_submission() {
    scenario(|context| {
        let pipeline = Arc::new(Kernels::load(context)?).pipeline(Pipeline::builder(context).lanes(1))?;
        let lease = pipeline.lease(ints(1), false)?;
        lease.write_input(0, &[0])?;
        lease.submit()?;
        let input = lease.pinned_input(0)?;
        let output = lease.pinned_output(0)?;
        for value in 1..5 {
            let mut out = [0];
            input.write(&[value])?;
            lease.submit()?;
            output.read(&mut out)?;
            assert_eq!(out, [value + 10]);
        }
        Ok(())
    });
}

#[test]
fn a_batch_that_fails_part_of_the_way_writes_no_result() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let pipeline = Pipeline::builder(context).lanes(1).build(move |lane| {
            lane.input()?.slice(0, 8)?;
            Ok(kernels.add(&*lane.input()?, &*lane.output()?, 10)?)
        })?;
        let run = |offsets: Vec<usize>, results: &mut [i32; 3]| {
            let batch =
                Batch { offsets, input_row: Layout::of::<i32>(&[]), output_row: Layout::of::<i32>(&[]), pooled: false };
            pipeline.run_many_bytes(&[0; 12], bytemuck::cast_slice_mut(results), &batch)
        };
        let mut results = [0; 3];
        refused!(run(vec![0, 1, 3], &mut results), InvalidArgument);
        assert_eq!(results, [0; 3]);
        refused!(run(vec![0, 2, 3], &mut results), InvalidArgument, "request 1", "past the end");
        Ok(assert_eq!(results, [0; 3]))
    });
}
