//! A pipeline with declared arrays, which packs requests of two arrays of one length.

use super::*;

/// Its options, before any of a test's own: one lane, and packs of up to 8 requests of up to 32 rows.
pub fn ragged_options(context: &Context) -> PipelineBuilder<'_> {
    let rows = || [Axis::from("rows")];
    Pipeline::builder(context)
        .inputs([ArraySpec::of::<i32>("first", rows()).with_values(0..=999), ArraySpec::of::<i32>("second", rows())])
        .outputs([ArraySpec::of::<i32>("shifted", rows()), ArraySpec::of::<i32>("total", [])])
        .max_size("rows", 32)
        .max_packed_requests(8)
        .lanes(1)
}

/// It gives `first` plus 10, and the sum of `second`. The body calls `before` first.
pub fn ragged_with(
    context: &Context,
    options: PipelineBuilder,
    before: impl Fn(&Lane) -> Outcome + Send + Sync + 'static,
) -> Result<Pipeline> {
    let kernels = Kernels::load(context)?;
    let sum = kernels.module.kernel("segment_sum")?;
    options.build(move |lane| {
        before(lane)?;
        let inputs = lane.inputs()?;
        let outputs = lane.outputs()?;
        kernels.add(&inputs[0], &outputs[0], 10)?;
        let offsets = lane.offsets()?.expect("it packs");
        // SAFETY: the offsets lie within the input, and the output has an int for each slot.
        Ok(unsafe { sum.launch(offsets.nbytes() / 4 - 1, 1, &args![&inputs[1], &offsets, &outputs[1]]) }?)
    })
}

pub fn ragged(context: &Context, options: PipelineBuilder) -> Result<Pipeline> {
    ragged_with(context, options, |_| Ok(()))
}

pub fn owned(values: &[i32]) -> Input<'static> {
    Input::from_bytes(bytemuck::cast_slice::<_, u8>(values).to_vec(), Layout::of::<i32>(&[values.len()]))
}

pub fn ragged_request(rows: usize, from: i32) -> Request<'static> {
    Request::new([owned(&numbers(rows, from)), owned(&numbers(rows, -from))])
}

pub fn check_ragged(results: &[Output], rows: usize, from: i32) -> Result<()> {
    assert_eq!((results[0].layout(), results[1].layout()), (&Layout::of::<i32>(&[rows]), &Layout::of::<i32>(&[])));
    assert_eq!(results[0].to_vec::<i32>()?, numbers(rows, from + 10));
    assert_eq!(results[1].to_vec::<i32>()?, [numbers(rows, -from).iter().sum::<i32>()]);
    Ok(())
}

/// Holds a lane, so that requests queue.
pub fn hold_lane(pipeline: &Pipeline) -> Result<Lease> {
    let row = Layout::of::<i32>(&[1]);
    pipeline.lease(Signature { inputs: vec![row.clone(); 2], outputs: vec![row, Layout::of::<i32>(&[])] }, false)
}

/// A future that has joined the queue.
pub fn queued<F: Future>(future: F) -> std::pin::Pin<Box<F>> {
    let mut future = Box::pin(future);
    assert!(is_pending(future.as_mut()));
    future
}
