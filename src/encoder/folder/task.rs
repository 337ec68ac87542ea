//! Decides what a model is for, and checks the user's options against that.

use super::config::Config;
use super::recipe::{Recipe, SavedAs};
use super::scoring::Scoring;
use crate::encoder::options::{EncoderOptions, Task};
use crate::encoder::text::Chat;
use crate::error::{Result, bail};

/// The endings of the names of classes that have no head, or only one that served for training.
const BARE_CLASSES: [&str; 3] = ["Model", "ForMaskedLM", "ForPreTraining"];

const CHOICES: &str = r#""embed", "rerank", "classify" or "classify_tokens""#;

/// The task, if the user or the folder's settings tell it. If not, the weights must.
pub(super) fn stated_task(
    options: &EncoderOptions,
    recipe: &Recipe,
    config: &Config,
    chat: Option<&Chat>,
) -> Result<Option<Task>> {
    if options.task.is_some() {
        return Ok(options.task);
    }
    match recipe.saved_as {
        SavedAs::SentenceTransformer => return Ok(Some(Task::Embed)),
        SavedAs::CrossEncoder => return Ok(Some(Task::Rerank)),
        SavedAs::Transformers => {}
    }
    let Some(class) = config.architectures.first() else { return Ok(None) };
    if config.is_language_model() {
        return Ok(Some(if chat.is_some_and(Chat::takes_pairs) { Task::Rerank } else { Task::Embed }));
    }
    if class.ends_with("ForTokenClassification") {
        return Ok(Some(Task::ClassifyTokens));
    }
    if is_text_classifier(config) || BARE_CLASSES.iter().any(|ending| class.ends_with(ending)) {
        return Ok(None);
    }
    bail!(
        InvalidArgument,
        "{} names the class {class:?}, whose head is not supported: set `task` to \"embed\" to use the model without \
         it, or else try `cushare.transformers` in Python or the model's own library",
        config.settings.path
    )
}

/// The task of a plain transformers model. Some rerankers have a head though their class is the bare encoder's.
pub(super) fn task_of_head(config: &Config, head_outputs: Option<usize>) -> Result<Task> {
    let is_cross_encoder = Scoring::saved_in_config(&config.settings)?.is_some();
    Ok(match head_outputs {
        Some(1) => Task::Rerank,
        Some(_) if is_cross_encoder => Task::Rerank,
        _ if is_text_classifier(config) => Task::Classify,
        None => Task::Embed,
        Some(outputs) => bail!(
            InvalidArgument,
            "{} does not say what the model's head of {outputs} outputs is for: set `task` to {CHOICES}",
            config.settings.path
        ),
    })
}

pub(super) fn is_text_classifier(config: &Config) -> bool {
    config.architectures.iter().any(|class| class.ends_with("ForSequenceClassification"))
}

pub(super) fn check_options(options: &EncoderOptions, task: Task, model: &str) -> Result<()> {
    if task == Task::Embed {
        return Ok(());
    }
    for (option, is_set) in [("pooling", options.pooling.is_some()), ("normalize", options.normalize.is_some())] {
        if is_set {
            bail!(
                InvalidArgument,
                "`{option}` is only for embedding, but {model} gives scores: leave it out, or set `task` to \"embed\""
            );
        }
    }
    Ok(())
}
