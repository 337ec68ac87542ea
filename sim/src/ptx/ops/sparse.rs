//! The sparse A of `mma.sp`. Its registers hold half of each row, and a 4-bit field for each chunk says which half.

use super::{Column, Op, Operand, Refusal, Type};
use crate::ptx::block::Block;
use crate::ptx::parse::Literal;

pub(super) struct Sparsity {
    metadata: Column,
    /// In each group of four lanes, the first whose metadata counts.
    first_lane: usize,
    element_bits: u32,
}

/// How many columns one field describes.
fn chunk_width(element_bits: u32) -> usize {
    match element_bits {
        32 => 2,
        4 => 8,
        _ => 4,
    }
}

impl Sparsity {
    /// Takes the last two operands: the metadata, and the selector of the lanes that hold it.
    pub(super) fn take(op: &mut Op, element: Type, k: usize) -> Result<Self, Refusal> {
        let [matrices @ .., metadata, Operand::Number(Literal::Integer(selector @ 0..4))] = op.operands else {
            return op.refuse();
        };
        let lanes = k / chunk_width(element.bits) / 4;
        let first_lane = *selector as usize * lanes;
        if lanes == 0 || first_lane + lanes > 4 || !(4..=32).contains(&element.bits) {
            return op.refuse();
        }
        op.operands = matrices;
        Ok(Self { metadata: op.to.source(metadata, Type::U32)?, first_lane, element_bits: element.bits })
    }

    fn field(&self, block: &Block, first: usize, row: usize, chunk: usize) -> usize {
        let (lane, position) = match self.element_bits {
            16.. => (chunk / 4, row / 8 * 4 + chunk % 4),
            _ => (chunk / 8 * 2 + row / 8, chunk % 8),
        };
        (block.get(self.metadata, first + row % 8 * 4 + self.first_lane + lane) >> (4 * position)) as usize & 15
    }

    /// Moves the stored elements, which fill the first half of each row of `k`, to their columns.
    pub(super) fn expand(&self, block: &Block, first: usize, matrix: &mut [f64], k: usize) {
        let width = chunk_width(self.element_bits);
        // Each of a field's two indices names a quarter of the chunk.
        let per_index = width.div_ceil(4);
        for (row, values) in matrix.chunks_mut(k).enumerate() {
            let stored = values[..k / 2].to_vec();
            values.fill(0.0);
            for (chunk, stored) in stored.chunks(width / 2).enumerate() {
                let field = self.field(block, first, row, chunk);
                for (position, &value) in stored.iter().enumerate() {
                    let quarter = field >> (position / per_index * 2) & 3;
                    values[chunk * width + quarter * width / 4 + position % per_index] = value;
                }
            }
        }
    }
}
