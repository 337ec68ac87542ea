//! A network's memory on the device: its weights, and each lane's room for a pack.

use super::arguments::{COUNTS_BYTES, TILE_BYTES};
use super::{PackLimits, defers_norms};
use crate::encoder::network::{Layer, Network, Step};
use crate::encoder::options::Precision;
use crate::encoder::tensor::Tensor;
use crate::error::Result;
use crate::memory::{Allocation, Region, transfer};
use crate::stream::StreamRef;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use std::sync::Arc;

const ALIGNMENT: usize = 1024;
/// A lane has room for a multiple of this many rows, which every tile's divide.
const ROW_STEP: usize = 256;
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
        if values.is_empty() {
            // An empty list of bytes is not aligned for a wider type.
            return Vec::new();
        }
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
    /// The general layer's residual, in float32.
    pub(super) residual: usize,
    /// Each row's cosines and sines, for each of the network's rotations.
    pub(super) angles: Vec<usize>,
    /// See Note [Deferred norms]. A product reads one of these while it writes the other.
    pub(super) sums: [usize; 2],
    /// The steps after the pooling go from one of these to the other.
    pub(super) head: [usize; 2],
    pub(super) is_pooled: usize,
    pub(super) offsets: usize,
    pub(super) counts: usize,
    pub(super) tiles: usize,
}

/// The bytes of a network's matrices on the device. Its norms and biases add a little.
pub(super) fn weight_bytes(network: &Network, precision: Precision) -> usize {
    let count = |tensor: &Tensor| tensor.shape().iter().product::<usize>();
    let embeddings = &network.embeddings;
    let mut values = count(&embeddings.words) + embeddings.positions.as_ref().map_or(0, count);
    for Layer { query, key, value, attention_output, gate, up, down, .. } in &network.layers {
        let linears = [query, key, value, attention_output, up, down].into_iter().chain(gate);
        values += linears.map(|linear| count(&linear.weight)).sum::<usize>();
    }
    let in_step = |step: &Step| if let Step::Dense(linear, _) = step { count(&linear.weight) } else { 0 };
    values * precision.bytes() + network.steps.iter().map(in_step).sum::<usize>() * size_of::<f32>()
}

impl Scratch {
    fn sizes(network: &Network, precision: Precision, limits: PackLimits) -> [usize; 13] {
        let (rows, texts) = (limits.rows.next_multiple_of(ROW_STEP), limits.texts);
        let Layer { query, key, gate, up, .. } = &network.layers[0];
        // In float32, a gate's rows follow those that it multiplies.
        let inner = if gate.is_some() && precision == Precision::Float32 { 2 * up.outputs() } else { up.outputs() };
        let widest = (query.outputs() + 2 * key.outputs()).max(inner).max(network.embeddings.words.shape()[1]);
        let matrix = |width: usize| rows * width * precision.bytes();
        let floats = |width: usize| rows * width * size_of::<f32>();
        let (residual, sums) = if defers_norms(network, precision) {
            (0, floats(2 * network.width.div_ceil(32)))
        } else {
            (floats(network.width), 0)
        };
        let head_rows = if network.pooling.is_empty() { rows } else { texts };
        let head = head_rows * network.widest_step() * size_of::<f32>();
        [
            matrix(network.width),
            matrix(query.outputs()),
            matrix(widest),
            residual,
            network.rotations.len() * floats(network.head_width()),
            sums,
            sums,
            head,
            head,
            rows,
            (texts + 1) * size_of::<i32>(),
            COUNTS_BYTES,
            (rows / SMALLEST_TILE + texts) * TILE_BYTES,
        ]
    }

    pub(super) fn bytes(network: &Network, precision: Precision, limits: PackLimits) -> usize {
        Self::sizes(network, precision, limits).iter().sum()
    }

    pub(super) fn new(stream: &StreamRef, network: &Network, precision: Precision, limits: PackLimits) -> Result<Self> {
        let rows = limits.rows.next_multiple_of(ROW_STEP);
        let (region, offsets) = allocate(stream, Self::sizes(network, precision, limits))?;
        // Spare rows are read, though nothing comes of them.
        transfer::fill(stream, &region, &[0])?;
        let [x, attended, wide, residual, angles, sums_0, sums_1, head_0, head_1, is_pooled, offsets, counts, tiles] =
            offsets.map(|offset| region.device() + offset);
        let angles_bytes = rows * network.head_width() * size_of::<f32>();
        Ok(Self {
            memory: region.memory.clone(),
            rows,
            x,
            attended,
            wide,
            residual,
            angles: (0..network.rotations.len()).map(|index| angles + index * angles_bytes).collect(),
            sums: [sums_0, sums_1],
            head: [head_0, head_1],
            is_pooled,
            offsets,
            counts,
            tiles,
        })
    }
}
