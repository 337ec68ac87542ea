//! Which kernel runs a product or attention of a given size, and in what grid. The numbers match those in ../kernels.

use super::arguments::{Attention, HopperProduct, Product};
use super::kernels::{Generation, Launch};
use super::pack::Program;
use crate::driver::hopper::TensorMap;
use crate::error::Result;

/// Shared memory beyond a ring's stages: room to align them, and their barriers.
const RING_OVERHEAD: usize = 1024 + 256;

/// How a product finishes its sums, as its kernel's name says.
#[derive(Clone, Copy)]
pub(super) enum Ending {
    Plain,
    Activation,
    Residual,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct HopperTile {
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) stages: usize,
    pub(super) cluster: usize,
}

const SMALL: HopperTile = HopperTile { rows: 64, columns: 64, stages: 6, cluster: 1 };
const MEDIUM: HopperTile = HopperTile { rows: 64, columns: 128, stages: 8, cluster: 1 };
const LARGE: HopperTile = HopperTile { rows: 128, columns: 128, stages: 6, cluster: 1 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tiling {
    FewRows,
    Ampere,
    Hopper(HopperTile),
}

impl Tiling {
    pub(super) fn choose(program: &Program, outputs: usize) -> Self {
        let rows = program.pack.rows;
        if rows <= 128 {
            return Self::FewRows;
        }
        if program.kernels.generation != Generation::Hopper {
            return Self::Ampere;
        }
        let fills_the_gpu = |tile: &HopperTile| {
            outputs.is_multiple_of(tile.columns)
                && rows.div_ceil(tile.rows) * (outputs / tile.columns) >= program.kernels.multiprocessors * 2 / 3
        };
        Self::Hopper([LARGE, MEDIUM].into_iter().find(fills_the_gpu).unwrap_or(SMALL))
    }

    /// How many columns each of a row's sums covers. See Note [Deferred norms].
    pub(super) fn columns_in_part(self) -> usize {
        match self {
            Self::FewRows => 32,
            Self::Ampere => 64,
            Self::Hopper(tile) => tile.columns,
        }
    }

    pub(super) fn launch(self, program: &Program, ending: Ending, product: Product) -> Result<Launch> {
        let (rows, inputs, outputs) = (program.pack.rows, product.inputs as usize, product.outputs as usize);
        let ending = match ending {
            Ending::Plain => "plain",
            Ending::Activation => "activation",
            Ending::Residual => "residual",
        };
        Ok(match self {
            Self::FewRows => {
                let warps = inputs.div_ceil(96).min(16);
                Launch::new(format!("few_rows_{ending}"), [outputs / 32, rows.div_ceil(16)], 32 * warps, product)
            }
            Self::Ampere => {
                let grid = [outputs.div_ceil(128), rows.div_ceil(128)];
                Launch::new(format!("ampere_{ending}"), grid, 256, product).with_shared_bytes(3 * 256 * 128)
            }
            Self::Hopper(tile) => {
                let argument = HopperProduct {
                    input: TensorMap::of(product.input, program.scratch.rows, inputs, tile.rows)?,
                    weight: TensorMap::of(product.weight, outputs, inputs, tile.columns / tile.cluster)?,
                    product,
                    padding: [0; 3],
                };
                let (threads, blocks_together) = if tile == SMALL { (288, 2) } else { (384, 1) };
                let tiles = rows.div_ceil(tile.rows).next_multiple_of(tile.cluster) * (outputs / tile.columns);
                let blocks = tiles.min(blocks_together * program.kernels.multiprocessors / tile.cluster * tile.cluster);
                let pair = if tile.cluster == 2 { "_pair" } else { "" };
                let kernel = format!("hopper_{}x{}{pair}_{ending}", tile.rows, tile.columns);
                let ring_bytes = tile.stages * 128 * (tile.rows + tile.columns);
                Launch::new(kernel, [blocks, 1], threads, argument).with_shared_bytes(ring_bytes + RING_OVERHEAD)
            }
        })
    }
}

pub(super) fn attention_tile_queries() -> usize {
    64
}

pub(super) fn attention(program: &Program, attention: Attention) -> Launch {
    let width = attention.head_width as usize;
    let key_width = if width == 32 { width } else { width + 32 };
    let shared_bytes = 2 * 64 * (key_width + width + 8) * 2;
    let biased = if attention.distance_bias == 0 { "" } else { "_biased" };
    let items = program.most_attention_items(attention.heads as usize, attention_tile_queries());
    let blocks_together = if width == 32 { 5 } else { 4 } - usize::from(attention.distance_bias != 0);
    let blocks = items.min(blocks_together * program.kernels.multiprocessors);
    Launch::new(format!("attention_{width}{biased}"), [blocks, 1], 128, attention).with_shared_bytes(shared_bytes)
}

/// Whether a pack has enough rows for the fused kernel, which takes as long for one block as for a full GPU.
pub(super) fn prefers_fused_layers(program: &Program) -> bool {
    program.pack.rows > 32 * program.kernels.multiprocessors
}

/// See Note [Overlapping kernels]. A large pack's next kernel would wait on multiprocessors that another lane could use.
pub(super) fn overlaps_kernels(program: &Program) -> bool {
    program.kernels.generation == Generation::Hopper && program.pack.rows <= 2048
}
