//! The launches of one size of pack, as they are listed, and the two that every precision has.

use super::arguments::{Attention, Embed};
use super::kernels::{Kernels, Launch};
use super::memory::{Scratch, Uploader, bytes_of};
use crate::encoder::network::Network;
use crate::encoder::options::Precision;
use crate::error::Result;

/// A pack's size, with its spare rows and slots, and the addresses of its lane's pinned memory.
#[derive(Clone, Copy, Default)]
pub(super) struct Pack {
    pub(super) rows: usize,
    pub(super) slots: usize,
    pub(super) tokens: usize,
    pub(super) offsets: usize,
    pub(super) output: usize,
}

pub(super) struct Program<'a> {
    pub(super) kernels: &'a Kernels,
    pub(super) scratch: &'a Scratch,
    pub(super) pack: Pack,
    pub(super) launches: Vec<Launch>,
}

impl Program<'_> {
    /// The most tiles that attention can have.
    pub(super) fn most_tiles(&self, tile_queries: usize) -> usize {
        let Pack { rows, slots, .. } = self.pack;
        rows / tile_queries + slots
    }
}

/// The embeddings' tables, and the bias for distances, on the device.
pub(super) struct Tables {
    embed: Embed,
    attention: Attention,
}

impl Tables {
    pub(super) fn upload(uploader: &mut Uploader, network: &Network, precision: Precision) -> Result<Self> {
        let embeddings = &network.embeddings;
        let mut kinds = Vec::new();
        if let Some(table) = &embeddings.kinds {
            kinds = precision.store(&table.read()?);
        }
        let mut norm = (Vec::new(), Vec::new());
        if precision == Precision::Float32 {
            norm = (embeddings.norm.weight.read()?, embeddings.norm.bias.read()?);
        }
        let distances = network.distance_bias.as_ref();
        let [positions, kinds, norm_weight, norm_bias, distance_bias] = uploader.upload([
            &precision.store(&embeddings.positions.read()?),
            &kinds,
            bytes_of(&norm.0),
            bytes_of(&norm.1),
            bytes_of(distances.map_or(&[], |bias| &bias.values)),
        ])?;
        let embed = Embed {
            words: uploader.upload_table(&embeddings.words, precision)?,
            positions,
            kinds,
            norm_weight,
            norm_bias,
            width: embeddings.words.shape()[1] as i32,
            epsilon: embeddings.norm.epsilon,
            ..Embed::default()
        };
        let attention = Attention {
            distance_bias,
            reach: distances.map_or(0, |bias| bias.reach as i32),
            heads: network.heads as i32,
            head_width: network.head_width() as i32,
            scale: 1.0 / (network.head_width() as f32).sqrt(),
            ..Attention::default()
        };
        Ok(Self { embed, attention })
    }

    pub(super) fn embed(&self, program: &mut Program, output: usize, tile_queries: usize) {
        let Program { scratch, pack, .. } = *program;
        // Each block waits once for the host's memory, so a large pack has no more of them than run at once.
        let rows_in_block = if pack.rows > 4096 { 32 } else { 8 };
        let embed = Embed {
            host_tokens: pack.tokens,
            host_offsets: pack.offsets,
            output,
            is_pooled: scratch.is_pooled,
            offsets: scratch.offsets,
            counts: scratch.counts,
            tiles: scratch.tiles,
            rows: pack.rows as i32,
            slots: pack.slots as i32,
            tile_queries: tile_queries as i32,
            rows_in_block: rows_in_block as i32,
            ..self.embed
        };
        program.launches.push(Launch::new("embed", [1 + pack.rows.div_ceil(rows_in_block), 1], 256, embed));
    }

    /// The argument of every layer's attention.
    pub(super) fn attention(&self, scratch: &Scratch) -> Attention {
        let Scratch { counts, tiles, wide, attended, .. } = *scratch;
        Attention { counts, tiles, input: wide, output: attended, ..self.attention }
    }
}
