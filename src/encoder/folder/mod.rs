//! A model's files to a description: its network, tokenizer, prompts, pooling and head.
//!
//! It follows sentence-transformers 6 and transformers 5. What it cannot follow is refused by name, since to ignore it
//! would give wrong answers in silence. The small files are read first, so most refusals come before any download of
//! weights. No code from a folder is ever run.

#[cfg(feature = "ffi")]
pub(crate) mod any_family;
mod config;
mod design;
mod family;
mod limits;
mod names;
pub(crate) mod recipe;
mod rotation;
mod scoring;
mod settings;
mod steps;
mod task;
mod transformer;
mod weights;

pub(crate) use scoring::Scoring;

use super::hub::Files;
use super::network::{Network, Pooling, Step, Window};
use super::options::{EncoderOptions, Task};
use super::tensor::FloatType;
use super::text::{Chat, Tokenizer, TokenizerSettings};
use crate::base::threads;
use crate::error::{Result, bail};
use config::Config;
use design::TokenTypes;
use recipe::{LogitScore, Recipe, SavedAs};
use settings::unsupported;
use std::collections::BTreeMap;
use transformer::Transformer;

pub(super) struct Description {
    pub(super) task: Task,
    pub(super) network: Network,
    pub(super) tokenizer: Tokenizer,
    pub(super) max_tokens: usize,
    pub(super) prompts: BTreeMap<String, String>,
    /// The text of the prompt for a call that names none.
    pub(super) default_prompt: Option<String>,
    /// Whether the pooling takes in a prompt's tokens, and the special tokens before them.
    pub(super) pools_prompt: bool,
    /// The name of each logit. An embedding model has none.
    pub(super) labels: Vec<String>,
    pub(super) scoring: Scoring,
    /// The folder's `truncate_dim`, if that is less than the network gives. It cuts after the last step, so a vector is
    /// not normalised again.
    pub(super) dimensions: Option<usize>,
    pub(super) bfloat16: Bfloat16,
}

/// How a model stands to bfloat16.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Bfloat16 {
    Foreign,
    /// Its weights are stored in it.
    Published,
    /// It was trained in it, and overflows float16.
    Needed,
}

pub(super) fn describe(files: &Files, options: &EncoderOptions) -> Result<Description> {
    let model = files.name();
    let recipe = read_recipe(files, options)?;
    let config = Config::read(files, &recipe)?;
    let tokenizer_settings = TokenizerSettings {
        model_type: config.model_type.clone(),
        tokenizer_class: config.settings.get("tokenizer_class")?,
        lower_case: recipe.lower_case,
        ignores_token_types: config.design.token_types != TokenTypes::Table,
        arguments: recipe.tokenizer_arguments.clone(),
        subfolder: recipe.subfolder.clone(),
    };
    let chat = read_chat(files, &recipe, &config, &tokenizer_settings)?;
    let stated_task = task::stated_task(options, &recipe, &config, chat.as_ref())?;
    if let Some(task) = stated_task {
        task::check_options(options, task, model)?;
    }

    let (transformer, mut tokenizer) = threads::both(
        || Transformer::open(files, &recipe.subfolder, &config),
        || Tokenizer::open(files, &tokenizer_settings),
    )?;
    let task = match stated_task {
        Some(task) => task,
        None => task::task_of_head(&config, transformer.head_outputs()?)?,
    };
    task::check_options(options, task, model)?;
    let mut network = transformer.network()?;
    if task == Task::Embed || !recipe.pooling.is_empty() {
        network.pooling = pooling(options, &recipe, &config);
        steps::add_modules(&mut network, files, &recipe)?;
    } else {
        (network.pooling, network.steps) = read_head(model, task, &recipe, &config, &transformer, &mut tokenizer)?;
    }

    // The pipelines of transformers, which classifiers follow, use no template.
    let chat = chat.filter(|_| matches!(task, Task::Embed | Task::Rerank));
    let pools_prompt = chat.is_some() || !recipe.skips_prompt_in_pooling;
    if let Some(chat) = chat {
        chat.check(task == Task::Rerank)?;
        tokenizer.use_chat(chat);
    }

    limits::check_tables(model, &network.embeddings, &tokenizer, task)?;
    let special_tokens = tokenizer.special_tokens(task == Task::Rerank);
    let (positions, folders_limit) =
        limits::positions_and_folders_limit(&network.embeddings, &config.design.positions, &recipe, &tokenizer);
    let max_tokens = limits::max_tokens(model, positions, special_tokens, options.max_tokens, folders_limit)?;

    let mut dimensions = None;
    if task == Task::Embed {
        dimensions = steps::finish_vectors(&mut network, &recipe, options.normalize);
    }
    let (labels, scoring) = labels_and_scoring(task, &recipe, &config, network.output_width())?;
    Ok(Description {
        task,
        bfloat16: match network.layers[0].up.weight.float_type() {
            _ if config.design.needs_bfloat16 => Bfloat16::Needed,
            FloatType::Bfloat16 => Bfloat16::Published,
            _ => Bfloat16::Foreign,
        },
        network,
        tokenizer,
        max_tokens,
        prompts: recipe.prompts,
        default_prompt: recipe.default_prompt,
        pools_prompt,
        labels,
        scoring,
        dimensions,
    })
}

fn read_recipe(files: &Files, options: &EncoderOptions) -> Result<Recipe> {
    let model = files.name();
    let recipe = Recipe::read(files)?;
    if recipe.has_adapter {
        bail!(
            InvalidArgument,
            "{model} has an adapter (adapter_config.json), which is not supported: save the model after PEFT's \
             `merge_and_unload()`, or pass that merged model to `cushare.transformers` in Python"
        );
    }
    match (recipe.saved_as, options.task) {
        (SavedAs::SentenceTransformer, None | Some(Task::Embed)) => {
            if recipe.pooling.is_empty() && options.pooling.is_none() {
                bail!(InvalidArgument, "{model}/modules.json lists no Pooling: set `pooling`, or another `task`");
            }
            Ok(recipe)
        }
        (SavedAs::CrossEncoder, None | Some(Task::Rerank)) => Ok(recipe),
        // As in the libraries, modules that were saved for one task play no part in another.
        _ => Ok(Recipe { subfolder: recipe.subfolder, ..Recipe::default() }),
    }
}

/// The chat template, if sentence-transformers would use it: where the modules say so, or for a decoder that has none.
fn read_chat(files: &Files, recipe: &Recipe, config: &Config, settings: &TokenizerSettings) -> Result<Option<Chat>> {
    let is_plain_decoder = recipe.saved_as == SavedAs::Transformers && config.family.is_decoder();
    if !recipe.uses_chat_template && !is_plain_decoder {
        return Ok(None);
    }
    let chat = Chat::read(files, settings)?;
    if chat.is_none() && recipe.uses_chat_template {
        bail!(NotFound, "{} has no chat_template.jinja, which its `modality_config` needs", files.name());
    }
    Ok(chat)
}

fn pooling(options: &EncoderOptions, recipe: &Recipe, config: &Config) -> Vec<Pooling> {
    let sees_both_ways = config.settings.values.get("is_causal") == Some(&false.into());
    match options.pooling {
        Some(pooling) => vec![pooling],
        None if !recipe.pooling.is_empty() => recipe.pooling.clone(),
        None if config.is_language_model() && !sees_both_ways => vec![Pooling::LastToken],
        None => vec![Pooling::Mean],
    }
}

/// The pooling and the steps of a model whose own head gives its scores.
fn read_head(
    model: &str,
    task: Task,
    recipe: &Recipe,
    config: &Config,
    transformer: &Transformer,
    tokenizer: &mut Tokenizer,
) -> Result<(Vec<Pooling>, Vec<Step>)> {
    if task == Task::Rerank && (recipe.logit_score.is_some() || config.is_language_model()) {
        let score = match (recipe.logit_score, tokenizer.id_of("yes"), tokenizer.id_of("no")) {
            (Some(score), ..) => score,
            (None, Some(yes), Some(no)) => LogitScore { true_id: yes, false_id: Some(no) },
            _ => {
                bail!(InvalidArgument, "{model} cannot rerank: its tokenizer lacks `yes` or `no`, which give the score")
            }
        };
        return Ok((vec![Pooling::LastToken], vec![transformer.logit_score(score)?]));
    }
    if transformer.head_outputs()?.is_none() {
        bail!(
            InvalidArgument,
            "the weights of {model} have no classifier to give scores: its `task` can only be \"embed\""
        );
    }
    if task == Task::ClassifyTokens {
        return Ok((Vec::new(), transformer.token_head()?));
    }

    let (pooling, steps) = transformer.text_head()?;
    // A decoder's head reads the last token that is not padding. Under a causal mask, those after it play no part.
    if pooling == Pooling::LastToken
        && let Some(padding_id) = config.settings.get("pad_token_id")?
    {
        if config.design.window != Window::CAUSAL {
            let path = &config.settings.path;
            return Err(unsupported(format_args!("{path} describes a decoder's classifier with no causal mask")));
        }
        tokenizer.drop_at_end(padding_id);
    }
    Ok((vec![pooling], steps))
}

fn labels_and_scoring(task: Task, recipe: &Recipe, config: &Config, outputs: usize) -> Result<(Vec<String>, Scoring)> {
    Ok(match task {
        Task::Embed => (Vec::new(), Scoring::RAW),
        Task::ClassifyTokens => (config.labels(outputs)?, Scoring::RAW),
        Task::Classify => (config.labels(outputs)?, Scoring::of_classifier(&config.settings, outputs)?),
        Task::Rerank => {
            // The labels of a config.json that was saved without the head say nothing about it.
            let has_own_head = task::is_text_classifier(config) && recipe.pooling.is_empty();
            let labels = if has_own_head { config.labels(outputs)? } else { config::numbered_labels(outputs) };
            let saved = match recipe.scoring {
                Some(scoring) => Some(scoring),
                None => Scoring::saved_in_config(&config.settings)?,
            };
            (labels, saved.unwrap_or(Scoring::of_reranker(outputs)))
        }
    })
}
