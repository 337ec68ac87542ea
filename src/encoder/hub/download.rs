//! One file from the Hub into the cache, checked before it gets its name there.

use super::client::{Client, Content};
use super::{cache::Cache, names};
use crate::base::wait;
use crate::error::{CudaError, Result, bail};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use sha2::{Digest, Sha256};
use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, Write};
use std::time::{Duration, Instant};

/// How many times a file's transfer may break off.
const MOST_BREAKS: usize = 4;
/// A smaller file comes too quickly for a progress bar.
const SMALLEST_SHOWN: u64 = 1 << 20;
/// How long bytes are copied between two looks for Ctrl-C.
const SLICE: Duration = Duration::from_millis(50);
const BAR: &str = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}";

pub(super) struct Download<'a> {
    pub(super) client: &'a Client,
    pub(super) cache: &'a Cache,
    pub(super) commit: &'a str,
    pub(super) name: &'a str,
    pub(super) content: &'a Content,
    pub(super) shows_progress: bool,
}

/// What has come so far.
struct Received<'a> {
    file: &'a mut File,
    size: u64,
    hash: Sha256,
    bar: ProgressBar,
}

impl Download<'_> {
    /// Puts the file into its snapshot. If another process is downloading it, this waits for that instead.
    pub(super) fn run(&self) -> Result<()> {
        let etag = &self.content.etag;
        let lock = self.cache.lock_file(etag).map_err(|error| self.unwritable(error))?;
        let mut is_locked = false;
        // On a file system that has no locks both processes download the file, each under a name of its own.
        wait::until(|| {
            let attempt = lock.try_lock();
            is_locked = attempt.is_ok();
            Ok(!matches!(attempt, Err(TryLockError::WouldBlock)))
        })?;

        let blob = self.cache.blob(etag);
        if !blob.is_file() {
            if is_locked {
                self.cache.remove_partial_blobs(etag);
            }
            let mut file = self.cache.begin_blob(etag).map_err(|error| self.unwritable(error))?;
            self.receive(file.as_file_mut())?;
            file.as_file().sync_all().map_err(|error| self.unwritable(error))?;
            file.persist(blob).map_err(|failure| self.unwritable(failure.error))?;
        }
        self.cache.link(self.commit, self.name, etag).map_err(|error| self.unwritable(error))
    }

    fn receive(&self, file: &mut File) -> Result<()> {
        let mut received = Received { file, size: 0, hash: Sha256::new(), bar: self.progress_bar() };
        let (host, name) = (self.client.host(), self.name);
        let mut breaks = 0;
        while let Some(cause) = self.receive_rest(&mut received)? {
            breaks += 1;
            if breaks > MOST_BREAKS {
                bail!(NotFound, "the download of {name} from {host} keeps breaking off ({cause}): try again later");
            }
        }
        let hash: String = received.hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect();
        let Content { etag, size } = self.content;
        if size.is_some_and(|size| size != received.size) || (names::is_sha256(etag) && hash != *etag) {
            bail!(NotFound, "{name} came damaged from {host}, and was not kept: try again later");
        }
        Ok(())
    }

    /// Asks for what has not come yet. If the transfer breaks off, this returns why.
    fn receive_rest(&self, received: &mut Received) -> Result<Option<io::Error>> {
        let (body, start) = self.client.get(self.commit, self.name, received.size)?;
        if start != received.size {
            received.restart().map_err(|error| self.unwritable(error))?;
        }
        // One byte too many is enough to show that the server sends something else.
        let most = self.content.size.map_or(u64::MAX, |size| size.saturating_sub(start).saturating_add(1));
        let mut body = body.into_reader().take(most);
        let mut buffer = vec![0; 1 << 17];
        let mut broken = None;
        wait::until(|| {
            let began = Instant::now();
            while began.elapsed() < SLICE {
                match body.read(&mut buffer) {
                    Ok(0) => return Ok(true),
                    Ok(count) => received.append(&buffer[..count]).map_err(|error| self.unwritable(error))?,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(false),
                    Err(error) => {
                        broken = Some(error);
                        return Ok(true);
                    }
                }
            }
            Ok(false)
        })?;
        Ok(broken.filter(|_| self.content.size != Some(received.size)))
    }

    /// It draws nothing unless the standard error is a terminal.
    fn progress_bar(&self) -> ProgressBar {
        if !self.shows_progress || self.content.size.is_none_or(|size| size < SMALLEST_SHOWN) {
            return ProgressBar::hidden();
        }
        ProgressBar::with_draw_target(self.content.size, ProgressDrawTarget::stderr())
            .with_style(ProgressStyle::with_template(BAR).expect("the template is valid"))
            .with_message(self.name.to_owned())
            .with_finish(ProgressFinish::AndClear)
    }

    fn unwritable(&self, error: io::Error) -> CudaError {
        CudaError::InvalidArgument(format!(
            "cannot keep {} in {} ({error}): set HF_HUB_CACHE to a folder that can be written and has room",
            self.name,
            self.cache.root()
        ))
    }
}

impl Received<'_> {
    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.hash.update(bytes);
        self.size += bytes.len() as u64;
        self.bar.set_position(self.size);
        Ok(())
    }

    fn restart(&mut self) -> io::Result<()> {
        self.size = 0;
        self.hash = Sha256::new();
        self.file.set_len(0)?;
        self.file.rewind()
    }
}
