//! The general layer, which takes every setting of a network. It runs every family in float32, and in half precision
//! those that are not BERT's.
//!
//! Each sublayer reads its input from the scratch's `x`, and leaves its output there. Then one kernel adds that to the
//! residual, applies the norms, and writes the next sublayer's input.

use super::arguments::{AddAndNorm, ListAngles, MaskedAttention, NormTerms, Pool, Product, RotateHeads};
use super::float32::{self, Dense, Float32Products, Rows};
use super::half::{self, multiply};
use super::kernels::Launch;
use super::memory::{Uploader, bytes_of};
use super::pack::{Program, Tables};
use super::tiling::{self, Ending};
use crate::encoder::network::{Activation, Layer, Network, Norm, Norms, Rotation, Window};
use crate::encoder::options::Precision;
use crate::error::Result;

/// The widest row that `add_and_norm` takes.
pub(super) const WIDEST_ROW: usize = 8192;

enum Products {
    Half { products: [Product; 4], up_ending: Ending },
    Float32(Float32Products),
}

impl Products {
    fn upload_all(uploader: &mut Uploader, network: &Network, precision: Precision) -> Result<Vec<Self>> {
        if precision == Precision::Float32 {
            let upload = |layer| Float32Products::upload(uploader, layer, network.activation).map(Self::Float32);
            return network.layers.iter().map(upload).collect();
        }
        let up_ending = if network.layers[0].gate.is_some() { Ending::Gated } else { Ending::Activation };
        let all = half::upload_general_products(uploader, network, precision)?;
        Ok(all.into_iter().map(|products| Self::Half { products, up_ending }).collect())
    }

    fn attention_input(&self, program: &mut Program) -> Result<()> {
        let (input, output) = (program.scratch.x, program.scratch.wide);
        match self {
            Self::Half { products: [attention_input, ..], .. } => {
                multiply(program, Ending::Plain, Product { input, output, ..*attention_input })?;
            }
            Self::Float32(products) => {
                program.launches.push(products.attention_input.launch(Rows::of_tokens(program), input, output));
            }
        }
        Ok(())
    }

    /// Attention, and the product after it.
    fn attend(&self, program: &mut Program, masked: MaskedAttention) -> Result<()> {
        let (input, output) = (program.scratch.attended, program.scratch.x);
        match self {
            Self::Half { products: [_, attention_output, ..], .. } => {
                program.launches.push(tiling::masked_attention(program, masked));
                multiply(program, Ending::Plain, Product { input, output, ..*attention_output })?;
            }
            Self::Float32(products) => {
                program.launches.push(float32::attention(program, masked));
                program.launches.push(products.attention_output.launch(Rows::of_tokens(program), input, output));
            }
        }
        Ok(())
    }

    fn feed_forward(&self, program: &mut Program) -> Result<()> {
        let (x, wide) = (program.scratch.x, program.scratch.wide);
        match self {
            Self::Half { products: [.., up, down], up_ending } => {
                multiply(program, *up_ending, Product { input: x, output: wide, ..*up })?;
                multiply(program, Ending::Plain, Product { input: wide, output: x, ..*down })?;
            }
            Self::Float32(products) => products.feed_forward(program),
        }
        Ok(())
    }
}

fn upload_norm(uploader: &mut Uploader, norm: &Norm) -> Result<NormTerms> {
    let bias = norm.bias.as_ref().map(|bias| bias.read()).transpose()?.unwrap_or_default();
    let [weight, bias] = uploader.upload([bytes_of(&norm.weight.read()?), bytes_of(&bias)])?;
    Ok(NormTerms { weight, bias, epsilon: norm.epsilon, subtracts_mean: norm.subtracts_mean.into() })
}

fn upload_rotation(uploader: &mut Uploader, rotation: &Rotation) -> Result<ListAngles> {
    let [frequencies] = uploader.upload([bytes_of(&rotation.frequencies)])?;
    Ok(ListAngles {
        frequencies,
        pairs: rotation.frequencies.len() as i32,
        magnitude: rotation.magnitude,
        stretch_factor: rotation.stretch.map_or(1.0, |stretch| stretch.factor),
        trained_length: rotation.stretch.map_or(Window::FAR, |stretch| stretch.trained_length.min(Window::FAR)) as i32,
        ..ListAngles::default()
    })
}

struct GeneralLayer {
    products: Products,
    head_norms: [NormTerms; 2],
    rotation: Option<usize>,
    window: Window,
    attention_norms: Norms<NormTerms>,
    feed_forward_norms: Norms<NormTerms>,
}

impl GeneralLayer {
    fn upload(uploader: &mut Uploader, layer: &Layer, products: Products) -> Result<Self> {
        Ok(Self {
            products,
            head_norms: match &layer.head_norms {
                Some([query, key]) => [upload_norm(uploader, query)?, upload_norm(uploader, key)?],
                None => Default::default(),
            },
            rotation: layer.rotation,
            window: layer.window,
            attention_norms: layer.attention_norms.try_map(|norm| upload_norm(uploader, norm))?,
            feed_forward_norms: layer.feed_forward_norms.try_map(|norm| upload_norm(uploader, norm))?,
        })
    }
}

pub(super) struct GeneralLayers {
    width: usize,
    key_heads: usize,
    tile_queries: usize,
    /// The embeddings' norm, unless their own kernel applies it.
    first_norm: Option<NormTerms>,
    projection: Option<Dense>,
    rotations: Vec<ListAngles>,
    layers: Vec<GeneralLayer>,
    final_norm: Option<NormTerms>,
    /// A norm's weight and bias that change nothing, for the pooling.
    no_norm: [usize; 2],
}

impl GeneralLayers {
    pub(super) fn upload(uploader: &mut Uploader, network: &Network, precision: Precision) -> Result<Self> {
        let embeddings = &network.embeddings;
        let mut projection = None;
        if let Some(linear) = &embeddings.projection {
            projection = Some(Dense::upload(uploader, &[linear], Activation::Identity)?);
        }
        let mut layers = Vec::new();
        for (layer, products) in network.layers.iter().zip(Products::upload_all(uploader, network, precision)?) {
            layers.push(GeneralLayer::upload(uploader, layer, products)?);
        }
        let first_norm = embeddings.norm.as_ref().filter(|_| embeddings.positions.is_none());
        Ok(Self {
            width: network.width,
            key_heads: network.key_heads,
            tile_queries: if precision == Precision::Float32 { float32::TILE_QUERIES } else { tiling::TILE_QUERIES },
            first_norm: first_norm.map(|norm| upload_norm(uploader, norm)).transpose()?,
            projection,
            rotations: network.rotations.iter().map(|each| upload_rotation(uploader, each)).collect::<Result<_>>()?,
            layers,
            final_norm: network.final_norm.as_ref().map(|norm| upload_norm(uploader, norm)).transpose()?,
            no_norm: uploader.upload([bytes_of(&vec![1.0; network.width]), bytes_of(&vec![0.0; network.width])])?,
        })
    }

    /// Lists the launches up to the last layer's end, and says how the pooling is to read its rows.
    pub(super) fn list(&self, program: &mut Program, tables: &Tables) -> Result<Pool> {
        let scratch = program.scratch;
        self.embed(program, tables);
        let attention = tables.attention(scratch);
        for (index, layer) in self.layers.iter().enumerate() {
            let masked = MaskedAttention {
                attention,
                key_heads: self.key_heads as i32,
                before: layer.window.before as i32,
                after: layer.window.after as i32,
                padding: 0,
            };
            layer.products.attention_input(program)?;
            if let Some(rotation) = layer.rotation {
                program.launches.push(rotate_heads(program, masked, scratch.angles[rotation], layer.head_norms));
            }
            layer.products.attend(program, masked)?;
            self.end_sublayer(program, layer.attention_norms, layer.feed_forward_norms.input);
            layer.products.feed_forward(program)?;
            let next_norm = self.layers.get(index + 1).map_or(self.final_norm, |next| next.attention_norms.input);
            self.end_sublayer(program, layer.feed_forward_norms, next_norm);
        }
        Ok(Pool { input: scratch.x, norm_weight: self.no_norm[0], norm_bias: self.no_norm[1], ..Pool::default() })
    }

    /// All that comes before the first layer.
    fn embed(&self, program: &mut Program, tables: &Tables) {
        let scratch = program.scratch;
        match &self.projection {
            Some(projection) => {
                tables.embed(program, scratch.wide, self.tile_queries);
                program.launches.push(projection.launch(Rows::of_tokens(program), scratch.wide, scratch.residual));
            }
            None => tables.embed(program, scratch.residual, self.tile_queries),
        }
        let sum_norm = self.first_norm.unwrap_or_default();
        let next_norm = self.layers[0].attention_norms.input.unwrap_or_default();
        self.add_and_norm(program, AddAndNorm { sum_norm, next_norm, ..AddAndNorm::default() });

        for (&rotation, &angles) in self.rotations.iter().zip(&scratch.angles) {
            let (counts, tiles, tile_queries) = (scratch.counts, scratch.tiles, self.tile_queries as i32);
            let argument = ListAngles { counts, tiles, angles, tile_queries, ..rotation };
            let grid = [program.most_tiles(self.tile_queries), 1];
            program.launches.push(Launch::new("list_angles", grid, 256, argument).general());
        }
    }

    fn end_sublayer(&self, program: &mut Program, norms: Norms<NormTerms>, next_norm: Option<NormTerms>) {
        let step = AddAndNorm {
            output_norm: norms.output.unwrap_or_default(),
            sum_norm: norms.sum.unwrap_or_default(),
            next_norm: next_norm.unwrap_or_default(),
            adds: 1,
            ..AddAndNorm::default()
        };
        self.add_and_norm(program, step);
    }

    fn add_and_norm(&self, program: &mut Program, step: AddAndNorm) {
        let scratch = program.scratch;
        let (counts, x, residual) = (scratch.counts, scratch.x, scratch.residual);
        let argument = AddAndNorm { counts, x, residual, width: self.width as i32, ..step };
        let threads = self.width.div_ceil(8).next_multiple_of(32);
        program.launches.push(Launch::new("add_and_norm", [program.pack.rows, 1], threads, argument).general());
    }
}

fn rotate_heads(program: &Program, masked: MaskedAttention, angles: usize, [query, key]: [NormTerms; 2]) -> Launch {
    let MaskedAttention { attention, key_heads, .. } = masked;
    let pairs = attention.head_width as usize / 2;
    let lanes = pairs.div_ceil(8).next_power_of_two();
    let argument = RotateHeads {
        counts: attention.counts,
        rows: attention.input,
        angles,
        query_weight: query.weight,
        key_weight: key.weight,
        epsilon: query.epsilon,
        heads: attention.heads,
        key_heads,
        pairs: pairs as i32,
        lanes: lanes as i32,
        padding: 0,
    };
    let threads_for_row = (attention.heads + key_heads) as usize * lanes;
    let threads = threads_for_row.next_multiple_of(32).min(256);
    Launch::new("rotate_heads", [program.pack.rows, threads_for_row.div_ceil(threads)], threads, argument).general()
}
