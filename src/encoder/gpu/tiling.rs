//! Which kernel runs a product or attention of a given size, and in what grid. The numbers match those in ../kernels.

use super::arguments::{Attention, HopperProduct, MaskedAttention, Product};
use super::kernels::{Generation, Launch};
use super::pack::Program;
use crate::driver::hopper::TensorMap;
use crate::error::Result;

pub(super) const TILE_QUERIES: usize = 64;
const RING_BARRIER_BYTES: usize = 128;

/// How a product finishes its sums, as its kernel's name says.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    Plain,
    Activation,
    Residual,
    Gated,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct HopperTile {
    pub(super) rows: usize,
    pub(super) columns: usize,
    pub(super) stages: usize,
}

const SMALL: HopperTile = HopperTile { rows: 64, columns: 64, stages: 6 };
const MEDIUM: HopperTile = HopperTile { rows: 64, columns: 128, stages: 8 };
const LARGE: HopperTile = HopperTile { rows: 128, columns: 128, stages: 6 };
const WIDE: HopperTile = HopperTile { rows: 128, columns: 192, stages: 5 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Tiling {
    FewRows,
    Ampere,
    Hopper(HopperTile),
}

impl Tiling {
    pub(super) fn choose(program: &Program, inputs: usize, outputs: usize) -> Self {
        let rows = program.pack.rows;
        if program.kernels.generation != Generation::Hopper {
            return if rows <= 128 { Self::FewRows } else { Self::Ampere };
        }
        // That kernel reads all the weights again for every 16 rows.
        if rows <= 128 && rows * inputs.min(outputs) <= 128 * 384 {
            return Self::FewRows;
        }
        // A larger tile moves fewer bytes, and is worth leaving some of the GPU to the other lane.
        let third = program.kernels.multiprocessors / 3;
        for (tile, fewest) in [(WIDE, 2 * third), (LARGE, 2 * third), (MEDIUM, third)] {
            if outputs.is_multiple_of(tile.columns) && rows.div_ceil(tile.rows) * (outputs / tile.columns) >= fewest {
                return Self::Hopper(tile);
            }
        }
        Self::Hopper(SMALL)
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
        let is_general = ending == Ending::Gated;
        let ending = match ending {
            Ending::Plain => "plain",
            Ending::Activation => "activation",
            Ending::Residual => "residual",
            Ending::Gated => "gated",
        };
        let launch = match self {
            Self::FewRows => {
                let warps = inputs.div_ceil(128).min(12) + 1;
                Launch::new(format!("few_rows_{ending}"), [outputs / 32, rows.div_ceil(16)], 32 * warps, product)
            }
            Self::Ampere => {
                let grid = [outputs.div_ceil(128), rows.div_ceil(128)];
                Launch::new(format!("ampere_{ending}"), grid, 256, product).with_shared_bytes(3 * 256 * 128)
            }
            Self::Hopper(tile) => {
                let argument = HopperProduct {
                    input: TensorMap::of(product.input, program.scratch.rows, inputs, tile.rows)?,
                    weight: TensorMap::of(product.weight, outputs, inputs, tile.columns)?,
                    product,
                    padding: [0; 3],
                };
                let (threads, blocks_together) = if tile == SMALL { (288, 2) } else { (384, 1) };
                let tiles = rows.div_ceil(tile.rows) * (outputs / tile.columns);
                let blocks = tiles.min(blocks_together * program.kernels.multiprocessors);
                let kernel = format!("hopper_{}x{}_{ending}", tile.rows, tile.columns);
                let ring_bytes = tile.stages * 128 * (tile.rows + tile.columns);
                Launch::new(kernel, [blocks, 1], threads, argument).with_shared_bytes(ring_bytes + RING_BARRIER_BYTES)
            }
        };
        Ok(if is_general { launch.general() } else { launch })
    }
}

pub(super) fn attention(program: &Program, attention: Attention) -> Launch {
    let width = attention.head_width as usize;
    let key_width = if width == 32 { width } else { width + 32 };
    // Two passes of keys and values, and one tile of queries.
    let shared_bytes = (2 * (key_width + width + 8) + width) * 64 * size_of::<u16>();
    // Narrow heads gain from three rounds of blocks, which even out the texts. Wide ones lose more of the cache by it.
    let (suffix, blocks_for_multiprocessor) = match (width, attention.distance_bias != 0) {
        (32, false) => ("", 3 * 6),
        (32, true) => ("_biased", 3 * 4),
        (_, false) => ("", 4),
        (_, true) => ("_biased", 3),
    };
    let heads = attention.heads as usize;
    let blocks_for_head = (blocks_for_multiprocessor * program.kernels.multiprocessors / heads).max(1);
    let grid = [heads, program.most_tiles(TILE_QUERIES).min(blocks_for_head)];
    Launch::new(format!("attention_{width}{suffix}"), grid, 128, attention).with_shared_bytes(shared_bytes)
}

pub(super) fn masked_attention(program: &Program, masked: MaskedAttention) -> Launch {
    let width = masked.attention.head_width as usize;
    let key_width = if width == 32 { width } else { width + 32 };
    let keys_in_pass = if width == 256 { 32 } else { 64 };
    let shared_bytes = 2 * keys_in_pass * (key_width + width + 8) * size_of::<u16>();
    let blocks = program.most_tiles(TILE_QUERIES) * masked.attention.heads as usize;
    Launch::new(format!("masked_attention_{width}"), [blocks, 1], 128, masked).with_shared_bytes(shared_bytes).general()
}

/// Whether a pack has enough rows for the fused kernel, which takes as long for one block as for a full GPU.
pub(super) fn prefers_fused_layers(program: &Program) -> bool {
    program.pack.rows > 32 * program.kernels.multiprocessors
}

/// See Note [Overlapping kernels]. A large pack's next kernel would wait on multiprocessors that another lane could use.
pub(super) fn overlaps_kernels(program: &Program) -> bool {
    program.kernels.generation == Generation::Hopper && program.pack.rows <= 2048
}
