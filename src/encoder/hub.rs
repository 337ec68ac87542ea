//! A model's name to its files.

use crate::error::{CudaError, Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use serde::de::DeserializeOwned;

/// How the stand-in begins that Git leaves for a large file when it has no LFS.
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/";

/// The files of one model: a folder, or one commit on the Hub. A file's name is relative, as in `1_Pooling/config.json`.
pub(crate) struct Files {
    folder: Utf8PathBuf,
}

impl Files {
    pub(crate) fn open(model: &str, _revision: Option<&str>) -> Result<Self> {
        Ok(Self { folder: model.into() })
    }

    /// What the user called the model, for messages.
    pub(crate) fn name(&self) -> &str {
        self.folder.as_str()
    }

    /// Whether the model has this file. Nothing is downloaded.
    pub(crate) fn has(&self, name: &str) -> Result<bool> {
        Ok(self.folder.join(name).is_file())
    }

    /// Where a file is on the disk, once it has been downloaded if need be. There is none if the model lacks it.
    pub(crate) fn find(&self, name: &str) -> Result<Option<Utf8PathBuf>> {
        Ok(self.has(name)?.then(|| self.folder.join(name)))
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
