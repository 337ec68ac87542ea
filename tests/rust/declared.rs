//! Declared arrays: checking requests, and packing separate callers.

use crate::support::*;
use pollster::block_on;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[test]
fn shared_packs() {
    scenario(|context| {
        let pipeline = ragged(context, ragged_options(context))?;
        let lease = hold_lane(&pipeline)?;
        let tasks = [5, 0, 32, 1].map(|rows| (rows, queued(pipeline.serve_async(ragged_request(rows, 7)))));
        on_threads(5, |thread| {
            if thread == 4 {
                until(|| pipeline.stats().unwrap().waiting == 8);
                return Ok(lease.close());
            }
            Ok(check_ragged(&pipeline.serve(ragged_request(thread + 2, thread as i32))?, thread + 2, thread as i32)?)
        });
        for (rows, task) in tasks {
            check_ragged(&block_on(task)?, rows, 7)?;
        }
        let metrics = pipeline.metrics()?;
        assert_eq!((metrics.requests, metrics.packs, metrics.rows, metrics.spare_rows), (8, 1, 52, 12));
        Ok(())
    });
}

#[test]
fn declared_arrays() {
    scenario(|context| {
        let pipeline = ragged(context, ragged_options(context))?;
        let first = numbers(3, 4);
        let second = numbers(3, -4);
        let by_name = [Input::of(&second, &[3]).named("second"), Input::of(&first, &[3]).named("first")];
        check_ragged(&pipeline.serve(Request::new(by_name))?, 3, 4)?;

        let mut shifted = [0; 3];
        let mut total = [0];
        let mut serve_into = |inputs: Vec<Input>, element| {
            let wanted = vec![Layout::of::<i32>(&[3]), Layout { element, shape: vec![] }];
            let results = &mut [bytemuck::cast_slice_mut(&mut shifted), bytemuck::cast_slice_mut(&mut total)];
            pipeline.serve_into(Request::new(inputs).expecting(wanted), results)
        };
        serve_into(vec![owned(&first), owned(&second)], ElementType::Int32)?;
        let mut with_first = |bad: Input| serve_into(vec![bad, owned(&[0; 3])], ElementType::Int32);
        refused!(with_first(Input::of(&[1f32; 3], &[3])), InvalidArgument, "`first`", "int32[rows]", "float32[3]");
        refused!(with_first(Input::of(&[1; 3], &[3, 1])), InvalidArgument, "`first`", "[3, 1]");
        refused!(with_first(owned(&[1; 2])), InvalidArgument, "`rows`", "`second`");
        refused!(with_first(owned(&[1; 33])), TooLarge, "`first`", "32");
        refused!(with_first(owned(&[1, 1000, 1])), InvalidArgument, "`first`", "1000", "element 1");
        refused!(with_first(owned(&[1, 1, -1])), InvalidArgument, "`first`", "-1");
        refused!(with_first(owned(&first).named("third")), InvalidArgument, "`third`");
        refused!(with_first(owned(&first).named("second")), InvalidArgument, "`second`", "twice");
        refused!(serve_into(vec![owned(&first)], ElementType::Int32), InvalidArgument, "`second`", "missing");
        refused!(serve_into(vec![owned(&first); 2], ElementType::Float32), InvalidArgument, "`total`");
        assert_eq!((shifted, total), ([14, 15, 16], [-9]));
        assert_eq!(pipeline.metrics()?.errors, [("InvalidArgument".into(), 9), ("TooLarge".into(), 1)].into());
        Ok(())
    });
}

#[test]
fn bad_neighbour() {
    #[derive(Debug, thiserror::Error)]
    #[error("unlucky")]
    struct Unlucky;

    scenario(|context| {
        let pipeline = ragged_with(context, ragged_options(context).graphs(false), |lane| {
            if lane.input()?.download::<i32>()?.contains(&13) { Err(Unlucky.into()) } else { Ok(()) }
        })?;
        let lease = hold_lane(&pipeline)?;
        let [before, bad, after] = [1, 13, 20].map(|from| queued(pipeline.serve_async(ragged_request(2, from))));
        drop(lease);
        assert!(matches!(block_on(bad), Err(CudaError::Body(cause)) if cause.is::<Unlucky>()));
        check_ragged(&block_on(before)?, 2, 1)?;
        Ok(check_ragged(&block_on(after)?, 2, 20)?)
    });
}

#[test]
fn arrays_on_the_device() {
    scenario(|context| {
        let pipeline = ragged(context, ragged_options(context))?;
        let on_device = |values: &[i32]| {
            Input::on_device(&*context.upload(values)?.with_layout(Layout::of::<i32>(&[values.len()]))?)
        };
        // The second round is captured, and the third replayed.
        for from in 0..3 {
            let lease = hold_lane(&pipeline)?;
            let kept = Request::new([on_device(&numbers(4, from))?, on_device(&numbers(4, 1))?]).keep_on_device(true);
            let bad = Request::new([on_device(&[5, -1])?, owned(&[0, 0])]);
            let mixed = Request::new([owned(&numbers(3, from)), on_device(&numbers(3, -from))?]);
            let [kept, bad, mixed] = [kept, bad, mixed].map(|request| queued(pipeline.serve_async(request)));
            drop(lease);
            let kept = block_on(kept)?;
            assert_eq!(kept[0].buffer()?.download::<i32>()?, numbers(4, from + 10));
            assert_eq!(kept[1].buffer()?.download::<i32>()?, [10]);
            refused!(kept[0].bytes(), InvalidArgument, "on the device");
            refused!(block_on(bad), InvalidArgument, "`first`", "0 to 999");
            check_ragged(&block_on(mixed)?, 3, from)?;
        }
        assert_eq!((pipeline.metrics()?.packs, pipeline.stats()?.graph_hits), (3, 1));
        let stranger = Context::create(0)?.upload(&[1])?.with_layout(Layout::of::<i32>(&[1]))?;
        refused!(pipeline.serve(Request::new([Input::on_device(&stranger)?, owned(&[1])])), WrongContext);
        Ok(refused!(Input::on_device(&*context.alloc(4)?), InvalidArgument, "shape"))
    });
}

#[test]
fn a_buffer_can_be_reused_once_its_request_is_queued() {
    scenario(|context| {
        let pipeline = ragged(context, ragged_options(context))?;
        let buffer = context.alloc(12)?.with_layout(Layout::of::<i32>(&[3]))?;
        let request = |from| -> Result<_> {
            buffer.write(&numbers(3, from))?;
            Ok(Request::new([Input::on_device(&buffer)?, owned(&numbers(3, -from))]))
        };
        let lease = hold_lane(&pipeline)?;
        let lone = queued(pipeline.serve_async(request(1)?));
        // Most of so many requests join the queue only after the first have been served.
        let many = queued(pipeline.serve_many_async(vec![request(2)?; 40]));
        buffer.fill(0)?;
        drop(lease);
        check_ragged(&block_on(lone)?, 3, 1)?;
        for results in block_on(many)? {
            check_ragged(&results, 3, 2)?;
        }
        Ok(())
    });
}

fn echo(options: PipelineBuilder) -> Result<Pipeline> {
    options.lanes(1).build(|lane| Ok(lane.output()?.copy_from(&*lane.input()?)?))
}

#[test]
fn values_of_every_width_are_checked_alike_on_the_host_and_on_the_device() {
    fn check<T: Element>(
        context: &Context,
        values: std::ops::RangeInclusive<i64>,
        good: [T; 2],
        bad: [T; 2],
    ) -> Outcome {
        let spec = ArraySpec::of::<T>("x", ["n".into()]);
        let pipeline = echo(Pipeline::builder(context).inputs([spec.clone().with_values(values)]).outputs([spec]))?;
        let serve_both_ways = |values: &[T]| -> Result<_> {
            let buffer = context.upload(values)?.with_layout(Layout::of::<T>(&[values.len()]))?;
            let inputs = [Input::of(values, &[values.len()]), Input::on_device(&buffer)?];
            Ok(inputs.map(|input| pipeline.serve(Request::new([input]))))
        };
        for results in serve_both_ways(&good)? {
            assert_eq!(results?[0].bytes()?, bytemuck::cast_slice::<T, u8>(&good));
        }
        for value in bad {
            for results in serve_both_ways(&[good[0], value, good[1]])? {
                refused!(results, InvalidArgument, "`x`");
            }
        }
        Ok(())
    }
    scenario(|context| {
        check::<i8>(context, -5..=100, [-5, 100], [-6, 101])?;
        check::<u8>(context, 200..=999, [200, 255], [199, 0])?;
        check::<i16>(context, -300..=-2, [-300, -2], [-1, i16::MAX])?;
        check::<u32>(context, 1..=1 << 31, [1, 1 << 31], [0, u32::MAX])?;
        check::<i64>(context, 0..=30_000, [0, 30_000], [-1, 1 << 32])?;
        check::<u64>(context, 0..=i64::MAX, [0, 1 << 62], [1 << 63, u64::MAX])
    });
}

#[test]
fn the_body_sees_fresh_offsets_positions_and_spare_rows() {
    scenario(|context| {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let record = seen.clone();
        let ids = ArraySpec::of::<i32>("ids", ["rows".into()]).with_values(3..=99);
        let inputs = [ids, ArraySpec::of::<i32>("kinds", ["rows".into()]).optional()];
        let options = ragged_options(context).inputs(inputs).max_packed_requests(3).graphs(false);
        let pipeline = ragged_with(context, options, move |lane| {
            let arrays = lane.inputs()?.into_iter().chain(lane.offsets()?).chain(lane.positions()?);
            *record.lock().unwrap() = arrays.map(|array| array.download::<i32>()).collect::<Result<_>>()?;
            Ok(())
        })?;
        pipeline.serve(Request::new([owned(&[50; 16]), owned(&[60; 16])]))?;
        pipeline.serve_many(vec![Request::new([owned(&[7, 8]), owned(&[1, 1])]), Request::new([owned(&[4, 5, 6])])])?;
        let padded = |start: &[i32], spare| start.iter().copied().chain(std::iter::repeat(spare)).take(16).collect();
        let expected: [Vec<i32>; 4] =
            [padded(&[7, 8, 4, 5, 6], 3), padded(&[1, 1], 0), vec![0, 2, 5, 5], padded(&[0, 1, 0, 1, 2], 0)];
        Ok(assert_eq!(*seen.lock().unwrap(), expected))
    });
}

#[test]
fn requests_share_a_pack_only_if_their_other_axes_agree_and_their_rows_fit() {
    scenario(|context| {
        let spec = ArraySpec::of::<i32>("x", ["batch".into(), "width".into()]);
        let options = Pipeline::builder(context).inputs([spec.clone()]).outputs([spec]).max_size("width", 3);
        let pipeline = echo(options.max_packed_requests(8).max_packed_rows(Some(4)))?;
        let one = Layout::of::<i32>(&[1, 1]);
        let lease = pipeline.lease(Signature { inputs: vec![one.clone()], outputs: vec![one] }, false)?;
        let data = numbers(40, 0);
        let shapes = [[2, 3], [2, 2], [3, 3], [2, 3], [1, 2]];
        let input = |index: usize| Input::of(&data[index..][..shapes[index][0] * shapes[index][1]], &shapes[index]);
        let tasks = [0, 1, 2, 3, 4].map(|index| queued(pipeline.serve_async(Request::new([input(index)]))));
        drop(lease);
        for (index, task) in tasks.into_iter().enumerate() {
            let result = block_on(task)?.remove(0);
            assert_eq!(result.layout().shape, shapes[index]);
            assert_eq!(result.to_vec::<i32>()?, numbers(shapes[index][0] * shapes[index][1], index as i32));
        }
        assert_eq!(pipeline.metrics()?.packs, 3);
        Ok(refused!(pipeline.serve(Request::new([Input::of(&[0; 5], &[5, 1])])), TooLarge, "max_packed_rows"))
    });
}

#[test]
fn arrays_with_no_named_axis_are_batched_and_large_rows_are_not_rounded_up() {
    scenario(|context| {
        let spec = ArraySpec::of::<i32>("image", [32.into(), 32.into()]);
        let pipeline = echo(Pipeline::builder(context).inputs([spec.clone()]).outputs([spec]).max_packed_requests(4))?;
        let images = [0, 1, 2, 3, 4].map(|from| numbers(1024, from));
        let results =
            pipeline.serve_many(images.iter().map(|image| Request::new([Input::of(image, &[32, 32])])).collect())?;
        for (image, result) in images.iter().zip(results) {
            assert_eq!((&result[0].layout().shape[..], &result[0].to_vec::<i32>()?), (&[32, 32][..], image));
        }
        let metrics = pipeline.metrics()?;
        Ok(assert_eq!((metrics.packs, metrics.rows, metrics.spare_rows), (2, 5, 0)))
    });
}

#[test]
fn the_body_can_say_what_its_outputs_are() {
    scenario(|context| {
        let first_half = |lane: &Arc<Lane>| -> Outcome {
            let half = lane.shape()[0] / 2;
            lane.set_output_layouts(vec![Layout::of::<i32>(&[half])])?;
            Ok(lane.output()?.copy_from(&*lane.input()?.slice(0, 4 * half)?)?)
        };
        let plain = || Pipeline::builder(context).lanes(1);
        let declared = |output| plain().inputs([ArraySpec::of::<i32>("x", ["n".into()])]).outputs([output]);
        for options in [plain(), declared(ArraySpec::of::<i32>("y", ["half".into()]))] {
            let pipeline = options.build(first_half)?;
            for from in 0..4 {
                assert_eq!(
                    pipeline.serve(Request::new([owned(&numbers(6, from))]))?[0].to_vec::<i32>()?,
                    numbers(3, from)
                );
            }
            assert_eq!(pipeline.stats()?.graph_hits, 2);
        }
        let request = || Request::new([owned(&[1, 2])]);
        let wrong_type = declared(ArraySpec::of::<f32>("y", ["half".into()])).build(first_half)?;
        refused!(wrong_type.serve(request()), Body, "`y`", "int32[1]");
        let right_type = declared(ArraySpec::of::<i32>("y", ["half".into()])).build(first_half)?;
        refused!(right_type.serve(request().expecting(vec![Layout::of::<i32>(&[2])])), InvalidArgument, "`y`");
        Ok(refused!(echo(plain())?.serve(request()), InvalidArgument, "set_output_layouts"))
    });
}

#[test]
fn released_calls_work_on_a_packing_pipeline_and_are_checked() {
    scenario(|context| {
        let spec = ArraySpec::of::<i32>("x", ["n".into()]);
        let options = Pipeline::builder(context).inputs([spec.clone().with_values(0..=99)]).outputs([spec]);
        let options = options.max_size("n", 8).max_packed_requests(4).lanes(1);
        let pipeline = Arc::new(Kernels::load(context)?).pipeline(options)?;
        pipeline.warm_up(&ints(3), false)?;
        serve(&pipeline, 3, 1)?;
        let row = Layout::of::<i32>(&[]);
        let mut results = [0; 5];
        let batch = Batch { offsets: vec![0, 2, 5], input_row: row.clone(), output_row: row, pooled: false };
        pipeline.run_many_bytes(
            bytemuck::cast_slice(&numbers(5, 0)),
            bytemuck::cast_slice_mut(&mut results),
            &batch,
        )?;
        assert_eq!(results[..], numbers(5, 10));

        let lease = pipeline.lease(ints(2), false)?;
        let mut out = [0; 2];
        lease.pinned_input(0)?.write(&[1, 100])?;
        refused!(lease.submit(), InvalidArgument, "`x`", "100");
        lease.write_input(0, &[1, 2])?;
        lease.submit()?;
        lease.read_output(0, &mut out)?;
        Ok(assert_eq!((out, pipeline.stats()?.graph_misses), ([11, 12], 1)))
    });
}

#[test]
fn warmed_up() {
    scenario(|context| {
        record_log();
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        let options = ragged_options(context).lanes(2).name("model");
        let pipeline = ragged_with(context, options, move |_| Ok(_ = counter.fetch_add(1, Relaxed)))?;
        pipeline.warm_up_all()?;
        assert_eq!(times_logged("model: warmed up 16 of 16 sizes"), 1);
        assert_eq!((calls.swap(0, Relaxed), pipeline.stats()?.graphs, pipeline.metrics()?.packs), (64, 32, 0));
        for rows in 0..=32 {
            for results in pipeline.serve_many(vec![ragged_request(rows, 1); 8])? {
                check_ragged(&results, rows, 1)?;
            }
        }
        assert_eq!(calls.load(Relaxed), 0);
        refused!(ragged(context, ragged_options(context).max_graphs(15))?.warm_up_all(), TooLarge, "max_graphs");
        Ok(refused!(echo(Pipeline::builder(context))?.warm_up_all(), InvalidArgument, "declared"))
    });
}

#[test]
fn a_cold_lane_borrows_a_larger_graph_until_a_size_proves_frequent() {
    scenario(|context| {
        let sizes = Arc::new(Mutex::new(Vec::new()));
        let record = sizes.clone();
        let options = ragged_options(context).max_size("rows", 64);
        let pipeline = ragged_with(context, options, move |lane| Ok(record.lock().unwrap().push(lane.shape()[0])))?;
        for round in 0..30 {
            check_ragged(&pipeline.serve(ragged_request(40, round))?, 40, round)?;
        }
        assert_eq!(*sizes.lock().unwrap(), [64, 64, 64, 48, 48]);
        Ok(())
    });
}

#[test]
fn declarations_that_cannot_work_are_refused() {
    scenario(|context| {
        let build = |options: PipelineBuilder| options.build(|_| Ok(()));
        let options = || ragged_options(context);
        let spec = |name, shape: &[&str]| ArraySpec::of::<f32>(name, shape.iter().map(|&axis| axis.into()));
        refused!(build(options().max_size("row", 4)), InvalidArgument, "`row`");
        refused!(build(options().min_size("rows", 33)), InvalidArgument, "`rows`");
        refused!(build(options().inputs([])), InvalidArgument, "inputs");
        refused!(build(options().outputs([])), InvalidArgument, "outputs");
        refused!(build(options().outputs([spec("mask", &["rows", "rows"])])), InvalidArgument, "`mask`");
        refused!(build(options().inputs([spec("x", &["rows"]), spec("x", &[])])), InvalidArgument, "`x`");
        refused!(build(options().inputs([spec("x", &["rows"]).with_values(0..=1)])), InvalidArgument, "integers");
        refused!(build(options().inputs([spec("x", &["rows"]), spec("y", &["n"]).optional()])), InvalidArgument, "`n`");
        let no_empty = ragged(context, options().min_size("rows", 1))?;
        Ok(refused!(no_empty.serve(ragged_request(0, 0)), InvalidArgument, "`first`", "at least 1"))
    });
}
