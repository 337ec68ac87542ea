//! A model's folder for `cushare.transformers`, where another library runs the transformer, whatever its family.

#![allow(missing_docs, reason = "it is public only as a part of `ffi`")]

use super::recipe::{Module, POOLINGS, Recipe, SavedAs};
use super::settings::{Settings, TRY_PYTHON, file_in, unsupported};
use super::weights::Weights;
use crate::encoder::hub::Files;
use crate::encoder::network::{Activation, Pooling};
use crate::error::{CudaError, Result, bail};
use camino::Utf8PathBuf;
use serde::de::IgnoredAny;

pub struct ModelFolder {
    files: Files,
    recipe: Recipe,
}

/// What sentence-transformers does round the transformer.
pub struct FolderRecipe {
    /// Whether the folder has a modules.json. A plain transformers model has none.
    pub has_modules: bool,
    pub max_tokens: Option<usize>,
    pub lower_case: bool,
    /// The library's names of the poolings, whose results are joined.
    pub pooling: Vec<&'static str>,
    pub steps: Vec<FolderStep>,
    /// A vector is cut to this many values after the last step.
    pub dimensions: Option<usize>,
}

pub enum FolderStep {
    /// `activation` is the name of a class in `torch.nn`.
    Dense {
        folder: String,
        activation: &'static str,
    },
    Normalize,
}

pub struct DenseWeights {
    /// A row for each output.
    pub weight: Vec<f32>,
    pub bias: Option<Vec<f32>>,
    pub outputs: usize,
}

impl ModelFolder {
    pub fn open(model: &str, revision: Option<&str>) -> Result<Self> {
        let files = Files::open(model, revision)?;
        let recipe = Recipe::read(&files).map_err(without_advice_to_use_python)?;
        Ok(Self { files, recipe })
    }

    /// Refuses what a model that is given token ids, and run by transformers, would not follow.
    pub fn recipe(&self) -> Result<FolderRecipe> {
        self.refuse_unsupported().map_err(without_advice_to_use_python)?;
        let mut steps = Vec::new();
        for module in &self.recipe.modules {
            steps.push(match module {
                Module::Normalize => FolderStep::Normalize,
                Module::Dense { folder, activation, .. } => {
                    FolderStep::Dense { folder: folder.clone(), activation: torch_class(*activation)? }
                }
                Module::LayerNorm { .. } => {
                    bail!(
                        InvalidArgument,
                        "{}/modules.json lists a LayerNorm, which is not supported",
                        self.files.name()
                    )
                }
            });
        }
        Ok(FolderRecipe {
            has_modules: self.recipe.saved_as != SavedAs::Transformers,
            max_tokens: self.max_tokens()?,
            lower_case: self.recipe.lower_case,
            pooling: self.recipe.pooling.iter().copied().map(pooling_name).collect(),
            steps,
            dimensions: self.recipe.dimensions,
        })
    }

    fn refuse_unsupported(&self) -> Result<()> {
        let Self { files, recipe } = self;
        let model = files.name();
        if recipe.has_adapter {
            bail!(
                InvalidArgument,
                "{model} has an adapter (adapter_config.json), which would not be applied: load the model with PEFT, \
                 and pass or save what its `merge_and_unload()` gives"
            );
        }
        if recipe.logit_score.is_some() {
            bail!(InvalidArgument, "{model}/modules.json lists a LogitScore, which is not supported: use an `Encoder`");
        }
        if recipe.uses_chat_template {
            bail!(
                InvalidArgument,
                "the `modality_config` of {model} puts each text in a chat template, which token ids cannot show: use \
                 an `Encoder`, or the model's own library"
            );
        }
        if let Some(prompt) = &recipe.default_prompt {
            bail!(
                InvalidArgument,
                "`default_prompt_name` in {model}/config_sentence_transformers.json puts {prompt:?} before each text, \
                 which token ids cannot show: set it to null, and add the prompt to your texts"
            );
        }
        if recipe.skips_prompt_in_pooling {
            bail!(
                InvalidArgument,
                "the model's Pooling sets `include_prompt` to false, but token ids do not show where a prompt is"
            );
        }
        if recipe.saved_as == SavedAs::CrossEncoder && !recipe.pooling.is_empty() {
            return Err(unsupported(format_args!("{model}/modules.json lists a CrossEncoder with a Pooling")));
        }
        // The limit is followed, and a folder's code is never run.
        let is_unfollowed = |name: &&String| !["model_max_length", "trust_remote_code"].contains(&name.as_str());
        let sections = [("tokenizer_args", &recipe.tokenizer_arguments), ("config_args", &recipe.config_arguments)];
        for (section, arguments) in sections {
            if let Some(name) = arguments.keys().find(is_unfollowed) {
                return Err(unsupported(format_args!("the model's Transformer has {name:?} in its `{section}`")));
            }
        }
        Ok(())
    }

    fn max_tokens(&self) -> Result<Option<usize>> {
        if self.recipe.max_tokens.is_some() {
            return Ok(self.recipe.max_tokens);
        }
        let settings = Settings::read(&self.files, &self.recipe.subfolder, "tokenizer_config.json")?;
        // "No limit" is written as 10 to the power of 30, which is no `usize`.
        let limit: Option<f64> = settings.get("model_max_length")?.or(settings.get("max_len")?);
        Ok(limit.map(|limit| limit as usize))
    }

    /// The weights of the Dense step in `folder`.
    pub fn dense_weights(&self, folder: &str) -> Result<DenseWeights> {
        for module in &self.recipe.modules {
            if let &Module::Dense { folder: ref its_folder, inputs, outputs, has_bias, .. } = module
                && its_folder == folder
            {
                let linear = Weights::open(&self.files, folder)?.linear("linear", inputs, outputs, has_bias)?;
                let bias = linear.bias.map(|bias| bias.read()).transpose()?;
                return Ok(DenseWeights { weight: linear.weight.read()?, bias, outputs });
            }
        }
        bail!(NotFound, "{} has no Dense in {folder:?}", self.files.name())
    }

    /// The folder on the disk that has those of the transformer's files that have been fetched.
    pub fn transformer_path(&self) -> Utf8PathBuf {
        self.files.folder().join(&self.recipe.subfolder)
    }

    /// Puts one of the transformer's small files on the disk, and returns whether the model has it.
    pub fn fetch(&self, name: &str) -> Result<bool> {
        let file = file_in(&self.files, &self.recipe.subfolder, name)?;
        if name.ends_with(".txt") {
            // Any text would pass for a list of words, so a Git LFS pointer must be looked for.
            return Ok(self.files.read_text(&file)?.is_some());
        }
        Ok(self.files.find(&file)?.is_some())
    }

    /// Puts the transformer's weights on the disk, checks that their files are whole, and returns the first's name.
    pub fn fetch_weights(&self, name: Option<&str>) -> Result<String> {
        let Self { files, recipe } = self;
        let weights = match name {
            Some(name) => Weights::open_named(files, &recipe.subfolder, name)?,
            None => Weights::open(files, &recipe.subfolder)?,
        };
        Ok(weights.path.rsplit('/').next().unwrap_or_default().to_owned())
    }

    /// Fails, and says why, if one of the transformer's files is not JSON.
    pub fn check_json(&self, name: &str) -> Result<()> {
        self.files.read_json::<IgnoredAny>(&file_in(&self.files, &self.recipe.subfolder, name)?).map(drop)
    }
}

fn without_advice_to_use_python(error: CudaError) -> CudaError {
    match error {
        CudaError::InvalidArgument(message) => CudaError::InvalidArgument(message.replace(TRY_PYTHON, "")),
        other => other,
    }
}

fn pooling_name(pooling: Pooling) -> &'static str {
    POOLINGS.iter().find(|(known, ..)| *known == pooling).expect("a recipe's poolings come from this list").1
}

fn torch_class(activation: Activation) -> Result<&'static str> {
    Ok(match activation {
        Activation::Identity => "Identity",
        Activation::Gelu => "GELU",
        Activation::Relu => "ReLU",
        Activation::Silu => "SiLU",
        Activation::Tanh => "Tanh",
        Activation::Sigmoid => "Sigmoid",
        Activation::GeluTanh => bail!(Internal, "a Dense has an activation that no class of PyTorch names"),
    })
}
