//! Every kernel against the CPU, in small networks with random weights, at sizes on either side of each tile's edge.
//!
//! The simulator runs the kernels in float32 and those for Ampere. A GPU runs all that it has, and larger packs too.

mod general;

use super::{Generation, PackLimits};
use crate::encoder::backend::{Backend, Loader};
use crate::encoder::cpu::CpuNetwork;
use crate::encoder::network::*;
use crate::encoder::options::{EncoderOptions, Precision};
use crate::encoder::tensor::Tensor;
use crate::encoder::texts::Tokenized;
use crate::{Context, Pipeline, Simulator};
use fastrand::Rng;

const WORDS: usize = 50;
const POSITIONS: usize = 1100;

struct Random(Rng);

impl Random {
    fn values(&mut self, count: usize, centre: f32, deviation: f32) -> Vec<f32> {
        (0..count).map(|_| centre + (self.0.f32() - 0.5) * deviation * 12f32.sqrt()).collect()
    }

    fn tensor(&mut self, shape: &[usize], centre: f32, deviation: f32) -> Tensor {
        Tensor::of(shape, self.values(shape.iter().product(), centre, deviation))
    }

    /// No bias is centred on 0, so that a norm which forgot the mean would show.
    fn linear(&mut self, outputs: usize, inputs: usize) -> Linear {
        let weight = self.tensor(&[outputs, inputs], 0.0, 1.2 / (inputs as f32).sqrt());
        Linear { weight, bias: Some(self.tensor(&[outputs], 0.2, 0.2)) }
    }

    fn norm(&mut self, width: usize) -> Norm {
        let (weight, bias) = (self.tensor(&[width], 1.0, 0.2), Some(self.tensor(&[width], 0.1, 0.2)));
        Norm { weight, bias, epsilon: 1e-2, subtracts_mean: true }
    }

    fn norm_of_sum(&mut self, width: usize) -> Norms<Norm> {
        Norms { input: None, output: None, sum: Some(self.norm(width)) }
    }

    fn embeddings(&mut self, width: usize) -> Embeddings {
        Embeddings {
            words: self.tensor(&[WORDS, width], 0.3, 1.0),
            word_scale: 1.0,
            positions: Some(self.tensor(&[POSITIONS, width], 0.0, 1.0)),
            numbering: Numbering::FromZero,
            kinds: Some(self.tensor(&[2, width], 0.0, 1.0)),
            norm: Some(self.norm(width)),
            projection: None,
        }
    }

    /// It gives each token's own row, so that no pooling hides a wrong one.
    fn network(&mut self, width: usize, heads: usize, inner: usize, layers: usize) -> Network {
        let mut layer = || Layer {
            query: self.linear(width, width),
            key: self.linear(width, width),
            value: self.linear(width, width),
            attention_output: self.linear(width, width),
            head_norms: None,
            rotation: None,
            window: Window::WHOLE,
            attention_norms: self.norm_of_sum(width),
            gate: None,
            up: self.linear(inner, width),
            down: self.linear(width, inner),
            feed_forward_norms: self.norm_of_sum(width),
        };
        let layers = (0..layers).map(|_| layer()).collect();
        let embeddings = self.embeddings(width);
        Network {
            width,
            heads,
            key_heads: heads,
            score_scale: 1.0 / ((width / heads) as f32).sqrt(),
            rotations: vec![],
            final_norm: None,
            activation: Activation::Gelu,
            embeddings,
            distance_bias: None,
            layers,
            pooling: vec![],
            steps: vec![],
        }
    }

    /// The pooling leaves out the first `unpooled` tokens of each.
    fn texts(&mut self, lengths: &[usize], unpooled: usize) -> Tokenized {
        let mut token = |place: usize| Token {
            id: self.0.u32(..WORDS as u32),
            position: place as u16,
            kind: self.0.u8(..2),
            is_pooled: u8::from(place >= unpooled),
        };
        let tokens = lengths.iter().flat_map(|&length| 0..length).map(&mut token).collect();
        Tokenized { start: 0, tokens, lengths: lengths.to_vec() }
    }
}

fn random() -> Random {
    Random(Rng::with_seed(1))
}

fn context() -> Context {
    crate::use_driver(&std::env::var("CUSHARE_DRIVER").unwrap_or("sim".into())).unwrap();
    Context::primary(0).unwrap()
}

fn is_simulated() -> bool {
    context();
    crate::driver::load().unwrap().is_simulator()
}

type Build = (Generation, Precision);

fn half_builds() -> Vec<Build> {
    let own = Generation::of(context().device()).unwrap();
    let mut generations = vec![own.portable()];
    if own == Generation::Hopper && !is_simulated() {
        generations.push(own);
    }
    generations.retain(|&generation| generation != Generation::BeforeAmpere);
    generations
        .into_iter()
        .flat_map(|generation| [(generation, Precision::Float16), (generation, Precision::Bfloat16)])
        .collect()
}

const FLOAT32: Build = (Generation::BeforeAmpere, Precision::Float32);

fn all_builds() -> Vec<Build> {
    [vec![FLOAT32], half_builds()].concat()
}

fn pipeline(network: &Network, (generation, precision): Build, limits: PackLimits) -> Pipeline {
    let options = &EncoderOptions::default();
    Loader { context: &context(), backend: Backend::Gpu(generation), network, limits, options }
        .pipeline(precision)
        .unwrap()
}

fn serve(pipeline: &Pipeline, texts: &Tokenized) -> Vec<f32> {
    pipeline.serve(texts.request().unwrap()).unwrap()[0].to_vec().unwrap()
}

fn on_cpu(network: &Network, texts: &Tokenized) -> Vec<f32> {
    let mut offsets = vec![0];
    for &length in &texts.lengths {
        offsets.push(offsets[offsets.len() - 1] + length as i32);
    }
    let rows = if network.pooling.is_empty() { texts.tokens.len() } else { texts.lengths.len() };
    let mut out = vec![0.0; rows * network.output_width()];
    CpuNetwork::load(network).unwrap().run(&texts.tokens, &offsets, &mut out).unwrap();
    out
}

/// The row that is furthest from its reference, and its relative distance. A NaN is the furthest.
fn worst_row(rows: &[f32], expected: &[f32], width: usize) -> (usize, f32) {
    assert_eq!(rows.len(), expected.len());
    let error = |(row, expected): (&[f32], &[f32])| {
        let distance: f32 = row.iter().zip(expected).map(|(value, right)| (value - right).powi(2)).sum();
        (distance / expected.iter().map(|value| value * value).sum::<f32>().max(1.0)).sqrt().abs()
    };
    rows.chunks(width).zip(expected.chunks(width)).map(error).enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap()
}

fn tolerance(precision: Precision) -> f32 {
    match precision {
        Precision::Float32 => 2e-5,
        Precision::Float16 => 4e-3,
        Precision::Bfloat16 => 3e-2,
    }
}

fn check(network: &Network, builds: &[Build], packs: &[Tokenized]) {
    let expected: Vec<_> = packs.iter().map(|texts| on_cpu(network, texts)).collect();
    let most_rows = packs.iter().map(|texts| texts.tokens.len()).max().unwrap();
    let limits = PackLimits { rows: most_rows.next_power_of_two(), texts: 1024.min(most_rows), lanes: 1 };
    for &build in builds {
        let pipeline = pipeline(network, build, limits);
        for (texts, expected) in packs.iter().zip(&expected) {
            // The third run of a size replays a graph.
            for _ in 0..if is_simulated() { 1 } else { 3 } {
                let (row, error) = worst_row(&serve(&pipeline, texts), expected, network.output_width());
                let (width, tokens) = (network.width, texts.tokens.len());
                assert!(
                    error < tolerance(build.1),
                    "{build:?}, {width} wide: row {row} of a pack of {tokens} tokens is off by {error}"
                );
            }
        }
    }
    if is_simulated() {
        assert_eq!(Simulator::new().unwrap().take_violations(), Vec::<String>::new());
    }
}

/// A pack of this many tokens, in texts of up to `longest`.
fn pack_of(random: &mut Random, mut tokens: usize, longest: usize) -> Tokenized {
    let mut lengths = Vec::new();
    while tokens > 0 {
        lengths.push(random.0.usize(1..=longest).min(tokens));
        tokens -= lengths[lengths.len() - 1];
    }
    random.texts(&lengths, 0)
}

#[test]
fn products_are_right_on_either_side_of_each_tiles_edge() {
    let mut random = random();
    let network = random.network(64, 2, 192, 2);
    let packs = [1, 15, 16, 17, 63, 65, 128, 129, 255, 257].map(|tokens| pack_of(&mut random, tokens, 12));
    check(&network, &half_builds(), &packs);
    check(&network, &[FLOAT32], &packs[..6]);
}

#[test]
fn a_deep_product_of_few_rows_takes_several_rounds() {
    let mut random = random();
    let network = random.network(64, 1, 1664, 1);
    check(&network, &half_builds(), &[random.texts(&[3], 0)]);
}

#[test]
fn attention_is_right_on_either_side_of_each_tiles_edge() {
    let mut random = random();
    let packs = [random.texts(&[1, 15, 16, 17, 32, 33, 48, 49], 0), random.texts(&[64, 129, 65], 0)];
    for heads in [2, 1] {
        check(&random.network(64, heads, 64, 1), &all_builds(), &packs);
    }
}

#[test]
fn attention_adds_the_bias_for_distances() {
    let mut random = random();
    for heads in [2, 1] {
        let mut network = random.network(64, heads, 64, 1);
        network.distance_bias = Some(DistanceBias { reach: 9, values: random.values(heads * 19, 0.0, 2.0) });
        check(&network, &all_builds(), &[random.texts(&[5, 70], 0)]);
    }
}

#[test]
fn each_activation_and_narrow_embeddings_are_right() {
    let mut random = random();
    let mut network = random.network(128, 2, 64, 1);
    network.embeddings = Embeddings { projection: Some(random.linear(128, 64)), kinds: None, ..random.embeddings(64) };
    for activation in [Activation::Gelu, Activation::GeluTanh, Activation::Relu, Activation::Silu] {
        check(&Network { activation, ..network.clone() }, &all_builds(), &[random.texts(&[7], 0)]);
    }
}

#[test]
fn each_pooling_and_step_is_right() {
    use Pooling::*;
    let mut random = random();
    let mut network = random.network(64, 2, 64, 1);
    network.pooling = vec![Cls, Max, Mean, MeanSqrtLen, WeightedMean, LastToken];
    let packs = [random.texts(&[1, 16, 17], 0), random.texts(&[2, 3, 4, 20], 3)];
    check(&network, &all_builds(), &packs);
    network.pooling = vec![Mean];
    network.steps = vec![
        Step::Dense(random.linear(65, 64), Activation::Tanh),
        Step::Norm(random.norm(65)),
        Step::Dense(random.linear(3, 65), Activation::Sigmoid),
        Step::Normalize,
    ];
    check(&network, &all_builds(), &packs);
}

#[test]
fn float32_takes_any_width() {
    let mut random = random();
    let mut network = random.network(78, 3, 33, 1);
    check(&network, &[FLOAT32], &[random.texts(&[7, 8, 9, 33], 0)]);
    network.pooling = vec![Pooling::Mean];
    check(&network, &[FLOAT32], &[random.texts(&[7, 8], 0)]);
}

#[test]
fn a_text_that_overflows_shows_it_and_leaves_its_neighbours_alone() {
    let mut random = random();
    let mut network = random.network(64, 2, 64, 2);
    let mut words = network.embeddings.words.read().unwrap();
    words[..64].fill(1e6);
    network.embeddings.words = Tensor::of(&[WORDS, 64], words);
    let mut texts = random.texts(&[5, 5, 5], 0);
    for (place, token) in texts.tokens.iter_mut().enumerate() {
        token.id = u32::from(place != 7);
    }
    for pooling in [Pooling::Cls, Pooling::Max, Pooling::Mean] {
        network.pooling = vec![pooling];
        let expected = on_cpu(&network, &texts);
        for build in half_builds().into_iter().filter(|build| build.1 == Precision::Float16) {
            let rows = serve(&pipeline(&network, build, PackLimits { rows: 16, texts: 4, lanes: 1 }), &texts);
            assert!(rows[64..128].iter().all(|value| value.is_nan()), "{build:?} with {pooling:?}");
            for own in [0..64, 128..192] {
                assert!(worst_row(&rows[own.clone()], &expected[own], 64).1 < tolerance(build.1));
            }
        }
    }
}

#[test]
fn an_overflow_in_the_last_layer_shows_through_a_head_with_tanh() {
    let mut random = random();
    let mut network = random.network(64, 2, 64, 1);
    let mut bias = vec![0.0; 64];
    bias[5] = 1e5;
    network.layers[0].down.bias = Some(Tensor::of(&[64], bias));
    network.pooling = vec![Pooling::Cls];
    network.steps = vec![Step::Dense(random.linear(3, 64), Activation::Tanh)];
    for build in half_builds().into_iter().filter(|build| build.1 == Precision::Float16) {
        let rows =
            serve(&pipeline(&network, build, PackLimits { rows: 16, texts: 4, lanes: 1 }), &random.texts(&[3], 0));
        assert!(rows.iter().all(|value| value.is_nan()), "{build:?} gave {rows:?}");
    }
}

#[test]
fn each_of_hoppers_tiles_and_its_fused_layer_are_right() {
    if is_simulated() {
        return eprintln!("skipped: Hopper's kernels need a GPU");
    }
    // These are few enough to run under compute-sanitizer.
    let mut random = random();
    let packs = [200, 1025, 3000, 4100].map(|tokens| pack_of(&mut random, tokens, 100));
    let own = [(Generation::of(context().device()).unwrap(), Precision::Float16)];
    check(&random.network(384, 12, 128, 2), &own, &packs);
    check(&random.network(768, 12, 384, 1), &own, &packs);
}

#[test]
fn large_packs_may_hold_a_text_of_8192_tokens() {
    if is_simulated() {
        return eprintln!("skipped: a text of this length needs a GPU");
    }
    let mut random = random();
    let mut network = random.network(64, 1, 64, 1);
    network.embeddings.positions = Some(random.tensor(&[8192, 64], 0.0, 1.0));
    check(&network, &all_builds(), &[random.texts(&[3, 8192], 0)]);
}

#[test]
fn large_packs_of_real_widths_are_right_on_a_gpu() {
    if is_simulated() {
        return eprintln!("skipped: Hopper's kernels, and packs of this size, need a GPU");
    }
    let mut random = random();
    let sizes = [100, 383, 385, 1025, 2047, 3071, 4097, 6143, 8191, 17_025];
    let mut packs = sizes.map(|tokens| pack_of(&mut random, tokens, 150)).to_vec();
    packs.push(random.texts(&[1025, 511, 513], 0));
    let shapes = [(384, 12, 1536), (384, 6, 64), (768, 12, 1024), (320, 5, 448)];
    let networks = shapes.map(|(width, heads, inner)| random.network(width, heads, inner, 2));
    std::thread::scope(|scope| {
        for (network, packs) in networks.iter().flat_map(|network| packs.chunks(3).map(move |packs| (network, packs))) {
            scope.spawn(move || check(network, &all_builds(), packs));
        }
    });
}
