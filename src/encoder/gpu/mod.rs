//! The network as launches on a lane.
//!
//! ```text
//! pack             the list of a pack's launches, which begins with the embeddings
//! half             BERT's layers in half precision, with the weights from `folding` and the kernels that `tiling` chooses
//! general          any other layers, on the products of `half` or of `float32`
//! head             the pooling, and the steps after it
//! ```
//!
//! A pack's launches depend only on its rounded size. The kernels read the tokens from the lane's pinned memory, skip
//! the spare rows, and write the answers back to pinned memory, so a pack needs no copy.

mod arguments;
mod float32;
mod folding;
mod general;
mod half;
mod head;
mod kernels;
mod memory;
mod pack;
#[cfg(test)]
mod tests;
mod tiling;

pub(super) use half::obstacle as obstacle_to_half_precision;
pub(super) use kernels::Generation;

use super::network::Network;
use super::options::Precision;
use crate::base::access::Access;
use crate::context::Context;
use crate::error::{CudaError, Result, bail};
use crate::memory::ordering::Uses;
use crate::pipeline::Lane;
use crate::stream::StreamRef;
use general::GeneralLayers;
use half::BertLayers;
use head::Head;
use kernels::Kernels;
use memory::{Scratch, Uploader};
use pack::{Pack, Program, Tables};

/// The most that a pack holds, and how many there are at once.
#[derive(Clone, Copy)]
pub(super) struct PackLimits {
    pub(super) rows: usize,
    pub(super) texts: usize,
    pub(super) lanes: usize,
}

enum Layers {
    Bert(BertLayers),
    General(GeneralLayers),
}

/// Whether a network runs as `BertLayers`.
fn defers_norms(network: &Network, precision: Precision) -> bool {
    network.has_bert_layers() && precision != Precision::Float32
}

/// Fails if the network could not fit even the empty device. Otherwise it gives the message for a failure to fit.
pub(super) fn check_room(
    context: &Context,
    network: &Network,
    precision: Precision,
    limits: PackLimits,
) -> Result<String> {
    let (free, total) = {
        let _active = context.shared.get()?.core.activate()?;
        crate::driver::memory::device_usage()?
    };
    let weights = memory::weight_bytes(network, precision);
    let lanes = Scratch::bytes(network, precision, limits).saturating_mul(limits.lanes);
    let needed = weights.saturating_add(lanes);
    let shortage = format!(
        "the model needs {needed} bytes in {precision}, {weights} for its weights and {lanes} for its lanes, and \
             the device has {free} of {total} bytes free. Lower `lanes`, `max_tokens` and `max_packed_rows`, or use a \
             smaller model"
    );
    if needed > total {
        return Err(CudaError::OutOfMemory(shortage));
    }
    Ok(shortage)
}

struct LaneMemory {
    scratch: Scratch,
    /// The scratch and all the weights.
    uses: Uses,
}

pub(super) struct GpuNetwork {
    kernels: Kernels,
    tables: Tables,
    layers: Layers,
    head: Head,
    lanes: Vec<LaneMemory>,
}

impl GpuNetwork {
    /// In half precision, the generation must have it, and the network no obstacle to it.
    pub(super) fn load(
        context: &Context,
        network: &Network,
        precision: Precision,
        generation: Generation,
        limits: PackLimits,
    ) -> Result<Self> {
        let widths =
            [("heads", network.head_width(), float32::WIDEST_HEAD), ("rows", network.width, general::WIDEST_ROW)];
        for (part, width, widest) in widths {
            if width > widest {
                bail!(
                    InvalidArgument,
                    "the model's {part} are {width} wide, and the limit is {widest}: use cushare.transformers"
                );
            }
        }

        let shortage = check_room(context, network, precision, limits)?;
        // What is not free may be in the context's pool, so only an attempt tells.
        match Self::upload(context, network, precision, generation, limits) {
            Err(CudaError::OutOfMemory(cause)) => bail!(OutOfMemory, "{shortage}. While it was loaded, {cause}"),
            outcome => outcome,
        }
    }

    fn upload(
        context: &Context,
        network: &Network,
        precision: Precision,
        generation: Generation,
        limits: PackLimits,
    ) -> Result<Self> {
        // The caller's own stream may be busy, or capturing.
        let loading = context.stream(0)?;
        let stream = &loading.stream.get()?;
        let kernels = Kernels::load(&stream.core, network, generation, precision)?;
        let mut uploader = Uploader { stream, allocations: Vec::new() };
        let tables = Tables::upload(&mut uploader, network, precision)?;
        let layers = if defers_norms(network, precision) {
            Layers::Bert(BertLayers::upload(&mut uploader, network, precision, generation)?)
        } else {
            Layers::General(GeneralLayers::upload(&mut uploader, network, precision)?)
        };
        let head = Head::upload(&mut uploader, network)?;

        let mut lanes = Vec::new();
        for _ in 0..limits.lanes {
            let scratch = Scratch::new(stream, network, precision, limits)?;
            let mut uses = Uses::of([(scratch.memory.clone(), Access::Write)]);
            for weights in &uploader.allocations {
                uses.add(weights.clone(), Access::Read);
            }
            lanes.push(LaneMemory { scratch, uses });
        }
        loading.synchronize()?;
        let loaded = Self { kernels, tables, layers, head, lanes };
        loaded.load_kernels(stream, limits)?;
        Ok(loaded)
    }

    /// Has the driver load every kernel that a pack can need, since doing so while serving would stall other streams.
    fn load_kernels(&self, stream: &StreamRef, limits: PackLimits) -> Result<()> {
        let _active = stream.core.activate()?;
        for rows in (3..).flat_map(|power| [2 << power, 3 << power]) {
            let pack = Pack { rows: limits.rows.min(rows), slots: 1, ..Pack::default() };
            for launch in self.list(0, pack)?.launches {
                self.kernels.function(&launch)?;
            }
            if rows >= limits.rows {
                break;
            }
        }
        Ok(())
    }

    fn list(&self, lane: usize, pack: Pack) -> Result<Program<'_>> {
        let mut program =
            Program { kernels: &self.kernels, scratch: &self.lanes[lane].scratch, pack, launches: Vec::new() };
        let last_rows = match &self.layers {
            Layers::Bert(layers) => layers.list(&mut program, &self.tables)?,
            Layers::General(layers) => layers.list(&mut program, &self.tables)?,
        };
        self.head.list(&mut program, last_rows);
        Ok(program)
    }

    /// The body of a pipeline with this network's limits, whose input is tokens that are all within its tables.
    pub(super) fn enqueue(&self, lane: &Lane) -> Result<()> {
        let offsets = lane.offsets()?.expect("the pipeline packs").region()?;
        let pack = Pack {
            rows: lane.shape()[0],
            slots: offsets.nbytes / size_of::<i32>() - 1,
            tokens: lane.input()?.region()?.device(),
            offsets: offsets.device(),
            output: lane.output()?.region()?.device(),
        };
        let program = self.list(lane.index(), pack)?;
        let stream = lane.stream()?.stream.get()?;
        let overlaps = tiling::overlaps_kernels(&program);
        for (index, launch) in program.launches.iter().enumerate() {
            // The second kernel reads the counts at once, so the first must have ended.
            let overlaps = overlaps && index >= 2;
            // SAFETY: a body runs with its context current, and each kernel stays within the weights, the scratch and
            // the lane's arrays, for any pack within the limits.
            unsafe { self.kernels.enqueue(launch, overlaps, &stream, &self.lanes[lane.index()].uses) }?;
        }
        Ok(())
    }
}
