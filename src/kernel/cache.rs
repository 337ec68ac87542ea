//! Compiled kernels on disk.
//!
//! An entry is `kernels-1/<key>`: the SHA-256 of the rest, then the PTX, the cubin and a template instance's symbol,
//! each after its length as 8 little-endian bytes. Entries appear by renaming, so processes need no lock. Any failure
//! only costs a compilation.

use crate::base::folders;
use crate::driver::nvrtc::Compiled;
use sha2::{Digest, Sha256};
use std::path::{Path, PathBuf};
use std::{fs, io, time::SystemTime};

/// It is part of each key, so that entries of another layout are never read, and age out.
pub(super) const FORMAT: &str = "2";

const DEFAULT_MAX_BYTES: u64 = 256 << 20;

fn folder() -> Option<PathBuf> {
    Some(folders::cache()?.join("kernels-1"))
}

fn max_bytes() -> u64 {
    std::env::var("CUSHARE_CACHE_BYTES").ok().and_then(|text| text.trim().parse().ok()).unwrap_or(DEFAULT_MAX_BYTES)
}

pub(super) fn read(key: &str) -> Option<Compiled> {
    let path = folder()?.join(key);
    let entry = fs::read(&path).ok()?;
    let (checksum, contents) = entry.split_first_chunk::<32>()?;
    if Sha256::digest(contents)[..] != checksum[..] {
        return None;
    }
    let (ptx, rest) = split_part(contents)?;
    let (cubin, rest) = split_part(rest)?;
    let (symbol, _) = split_part(rest)?;
    // The time says which entries to keep.
    _ = fs::File::open(&path).and_then(|file| file.set_modified(SystemTime::now()));
    Some(Compiled { ptx: ptx.to_vec(), cubin: cubin.to_vec(), symbol: str::from_utf8(symbol).ok()?.to_owned() })
}

fn split_part(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(usize::try_from(u64::from_le_bytes(*length)).ok()?)
}

pub(super) fn write(key: &str, compiled: &Compiled) {
    let Some(folder) = folder() else { return };
    let mut contents = Vec::new();
    for part in [&compiled.ptx, &compiled.cubin, compiled.symbol.as_bytes()] {
        contents.extend((part.len() as u64).to_le_bytes());
        contents.extend(part);
    }
    let entry = [&Sha256::digest(&contents)[..], &contents].concat();
    if let Err(error) = folders::write_whole(&folder.join(key), &entry).and_then(|()| shrink(&folder)) {
        log::debug!(target: "cushare", "the kernel cache in {} was not updated: {error}", folder.display());
    }
}

/// Removes the entries that were used longest ago, until the rest fit.
fn shrink(folder: &Path) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some((metadata.modified().ok()?, metadata.len(), entry.path()))
    };
    let mut entries: Vec<_> = fs::read_dir(folder)?.flatten().filter_map(describe).collect();
    entries.sort();
    let mut total = 0;
    let limit = max_bytes();
    for (_, size, path) in entries.into_iter().rev() {
        total += size;
        if total > limit {
            // Another process may have removed it first.
            _ = fs::remove_file(path);
        }
    }
    Ok(())
}

/// The cache's folder, and whether it can be written to.
pub(crate) fn check_folder() -> Option<(PathBuf, io::Result<()>)> {
    let folder = folder()?;
    let writable = fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder)).map(drop);
    Some((folder, writable))
}
