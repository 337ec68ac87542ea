//! Puts a transformer's settings and its tensors together as a network.

use super::config::{Config, read_activation};
use super::design::{Positions, TokenTypes};
use super::family::Head;
use super::names::{Names, POSITIONS, Source, TOKEN_TYPES};
use super::recipe::LogitScore;
use super::weights::Weights;
use crate::encoder::hub::Files;
use crate::encoder::network::{
    Activation, DistanceBias, Embeddings, Layer, Linear, Network, Norm, Numbering, Pooling, Rotation, Step,
};
use crate::encoder::tensor::Tensor;
use crate::error::{Result, bail};

/// MPNet has half of these for the keys before a query, and half for those after it.
const DISTANCE_BUCKETS: usize = 32;
const DISTANCE_REACH: usize = 128;

pub(super) struct Transformer<'a> {
    config: &'a Config,
    weights: Weights,
    /// What the names of the encoder's tensors begin with in these files.
    prefix: &'static str,
    names: &'static Names,
}

impl<'a> Transformer<'a> {
    pub(super) fn open(files: &Files, folder: &str, config: &'a Config) -> Result<Self> {
        let weights = match config.settings.get::<String>("transformers_weights")? {
            Some(name) => Weights::open_named(files, folder, &name)?,
            None => Weights::open(files, folder)?,
        };
        let family = config.family;
        let has_words = |prefix: &&str| weights.has(&format!("{prefix}{}.weight", family.names[0].words));
        let prefix = family.prefixes.iter().copied().find(has_words).unwrap_or("");
        let has_query =
            |names: &&Names| weights.has(&format!("{prefix}{}.0.{}.weight", names.layers, names.query.module));
        let names = family.names.iter().find(has_query).unwrap_or(&family.names[0]);
        Ok(Self { config, weights, prefix, names })
    }

    fn in_encoder(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    fn norm(&self, module: &str, width: usize) -> Result<Norm> {
        self.weights.norm(module, width, self.config.epsilon, self.config.design.norm)
    }

    fn rotations(&self) -> &[Rotation] {
        match &self.config.design.positions {
            Positions::Table(_) => &[],
            Positions::Rotary { rotations, .. } => rotations,
        }
    }

    /// The network up to its final norm.
    pub(super) fn network(&self) -> Result<Network> {
        let Config { sizes, design, .. } = self.config;
        Ok(Network {
            width: sizes.width,
            heads: sizes.heads,
            key_heads: design.key_heads,
            score_scale: 1.0 / design.score_divisor.sqrt(),
            rotations: self.rotations().to_vec(),
            activation: self.config.activation,
            embeddings: self.embeddings()?,
            distance_bias: self.names.distance_bias.map(|name| self.distance_bias(name)).transpose()?,
            layers: (0..sizes.layers).map(|index| self.layer(index)).collect::<Result<_>>()?,
            final_norm: self.names.final_norm.map(|name| self.norm(&self.in_encoder(name), sizes.width)).transpose()?,
            pooling: Vec::new(),
            steps: Vec::new(),
        })
    }

    fn embeddings(&self) -> Result<Embeddings> {
        let Config { sizes, design, .. } = self.config;
        let table = |name| self.weights.table(&self.in_encoder(name), sizes.table_width);
        let norm = |name| self.norm(&self.in_encoder(name), sizes.table_width);
        let mut embeddings = Embeddings {
            words: table(self.names.words)?,
            word_scale: design.word_scale,
            positions: None,
            numbering: Numbering::FromZero,
            kinds: None,
            norm: self.names.embedding_norm.map(norm).transpose()?,
            projection: None,
        };
        if let Positions::Table(numbering) = design.positions {
            embeddings.positions = Some(table(POSITIONS)?);
            embeddings.numbering = numbering;
        }
        if design.token_types != TokenTypes::None {
            embeddings.kinds = Some(table(TOKEN_TYPES)?);
        }
        if sizes.table_width != sizes.width {
            let name = self.in_encoder("embeddings_project");
            embeddings.projection = Some(self.weights.linear(&name, sizes.table_width, sizes.width, true)?);
        }
        Ok(embeddings)
    }

    fn layer(&self, index: usize) -> Result<Layer> {
        let (Config { sizes, design, .. }, names) = (self.config, self.names);
        let (width, inner_width, biases) = (sizes.width, sizes.inner_width, design.biases);
        // A product that saturates fits no tensor, and is refused as such.
        let [query_width, key_width] =
            [sizes.heads, design.key_heads].map(|heads| heads.saturating_mul(design.head_width));
        let module = |name: &str| self.in_encoder(&format!("{}.{index}.{name}", names.layers));
        let linear = |source: Source, inputs, outputs: usize, has_bias| -> Result<Linear> {
            let all_outputs = outputs.saturating_mul(source.parts);
            let whole = self.weights.linear(&module(source.module), inputs, all_outputs, has_bias)?;
            let own_part = |tensor: &Tensor| tensor.part(source.part, source.parts);
            Ok(Linear { weight: own_part(&whole.weight), bias: whole.bias.as_ref().map(own_part) })
        };
        let norm = |name: &&str| self.norm(&module(name), width);
        let head_norm = |name| self.norm(&module(name), design.head_width);

        let mut attention_norms = names.attention_norms;
        if index == 0 && design.skips_first_norm {
            attention_norms.input = None;
        }
        let is_sliding = design.sliding.has(index);
        let last_rotation = self.rotations().len().checked_sub(1);
        Ok(Layer {
            query: linear(names.query, width, query_width, biases.attention)?,
            key: linear(names.key, width, key_width, biases.attention)?,
            value: linear(names.value, width, key_width, biases.attention)?,
            head_norms: match names.head_norms {
                Some([query, key]) => Some([head_norm(query)?, head_norm(key)?]),
                None => None,
            },
            rotation: last_rotation.map(|last| if is_sliding { last } else { 0 }),
            window: if is_sliding { design.sliding_window } else { design.window },
            attention_output: linear(names.attention_output, query_width, width, biases.attention)?,
            attention_norms: attention_norms.try_map(norm)?,
            gate: names.gate.map(|gate| linear(gate, width, inner_width, biases.up)).transpose()?,
            up: linear(names.up, width, inner_width, biases.up)?,
            down: linear(names.down, inner_width, width, biases.down)?,
            feed_forward_norms: names.feed_forward_norms.try_map(norm)?,
        })
    }

    fn distance_bias(&self, name: &str) -> Result<DistanceBias> {
        let (name, heads) = (self.in_encoder(name), self.config.sizes.heads);
        // The library uses the same buckets however many rows the table has.
        let rows = self.weights.rows(&name)?.max(DISTANCE_BUCKETS);
        let table = self.weights.matrix(&name, rows, heads)?.read()?;
        let mut values = Vec::new();
        for head in 0..heads {
            for key in 0..=2 * DISTANCE_REACH {
                values.push(table[distance_bucket(DISTANCE_REACH, key) * heads + head]);
            }
        }
        Ok(DistanceBias { reach: DISTANCE_REACH, values })
    }

    /// How many outputs the head has, if the files hold one for texts or for tokens.
    pub(super) fn head_outputs(&self) -> Result<Option<usize>> {
        let modules = match self.config.family.head {
            Head::FirstToken { output, .. } => &[output, "classifier"][..],
            Head::Normed => &["classifier"],
            Head::LastToken => &["score"],
        };
        for module in modules {
            if self.weights.has(&format!("{module}.weight")) {
                return self.weights.rows(module).map(Some);
            }
        }
        Ok(None)
    }

    /// How a text's rows are pooled, and the steps from there to its logits.
    pub(super) fn text_head(&self) -> Result<(Pooling, Vec<Step>)> {
        let (settings, width) = (&self.config.settings, self.config.sizes.width);
        match self.config.family.head {
            Head::FirstToken { hidden, hidden_is_in_encoder, activation, output } => {
                let hidden = if hidden_is_in_encoder { self.in_encoder(hidden) } else { hidden.into() };
                let hidden = Step::Dense(self.weights.linear(&hidden, width, width, true)?, activation);
                Ok((Pooling::Cls, vec![hidden, self.logits(output, true)?]))
            }
            Head::Normed => match settings.get::<String>("classifier_pooling")?.as_deref() {
                None | Some("cls") => Ok((Pooling::Cls, self.token_head()?)),
                Some("mean") => Ok((Pooling::Mean, self.token_head()?)),
                Some(_) => Err(settings.unsupported("classifier_pooling")),
            },
            Head::LastToken => Ok((Pooling::LastToken, vec![self.logits("score", false)?])),
        }
    }

    /// The steps from a token's row to its logits.
    pub(super) fn token_head(&self) -> Result<Vec<Step>> {
        let (settings, width) = (&self.config.settings, self.config.sizes.width);
        Ok(match self.config.family.head {
            Head::FirstToken { .. } => vec![self.logits("classifier", true)?],
            Head::Normed => {
                let hidden = self.weights.linear("head.dense", width, width, settings.is_set("classifier_bias"))?;
                let activation = read_activation(settings, "classifier_activation", Activation::Gelu)?;
                let norm = self.norm("head.norm", width)?;
                vec![Step::Dense(hidden, activation), Step::Norm(norm), self.logits("classifier", true)?]
            }
            Head::LastToken => vec![self.logits("score", self.weights.has("score.bias"))?],
        })
    }

    fn logits(&self, module: &str, has_bias: bool) -> Result<Step> {
        let linear = self.weights.linear(module, self.config.sizes.width, self.weights.rows(module)?, has_bias)?;
        Ok(Step::Dense(linear, Activation::Identity))
    }

    /// The step from a language model's last row to its score. Only one or two rows of its head are needed.
    pub(super) fn logit_score(&self, LogitScore { true_id, false_id }: LogitScore) -> Result<Step> {
        let (settings, width) = (&self.config.settings, self.config.sizes.width);
        settings.expect("final_logit_softcapping", false)?;
        let is_tied = settings.get("tie_word_embeddings")?.unwrap_or(self.config.model_type == "gemma3_text");
        let is_words = is_tied && !self.weights.has("lm_head.weight");
        let module = if is_words { self.in_encoder(self.names.words) } else { "lm_head".into() };
        let table = self.weights.table(&module, width)?;
        let row = |id: u32| {
            if id as usize >= table.shape()[0] {
                bail!(InvalidArgument, "`{module}` in {} has no row for the token {id} of a score", self.weights.path);
            }
            table.read_rows(id as usize..id as usize + 1)
        };
        let mut weight = row(true_id)?;
        if let Some(id) = false_id {
            for (value, other) in weight.iter_mut().zip(row(id)?) {
                *value -= other;
            }
        }
        Ok(Step::Dense(Linear { weight: Tensor::of(&[1, width], weight), bias: None }, Activation::Identity))
    }
}

/// Each distance below 8 has a bucket of its own. From there on, each doubling has two.
fn distance_bucket(query: usize, key: usize) -> usize {
    let half = DISTANCE_BUCKETS / 2;
    let distance = query.abs_diff(key);
    let bucket = if distance < 8 { distance } else { 8 + (distance * distance / 64).ilog2() as usize };
    bucket.min(half - 1) + if key > query { half } else { 0 }
}
