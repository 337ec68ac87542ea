//! The network in float32, on plain kernels that any GPU runs. It is also what the steps after the pooling are made of.

use super::arguments::{self, Pool, ROW_COUNT};
use super::kernels::Launch;
use super::memory::{Uploader, bytes_of};
use super::pack::{Program, Tables};
use crate::encoder::network::{Activation, Layer, Linear, Network, Norm};
use crate::error::Result;

/// The widest head that the attention kernel takes.
pub(super) const WIDEST_HEAD: usize = 256;
const TILE_QUERIES: usize = 8;

/// The rows that a kernel works on.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    /// Where their real count is on the device.
    pub(super) count: usize,
    pub(super) most: usize,
}

pub(super) struct Dense(arguments::Dense);

impl Dense {
    /// One product for all of `linears`, whose outputs lie side by side.
    pub(super) fn upload(uploader: &mut Uploader, linears: &[&Linear], activation: Activation) -> Result<Self> {
        let (weight, bias) = Linear::read_joined(linears)?;
        let (inputs, outputs) = (linears[0].inputs() as i32, bias.len() as i32);
        let [weight, bias] = uploader.upload([bytes_of(&weight), bytes_of(&bias)])?;
        Ok(Self(arguments::Dense {
            weight,
            bias,
            inputs,
            outputs,
            activation: activation as i32,
            ..Default::default()
        }))
    }

    pub(super) fn launch(&self, rows: Rows, input: usize, output: usize) -> Launch {
        self.launch_with_residual(rows, input, 0, output)
    }

    fn launch_with_residual(&self, rows: Rows, input: usize, residual: usize, output: usize) -> Launch {
        let grid = [rows.most.div_ceil(64), (self.0.outputs as usize).div_ceil(64)];
        Launch::new("dense", grid, 256, arguments::Dense { rows: rows.count, input, residual, output, ..self.0 })
    }
}

pub(super) struct RowNorm(arguments::Norm);

impl RowNorm {
    pub(super) fn upload(uploader: &mut Uploader, norm: &Norm) -> Result<Self> {
        let [weight, bias] = uploader.upload([bytes_of(&norm.weight.read()?), bytes_of(&norm.bias.read()?)])?;
        let width = norm.weight.shape()[0] as i32;
        Ok(Self(arguments::Norm { weight, bias, width, epsilon: norm.epsilon, ..Default::default() }))
    }

    pub(super) fn to_length_one(width: usize) -> Self {
        Self(arguments::Norm { width: width as i32, epsilon: 1e-12, ..Default::default() })
    }

    pub(super) fn launch(&self, rows: Rows, input: usize, output: usize) -> Launch {
        Launch::new(
            "norm_rows",
            [rows.most.div_ceil(4), 1],
            128,
            arguments::Norm { rows: rows.count, input, output, ..self.0 },
        )
    }
}

struct Float32Layer {
    attention_input: Dense,
    attention_output: Dense,
    attention_norm: RowNorm,
    up: Dense,
    down: Dense,
    output_norm: RowNorm,
}

impl Float32Layer {
    fn upload(uploader: &mut Uploader, layer: &Layer, activation: Activation) -> Result<Self> {
        Ok(Self {
            attention_input: Dense::upload(uploader, &[&layer.query, &layer.key, &layer.value], Activation::Identity)?,
            attention_output: Dense::upload(uploader, &[&layer.attention_output], Activation::Identity)?,
            attention_norm: RowNorm::upload(uploader, &layer.attention_norm)?,
            up: Dense::upload(uploader, &[&layer.up], activation)?,
            down: Dense::upload(uploader, &[&layer.down], Activation::Identity)?,
            output_norm: RowNorm::upload(uploader, &layer.output_norm)?,
        })
    }
}

pub(super) struct Float32Layers {
    projection: Option<Dense>,
    layers: Vec<Float32Layer>,
    /// A norm's weight and bias that change nothing, for the pooling.
    no_norm: [usize; 2],
}

impl Float32Layers {
    pub(super) fn upload(uploader: &mut Uploader, network: &Network) -> Result<Self> {
        let mut projection = None;
        if let Some(linear) = &network.embeddings.projection {
            projection = Some(Dense::upload(uploader, &[linear], Activation::Identity)?);
        }
        let layers = network.layers.iter().map(|layer| Float32Layer::upload(uploader, layer, network.activation));
        let layers = layers.collect::<Result<_>>()?;
        let no_norm = uploader.upload([bytes_of(&vec![1.0; network.width]), bytes_of(&vec![0.0; network.width])])?;
        Ok(Self { projection, layers, no_norm })
    }

    /// Lists the launches up to the last layer's end, and says how the pooling is to read its rows.
    pub(super) fn list(&self, program: &mut Program, tables: &Tables) -> Pool {
        let scratch = program.scratch;
        let rows = Rows { count: scratch.counts + ROW_COUNT, most: program.pack.rows };
        let (x, wide) = (scratch.x, scratch.wide);
        tables.embed(program, if self.projection.is_some() { wide } else { x }, TILE_QUERIES);
        program.launches.extend(self.projection.iter().map(|projection| projection.launch(rows, wide, x)));

        let attention = tables.attention(scratch);
        let items = program.most_tiles(TILE_QUERIES) * attention.heads as usize;
        let blocks = items.min(32 * program.kernels.multiprocessors);
        for layer in &self.layers {
            program.launches.extend([
                layer.attention_input.launch(rows, x, wide),
                Launch::new("attention", [blocks, 1], 32 * TILE_QUERIES, attention),
                layer.attention_output.launch_with_residual(rows, scratch.attended, x, x),
                layer.attention_norm.launch(rows, x, x),
                layer.up.launch(rows, x, wide),
                layer.down.launch_with_residual(rows, wide, x, x),
                layer.output_norm.launch(rows, x, x),
            ]);
        }
        Pool { input: x, norm_weight: self.no_norm[0], norm_bias: self.no_norm[1], ..Pool::default() }
    }
}
