//! What each family's config.json says about its layers, beyond their sizes.

use super::family::Sizes;
use super::rotation::{self, Scope};
use super::settings::Settings;
use crate::encoder::network::{Numbering, Rotation, Stretch, Window};
use crate::error::Result;

#[derive(Clone, Copy)]
pub(super) enum NormKind {
    Layer {
        has_bias: bool,
    },
    Rms,
    /// Gemma's, whose stored weights are 1 less than its factors.
    RmsPlusOne,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum TokenTypes {
    None,
    Table,
    /// Every token has the table's first row, whatever the tokenizer says.
    FirstRow,
}

pub(super) enum Positions {
    Table(Numbering),
    Rotary {
        /// That of the layers that see the whole text, and then that of the sliding ones if they have their own.
        rotations: Vec<Rotation>,
        /// The limit on a text, unless the folder sets one.
        usual: usize,
        /// The highest limit that config.json allows.
        most: usize,
    },
}

/// Which layers have a sliding window.
pub(super) enum Sliding {
    Never,
    Listed(Vec<bool>),
    From(usize),
    AllButFirstOfEach(usize),
    AllButLastOfEach(usize),
}

impl Sliding {
    pub(super) fn has(&self, layer: usize) -> bool {
        match *self {
            Self::Never => false,
            Self::Listed(ref layers) => layers[layer],
            Self::From(first) => layer >= first,
            Self::AllButFirstOfEach(period) => !layer.is_multiple_of(period),
            Self::AllButLastOfEach(period) => !(layer + 1).is_multiple_of(period),
        }
    }

    /// A list in config.json replaces the family's pattern.
    fn unless_listed(self, settings: &Settings, layers: usize) -> Result<Self> {
        let Some(types) = settings.get::<Vec<String>>("layer_types")? else { return Ok(self) };
        if types.len() < layers {
            return Err(settings.invalid("layer_types", format_args!("it must list all {layers} layers")));
        }
        if types.iter().any(|name| name != "sliding_attention" && name != "full_attention") {
            return Err(settings.unsupported("layer_types"));
        }
        Ok(Self::Listed(types.iter().map(|name| name == "sliding_attention").collect()))
    }
}

#[derive(Clone, Copy)]
pub(super) struct Biases {
    pub(super) attention: bool,
    pub(super) up: bool,
    pub(super) down: bool,
}

pub(super) struct Design {
    pub(super) key_heads: usize,
    pub(super) head_width: usize,
    /// Scores are divided by its square root.
    pub(super) score_divisor: f32,
    pub(super) word_scale: f32,
    pub(super) token_types: TokenTypes,
    pub(super) positions: Positions,
    pub(super) norm: NormKind,
    /// The embeddings' norm serves for the first layer's input.
    pub(super) skips_first_norm: bool,
    pub(super) biases: Biases,
    pub(super) window: Window,
    pub(super) sliding: Sliding,
    pub(super) sliding_window: Window,
    /// Its activations pass the range of float16.
    pub(super) needs_bfloat16: bool,
}

impl Design {
    /// BERT's, with heads of this width.
    fn plain(sizes: Sizes, head_width: usize) -> Self {
        Self {
            key_heads: sizes.heads,
            head_width,
            score_divisor: head_width as f32,
            word_scale: 1.0,
            token_types: TokenTypes::Table,
            positions: Positions::Table(Numbering::FromZero),
            norm: NormKind::Layer { has_bias: true },
            skips_first_norm: false,
            biases: Biases { attention: true, up: true, down: true },
            window: Window::WHOLE,
            sliding: Sliding::Never,
            sliding_window: Window::WHOLE,
            needs_bfloat16: false,
        }
    }
}

fn share_of_width(settings: &Settings, sizes: Sizes, key: &str) -> Result<usize> {
    let Sizes { width, heads, .. } = sizes;
    if !width.is_multiple_of(heads) {
        return Err(settings.invalid(key, format_args!("{heads} does not divide the width, {width}")));
    }
    Ok(width / heads)
}

fn on_both_sides(reach: usize) -> Window {
    Window { before: reach.min(Window::FAR), after: reach.min(Window::FAR) }
}

fn rotary(rotations: Vec<Rotation>, limit: usize) -> Positions {
    Positions::Rotary { rotations, usual: limit, most: limit }
}

pub(super) fn bert(settings: &Settings, sizes: Sizes) -> Result<Design> {
    settings.expect("position_embedding_type", "absolute")?;
    Ok(Design::plain(sizes, share_of_width(settings, sizes, "num_attention_heads")?))
}

pub(super) fn roberta(settings: &Settings, sizes: Sizes) -> Result<Design> {
    let padding_id = settings.get("pad_token_id")?.unwrap_or(1);
    Ok(Design { positions: Positions::Table(Numbering::AfterPadding { padding_id }), ..bert(settings, sizes)? })
}

pub(super) fn distilbert(settings: &Settings, sizes: Sizes) -> Result<Design> {
    settings.expect("position_embedding_type", "absolute")?;
    Ok(Design { token_types: TokenTypes::None, ..Design::plain(sizes, share_of_width(settings, sizes, "n_heads")?) })
}

/// Its padding id is 1, whatever config.json says.
pub(super) fn mpnet(settings: &Settings, sizes: Sizes) -> Result<Design> {
    let positions = Positions::Table(Numbering::AfterPadding { padding_id: 1 });
    Ok(Design { positions, token_types: TokenTypes::None, ..bert(settings, sizes)? })
}

pub(super) fn modernbert(settings: &Settings, sizes: Sizes) -> Result<Design> {
    let head_width = share_of_width(settings, sizes, "num_attention_heads")?;
    let limit = settings.size("max_position_embeddings", 8192)?;
    let scope = Scope { settings, head_width, limit };
    let global_base = settings.get("global_rope_theta")?.unwrap_or(160_000.0);
    // Null here means that the sliding layers have no base of their own.
    let default_local_base = if settings.is_null("local_rope_theta") { global_base } else { 10_000.0 };
    let local_base = settings.get("local_rope_theta")?.unwrap_or(default_local_base);
    let rotations = vec![
        scope.of_layer_type("full_attention", global_base, true)?,
        scope.of_layer_type("sliding_attention", local_base, true)?,
    ];
    let period = settings.size("global_attn_every_n_layers", 3)?;
    let reach = settings.get("sliding_window")?.unwrap_or(settings.size("local_attention", 128)? / 2);
    let feed_forward_bias = settings.is_set("mlp_bias");
    Ok(Design {
        token_types: TokenTypes::None,
        positions: rotary(rotations, limit),
        norm: NormKind::Layer { has_bias: settings.is_set("norm_bias") },
        skips_first_norm: true,
        biases: Biases { attention: settings.is_set("attention_bias"), up: feed_forward_bias, down: feed_forward_bias },
        sliding: Sliding::AllButFirstOfEach(period).unless_listed(settings, sizes.layers)?,
        sliding_window: on_both_sides(reach),
        ..Design::plain(sizes, head_width)
    })
}

/// It follows the settings of both transformers' class and the code that the models were published with.
pub(super) fn nomic(settings: &Settings, sizes: Sizes) -> Result<Design> {
    let variants = ["prenorm", "causal", "parallel_block", "use_rms_norm", "norm_mlp", "rotary_emb_interleaved"];
    for key in variants.into_iter().chain(["rotary_emb_scale_base", "rotary_head_dim", "num_heads_kv"]) {
        settings.expect(key, false)?;
    }
    settings.expect("activation_function", "swiglu")?;
    settings.expect("moe_every_n_layers", 0)?;
    if settings.get("rotary_emb_fraction")?.unwrap_or(1.0) != 1.0 {
        return Err(settings.unsupported("rotary_emb_fraction"));
    }

    let head_width = settings.size("head_dim", share_of_width(settings, sizes, "num_attention_heads")?)?;
    let usual = settings.size("max_position_embeddings", 2048)?;
    let mut rotation = Scope { settings, head_width, limit: usual }.of_all_layers(1000.0)?;
    if !settings.is_set("rope_parameters") && settings.is_set("rotary_scaling_factor") {
        let factor = rotation::read_factor(settings, "rotary_scaling_factor")?;
        rotation.stretch = Some(Stretch { factor, trained_length: settings.size("max_trained_positions", 2048)? });
    }
    let most = settings.size("n_positions", usual)?.max(usual);
    Ok(Design {
        token_types: if settings.get("type_vocab_size")? == Some(0) { TokenTypes::None } else { TokenTypes::Table },
        positions: Positions::Rotary { rotations: vec![rotation], usual, most },
        biases: Biases {
            attention: settings.is_set("qkv_proj_bias"),
            up: settings.is_set("mlp_fc1_bias"),
            down: settings.is_set("mlp_fc2_bias"),
        },
        ..Design::plain(sizes, head_width)
    })
}

pub(super) fn gte(settings: &Settings, sizes: Sizes) -> Result<Design> {
    settings.expect("position_embedding_type", "rope")?;
    settings.expect("layer_norm_type", "layer_norm")?;
    settings.expect("logn_attention_scale", false)?;
    let head_width = share_of_width(settings, sizes, "num_attention_heads")?;
    let limit = settings.size("max_position_embeddings", 2048)?;
    Ok(Design {
        token_types: match settings.get::<usize>("type_vocab_size")? {
            Some(0) => TokenTypes::None,
            None | Some(1) => TokenTypes::FirstRow,
            Some(_) => TokenTypes::Table,
        },
        positions: rotary(vec![Scope { settings, head_width, limit }.of_all_layers(10_000.0)?], limit),
        biases: Biases { attention: true, up: false, down: true },
        ..Design::plain(sizes, head_width)
    })
}

/// What Qwen3 and Gemma share. A window of `span` keys takes in the query's own.
fn decoder(settings: &Settings, sizes: Sizes, head_width: usize, key_heads: usize, span: usize) -> Result<Design> {
    if !sizes.heads.is_multiple_of(key_heads) {
        let reason = format_args!("{key_heads} does not divide the {} heads", sizes.heads);
        return Err(settings.invalid("num_key_value_heads", reason));
    }
    let (window, sliding_window) = if settings.get("is_causal")? == Some(false) {
        (Window::WHOLE, on_both_sides(span))
    } else {
        (Window::CAUSAL, Window { after: 0, ..on_both_sides(span - 1) })
    };
    Ok(Design {
        key_heads,
        token_types: TokenTypes::None,
        norm: NormKind::Rms,
        biases: Biases { attention: settings.is_set("attention_bias"), up: false, down: false },
        window,
        sliding_window,
        ..Design::plain(sizes, head_width)
    })
}

pub(super) fn qwen3(settings: &Settings, sizes: Sizes) -> Result<Design> {
    let head_width = settings.size("head_dim", 128)?;
    let limit = settings.size("max_position_embeddings", 32_768)?;
    let key_heads = settings.size("num_key_value_heads", sizes.heads)?;
    let (mut sliding, mut span) = (Sliding::Never, Window::FAR);
    if settings.is_set("use_sliding_window") && !settings.is_null("sliding_window") {
        let first = settings.get("max_window_layers")?.unwrap_or(28);
        sliding = Sliding::From(first).unless_listed(settings, sizes.layers)?;
        span = settings.size("sliding_window", 4096)?;
    }
    Ok(Design {
        positions: rotary(vec![Scope { settings, head_width, limit }.of_all_layers(10_000.0)?], limit),
        sliding,
        ..decoder(settings, sizes, head_width, key_heads, span)?
    })
}

pub(super) fn gemma3(settings: &Settings, sizes: Sizes) -> Result<Design> {
    settings.expect("attn_logit_softcapping", false)?;
    let head_width = settings.size("head_dim", 256)?;
    let limit = settings.size("max_position_embeddings", 131_072)?;
    let scope = Scope { settings, head_width, limit };
    let rotations = vec![
        scope.of_layer_type("full_attention", settings.get("rope_theta")?.unwrap_or(1_000_000.0), true)?,
        scope.of_layer_type("sliding_attention", settings.get("rope_local_base_freq")?.unwrap_or(10_000.0), false)?,
    ];
    let sees_both_ways = settings.is_set("use_bidirectional_attention");
    let mut span = settings.size("sliding_window", 4096)?;
    if sees_both_ways {
        span = span / 2 + 1;
    }
    let mut design = decoder(settings, sizes, head_width, settings.size("num_key_value_heads", 4)?, span)?;
    if sees_both_ways {
        design.window = Window::WHOLE;
        design.sliding_window.after = design.sliding_window.before;
    }
    let period = settings.size("sliding_window_pattern", 6)?;
    Ok(Design {
        score_divisor: settings.size("query_pre_attn_scalar", 256)? as f32,
        word_scale: (sizes.width as f32).sqrt(),
        positions: rotary(rotations, limit),
        norm: NormKind::RmsPlusOne,
        sliding: Sliding::AllButLastOfEach(period).unless_listed(settings, sizes.layers)?,
        needs_bfloat16: true,
        ..design
    })
}
