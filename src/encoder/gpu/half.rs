//! Products in half precision, on tensor cores, and BERT's layers on them with Note [Deferred norms].

use super::arguments::{DeferredNorm, FusedLayer, Pool, Product};
use super::folding::{self, Folded, FoldedLayer, NormTerms, sum_norm};
use super::kernels::{Generation, Launch};
use super::memory::{Uploader, bytes_of};
use super::pack::{Program, Tables};
use super::tiling::{self, Ending, Tiling};
use crate::base::threads;
use crate::driver::hopper::TensorMap;
use crate::encoder::network::{Activation, Layer, Linear, Network};
use crate::encoder::options::Precision;
use crate::error::Result;

/// How many layers are folded at once, each on a thread.
const LAYERS_AT_ONCE: usize = 6;
const FUSED_WIDTH: usize = 384;
const FUSED_WIDEST_INNER: usize = 1536;
/// The rows, the ring of weights, the terms and the barriers.
const FUSED_SHARED_BYTES: usize = (96 + 120) * 1024 + 4 * (FUSED_WIDEST_INNER + 3 * FUSED_WIDTH) + 128;

/// The three numbers of the kernels' `Curve`, if it can take this form.
fn curve(activation: Activation) -> Option<[f32; 3]> {
    match activation {
        // A fit that is within 3e-5 of the exact form.
        Activation::Gelu => Some([0.797_507_9, 0.037_005_646, -0.000_351_516_8]),
        Activation::GeluTanh => Some([0.797_884_6, 0.035_677_41, 0.0]),
        Activation::Silu => Some([0.5, 0.0, 0.0]),
        Activation::Relu => Some([1e30, 0.0, 0.0]),
        Activation::Identity | Activation::Tanh | Activation::Sigmoid => None,
    }
}

/// Why the kernels in half precision cannot run this network, if they cannot.
pub(in crate::encoder) fn obstacle(network: &Network) -> Option<String> {
    let Layer { query, key, up, .. } = &network.layers[0];
    let attention_input = query.outputs() + 2 * key.outputs();
    let widths = [network.width, up.outputs(), network.embeddings.words.shape()[1], query.outputs(), attention_input];
    if let Some(width) = widths.iter().find(|width| !width.is_multiple_of(64)) {
        return Some(format!("its width of {width} is no multiple of 64"));
    }
    let (head_widths, in_words): (&[usize], _) =
        if network.has_bert_layers() { (&[32, 64], "32 or 64") } else { (&[32, 64, 128, 256], "32, 64, 128 or 256") };
    if !head_widths.contains(&network.head_width()) {
        return Some(format!("its heads are {} wide, and not {in_words}", network.head_width()));
    }
    if curve(network.activation).is_none() {
        return Some(format!("its activation is {:?}", network.activation));
    }
    None
}

fn product_of(linear: &Linear, outputs: usize, [weight, bias, residual_weight]: [usize; 3]) -> Product {
    Product {
        weight,
        bias,
        residual_weight,
        inputs: linear.inputs() as i32,
        outputs: outputs as i32,
        ..Product::default()
    }
}

fn parts_of(folded: &Folded) -> [&[u8]; 3] {
    [&folded.weight, bytes_of(&folded.bias), bytes_of(&folded.residual_weight)]
}

/// The four products of each general layer, in their order. The network must have no `obstacle`.
pub(super) fn upload_general_products(
    uploader: &mut Uploader,
    network: &Network,
    precision: Precision,
) -> Result<Vec<[Product; 4]>> {
    let activation = curve(network.activation).expect("the network has no obstacle");
    let mut products = Vec::new();
    for layers in network.layers.chunks(LAYERS_AT_ONCE) {
        let all_folded = threads::map(layers, |layer| folding::fold_general_layer(layer, precision))?;
        for (layer, folded) in layers.iter().zip(all_folded) {
            let parts = folded.each_ref().map(parts_of);
            let addresses: [usize; 12] = uploader.upload(std::array::from_fn(|index| parts[index / 3][index % 3]))?;
            let linears = [&layer.query, &layer.attention_output, &layer.up, &layer.down];
            products.push(std::array::from_fn(|index| Product {
                activation,
                ..product_of(linears[index], folded[index].bias.len(), addresses.as_chunks().0[index])
            }));
        }
    }
    Ok(products)
}

/// Each product has its weights and sizes, and lacks what depends on the lane.
struct BertLayer {
    attention_input: Product,
    attention_output: Product,
    attention_epsilon: f32,
    up: Product,
    plain_up: usize,
    down: Product,
    output_epsilon: f32,
}

pub(super) struct BertLayers {
    projection: Option<Product>,
    layers: Vec<BertLayer>,
    last_norm: [usize; 2],
    can_fuse: bool,
}

impl BertLayers {
    /// The network must have BERT's layers, and no `obstacle`.
    pub(super) fn upload(
        uploader: &mut Uploader,
        network: &Network,
        precision: Precision,
        generation: Generation,
    ) -> Result<Self> {
        let embeddings = &network.embeddings;
        let can_fuse = generation == Generation::Hopper
            && network.width == FUSED_WIDTH
            && network.layers[0].up.outputs() <= FUSED_WIDEST_INNER;
        let mut projection = None;
        let mut norms = vec![embeddings.norm.as_ref()];
        if let (Some(linear), Some(norm)) = (&embeddings.projection, &embeddings.norm) {
            let folded = folding::fold_projection(linear, norm, precision)?;
            projection = Some(product_of(linear, linear.outputs(), uploader.upload(parts_of(&folded))?));
            norms[0] = None;
        }
        norms.extend(network.layers.iter().map(|layer| Some(sum_norm(&layer.feed_forward_norms))));

        let mut layers = Vec::new();
        for (some_layers, their_norms) in network.layers.chunks(LAYERS_AT_ONCE).zip(norms.chunks(LAYERS_AT_ONCE)) {
            let pairs: Vec<_> = some_layers.iter().zip(their_norms).collect();
            let all_folded =
                threads::map(&pairs, |&(layer, &norm)| FoldedLayer::new(layer, norm, precision, can_fuse))?;
            for (layer, folded) in some_layers.iter().zip(all_folded) {
                let products = [&folded.attention_input, &folded.attention_output, &folded.up, &folded.down];
                let mut parts = [&folded.plain_up[..]; 13];
                parts[1..].copy_from_slice(products.map(parts_of).as_flattened());
                let addresses = uploader.upload(parts)?;
                let of_products = addresses[1..].as_chunks().0;
                let activation = curve(network.activation).expect("the network has no obstacle");
                layers.push(BertLayer {
                    attention_input: product_of(&layer.query, 3 * network.width, of_products[0]),
                    attention_output: product_of(&layer.attention_output, network.width, of_products[1]),
                    attention_epsilon: sum_norm(&layer.attention_norms).epsilon,
                    up: Product { activation, ..product_of(&layer.up, layer.up.outputs(), of_products[2]) },
                    plain_up: addresses[0],
                    down: product_of(&layer.down, network.width, of_products[3]),
                    output_epsilon: sum_norm(&layer.feed_forward_norms).epsilon,
                });
            }
        }
        let last = NormTerms::read(sum_norm(&network.layers[network.layers.len() - 1].feed_forward_norms))?;
        let last_norm = uploader.upload([bytes_of(&last.weight), bytes_of(&last.bias)])?;
        Ok(Self { projection, layers, last_norm, can_fuse })
    }

    /// Lists the launches up to the last layer's end, and says how the pooling is to read its rows.
    pub(super) fn list(&self, program: &mut Program, tables: &Tables) -> Result<Pool> {
        let scratch = program.scratch;
        let (x, wide) = (scratch.x, scratch.wide);
        tables.embed(program, if self.projection.is_some() { wide } else { x }, tiling::TILE_QUERIES);
        if let Some(projection) = self.projection {
            multiply(program, Ending::Plain, Product { input: wide, output: x, ..projection })?;
        }

        let is_fused = self.can_fuse && tiling::prefers_fused_layers(program);
        let mut norm = DeferredNorm::default();
        for (index, layer) in self.layers.iter().enumerate() {
            if index == 0 || !is_fused {
                multiply(program, Ending::Plain, Product { input: x, output: wide, norm, ..layer.attention_input })?;
            }
            program.launches.push(tiling::attention(program, tables.attention(scratch)));
            if is_fused {
                program.launches.push(layer.fused(program, self.layers.get(index + 1))?);
                continue;
            }
            let attention_output =
                Product { input: scratch.attended, new_sums: scratch.sums[0], norm, ..layer.attention_output };
            norm = add_to_residual(program, attention_output, layer.attention_epsilon)?;
            multiply(program, Ending::Activation, Product { input: x, output: wide, norm, ..layer.up })?;
            let down = Product { input: wide, new_sums: scratch.sums[1], norm, ..layer.down };
            norm = add_to_residual(program, down, layer.output_epsilon)?;
        }
        Ok(Pool { input: x, norm, norm_weight: self.last_norm[0], norm_bias: self.last_norm[1], ..Pool::default() })
    }
}

pub(super) fn multiply(program: &mut Program, ending: Ending, product: Product) -> Result<Tiling> {
    let tiling = Tiling::choose(program, product.inputs as usize, product.outputs as usize);
    let launch = tiling.launch(program, ending, Product { counts: program.scratch.counts, ..product })?;
    program.launches.push(launch);
    Ok(tiling)
}

/// Gives the norm that the new rows have yet to be given.
fn add_to_residual(program: &mut Program, product: Product, epsilon: f32) -> Result<DeferredNorm> {
    let tiling = multiply(program, Ending::Residual, Product { output: program.scratch.x, ..product })?;
    let parts = product.outputs / tiling.columns_in_part() as i32;
    Ok(DeferredNorm { sums: product.new_sums, parts, inverse_width: 1.0 / product.outputs as f32, epsilon, padding: 0 })
}

impl BertLayer {
    fn fused(&self, program: &Program, next: Option<&Self>) -> Result<Launch> {
        let scratch = program.scratch;
        let map = |weight, like: &Product, box_rows| {
            TensorMap::of(weight, like.outputs as usize, like.inputs as usize, box_rows)
        };
        let next_attention = &next.unwrap_or(self).attention_input;
        let argument = FusedLayer {
            attended: TensorMap::of(scratch.attended, scratch.rows, FUSED_WIDTH, 64)?,
            up: map(self.plain_up, &self.up, 64)?,
            output: map(self.attention_output.weight, &self.attention_output, 192)?,
            down: map(self.down.weight, &self.down, 192)?,
            next_attention: map(next_attention.weight, next_attention, 192)?,
            counts: scratch.counts,
            x: scratch.x,
            next_attention_input: if next.is_some() { scratch.wide } else { 0 },
            output_bias: self.attention_output.bias,
            output_residual_weight: self.attention_output.residual_weight,
            up_bias: self.up.bias,
            down_bias: self.down.bias,
            down_residual_weight: self.down.residual_weight,
            next_attention_bias: next_attention.bias,
            inner_width: self.up.outputs,
            attention_epsilon: self.attention_epsilon,
            output_epsilon: self.output_epsilon,
            activation: self.up.activation,
            padding: [0; 4],
        };
        let grid = [program.pack.rows.div_ceil(128), 1];
        Ok(Launch::new("fused_layer", grid, 256, argument).with_shared_bytes(FUSED_SHARED_BYTES))
    }
}
