//! One model's part of the cache that Python's `huggingface_hub` keeps.
//!
//! ```text
//! models--owner--model/blobs/ETAG              a file's content
//!                      snapshots/COMMIT/FILE   a link to that
//!                      .no_exist/COMMIT/FILE   an empty file, which says that the commit has no such file
//!                      refs/REVISION           the commit of a branch or a tag
//! .locks/models--owner--model/ETAG.lock        locked while that content is downloaded
//! ```
//!
//! Whatever has content is written under another name and then renamed, so no reader ever sees a part of it.

use super::names;
use camino::{Utf8Path, Utf8PathBuf};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use tempfile::NamedTempFile;

const PARTIAL: &str = ".incomplete";

pub(super) struct Cache {
    root: Utf8PathBuf,
    locks: Utf8PathBuf,
}

impl Cache {
    pub(super) fn new(cache: &Utf8Path, model: &str) -> Self {
        let name = format!("models--{}", model.replace('/', "--"));
        Self { root: cache.join(&name), locks: cache.join(".locks").join(name) }
    }

    pub(super) fn root(&self) -> &Utf8Path {
        &self.root
    }

    pub(super) fn snapshot(&self, commit: &str) -> Utf8PathBuf {
        self.root.join("snapshots").join(commit)
    }

    pub(super) fn blob(&self, etag: &str) -> Utf8PathBuf {
        self.root.join("blobs").join(etag)
    }

    /// The commit that a revision last named, if any of its files are here.
    pub(super) fn commit_of(&self, revision: &str) -> Option<String> {
        let commit = if names::is_commit(revision) {
            revision.to_owned()
        } else {
            fs::read_to_string(self.root.join("refs").join(revision)).ok()?.trim().to_owned()
        };
        (names::is_commit(&commit) && self.snapshot(&commit).is_dir()).then_some(commit)
    }

    pub(super) fn record_commit(&self, revision: &str, commit: &str) -> io::Result<()> {
        let path = self.root.join("refs").join(revision);
        create_parent(&path)?;
        // Python reads every file under `refs` as a revision, so the new one is begun outside it.
        let mut file = temporary_file(&self.root, ".ref")?;
        file.write_all(commit.as_bytes())?;
        file.persist(path)?;
        Ok(())
    }

    pub(super) fn is_known_absent(&self, commit: &str, name: &str) -> bool {
        self.absence(commit, name).is_file()
    }

    pub(super) fn record_absent(&self, commit: &str, name: &str) -> io::Result<()> {
        let path = self.absence(commit, name);
        create_parent(&path)?;
        fs::write(path, "")
    }

    fn absence(&self, commit: &str, name: &str) -> Utf8PathBuf {
        self.root.join(".no_exist").join(commit).join(name)
    }

    /// The file that is locked while a blob is downloaded.
    pub(super) fn lock_file(&self, etag: &str) -> io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        File::options().create(true).append(true).open(self.locks.join(format!("{etag}.lock")))
    }

    /// Removes what killed processes left of a blob. The caller holds its lock.
    pub(super) fn remove_partial_blobs(&self, etag: &str) {
        let start = format!("{etag}.");
        for entry in self.root.join("blobs").read_dir_utf8().into_iter().flatten().flatten() {
            if entry.file_name().starts_with(&start) && entry.file_name().ends_with(PARTIAL) {
                // It only wastes space if it stays.
                let _ = fs::remove_file(entry.path());
            }
        }
    }

    /// A file that is removed unless it is made into the blob.
    pub(super) fn begin_blob(&self, etag: &str) -> io::Result<NamedTempFile> {
        temporary_file(&self.root.join("blobs"), etag)
    }

    /// Puts a blob into a snapshot. The link is relative, so that the cache can be moved.
    pub(super) fn link(&self, commit: &str, name: &str, etag: &str) -> io::Result<()> {
        let path = self.snapshot(commit).join(name);
        create_parent(&path)?;
        let target = format!("{}blobs/{etag}", "../".repeat(name.split('/').count() + 1));
        let link = tempfile::Builder::new().prefix(".link").make_in(&self.root, |link| symlink(&target, link))?;
        link.persist(path)?;
        Ok(())
    }
}

fn create_parent(path: &Utf8Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// It has the permissions of any new file, since a cache is often filled by one user and read by another.
fn temporary_file(folder: &Utf8Path, stem: &str) -> io::Result<NamedTempFile> {
    fs::create_dir_all(folder)?;
    let prefix = format!("{stem}.");
    tempfile::Builder::new()
        .prefix(&prefix)
        .suffix(PARTIAL)
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)
}
