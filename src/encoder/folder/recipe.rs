//! What sentence-transformers does round a transformer of any family: its limit, prompts, pooling and later modules.
//!
//! It reads both the format that most published models have and that of sentence-transformers 6, and no weights.

use super::scoring::{Scoring, activation_of_class};
use super::settings::{Settings, file_in, unsupported};
use crate::encoder::hub::Files;
use crate::encoder::network::{Activation, Pooling};
use crate::error::{Result, bail};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

/// Each pooling's name, and its flag in the older format, which joins the poolings in this order.
pub(super) const POOLINGS: [(Pooling, &str, &str); 6] = [
    (Pooling::Cls, "cls", "pooling_mode_cls_token"),
    (Pooling::Max, "max", "pooling_mode_max_tokens"),
    (Pooling::Mean, "mean", "pooling_mode_mean_tokens"),
    (Pooling::MeanSqrtLen, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"),
    (Pooling::WeightedMean, "weightedmean", "pooling_mode_weightedmean_tokens"),
    (Pooling::LastToken, "lasttoken", "pooling_mode_lasttoken"),
];

/// A Transformer's settings are in the first `sentence_NAME_config.json` that holds any.
const TRANSFORMER_FILES: [&str; 7] = ["bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet"];

/// These arguments choose how the library loads a model, and not what it computes.
const HARMLESS_MODEL_ARGUMENTS: [&str; 8] = [
    "add_pooling_layer",
    "attn_implementation",
    "device_map",
    "dtype",
    "low_cpu_mem_usage",
    "torch_dtype",
    "trust_remote_code",
    "use_safetensors",
];

/// The class that saved the folder.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum SavedAs {
    /// A plain transformers model, with no modules.json.
    #[default]
    Transformers,
    SentenceTransformer,
    CrossEncoder,
}

/// A module after the pooling. Its weights are in its `folder`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Module {
    Dense { folder: String, inputs: usize, outputs: usize, has_bias: bool, activation: Activation },
    LayerNorm { folder: String },
    Normalize,
}

/// A reranker's score is a language model's logit for one next token, less that for another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LogitScore {
    pub(crate) true_id: u32,
    pub(crate) false_id: Option<u32>,
}

/// What the Transformer module passes on.
#[derive(Clone, Copy)]
enum TransformerOutput {
    Rows,
    Scores,
    NextTokenLogits,
}

/// The default is that of a plain transformers model, which has nothing round it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Recipe {
    pub(crate) saved_as: SavedAs,
    /// Where the transformer's files are, or empty.
    pub(crate) subfolder: String,
    /// Whether a PEFT adapter is there, which the libraries would apply to the weights.
    pub(crate) has_adapter: bool,
    /// Replaces the tokenizer's limit.
    pub(crate) max_tokens: Option<usize>,
    pub(crate) lower_case: bool,
    /// Whether texts become messages, which the chat template lays out.
    pub(crate) uses_chat_template: bool,
    /// These replace settings of tokenizer_config.json.
    pub(crate) tokenizer_arguments: Map<String, Value>,
    /// These replace settings of config.json.
    pub(crate) config_arguments: Map<String, Value>,
    /// There is none for a plain model, or for a CrossEncoder that uses the transformer's own head.
    pub(crate) pooling: Vec<Pooling>,
    pub(crate) skips_prompt_in_pooling: bool,
    pub(crate) modules: Vec<Module>,
    pub(crate) logit_score: Option<LogitScore>,
    pub(crate) prompts: BTreeMap<String, String>,
    /// The text of the default prompt, which is not empty.
    pub(crate) default_prompt: Option<String>,
    /// A vector is cut to this many values after the last module.
    pub(crate) dimensions: Option<usize>,
    /// A CrossEncoder's activation.
    pub(crate) scoring: Option<Scoring>,
}

/// An entry of modules.json.
#[derive(Deserialize)]
struct Entry {
    #[serde(rename = "type")]
    class: String,
    path: String,
}

impl Entry {
    /// The name of a class of the library's own, whose Python module differs between versions.
    fn kind(&self) -> Option<&str> {
        self.class.strip_prefix("sentence_transformers.")?.rsplit('.').next()
    }
}

impl Recipe {
    pub(crate) fn read(files: &Files) -> Result<Self> {
        let mut recipe = Self::default();
        if let Some(entries) = files.read_json::<Vec<Entry>>("modules.json")? {
            recipe.read_model_settings(files)?;
            recipe.read_modules(files, &entries)?;
        } else if files.has("1_Pooling/config.json")? {
            bail!(
                NotFound,
                "{} has 1_Pooling but no modules.json, which lists the steps that make its vectors: restore that file",
                files.name()
            );
        }
        recipe.has_adapter = files.has(&file_in(files, &recipe.subfolder, "adapter_config.json")?)?;
        Ok(recipe)
    }

    fn read_model_settings(&mut self, files: &Files) -> Result<()> {
        let settings = Settings::read(files, "", "config_sentence_transformers.json")?;
        match settings.get::<String>("model_type")?.as_deref() {
            None | Some("SentenceTransformer") => {
                self.saved_as = SavedAs::SentenceTransformer;
                // The library knows these two names for every embedding model.
                self.prompts = ["query", "document"].map(|name| (name.into(), String::new())).into();
                self.dimensions = settings.get("truncate_dim")?;
                if self.dimensions == Some(0) {
                    return Err(settings.invalid("truncate_dim", "it must be at least 1"));
                }
            }
            Some("CrossEncoder") => {
                self.saved_as = SavedAs::CrossEncoder;
                self.scoring = Scoring::named_in(&settings, "activation_fn")?;
            }
            Some(_) => return Err(settings.unsupported("model_type")),
        }
        let prompts: BTreeMap<String, Option<String>> = settings.get("prompts")?.unwrap_or_default();
        self.prompts.extend(prompts.into_iter().map(|(name, text)| (name, text.unwrap_or_default())));
        if let Some(name) = settings.get::<String>("default_prompt_name")? {
            let Some(text) = self.prompts.get(&name) else {
                return Err(settings.invalid("default_prompt_name", format_args!("there is no prompt {name:?}")));
            };
            self.default_prompt = (!text.is_empty()).then(|| text.clone());
        }
        Ok(())
    }

    fn read_modules(&mut self, files: &Files, entries: &[Entry]) -> Result<()> {
        let listing = format!("{}/modules.json", files.name());
        let entries: Vec<&Entry> = entries.iter().filter(|entry| entry.kind() != Some("Dropout")).collect();
        for (place, entry) in entries.iter().enumerate() {
            let folder = file_in(files, &entry.path, "")?;
            let gives_scores = self.saved_as == SavedAs::CrossEncoder && place + 1 == entries.len();
            match (place, entry.kind()) {
                (0, Some("Transformer")) => {
                    let output = match entries.get(1) {
                        Some(next) if next.kind() == Some("LogitScore") => TransformerOutput::NextTokenLogits,
                        _ if gives_scores => TransformerOutput::Scores,
                        _ => TransformerOutput::Rows,
                    };
                    self.read_transformer(files, folder, output)?;
                }
                (1, Some("LogitScore")) if gives_scores => self.logit_score = Some(read_logit_score(files, &folder)?),
                (1, Some("Pooling")) => self.read_pooling(files, &folder)?,
                (2.., Some("Dense")) => self.modules.push(read_dense(files, folder, gives_scores)?),
                (2.., Some("LayerNorm")) => self.modules.push(Module::LayerNorm { folder }),
                (2.., Some("Normalize")) => {
                    let settings = Settings::read(files, &folder, "config.json")?;
                    check_features(&settings, &[], gives_scores)?;
                    self.modules.push(Module::Normalize);
                }
                _ => return Err(unsupported(format_args!("{listing} has {:?} as module {place}", entry.class))),
            }
        }
        if entries.is_empty() {
            bail!(InvalidArgument, "{listing} lists no modules");
        }
        Ok(())
    }

    fn read_transformer(&mut self, files: &Files, folder: String, output: TransformerOutput) -> Result<()> {
        self.subfolder = folder;
        for name in TRANSFORMER_FILES {
            let settings = Settings::read(files, &self.subfolder, &format!("sentence_{name}_config.json"))?;
            if !settings.values.is_empty() {
                return self.follow_transformer(&settings, output);
            }
        }
        Ok(())
    }

    fn follow_transformer(&mut self, settings: &Settings, output: TransformerOutput) -> Result<()> {
        let (task, output, feature) = match output {
            TransformerOutput::Rows => ("feature-extraction", "last_hidden_state", "token_embeddings"),
            TransformerOutput::Scores => ("sequence-classification", "logits", "scores"),
            TransformerOutput::NextTokenLogits => ("text-generation", "logits", "causal_logits"),
        };
        settings.expect("transformer_task", task)?;
        let text = json!({"method": "forward", "method_output_name": output});
        let message = json!({"method": "forward", "method_output_name": output, "format": "flat"});
        self.uses_chat_template =
            settings.values.get("modality_config") == Some(&json!({"text": text, "message": message}));
        if !self.uses_chat_template {
            settings.expect("modality_config", json!({"text": text}))?;
        }
        settings.expect("module_output_name", feature)?;
        settings.allow_only(&[
            "transformer_task",
            "modality_config",
            "module_output_name",
            "max_seq_length",
            "do_lower_case",
            "unpad_inputs",
            "backend",
            "model_args",
            "model_kwargs",
            "tokenizer_args",
            "processor_kwargs",
            "config_args",
            "config_kwargs",
        ])?;

        // Where a file has both names, the library takes the older.
        let arguments =
            |older, newer| settings.section(if settings.values.contains_key(older) { older } else { newer });
        arguments("model_args", "model_kwargs")?.allow_only(&HARMLESS_MODEL_ARGUMENTS)?;
        let tokenizer = arguments("tokenizer_args", "processor_kwargs")?;
        // "No limit" is written as 10 to the power of 30, which is no `usize`.
        let limit: Option<f64> = tokenizer.get("model_max_length")?.or(settings.get("max_seq_length")?);
        self.max_tokens = limit.map(|limit| limit as usize);
        self.lower_case = settings.get("do_lower_case")?.unwrap_or(false);
        self.tokenizer_arguments = tokenizer.values;
        self.config_arguments = arguments("config_args", "config_kwargs")?.values;
        Ok(())
    }

    fn read_pooling(&mut self, files: &Files, folder: &str) -> Result<()> {
        let settings = Settings::read_required(files, folder, "config.json")?;
        let mut known = vec!["pooling_mode", "include_prompt", "embedding_dimension", "word_embedding_dimension"];
        known.extend(POOLINGS.map(|(_, _, flag)| flag));
        settings.allow_only(&known)?;
        self.skips_prompt_in_pooling = settings.get("include_prompt")? == Some(false);

        let names: Vec<String> = match settings.values.get("pooling_mode") {
            Some(Value::String(name)) => vec![name.clone()],
            _ => settings.get("pooling_mode")?.unwrap_or_default(),
        };
        for name in &names {
            let Some(&(pooling, ..)) = POOLINGS.iter().find(|(_, known, _)| known == name) else {
                return Err(settings.unsupported("pooling_mode"));
            };
            self.pooling.push(pooling);
        }
        if names.is_empty() {
            for (pooling, _, flag) in POOLINGS {
                if settings.get(flag)? == Some(true) {
                    self.pooling.push(pooling);
                }
            }
        }
        if self.pooling.is_empty() {
            self.pooling.push(Pooling::Mean);
        }
        Ok(())
    }
}

fn read_logit_score(files: &Files, folder: &str) -> Result<LogitScore> {
    let settings = Settings::read_required(files, folder, "config.json")?;
    settings.expect("module_input_name", "causal_logits")?;
    settings.allow_only(&["true_token_id", "false_token_id", "module_input_name"])?;
    Ok(LogitScore { true_id: settings.require("true_token_id")?, false_id: settings.get("false_token_id")? })
}

fn read_dense(files: &Files, folder: String, gives_scores: bool) -> Result<Module> {
    let settings = Settings::read_required(files, &folder, "config.json")?;
    check_features(&settings, &["in_features", "out_features", "bias", "activation_function"], gives_scores)?;
    let activation = match settings.get::<String>("activation_function")? {
        Some(class) => activation_of_class(&class).ok_or_else(|| settings.unsupported("activation_function"))?,
        None => Activation::Tanh,
    };
    Ok(Module::Dense {
        folder,
        inputs: settings.require("in_features")?,
        outputs: settings.require("out_features")?,
        has_bias: settings.get("bias")?.unwrap_or(true),
        activation,
    })
}

/// Checks that a module works on a text's vector, and has no settings but its `own`.
fn check_features(settings: &Settings, own: &[&str], gives_scores: bool) -> Result<()> {
    settings.expect("module_input_name", "sentence_embedding")?;
    settings.expect("module_output_name", if gives_scores { "scores" } else { "sentence_embedding" })?;
    settings.allow_only(&[own, &["module_input_name", "module_output_name"]].concat())
}
