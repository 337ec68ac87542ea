//! A model's files to a description: its network, tokenizer, prompts, pooling and head.
//!
//! It follows sentence-transformers 6 and transformers 5. What it cannot follow is refused by name, since to ignore it
//! would give wrong answers in silence. The small files are read first, so most refusals come before any download of
//! weights. No code from a folder is ever run.

#[cfg(feature = "ffi")]
pub(crate) mod any_family;
mod config;
mod family;
mod limits;
pub(crate) mod recipe;
mod scoring;
mod settings;
mod steps;
mod task;
mod transformer;
mod weights;

pub(crate) use scoring::Scoring;

use super::hub::Files;
use super::network::{Network, Pooling};
use super::options::{EncoderOptions, Task};
use super::tensor::FloatType;
use super::text::{Tokenizer, TokenizerSettings};
use crate::base::threads;
use crate::error::{Result, bail};
use config::Config;
use recipe::{Recipe, SavedAs};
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
    pub(super) is_published_in_bfloat16: bool,
}

pub(super) fn describe(files: &Files, options: &EncoderOptions) -> Result<Description> {
    let model = files.name();
    let recipe = read_recipe(files, options)?;
    let config = Config::read(files, &recipe)?;
    let stated_task = task::stated_task(options, &recipe, &config)?;
    if let Some(task) = stated_task {
        task::check_options(options, task, model)?;
    }

    let tokenizer_settings = TokenizerSettings {
        model_type: config.model_type.clone(),
        tokenizer_class: config.settings.get("tokenizer_class")?,
        lower_case: recipe.lower_case,
        arguments: recipe.tokenizer_arguments.clone(),
        subfolder: recipe.subfolder.clone(),
    };
    let ((task, mut network), tokenizer) = threads::both(
        || read_network(files, options, &recipe, &config, stated_task),
        || Tokenizer::open(files, &tokenizer_settings),
    )?;

    limits::check_tables(model, &network.embeddings, &tokenizer, task)?;
    let special_tokens = tokenizer.special_tokens(task == Task::Rerank);
    let folders_limit = recipe.max_tokens.or(tokenizer.model_max_length());
    let max_tokens = limits::max_tokens(model, &network.embeddings, special_tokens, options.max_tokens, folders_limit)?;

    let mut dimensions = None;
    if task == Task::Embed {
        dimensions = steps::finish_vectors(&mut network, &recipe, options.normalize);
    }
    let (labels, scoring) = labels_and_scoring(task, &recipe, &config, network.output_width())?;
    Ok(Description {
        task,
        is_published_in_bfloat16: network.layers[0].up.weight.float_type() == FloatType::Bfloat16,
        network,
        tokenizer,
        max_tokens,
        prompts: recipe.prompts,
        default_prompt: recipe.default_prompt,
        pools_prompt: !recipe.skips_prompt_in_pooling,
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

fn read_network(
    files: &Files,
    options: &EncoderOptions,
    recipe: &Recipe,
    config: &Config,
    stated_task: Option<Task>,
) -> Result<(Task, Network)> {
    let model = files.name();
    let transformer = Transformer::open(files, &recipe.subfolder, config)?;
    let mut network = transformer.network()?;
    let task = match stated_task {
        Some(task) => task,
        None => task::task_of_head(config, transformer.head_outputs()?)?,
    };
    task::check_options(options, task, model)?;

    if task == Task::Embed || !recipe.pooling.is_empty() {
        network.pooling = match options.pooling {
            Some(pooling) => vec![pooling],
            None if recipe.pooling.is_empty() => vec![Pooling::Mean],
            None => recipe.pooling.clone(),
        };
        steps::add_modules(&mut network, files, recipe)?;
    } else if transformer.head_outputs()?.is_none() {
        bail!(
            InvalidArgument,
            "the weights of {model} have no classifier to give scores: its `task` can only be \"embed\""
        );
    } else if task == Task::ClassifyTokens {
        network.steps = transformer.token_head()?;
    } else {
        network.pooling = vec![Pooling::Cls];
        network.steps = transformer.text_head()?;
    }
    Ok((task, network))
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
