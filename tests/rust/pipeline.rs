//! What a pipeline computes.

use crate::served;
use crate::support::*;
use crate::workload::{WIDTH, Workload};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[test]
fn ragged() {
    scenario(|context| {
        let workload = Workload::new(if simulator().is_some() { 8 } else { 512 });
        let single = served::pipeline(context, &workload, 0, |builder| builder.lanes(4))?;
        let packed = served::pipeline(context, &workload, 3, |builder| builder.lanes(4))?;
        on_threads(8, |thread| {
            let mut results = vec![vec![0.0; workload.max_rows * WIDTH]; 7];
            for request in thread..thread + workload.rows.len() {
                served::run_one(&single, &workload, request, 0, &mut results[0])?;
                assert!(results[0].starts_with(workload.expected(request)), "request {request}");
            }
            for pipeline in [&single, &packed] {
                served::run_batch(pipeline, &workload, thread, &mut results)?;
                assert!(
                    (thread..).zip(&results).all(|(request, result)| result.starts_with(workload.expected(request)))
                );
            }
            Ok(())
        });
        assert!(workload.expected(0).iter().any(|&value| value > 0.01) && single.stats()?.graph_hits > 100);
        Ok(())
    });
}

#[test]
fn a_recurring_shape_stops_calling_the_body() {
    scenario(|context| {
        for (graphs, on_demand, calls_for_five) in [(true, true, 3), (true, false, 5), (false, true, 5)] {
            let kernels = Kernels::load(context)?;
            let calls = Arc::new(AtomicUsize::new(0));
            let counter = calls.clone();
            let builder = Pipeline::builder(context).lanes(1).graphs(graphs).capture_on_demand(on_demand);
            let pipeline = builder.build(move |lane| {
                counter.fetch_add(1, Relaxed);
                Ok(kernels.add(&*lane.input()?, &*lane.output()?, lane.shape()[0] as i32)?)
            })?;
            // The bytes are the same, but 2 by 3 is not 3 by 2.
            for shape in [[2, 3], [3, 2]] {
                for from in 0..5 {
                    let mut out = [0; 6];
                    pipeline.run(&numbers(6, from), &shape, &mut out)?;
                    assert_eq!(out[..], numbers(6, from + shape[0] as i32));
                }
                assert_eq!(calls.swap(0, Relaxed), calls_for_five);
            }
            pipeline.warm_up(&ints(10), false)?;
            calls.store(0, Relaxed);
            serve(&pipeline, 10, 0)?;
            assert_eq!(calls.load(Relaxed), usize::from(!graphs));
        }
        Ok(())
    });
}

#[test]
fn several_inputs_and_outputs_are_each_aligned() {
    scenario(|context| {
        let pipeline = Pipeline::builder(context).lanes(1).build(|lane| {
            let inputs = lane.inputs()?;
            let outputs = lane.outputs()?;
            assert!(inputs.iter().chain(&outputs).all(|array| array.address().unwrap() % 256 == 0));
            outputs[0].copy_from(&*inputs[1].slice(8, 8)?)?;
            Ok(outputs[1].copy_from(&inputs[0])?)
        })?;
        let inputs = vec![Layout::of::<u8>(&[3]), Layout::of::<f64>(&[2, 1])];
        let signature = Signature { inputs, outputs: vec![Layout::of::<f64>(&[]), Layout::of::<u8>(&[3])] };
        for round in 0..4 {
            let request = (round..round + 19).collect::<Vec<u8>>();
            let mut result = [0; 11];
            pipeline.run_bytes(&request, &mut result, &signature)?;
            assert_eq!(result[..], [&request[11..], &request[..3]].concat());
        }
        Ok(())
    });
}

#[test]
fn packed_requests_get_their_offsets() {
    scenario(|context| {
        let sum = Kernels::load(context)?.module.kernel("segment_sum")?;
        let pipeline =
            Pipeline::builder(context).lanes(2).max_input_bytes(400).max_packed_requests(6).build(move |lane| {
                let offsets = lane.offsets()?.expect("it packs");
                // SAFETY: the offsets lie within the input, and the output has an int for each request.
                Ok(unsafe {
                    sum.launch(offsets.nbytes() / 4 - 1, 1, &args![&lane.input()?, &offsets, &lane.output()?])
                }?)
            })?;
        let mut random = fastrand::Rng::with_seed(5);
        for count in [0, 1, 2, 7, 40, 40, 40] {
            let mut offsets = vec![0];
            (0..count).for_each(|index| offsets.push(offsets[index] + random.usize(..40)));
            let data = numbers(offsets[count], 1);
            let mut sums = vec![-1; count];
            let expected: Vec<i32> = offsets.windows(2).map(|span| data[span[0]..span[1]].iter().sum()).collect();
            let batch =
                Batch { offsets, input_row: Layout::of::<i32>(&[]), output_row: Layout::of::<i32>(&[]), pooled: true };
            pipeline.run_many_bytes(bytemuck::cast_slice(&data), bytemuck::cast_slice_mut(&mut sums), &batch)?;
            assert_eq!(sums, expected);
        }
        Ok(())
    });
}

#[test]
fn a_batch_without_declared_arrays_runs_at_its_own_size_from_the_first_call() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let sizes = Arc::new(Mutex::new(Vec::new()));
        let record = sizes.clone();
        let pipeline = Pipeline::builder(context).lanes(1).max_packed_requests(2).build(move |lane| {
            record.lock().unwrap().push(lane.shape()[0]);
            Ok(kernels.add(&*lane.input()?, &*lane.output()?, 1)?)
        })?;
        let row = Layout::of::<i32>(&[]);
        let batch = Batch { offsets: vec![0, 15, 40], input_row: row.clone(), output_row: row, pooled: false };
        for round in 0..3 {
            let mut out = [0; 40];
            let requests = numbers(40, round);
            pipeline.run_many_bytes(bytemuck::cast_slice(&requests), bytemuck::cast_slice_mut(&mut out), &batch)?;
            assert_eq!(out[..], numbers(40, round + 1));
        }
        assert_eq!(*sizes.lock().unwrap(), [48; 3]);
        Ok(assert_eq!(pipeline.stats()?.graph_hits, 1))
    });
}

#[test]
fn a_replay_keeps_and_orders_what_its_graph_uses() {
    scenario(|context| {
        let kernels = Arc::new(Kernels::load(context)?);
        let weights = context.upload(&[1])?;
        let shared = weights.readonly()?;
        let inner = kernels.clone();
        let pipeline = Pipeline::builder(context).lanes(1).build(move |lane| {
            let scratch = lane.stream()?.context()?.alloc(4)?;
            inner.add(&shared, &scratch, 1)?;
            Ok(inner.add(&scratch, &*lane.output()?, 1)?)
        })?;
        pipeline.warm_up(&ints(1), false)?;
        drain()?;
        let stall = kernels.stall()?;
        let lease = pipeline.lease(ints(1), false)?;
        let mut out = [0];
        weights.fill(40)?;
        lease.write_input(0, &[0]).and_then(|()| lease.submit())?;
        drop((weights, stall));
        lease.read_output(0, &mut out)?;
        assert_eq!((out, pipeline.stats()?.graph_hits), ([42], 1));
        Ok(())
    });
}

#[test]
fn bad_requests_and_bodies_lose_no_lane() {
    scenario(|context| {
        let kernels = Kernels::load(context)?;
        let pipeline = Pipeline::builder(context).lanes(1).max_input_bytes(64).build(move |lane| {
            kernels.add(&*lane.input()?, &*lane.output()?, 10)?;
            match lane.shape()[0] {
                2 => Err("out of cheese".into()),
                3 => std::panic::resume_unwind(Box::new("on fire")),
                4 => Ok(std::mem::forget(lane.stream()?.context()?.enter()?)),
                _ => Ok(()),
            }
        })?;
        for _ in 0..3 {
            refused!(serve(&pipeline, 17, 0), TooLarge, "68 bytes", "max_input_bytes is 64");
            refused!(serve(&pipeline, 2, 0), Body, "out of cheese");
            refused!(serve(&pipeline, 3, 0), Body, "on fire");
            refused!(pipeline.run(&[1, 2, 3], &[2], &mut [0; 2]), InvalidArgument, "12 bytes");
            refused!(pipeline.run(&[1], &[usize::MAX, 2], &mut [0]), TooLarge, "overflows");
            [0, 4, 16].into_iter().try_for_each(|count| serve(&pipeline, count, 0))?;
            assert_eq!((pipeline.stats()?.idle_lanes, current()), (1, 0));
        }
        refused!(Pipeline::builder(context).lanes(0).build(|_| Ok(())), InvalidArgument);
        refused!(Pipeline::builder(context).lanes(1025).build(|_| Ok(())), TooLarge, "1024");
        refused!(Pipeline::builder(context).max_input_bytes(1 << 45).build(|_| Ok(())), OutOfMemory);
        Ok(())
    });
}

#[test]
fn requests_too_large_for_the_copy_kernel_are_served_too() {
    scenario(|context| {
        let pipeline = Arc::new(Kernels::load(context)?).pipeline(Pipeline::builder(context).lanes(1))?;
        Ok((0..3).try_for_each(|from| serve(&pipeline, (1 << 18) - 1, from))?)
    });
}
