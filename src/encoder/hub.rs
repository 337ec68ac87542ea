//! A model's name to its files.

use crate::error::Result;
use camino::Utf8PathBuf;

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
}
