//! Puts a transformer's settings and its tensors together as a network.

use super::config::Config;
use super::family::TOKEN_HEAD;
use super::weights::Weights;
use crate::encoder::hub::Files;
use crate::encoder::network::{Activation, DistanceBias, Embeddings, Layer, Network, Step};
use crate::error::Result;

const POSITIONS: &str = "embeddings.position_embeddings";

/// MPNet has half of these for the keys before a query, and half for those after it.
const DISTANCE_BUCKETS: usize = 32;
const DISTANCE_REACH: usize = 128;

pub(super) struct Transformer<'a> {
    config: &'a Config,
    weights: Weights,
    /// What the names of the encoder's tensors begin with in these files.
    prefix: &'static str,
}

impl<'a> Transformer<'a> {
    pub(super) fn open(files: &Files, folder: &str, config: &'a Config) -> Result<Self> {
        let weights = match config.settings.get::<String>("transformers_weights")? {
            Some(name) => Weights::open_named(files, folder, &name)?,
            None => Weights::open(files, folder)?,
        };
        let prefix = config.family.prefix;
        let prefix = if weights.has(&format!("{prefix}{POSITIONS}.weight")) { prefix } else { "" };
        Ok(Self { config, weights, prefix })
    }

    fn in_encoder(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    /// The network up to its last layer.
    pub(super) fn network(&self) -> Result<Network> {
        let sizes = self.config.sizes;
        Ok(Network {
            width: sizes.width,
            heads: sizes.heads,
            activation: self.config.activation,
            embeddings: self.embeddings()?,
            distance_bias: self.config.family.distance_bias.map(|name| self.distance_bias(name)).transpose()?,
            layers: (0..sizes.layers).map(|index| self.layer(index)).collect::<Result<_>>()?,
            pooling: Vec::new(),
            steps: Vec::new(),
        })
    }

    fn embeddings(&self) -> Result<Embeddings> {
        let Config { sizes, family, epsilon, numbering, .. } = *self.config;
        let table = |name| self.weights.table(&self.in_encoder(name), sizes.table_width);
        let mut embeddings = Embeddings {
            words: table("embeddings.word_embeddings")?,
            positions: table(POSITIONS)?,
            numbering,
            kinds: None,
            norm: self.weights.norm(&self.in_encoder("embeddings.LayerNorm"), sizes.table_width, epsilon)?,
            projection: None,
        };
        if family.has_token_types {
            embeddings.kinds = Some(table("embeddings.token_type_embeddings")?);
        }
        if sizes.table_width != sizes.width {
            let name = self.in_encoder("embeddings_project");
            embeddings.projection = Some(self.weights.linear(&name, sizes.table_width, sizes.width)?);
        }
        Ok(embeddings)
    }

    fn layer(&self, index: usize) -> Result<Layer> {
        let names = &self.config.family.layer;
        let (width, inner_width) = (self.config.sizes.width, self.config.sizes.inner_width);
        let module = |name| self.in_encoder(&format!("{}.{index}.{name}", names.list));
        let linear = |name, inputs, outputs| self.weights.linear(&module(name), inputs, outputs);
        let norm = |name| self.weights.norm(&module(name), width, self.config.epsilon);
        Ok(Layer {
            query: linear(names.query, width, width)?,
            key: linear(names.key, width, width)?,
            value: linear(names.value, width, width)?,
            attention_output: linear(names.attention_output, width, width)?,
            attention_norm: norm(names.attention_norm)?,
            up: linear(names.up, width, inner_width)?,
            down: linear(names.down, inner_width, width)?,
            output_norm: norm(names.output_norm)?,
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
        for module in [self.config.family.head.output, TOKEN_HEAD] {
            if self.weights.has(&format!("{module}.weight")) {
                return self.weights.rows(module).map(Some);
            }
        }
        Ok(None)
    }

    /// The steps from a text's first row to its logits.
    pub(super) fn text_head(&self) -> Result<Vec<Step>> {
        let (head, width) = (&self.config.family.head, self.config.sizes.width);
        let hidden = if head.hidden_is_in_encoder { self.in_encoder(head.hidden) } else { head.hidden.into() };
        Ok(vec![Step::Dense(self.weights.linear(&hidden, width, width)?, head.activation), self.logits(head.output)?])
    }

    /// The steps from a token's row to its logits.
    pub(super) fn token_head(&self) -> Result<Vec<Step>> {
        Ok(vec![self.logits(TOKEN_HEAD)?])
    }

    fn logits(&self, module: &str) -> Result<Step> {
        let linear = self.weights.linear(module, self.config.sizes.width, self.weights.rows(module)?)?;
        Ok(Step::Dense(linear, Activation::Identity))
    }
}

/// Each distance below 8 has a bucket of its own. From there on, each doubling has two.
fn distance_bucket(query: usize, key: usize) -> usize {
    let half = DISTANCE_BUCKETS / 2;
    let distance = query.abs_diff(key);
    let bucket = if distance < 8 { distance } else { 8 + (distance * distance / 64).ilog2() as usize };
    bucket.min(half - 1) + if key > query { half } else { 0 }
}
