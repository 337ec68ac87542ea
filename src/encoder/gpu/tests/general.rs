//! The settings of the general layer, in the combinations that its families have.

use super::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Style {
    /// Layer norms of each input but the first, and no biases.
    ModernBert,
    /// Layer norms of each sum, with biases and token types.
    Gte,
    /// RMSNorms of each input and each head, and a causal mask.
    Qwen,
    /// RMSNorms of each input, output and head, and scaled words.
    Gemma,
}

const STYLES: [Style; 4] = [Style::ModernBert, Style::Gte, Style::Qwen, Style::Gemma];

#[derive(Clone, Copy)]
struct Shape {
    width: usize,
    heads: usize,
    key_heads: usize,
    head_width: usize,
    inner: usize,
    layers: usize,
}

const TINY: Shape = Shape { width: 64, heads: 2, key_heads: 1, head_width: 32, inner: 64, layers: 1 };

fn rotation(base: f32, head_width: usize) -> Rotation {
    let frequencies = (0..head_width / 2).map(|pair| base.powf(-2.0 * pair as f32 / head_width as f32)).collect();
    Rotation { frequencies, magnitude: 1.0, stretch: None }
}

impl Random {
    fn linear_in(&mut self, style: Style, outputs: usize, inputs: usize) -> Linear {
        let linear = self.linear(outputs, inputs);
        if style == Style::Gte { linear } else { Linear { bias: None, ..linear } }
    }

    fn norm_in(&mut self, style: Style, width: usize) -> Norm {
        match style {
            Style::Gte => self.norm(width),
            _ => Norm { bias: None, subtracts_mean: style == Style::ModernBert, ..self.norm(width) },
        }
    }

    fn norms_in(&mut self, style: Style, width: usize) -> Norms<Norm> {
        Norms {
            input: (style != Style::Gte).then(|| self.norm_in(style, width)),
            output: (style == Style::Gemma).then(|| self.norm_in(style, width)),
            sum: (style == Style::Gte).then(|| self.norm_in(style, width)),
        }
    }

    /// Every second layer has a sliding window, and the other rotation.
    fn general_layer(&mut self, style: Style, shape: Shape, index: usize) -> Layer {
        let Shape { width, heads, key_heads, head_width, inner, .. } = shape;
        let window = if style == Style::Qwen { Window::CAUSAL } else { Window::WHOLE };
        let has_head_norms = matches!(style, Style::Qwen | Style::Gemma);
        Layer {
            query: self.linear_in(style, heads * head_width, width),
            key: self.linear_in(style, key_heads * head_width, width),
            value: self.linear_in(style, key_heads * head_width, width),
            head_norms: has_head_norms.then(|| [(); 2].map(|()| self.norm_in(style, head_width))),
            rotation: Some(index % 2),
            window: if index % 2 == 1 { Window { before: 64, after: window.after.min(64) } } else { window },
            attention_output: self.linear_in(style, width, heads * head_width),
            attention_norms: self.norms_in(style, width),
            gate: Some(self.linear_in(style, inner, width)),
            up: self.linear_in(style, inner, width),
            down: self.linear_in(style, width, inner),
            feed_forward_norms: self.norms_in(style, width),
        }
    }

    fn general_network(&mut self, style: Style, shape: Shape) -> Network {
        let Shape { width, heads, key_heads, head_width, .. } = shape;
        let mut layers: Vec<_> = (0..shape.layers).map(|index| self.general_layer(style, shape, index)).collect();
        if style == Style::ModernBert {
            layers[0].attention_norms.input = None;
        }
        let usual = self.embeddings(width);
        let embeddings = Embeddings {
            word_scale: if style == Style::Gemma { 1.5 } else { 1.0 },
            positions: None,
            kinds: usual.kinds.filter(|_| style == Style::Gte),
            norm: matches!(style, Style::ModernBert | Style::Gte).then(|| self.norm_in(style, width)),
            ..usual
        };
        Network {
            width,
            heads,
            key_heads,
            score_scale: 0.9 / (head_width as f32).sqrt(),
            rotations: vec![rotation(1e5, head_width), rotation(100.0, head_width)],
            activation: if style == Style::Qwen { Activation::Silu } else { Activation::Gelu },
            embeddings,
            distance_bias: None,
            layers,
            final_norm: (style != Style::Gte).then(|| self.norm_in(style, width)),
            pooling: vec![],
            steps: vec![],
        }
    }
}

#[test]
fn each_arrangement_of_norms_is_right() {
    let mut random = random();
    for style in STYLES {
        let network = random.general_network(style, Shape { layers: 2, ..TINY });
        check(&network, &all_builds(), &[random.texts(&[1, 9, 17], 0)]);
    }
}

#[test]
fn rows_of_several_warps_are_normed_whole() {
    let mut random = random();
    for style in [Style::Gte, Style::Gemma] {
        check(&random.general_network(style, Shape { width: 320, ..TINY }), &all_builds(), &[random.texts(&[3], 0)]);
    }
}

#[test]
fn gated_products_are_right_on_either_side_of_each_tiles_edge() {
    let mut random = random();
    let network = random.general_network(Style::Gte, Shape { inner: 192, ..TINY });
    let packs = [15, 17, 128, 129, 257].map(|tokens| pack_of(&mut random, tokens, 12));
    check(&network, &half_builds(), &packs);
}

#[test]
fn each_mask_is_right_on_either_side_of_each_tiles_edge() {
    let mut random = random();
    let mut network = random.general_network(Style::ModernBert, Shape { heads: 1, head_width: 64, ..TINY });
    let packs = [random.texts(&[1, 16, 33, 63, 64, 65, 193], 0)];
    let sliding = [(0, 0), (5, 5), (63, 0), (64, 64)].map(|(before, after)| Window { before, after });
    for window in sliding.into_iter().chain([Window::WHOLE, Window::CAUSAL]) {
        network.layers[0].window = window;
        check(&network, &all_builds(), &packs);
    }
}

#[test]
fn heads_of_each_width_share_their_keys() {
    let mut random = random();
    for (heads, key_heads, head_width) in [(6, 2, 32), (4, 2, 128), (3, 1, 256)] {
        let mut network = random.general_network(Style::Qwen, Shape { heads, key_heads, head_width, ..TINY });
        network.layers[0].window = Window { before: 40, after: 3 };
        check(&network, &all_builds(), &[random.texts(&[2, 67], 0)]);
    }
}

#[test]
fn a_row_may_have_more_heads_than_a_block_rotates() {
    let mut random = random();
    let network = random.general_network(Style::Qwen, Shape { heads: 32, key_heads: 2, head_width: 128, ..TINY });
    check(&network, &all_builds(), &[random.texts(&[3], 0)]);
}

#[test]
fn a_rotation_is_stretched_for_each_long_text_alone() {
    let mut random = random();
    let mut network = random.general_network(Style::Gte, TINY);
    network.rotations[0].magnitude = 1.1;
    network.rotations[0].stretch = Some(Stretch { factor: 2.0, trained_length: 16 });
    check(&network, &all_builds(), &[random.texts(&[16, 70, 17, 5], 0)]);
}

#[test]
fn float32_takes_any_width_in_the_general_layer() {
    let mut random = random();
    let shape = Shape { width: 78, heads: 4, key_heads: 2, head_width: 42, inner: 33, layers: 2 };
    for style in STYLES {
        check(&random.general_network(style, shape), &[FLOAT32], &[random.texts(&[7, 9], 0)]);
    }
}

#[test]
fn a_residual_past_the_range_of_float16_does_no_harm() {
    let mut random = random();
    let mut network = random.general_network(Style::Gemma, TINY);
    network.embeddings.word_scale = 1e6;
    check(&network, &half_builds(), &[random.texts(&[5], 0)]);
}

#[test]
fn a_text_that_overflows_the_general_layer_shows_it_and_leaves_its_neighbours_alone() {
    let mut random = random();
    let mut network = random.general_network(Style::Qwen, TINY);
    let mut words = network.embeddings.words.read().unwrap();
    words[..64].fill(1e6);
    network.embeddings.words = Tensor::of(&[WORDS, 64], words);
    network.pooling = vec![Pooling::LastToken];
    let mut texts = random.texts(&[5, 5, 5], 0);
    for (place, token) in texts.tokens.iter_mut().enumerate() {
        token.id = u32::from(place != 7);
    }
    let expected = on_cpu(&network, &texts);
    for build in half_builds().into_iter().filter(|build| build.1 == Precision::Float16) {
        let rows = serve(&pipeline(&network, build, PackLimits { rows: 16, texts: 4, lanes: 1 }), &texts);
        assert!(rows[64..128].iter().all(|value| value.is_nan()), "{build:?}");
        for own in [0..64, 128..192] {
            assert!(worst_row(&rows[own.clone()], &expected[own], 64).1 < tolerance(build.1));
        }
    }
}

#[test]
fn each_of_hoppers_tiles_is_right_with_a_gate() {
    if is_simulated() {
        return eprintln!("skipped: Hopper's kernels need a GPU");
    }
    // These are few enough to run under compute-sanitizer. Twice the first inner width is a multiple of 192.
    let mut random = random();
    let packs = [200, 1025, 3000].map(|tokens| pack_of(&mut random, tokens, 300));
    let own = Generation::of(context().device()).unwrap();
    for (style, head_width, inner) in [(Style::ModernBert, 64, 384), (Style::Qwen, 128, 256), (Style::Gemma, 256, 64)] {
        let network = random.general_network(style, Shape { width: 128, head_width, inner, layers: 2, ..TINY });
        check(&network, &[(own, Precision::Float16), (own, Precision::Bfloat16)], &packs);
    }
}

#[test]
fn large_packs_of_the_general_layer_may_hold_a_text_of_8192_tokens() {
    if is_simulated() {
        return eprintln!("skipped: a text of this length needs a GPU");
    }
    std::thread::scope(|scope| {
        for (style, head_width) in [(Style::ModernBert, 64), (Style::Qwen, 128), (Style::Gemma, 256)] {
            scope.spawn(move || {
                let mut random = random();
                let network = random.general_network(style, Shape { heads: 1, head_width, layers: 2, ..TINY });
                check(&network, &all_builds(), &[random.texts(&[3, 8192], 0)]);
            });
        }
    });
}
