//! The pooling and the steps after it, in float32. The last of them writes to the host's memory.

use super::arguments::{Pool, TEXT_COUNT};
use super::float32::{Dense, RowNorm, Rows};
use super::kernels::Launch;
use super::memory::Uploader;
use super::pack::Program;
use crate::encoder::network::{Network, Pooling, Step};
use crate::error::Result;

enum HeadStep {
    Dense(Dense),
    Norm(RowNorm),
}

pub(super) struct Head {
    width: usize,
    pooling: Vec<Pooling>,
    steps: Vec<HeadStep>,
}

impl Head {
    pub(super) fn upload(uploader: &mut Uploader, network: &Network) -> Result<Self> {
        let mut width = network.pooled_width();
        let mut steps = Vec::new();
        for step in &network.steps {
            steps.push(match step {
                Step::Dense(linear, activation) => {
                    width = linear.outputs();
                    HeadStep::Dense(Dense::upload(uploader, &[linear], *activation)?)
                }
                Step::Norm(norm) => HeadStep::Norm(RowNorm::upload(uploader, norm)?),
                Step::Normalize => HeadStep::Norm(RowNorm::to_length_one(width)),
            });
        }
        Ok(Self { width: network.width, pooling: network.pooling.clone(), steps })
    }

    /// `last_rows` says where the last layer's rows are, and their norm.
    pub(super) fn list(&self, program: &mut Program, last_rows: Pool) {
        let Program { scratch, pack, .. } = *program;
        let input_of_step = |step: usize| if step == self.steps.len() { pack.output } else { scratch.head[step % 2] };
        let pool = Pool {
            counts: scratch.counts,
            offsets: scratch.offsets,
            is_pooled: scratch.is_pooled,
            output: input_of_step(0),
            width: self.width as i32,
            output_stride: (self.width * self.pooling.len().max(1)) as i32,
            ..last_rows
        };
        let across = self.width.div_ceil(64);
        for (place, &pooling) in self.pooling.iter().enumerate() {
            let output = pool.output + place * self.width * size_of::<f32>();
            program.launches.push(Launch::new(
                "pool",
                [pack.slots, across],
                128,
                Pool { output, pooling: pooling as i32, ..pool },
            ));
        }
        let mut rows = Rows { count: scratch.counts + TEXT_COUNT, most: pack.slots };
        if self.pooling.is_empty() {
            program.launches.push(Launch::new("keep_each_token", [pack.rows.div_ceil(16), across], 128, pool));
            rows = Rows::of_tokens(program);
        }
        for (index, step) in self.steps.iter().enumerate() {
            let (input, output) = (input_of_step(index), input_of_step(index + 1));
            program.launches.push(match step {
                HeadStep::Dense(dense) => dense.launch(rows, input, output),
                HeadStep::Norm(norm) => norm.launch(rows, input, output),
            });
        }
    }
}
