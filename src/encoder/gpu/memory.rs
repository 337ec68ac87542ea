//! A network's memory on the device: its weights, and each lane's room for a pack.

use super::arguments::{COUNTS_BYTES, TILE_BYTES};
use crate::encoder::network::Network;
use crate::encoder::options::Precision;
use crate::encoder::tensor::Tensor;
use crate::error::Result;
use crate::memory::{Allocation, Region, transfer};
use crate::stream::StreamRef;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use std::sync::Arc;

const ALIGNMENT: usize = 1024;
/// A table is converted in pieces of about this many values, since one can have hundreds of millions.
const TABLE_PIECE: usize = 1 << 20;
/// The fewest queries that any attention kernel has in a tile.
const SMALLEST_TILE: usize = 8;

impl Precision {
    pub(super) fn bytes(self) -> usize {
        if self == Self::Float32 { 4 } else { 2 }
    }

    /// The bytes of `values` in this type.
    pub(super) fn store(self, values: &[f32]) -> Vec<u8> {
        let mut bytes = vec![0; values.len() * self.bytes()];
        match self {
            Self::Float16 => bytemuck::cast_slice_mut::<_, f16>(&mut bytes).convert_from_f32_slice(values),
            Self::Bfloat16 => bytemuck::cast_slice_mut::<_, bf16>(&mut bytes).convert_from_f32_slice(values),
            Self::Float32 => bytes.copy_from_slice(bytemuck::cast_slice(values)),
        }
        bytes
    }
}

pub(super) fn bytes_of(values: &[f32]) -> &[u8] {
    bytemuck::cast_slice(values)
}

/// One allocation, with a part of each size. A graph's replay takes a moment for each allocation, so they are kept few.
fn allocate<const N: usize>(stream: &StreamRef, sizes: [usize; N]) -> Result<(Region, [usize; N])> {
    let mut total = 0;
    let offsets = sizes.map(|size| {
        let offset = total;
        total += size.next_multiple_of(ALIGNMENT);
        offset
    });
    let memory = Allocation::on_device(stream.context.clone(), stream, total, None)?;
    Ok((Region::whole(memory), offsets))
}

/// Puts weights on the device, and keeps them.
pub(super) struct Uploader<'a> {
    pub(super) stream: &'a StreamRef,
    pub(super) allocations: Vec<Arc<Allocation>>,
}

impl Uploader<'_> {
    /// Gives each part's address, or null for one that is empty.
    pub(super) fn upload<const N: usize>(&mut self, parts: [&[u8]; N]) -> Result<[usize; N]> {
        let (region, offsets) = allocate(self.stream, parts.map(<[u8]>::len))?;
        let mut addresses = [0; N];
        for (index, part) in parts.into_iter().enumerate().filter(|(_, part)| !part.is_empty()) {
            let target = region.slice(offsets[index], part.len())?;
            transfer::upload(self.stream, &target, part)?;
            addresses[index] = target.device();
        }
        self.allocations.push(region.memory.clone());
        Ok(addresses)
    }

    pub(super) fn upload_table(&mut self, table: &Tensor, precision: Precision) -> Result<usize> {
        let table = table.for_reading_in_parts()?;
        let (rows, width) = (table.shape()[0], table.shape()[1]);
        let row_bytes = width * precision.bytes();
        let (region, _) = allocate(self.stream, [rows * row_bytes])?;
        let step = TABLE_PIECE.div_ceil(width);
        for first in (0..rows).step_by(step) {
            let piece = precision.store(&table.read_rows(first..rows.min(first + step))?);
            transfer::upload(self.stream, &region.slice(first * row_bytes, piece.len())?, &piece)?;
        }
        self.allocations.push(region.memory.clone());
        Ok(region.device())
    }
}

/// The addresses of a lane's room for a pack.
pub(super) struct Scratch {
    pub(super) memory: Arc<Allocation>,
    /// What each matrix has room for. Copies of whole tiles may read all of them.
    pub(super) rows: usize,
    /// The rows that pass from layer to layer.
    pub(super) x: usize,
    pub(super) attended: usize,
    /// Attention's input, and then the feed-forward's inner rows.
    pub(super) wide: usize,
    /// See Note [Deferred norms]. A product reads one of these while it writes the other.
    pub(super) sums: [usize; 2],
    /// The steps after the pooling go from one of these to the other.
    pub(super) head: [usize; 2],
    pub(super) is_pooled: usize,
    pub(super) offsets: usize,
    pub(super) counts: usize,
    pub(super) tiles: usize,
}

impl Scratch {
    pub(super) fn new(
        stream: &StreamRef,
        network: &Network,
        precision: Precision,
        rows: usize,
        texts: usize,
    ) -> Result<Self> {
        let rows = rows.next_multiple_of(256);
        let widest = (3 * network.width).max(network.layers[0].up.outputs()).max(network.embeddings.words.shape()[1]);
        let matrix = |width: usize| rows * width * precision.bytes();
        let sums = rows * network.width.div_ceil(32) * size_of::<[f32; 2]>();
        let head_rows = if network.pooling.is_empty() { rows } else { texts };
        let head = head_rows * network.widest_step() * size_of::<f32>();
        let sizes = [
            matrix(network.width),
            matrix(network.width),
            matrix(widest),
            sums,
            sums,
            head,
            head,
            rows,
            (texts + 1) * size_of::<i32>(),
            COUNTS_BYTES,
            (rows / SMALLEST_TILE + texts) * TILE_BYTES,
        ];
        let (region, offsets) = allocate(stream, sizes)?;
        // Spare rows are read, though nothing comes of them.
        transfer::fill(stream, &region, &[0])?;
        let [x, attended, wide, sums_0, sums_1, head_0, head_1, is_pooled, offsets, counts, tiles] =
            offsets.map(|offset| region.device() + offset);
        let (sums, head) = ([sums_0, sums_1], [head_0, head_1]);
        Ok(Self {
            memory: region.memory.clone(),
            rows,
            x,
            attended,
            wide,
            sums,
            head,
            is_pooled,
            offsets,
            counts,
            tiles,
        })
    }
}
