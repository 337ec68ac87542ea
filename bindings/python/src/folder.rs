//! The encoder's reader of models' folders, for cushare/_models.

use cushare::ffi::{DenseWeights, FolderStep};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyDict};

use crate::convert::Given;
use crate::gil;

type Floats<'py> = Bound<'py, PyByteArray>;

fn floats<'py>(py: Python<'py>, values: &[f32]) -> Floats<'py> {
    PyByteArray::new(py, &values.iter().flat_map(|value| value.to_ne_bytes()).collect::<Vec<_>>())
}

fn step_to_dict<'py>(py: Python<'py>, step: &FolderStep) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    match step {
        FolderStep::Normalize => dict.set_item("kind", "Normalize")?,
        FolderStep::Dense { folder, activation } => {
            dict.set_item("kind", "Dense")?;
            dict.set_item("folder", folder)?;
            dict.set_item("activation", activation)?;
        }
    }
    Ok(dict)
}

#[pyclass(frozen, name = "_ModelFolder", module = "cushare._native")]
struct ModelFolder(cushare::ffi::ModelFolder);

#[pymethods]
impl ModelFolder {
    #[new]
    fn new(py: Python<'_>, model: Given, revision: Given) -> PyResult<Self> {
        let model: String = model.read("`model`")?;
        let revision: Option<String> = revision.read("`revision`")?;
        gil::release(py, || cushare::ffi::ModelFolder::open(&model, revision.as_deref())).map(Self)
    }

    fn recipe<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let recipe = gil::release(py, || self.0.recipe())?;
        let steps = recipe.steps.iter().map(|step| step_to_dict(py, step)).collect::<PyResult<Vec<_>>>()?;
        let dict = PyDict::new(py);
        dict.set_item("has_modules", recipe.has_modules)?;
        dict.set_item("max_tokens", recipe.max_tokens)?;
        dict.set_item("lower_case", recipe.lower_case)?;
        dict.set_item("pooling", recipe.pooling)?;
        dict.set_item("steps", steps)?;
        dict.set_item("dimensions", recipe.dimensions)?;
        Ok(dict)
    }

    /// The weight and the bias as float32, and the number of outputs.
    fn dense_weights<'py>(&self, py: Python<'py>, folder: &str) -> PyResult<(Floats<'py>, Option<Floats<'py>>, usize)> {
        let DenseWeights { weight, bias, outputs } = gil::release(py, || self.0.dense_weights(folder))?;
        Ok((floats(py, &weight), bias.map(|bias| floats(py, &bias)), outputs))
    }

    fn transformer_path(&self) -> String {
        self.0.transformer_path().into_string()
    }

    fn fetch(&self, py: Python<'_>, name: &str) -> PyResult<bool> {
        gil::release(py, || self.0.fetch(name))
    }

    fn fetch_weights(&self, py: Python<'_>, name: Given) -> PyResult<String> {
        let name: Option<String> = name.read("`transformers_weights` in config.json")?;
        gil::release(py, || self.0.fetch_weights(name.as_deref()))
    }

    fn check_json(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        gil::release(py, || self.0.check_json(name))
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.setattr("_ModelFolder", module.py().get_type::<ModelFolder>())
}
