//! The launches of one size of pack, as they are listed, and the two that every precision has.

use super::arguments::{Attention, Embed, LookUp};
use super::kernels::{Kernels, Launch};
use super::memory::{Scratch, Uploader, bytes_of};
use crate::encoder::network::Network;
use crate::encoder::options::Precision;
use crate::encoder::tensor::Tensor;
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
    word_scale: f32,
    attention: Attention,
}

impl Tables {
    pub(super) fn upload(uploader: &mut Uploader, network: &Network, precision: Precision) -> Result<Self> {
        let embeddings = &network.embeddings;
        let read_table = |table: &Option<Tensor>| -> Result<Vec<u8>> {
            Ok(precision.store(&table.as_ref().map(Tensor::read).transpose()?.unwrap_or_default()))
        };
        let mut norm = (Vec::new(), Vec::new());
        if precision == Precision::Float32
            && let Some(own) = &embeddings.norm
        {
            norm = (own.weight.read()?, own.read_bias()?);
        }
        let distances = network.distance_bias.as_ref();
        let [positions, kinds, norm_weight, norm_bias, distance_bias] = uploader.upload([
            &read_table(&embeddings.positions)?,
            &read_table(&embeddings.kinds)?,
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
            epsilon: embeddings.norm.as_ref().map_or(0.0, |norm| norm.epsilon),
            ..Embed::default()
        };
        let attention = Attention {
            distance_bias,
            reach: distances.map_or(0, |bias| bias.reach as i32),
            heads: network.heads as i32,
            head_width: network.head_width() as i32,
            scale: network.score_scale,
            ..Attention::default()
        };
        Ok(Self { embed, word_scale: embeddings.word_scale, attention })
    }

    /// With no table of positions, the rows come out in float32 and without their norm.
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
        let grid = [1 + pack.rows.div_ceil(rows_in_block), 1];
        program.launches.push(if embed.positions == 0 {
            let look_up = LookUp { embed, output, word_scale: self.word_scale, padding: 0 };
            Launch::new("look_up", grid, 256, look_up).general()
        } else {
            Launch::new("embed", grid, 256, embed)
        });
    }

    /// The argument of every layer's attention.
    pub(super) fn attention(&self, scratch: &Scratch) -> Attention {
        let Scratch { counts, tiles, wide, attended, .. } = *scratch;
        Attention { counts, tiles, input: wide, output: attended, ..self.attention }
    }
}
