//! Plain kernels in float32, which any GPU runs. They serve the general layer, and the steps after the pooling.

use super::arguments::{self, ApplyGate, MaskedAttention, ROW_COUNT};
use super::kernels::Launch;
use super::memory::{Uploader, bytes_of};
use super::pack::Program;
use crate::encoder::network::{Activation, Layer, Linear, Norm};
use crate::error::Result;

/// The widest head that the attention kernel takes.
pub(super) const WIDEST_HEAD: usize = 256;
pub(super) const TILE_QUERIES: usize = 8;

/// The rows that a kernel works on.
#[derive(Clone, Copy)]
pub(super) struct Rows {
    /// Where their real count is on the device.
    pub(super) count: usize,
    pub(super) most: usize,
}

impl Rows {
    pub(super) fn of_tokens(program: &Program) -> Self {
        Self { count: program.scratch.counts + ROW_COUNT, most: program.pack.rows }
    }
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
        let grid = [rows.most.div_ceil(64), (self.0.outputs as usize).div_ceil(64)];
        Launch::new("dense", grid, 256, arguments::Dense { rows: rows.count, input, output, ..self.0 })
    }
}

pub(super) struct RowNorm(arguments::Norm);

impl RowNorm {
    pub(super) fn upload(uploader: &mut Uploader, norm: &Norm) -> Result<Self> {
        let [weight, bias] = uploader.upload([bytes_of(&norm.weight.read()?), bytes_of(&norm.read_bias()?)])?;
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

pub(super) struct Float32Products {
    pub(super) attention_input: Dense,
    pub(super) attention_output: Dense,
    gate: Option<Dense>,
    up: Dense,
    down: Dense,
}

impl Float32Products {
    pub(super) fn upload(uploader: &mut Uploader, layer: &Layer, activation: Activation) -> Result<Self> {
        let up_activation = if layer.gate.is_some() { Activation::Identity } else { activation };
        Ok(Self {
            attention_input: Dense::upload(uploader, &[&layer.query, &layer.key, &layer.value], Activation::Identity)?,
            attention_output: Dense::upload(uploader, &[&layer.attention_output], Activation::Identity)?,
            gate: layer.gate.as_ref().map(|gate| Dense::upload(uploader, &[gate], activation)).transpose()?,
            up: Dense::upload(uploader, &[&layer.up], up_activation)?,
            down: Dense::upload(uploader, &[&layer.down], Activation::Identity)?,
        })
    }

    /// From the scratch's `x` back to it.
    pub(super) fn feed_forward(&self, program: &mut Program) {
        let (scratch, rows) = (program.scratch, Rows::of_tokens(program));
        program.launches.push(self.up.launch(rows, scratch.x, scratch.wide));
        if let Some(gate) = &self.gate {
            let width = gate.0.outputs;
            let gates = scratch.wide + scratch.rows * width as usize * size_of::<f32>();
            let argument = ApplyGate { counts: scratch.counts, values: scratch.wide, gates, width, padding: 0 };
            program.launches.push(gate.launch(rows, scratch.x, gates));
            program.launches.push(Launch::new("apply_gate", [rows.most, 1], 256, argument));
        }
        program.launches.push(self.down.launch(rows, scratch.wide, scratch.x));
    }
}

pub(super) fn attention(program: &Program, masked: MaskedAttention) -> Launch {
    let items = program.most_tiles(TILE_QUERIES) * masked.attention.heads as usize;
    Launch::new("attention", [items.min(32 * program.kernels.multiprocessors), 1], 32 * TILE_QUERIES, masked)
}
