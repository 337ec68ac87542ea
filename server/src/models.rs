//! The models being served, and which of them a request gets.

use crate::error::{Fault, Result};
use crate::options::ModelOptions;
use cushare::{Encoder, Task};
use std::error::Error;

#[derive(Debug)]
pub(crate) struct Model {
    pub(crate) name: String,
    pub(crate) encoder: Encoder,
    pub(crate) labels: Vec<String>,
}

/// There is at least one.
#[derive(Debug)]
pub(crate) struct Models(Vec<Model>);

/// What a route does with a model.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    Embed,
    Rerank,
    Classify,
    Any,
}

impl Use {
    fn verb(self) -> &'static str {
        match self {
            Self::Embed => "embed",
            Self::Rerank => "rerank",
            Self::Classify => "classify",
            Self::Any => "do this",
        }
    }
}

impl Model {
    fn load(options: &ModelOptions) -> Result<Self, Box<dyn Error>> {
        let ModelOptions { source, name, encoder } = options;
        let encoder = Encoder::with_options(source, None, encoder.clone())?;
        if encoder.task() == Task::ClassifyTokens {
            return Err(format!("the model {source:?} classifies tokens, which no route does: use an Encoder").into());
        }
        log::info!("loaded {name:?}, in {}, for up to {} tokens", encoder.precision(), encoder.max_tokens());
        Ok(Self { name: name.clone(), labels: encoder.labels(), encoder })
    }

    fn is_made_for(&self, wanted: Use) -> bool {
        match wanted {
            Use::Embed => self.encoder.task() == Task::Embed,
            Use::Rerank => self.encoder.task() == Task::Rerank && self.can(wanted),
            Use::Classify => self.encoder.task() == Task::Classify,
            Use::Any => true,
        }
    }

    fn can(&self, wanted: Use) -> bool {
        match wanted {
            Use::Embed => self.labels.is_empty(),
            Use::Rerank => self.labels.len() == 1,
            Use::Classify => !self.labels.is_empty(),
            Use::Any => true,
        }
    }
}

impl Models {
    pub(crate) fn load(options: &[ModelOptions]) -> Result<Self, Box<dyn Error>> {
        options.iter().map(Model::load).collect::<Result<_, _>>().map(Self)
    }

    pub(crate) fn all(&self) -> &[Model] {
        &self.0
    }

    /// The model with this name. With no name, it is the first that is made for the use, or else the first that can.
    pub(crate) fn choose(&self, name: Option<&str>, wanted: Use) -> Result<&Model> {
        let verb = wanted.verb();
        let Some(name) = name.filter(|name| !name.is_empty()) else {
            let made_for_it = self.0.iter().find(|model| model.is_made_for(wanted));
            return made_for_it.or_else(|| self.0.iter().find(|model| model.can(wanted))).ok_or_else(|| {
                Fault::NoModel
                    .because(format!("this server has no model that can {verb}: start it with one more --model"))
            });
        };
        match self.0.iter().find(|model| model.name == name) {
            Some(model) if model.can(wanted) => Ok(model),
            Some(_) => Err(Fault::BadRequest.because(format!("the model {name:?} cannot {verb}")).in_field("model")),
            None => {
                let names: Vec<_> = self.0.iter().map(|model| &model.name).collect();
                Err(Fault::NoModel
                    .because(format!("this server has no such model: choose from {names:?}"))
                    .in_field("model"))
            }
        }
    }

    pub(crate) fn close(&self) {
        for model in &self.0 {
            model.encoder.close();
        }
    }
}
