//! A model's name to its files.
//!
//! The Hub's protocol and its cache are followed here, over `ureq`. The crate `hf-hub` does not fit: version 0.5 trusts
//! only its own list of certificates and gives up on another process's download after five seconds, and 1.0 brings an
//! async runtime and 200 more crates.

mod cache;
mod client;
mod download;
mod names;
mod settings;
mod snapshot;
#[cfg(test)]
mod tests;

use crate::error::{CudaError, Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use serde::de::DeserializeOwned;
use settings::Settings;
use snapshot::Snapshot;
use std::io::ErrorKind;

/// How the stand-in begins that Git leaves for a large file when it has no LFS.
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

/// The files of one model: a folder, or one commit on the Hub. A file's name is relative, as in `1_Pooling/config.json`.
pub(crate) struct Files {
    name: String,
    folder: Utf8PathBuf,
    /// There is none for a folder of the user's.
    snapshot: Option<Snapshot>,
}

impl Files {
    /// A folder that exists is preferred to a model of the same name on the Hub.
    pub(crate) fn open(model: &str, revision: Option<&str>) -> Result<Self> {
        Self::open_with(model, revision, |variable| std::env::var(variable).ok())
    }

    fn open_with(model: &str, revision: Option<&str>, environment: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let path = Utf8Path::new(model);
        if path.is_dir() {
            if let Some(revision) = revision {
                bail!(InvalidArgument, "{model} is a folder, so it has no revision {revision:?}: leave `revision` out");
            }
            return Ok(Self { name: model.to_owned(), folder: path.to_owned(), snapshot: None });
        }
        if path.exists() {
            bail!(InvalidArgument, "{model} is a file: give the folder that holds the model's config.json");
        }
        if !names::is_model(model) {
            bail!(NotFound, "there is no folder {model:?}, and that is not a name on the Hub, such as `owner/model`");
        }
        let revision = revision.unwrap_or("main");
        if !names::is_relative_path(revision) {
            bail!(InvalidArgument, "the revision {revision:?} is not the name of a branch, a tag or a commit");
        }
        let snapshot = Snapshot::open(model, revision, Settings::read(environment)?)?;
        Ok(Self { name: model.to_owned(), folder: snapshot.folder(), snapshot: Some(snapshot) })
    }

    /// What the user called the model, for messages.
    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Whether the model has this file. Nothing is downloaded.
    pub(crate) fn has(&self, name: &str) -> Result<bool> {
        let name = self.checked(name)?;
        match &self.snapshot {
            Some(snapshot) => snapshot.has(&name),
            None => self.has_in_folder(&name),
        }
    }

    /// Where a file is on the disk, once it has been downloaded if need be. There is none if the model lacks it.
    pub(crate) fn find(&self, name: &str) -> Result<Option<Utf8PathBuf>> {
        let name = self.checked(name)?;
        let is_there = match &self.snapshot {
            Some(snapshot) => snapshot.fetch(&name)?,
            None => self.has_in_folder(&name)?,
        };
        Ok(is_there.then(|| self.folder.join(name)))
    }

    /// Adds to an error about a missing file that only the cache was searched, if that is so.
    pub(crate) fn explain(&self, error: CudaError) -> CudaError {
        match (error, self.snapshot.as_ref().and_then(Snapshot::why_offline)) {
            (CudaError::NotFound(message), Some(reason)) => {
                CudaError::NotFound(format!("{message}. Only the files in {} were seen, since {reason}", self.folder))
            }
            (error, _) => error,
        }
    }

    /// A file's name without needless dots and slashes. The model's own files give some of these names.
    fn checked(&self, name: &str) -> Result<String> {
        let parts: Vec<&str> = name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let plain = parts.join("/");
        if name.starts_with('/') || !names::is_relative_path(&plain) {
            bail!(InvalidArgument, "{} refers to {name:?}, which is not a file in its folder", self.name);
        }
        Ok(plain)
    }

    /// A file that cannot be reached is an error, since to go on without a module's settings gives wrong answers.
    fn has_in_folder(&self, name: &str) -> Result<bool> {
        let path = self.folder.join(name);
        match path.metadata() {
            Ok(metadata) => Ok(metadata.is_file()),
            Err(_) if path.is_symlink() => {
                bail!(NotFound, "{path} is a link to a file that is missing: copy such a folder with `cp -rL`")
            }
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(false),
            Err(error) => bail!(InvalidArgument, "cannot read {path}: {error}"),
        }
    }

    /// The folder that holds the files. For a model on the Hub, it has only those that have been downloaded.
    pub(crate) fn folder(&self) -> &Utf8Path {
        &self.folder
    }

    /// The text of a file, without a byte order mark. There is none if the model lacks the file.
    pub(crate) fn read_text(&self, name: &str) -> Result<Option<String>> {
        let Some(path) = self.find(name)? else { return Ok(None) };
        let bytes =
            std::fs::read(&path).map_err(|error| CudaError::InvalidArgument(format!("cannot read {path}: {error}")))?;
        refuse_lfs_pointer(&path, &bytes)?;
        let Ok(mut text) = String::from_utf8(bytes) else {
            bail!(InvalidArgument, "{path} is damaged: it is not UTF-8 text")
        };
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        Ok(Some(text))
    }

    /// Parses a JSON file. There is none if the model lacks it.
    pub(crate) fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(text) = self.read_text(name)? else { return Ok(None) };
        let path = self.folder.join(name);
        match serde_json::from_str(&text) {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.is_data() => {
                bail!(InvalidArgument, "{path} is not what such a file should hold: {error}")
            }
            Err(error) => bail!(InvalidArgument, "{path} is damaged or cut short: {error}"),
        }
    }
}

/// Fails if a file that begins with these bytes is only a pointer to its content.
pub(crate) fn refuse_lfs_pointer(path: &Utf8Path, start: &[u8]) -> Result<()> {
    if start.starts_with(LFS_POINTER) {
        bail!(InvalidArgument, "{path} is a Git LFS pointer, not the file itself: run `git lfs pull` in its folder");
    }
    Ok(())
}
