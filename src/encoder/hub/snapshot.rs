//! One commit of a model on the Hub, whose files are fetched as they are asked for.
//!
//! As in Python, a branch is looked up on each opening, and the cache stands in for a Hub that does not answer. A file
//! that the cache lacks is then taken to be absent, since Python's library often leaves no record of one that is.

use super::client::{Client, Content, Entry, Patience};
use super::{cache::Cache, download::Download, names, settings::Settings};
use crate::error::{Result, bail};
use camino::Utf8PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// The file that is asked about to learn a revision's commit. The Hub tells that even if there is no such file.
const ANY_FILE: &str = "config.json";

enum Access {
    Online,
    /// Only the cache is read, for this reason.
    Offline(String),
}

pub(super) struct Snapshot {
    client: Client,
    cache: Cache,
    revision: String,
    commit: String,
    /// It stays unknown for a commit that the user named, as long as the cache has every answer.
    access: OnceLock<Access>,
    shows_progress: bool,
    has_failed: AtomicBool,
}

impl Snapshot {
    pub(super) fn open(model: &str, revision: &str, settings: Settings) -> Result<Self> {
        let cache = Cache::new(&settings.cache, model);
        let client = Client::new(&settings, model)?;
        let (commit, access) = match cache.commit_of(revision) {
            Some(cached) if settings.is_offline => (cached, Access::Offline("HF_HUB_OFFLINE is set".into()).into()),
            None if settings.is_offline => bail!(
                NotFound,
                "there is no folder {model:?}, and {} has no revision {revision:?} of that model: unset \
                 HF_HUB_OFFLINE to download it",
                settings.cache
            ),
            Some(cached) if cached == revision => (cached, OnceLock::new()),
            Some(cached) => match look_up(&client, model, revision, Patience::Brief) {
                Ok(commit) => (commit, Access::Online.into()),
                Err(error) => {
                    log::warn!("using the cached files of {model}, since {error}");
                    (cached, Access::Offline(error.to_string()).into())
                }
            },
            None => (look_up(&client, model, revision, Patience::Full)?, Access::Online.into()),
        };
        let (revision, shows_progress) = (revision.to_owned(), settings.shows_progress);
        Ok(Self { client, cache, revision, commit, access, shows_progress, has_failed: AtomicBool::new(false) })
    }

    pub(super) fn folder(&self) -> Utf8PathBuf {
        self.cache.snapshot(&self.commit)
    }

    pub(super) fn why_offline(&self) -> Option<&str> {
        match self.access.get()? {
            Access::Online => None,
            Access::Offline(reason) => Some(reason),
        }
    }

    pub(super) fn has(&self, name: &str) -> Result<bool> {
        Ok(self.folder().join(name).is_file() || self.noting_failure(self.describe(name))?.is_some())
    }

    /// Downloads a file unless it is cached. Returns whether the commit has it.
    pub(super) fn fetch(&self, name: &str) -> Result<bool> {
        if self.folder().join(name).is_file() {
            return Ok(true);
        }
        let Some(content) = &self.noting_failure(self.describe(name))? else { return Ok(false) };
        let Self { client, cache, commit, shows_progress, .. } = self;
        self.noting_failure(Download { client, cache, commit, name, content, shows_progress: *shows_progress }.run())?;
        if cache.commit_of(&self.revision).is_none() {
            self.record_commit();
        }
        Ok(true)
    }

    /// What the Hub has for a file that is not in the snapshot.
    fn describe(&self, name: &str) -> Result<Option<Content>> {
        if self.cache.is_known_absent(&self.commit, name) {
            return Ok(None);
        }
        let access = self.access.get_or_init(|| match self.client.describe(&self.commit, ANY_FILE, Patience::Brief) {
            Ok(_) => Access::Online,
            Err(error) => Access::Offline(error.to_string()),
        });
        if matches!(access, Access::Offline(_)) {
            return Ok(None);
        }
        match self.client.describe(&self.commit, name, Patience::Full)?.entry {
            Entry::Present(content) => Ok(Some(content)),
            Entry::NotServed => Ok(None),
            Entry::Absent => {
                // If the cache cannot be written, the Hub is asked again next time.
                let _ = self.cache.record_absent(&self.commit, name);
                Ok(None)
            }
        }
    }

    fn noting_failure<T>(&self, result: Result<T>) -> Result<T> {
        self.has_failed.fetch_or(result.is_err(), Relaxed);
        result
    }

    fn record_commit(&self) {
        if let Err(error) = self.cache.record_commit(&self.revision, &self.commit) {
            log::warn!("cannot record the commit of {:?} in {}: {error}", self.revision, self.cache.root());
        }
    }
}

impl Drop for Snapshot {
    /// A branch that has moved is recorded only now that its files have come. So after an interrupted download the
    /// cache still leads to the older commit, which is whole.
    fn drop(&mut self) {
        let has_moved = self.cache.commit_of(&self.revision).is_none_or(|cached| cached != self.commit);
        if has_moved && self.why_offline().is_none() && !self.has_failed.load(Relaxed) && self.folder().is_dir() {
            self.record_commit();
        }
    }
}

/// The commit that a revision names now.
fn look_up(client: &Client, model: &str, revision: &str, patience: Patience) -> Result<String> {
    let answer = client.describe(revision, ANY_FILE, patience)?;
    let host = client.host();
    match (answer.commit, answer.entry) {
        (Some(commit), _) if names::is_commit(revision) && commit != revision => {
            bail!(NotFound, "{host} gives the commit {commit} of {model} in place of {revision}")
        }
        (Some(commit), _) => Ok(commit),
        (None, Entry::Present(_)) => bail!(NotFound, "{host} names no commit for {model}: is it a Hub?"),
        (None, _) => bail!(NotFound, "there is no folder {model:?}, and {host} has no such model at {revision:?}"),
    }
}
