//! A JSON file of settings, whose errors name the file and the setting.

use crate::encoder::hub::Files;
use crate::error::{CudaError, Result, bail};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Map, Value};
use std::{fmt::Display, num::NonZeroUsize};

/// The part of `unsupported`'s advice which is left out for a user of `cushare.transformers`.
pub(super) const TRY_PYTHON: &str = "`cushare.transformers` in Python, or else ";

/// The error for a sound model that asks for something which is not done here.
pub(super) fn unsupported(reason: impl Display) -> CudaError {
    CudaError::InvalidArgument(format!("{reason}, which is not supported: try {TRY_PYTHON}the model's own library"))
}

/// The name of a file in one of the model's folders. The model's own files give both, so neither is trusted.
pub(super) fn file_in(files: &Files, folder: &str, name: &str) -> Result<String> {
    let parts = folder.split('/').chain(name.split('/'));
    let parts: Vec<&str> = parts.filter(|part| !matches!(*part, "" | ".")).collect();
    if folder.starts_with('/') || name.starts_with('/') || parts.contains(&"..") {
        let path = camino::Utf8Path::new(folder).join(name);
        bail!(InvalidArgument, "{} refers to {path:?}, which is outside its folder", files.name());
    }
    Ok(parts.join("/"))
}

#[derive(Clone)]
pub(super) struct Settings {
    /// The file, for messages.
    pub(super) path: String,
    pub(super) values: Map<String, Value>,
}

impl Settings {
    /// A file that the model lacks has no settings.
    pub(super) fn read(files: &Files, folder: &str, name: &str) -> Result<Self> {
        let name = file_in(files, folder, name)?;
        let values = files.read_json(&name)?.unwrap_or_default();
        Ok(Self { path: format!("{}/{name}", files.name()), values })
    }

    /// Reads a file that the model must have.
    pub(super) fn read_required(files: &Files, folder: &str, name: &str) -> Result<Self> {
        let file = file_in(files, folder, name)?;
        if !files.has(&file)? {
            bail!(NotFound, "{} has no {file}: it is not a model, or some of its files are lost", files.name());
        }
        Self::read(files, folder, name)
    }

    /// A setting that is null counts as absent.
    pub(super) fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(value) = self.values.get(name) else { return Ok(None) };
        Option::<T>::deserialize(value).map_err(|error| self.invalid(name, error))
    }

    pub(super) fn require<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| self.invalid(name, "it is missing"))
    }

    /// A count, which cannot be 0.
    pub(super) fn size(&self, name: &str, default: usize) -> Result<usize> {
        Ok(self.get(name)?.map_or(default, NonZeroUsize::get))
    }

    pub(super) fn is_null(&self, name: &str) -> bool {
        self.values.get(name) == Some(&Value::Null)
    }

    /// The settings that are nested under a name.
    pub(super) fn section(&self, name: &str) -> Result<Self> {
        Ok(Self { path: self.path.clone(), values: self.get(name)?.unwrap_or_default() })
    }

    /// Whether a setting is there, and neither null, false nor empty.
    pub(super) fn is_set(&self, name: &str) -> bool {
        match self.values.get(name) {
            None | Some(Value::Null | Value::Bool(false)) => false,
            Some(Value::Array(items)) => !items.is_empty(),
            Some(Value::Object(items)) => !items.is_empty(),
            Some(_) => true,
        }
    }

    /// Refuses a setting that has any value but the one given.
    pub(super) fn expect(&self, name: &str, expected: impl Into<Value>) -> Result<()> {
        if self.is_set(name) && self.values[name] != expected.into() {
            return Err(self.unsupported(name));
        }
        Ok(())
    }

    /// Refuses any other setting, since to ignore it could give wrong answers in silence.
    pub(super) fn allow_only(&self, known: &[&str]) -> Result<()> {
        for name in self.values.keys() {
            if !known.contains(&name.as_str()) && self.is_set(name) {
                return Err(self.unsupported(name));
            }
        }
        Ok(())
    }

    pub(super) fn unsupported(&self, name: &str) -> CudaError {
        let value = self.values.get(name).unwrap_or(&Value::Null);
        unsupported(format_args!("{} sets `{}` to {value}", self.path, name.escape_debug()))
    }

    pub(super) fn invalid(&self, name: &str, reason: impl Display) -> CudaError {
        CudaError::InvalidArgument(format!("`{}` in {} is wrong: {reason}", name.escape_debug(), self.path))
    }
}
