//! The dense workload through the SDK.

use crate::workload::{PTX, WIDTH, Workload};
use cushare::{Batch, Context, Layout, Pipeline, PipelineBuilder, Result, args};

/// `batch` is how many requests one run may pack, and 0 for none.
pub fn pipeline(
    context: &Context,
    workload: &Workload,
    batch: usize,
    options: impl FnOnce(PipelineBuilder) -> PipelineBuilder,
) -> Result<Pipeline> {
    let dense = context.load_image(PTX.as_bytes())?.kernel("dense")?;
    let weights: Vec<_> =
        workload.weights.iter().map(|layer| context.upload(layer)?.readonly()).collect::<Result<_>>()?;
    let bytes = batch.max(1) * workload.max_rows * WIDTH * size_of::<f32>();
    let builder = Pipeline::builder(context).max_input_bytes(bytes).max_output_bytes(bytes).max_packed_requests(batch);
    options(builder).build(move |lane| {
        let rows = lane.shape()[0];
        let output = lane.output()?;
        let mut source = lane.input()?;
        for layer in &weights {
            // SAFETY: `dense` touches `rows` rows, and each block has read its row before it writes.
            unsafe { dense.launch(rows, WIDTH, &args![&source, layer, &output, rows as i32])? };
            source = output.clone();
        }
        Ok(())
    })
}

/// Runs one request. `variant` adds axes of length 1, which makes another shape of the same work.
pub fn run_one(
    pipeline: &Pipeline,
    workload: &Workload,
    request: usize,
    variant: usize,
    result: &mut [f32],
) -> Result<()> {
    let input = workload.input(request);
    let mut shape = [1; 16];
    shape[..2].copy_from_slice(&[workload.rows_of(request), WIDTH]);
    pipeline.run(input, &shape[..2 + variant], &mut result[..input.len()])
}

/// Runs as many requests as there are results, in one call.
pub fn run_batch(pipeline: &Pipeline, workload: &Workload, first: usize, results: &mut [Vec<f32>]) -> Result<()> {
    let mut offsets = vec![0];
    let mut inputs = Vec::new();
    let mut outputs = Vec::new();
    for (request, result) in (first..).zip(results) {
        let input = workload.input(request);
        offsets.push(offsets[offsets.len() - 1] + workload.rows_of(request));
        inputs.push(bytemuck::cast_slice(input));
        outputs.push(bytemuck::cast_slice_mut(&mut result[..input.len()]));
    }
    let row = Layout::of::<f32>(&[WIDTH]);
    pipeline.run_many(&inputs, &mut outputs, &Batch { offsets, input_row: row.clone(), output_row: row, pooled: false })
}
