//! The pooling and the later steps of a model whose modules, and not a head, make its answers.

use super::design::NormKind;
use super::recipe::{Module, Recipe};
use super::weights::Weights;
use crate::encoder::hub::Files;
use crate::encoder::network::{Activation, Linear, Network, Step};
use crate::encoder::tensor::Tensor;
use crate::error::{Result, bail};

/// PyTorch's default, which a LayerNorm module always has.
const MODULE_EPSILON: f32 = 1e-5;

pub(super) fn add_modules(network: &mut Network, files: &Files, recipe: &Recipe) -> Result<()> {
    for module in &recipe.modules {
        let width = network.output_width();
        let step = match module {
            Module::Normalize => Step::Normalize,
            Module::LayerNorm { folder } => Step::Norm(Weights::open(files, folder)?.norm(
                "norm",
                width,
                MODULE_EPSILON,
                NormKind::Layer { has_bias: true },
            )?),
            &Module::Dense { ref folder, inputs, outputs, has_bias, activation } => {
                if inputs != width {
                    let model = files.name();
                    bail!(
                        InvalidArgument,
                        "{model}/{folder}/config.json takes {inputs} values, but the pooling and the modules before it \
                         give {width}"
                    );
                }
                Step::Dense(Weights::open(files, folder)?.linear("linear", inputs, outputs, has_bias)?, activation)
            }
        };
        network.steps.push(step);
    }
    Ok(())
}

/// Follows the option `normalize`, and returns how many values of a vector are kept if that is not all.
pub(super) fn finish_vectors(network: &mut Network, recipe: &Recipe, normalize: Option<bool>) -> Option<usize> {
    let mut dimensions = recipe.dimensions.filter(|&kept| kept < network.output_width());
    if normalize.is_some() {
        while let Some(Step::Normalize) = network.steps.last() {
            network.steps.pop();
        }
    }
    if normalize == Some(true) {
        // It is the vector that the user gets which must have length 1, so here the cut comes first.
        if let Some(kept) = dimensions.take() {
            network.steps.push(keep_first(kept, network.output_width()));
        }
        network.steps.push(Step::Normalize);
    }
    dimensions
}

fn keep_first(kept: usize, width: usize) -> Step {
    let mut values = vec![0.0; kept * width];
    for index in 0..kept {
        values[index * width + index] = 1.0;
    }
    Step::Dense(Linear { weight: Tensor::of(&[kept, width], values), bias: None }, Activation::Identity)
}
