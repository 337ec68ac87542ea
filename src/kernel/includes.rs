//! The headers that a source may include, for its cache key.
//!
//! Conditions are not evaluated, and every folder is tried, so this covers more files than the compiler reads.

use super::{headers, text};
use crate::error::Result;
use camino::{Utf8Path, Utf8PathBuf};
use sha2::{Digest, Sha256};
use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

pub(super) struct Includes {
    digest: Sha256,
    /// Whether the headers could all be known without a preprocessor.
    is_complete: bool,
}

impl Includes {
    /// NVIDIA's own headers in the `toolkit` folders are not followed: their version files stand for them.
    pub(super) fn of(source: &str, path: &Utf8Path, options: &[String], toolkit: &[Utf8PathBuf]) -> Result<Self> {
        let folder = path.parent().map_or(Path::new("."), Utf8Path::as_std_path);
        let mut found = Self { digest: Sha256::new(), is_complete: true };
        let mut search: Vec<PathBuf> = values(options, &["-I", "--include-path"]).map(PathBuf::from).collect();
        search.push(".".into());
        search.extend(toolkit.iter().map(PathBuf::from));

        found.add_versions(toolkit);

        let forced: String =
            values(options, &["-include", "--pre-include"]).map(|name| format!("#include \"{name}\"\n")).collect();
        let mut pending = vec![(forced + source, folder.to_owned())];
        let mut seen = HashSet::new();
        while let Some((text, folder)) = pending.pop() {
            for name in named_headers(&text) {
                let Some(name) = name else {
                    found.is_complete = false;
                    continue;
                };
                for (place, base) in std::iter::once(&folder).chain(&search).enumerate() {
                    let named = base.join(&name);
                    let Ok(path) = named.canonicalize() else { continue };
                    found.digest.update(format!("{name}\0{place}\0"));
                    if !seen.insert(path.clone()) {
                        continue;
                    }
                    let Ok(contents) = fs::read(&path) else { continue };
                    found.digest.update(Sha256::digest(&contents));
                    if headers::is_nvidias(&name) && toolkit.iter().any(|folder| folder == base) {
                        continue;
                    }
                    text::refuse_swallowed_lines(&contents, &named.to_string_lossy())?;
                    let beside = named.parent().unwrap_or(base).to_owned();
                    pending.push((String::from_utf8_lossy(&contents).into_owned(), beside));
                }
            }
        }
        Ok(found)
    }

    fn add_versions(&mut self, toolkit: &[Utf8PathBuf]) {
        for folder in toolkit {
            for name in headers::VERSION_FILES {
                self.digest.update(Sha256::digest(fs::read(folder.join(name)).unwrap_or_default()));
            }
        }
    }

    /// With none, nothing may be cached.
    pub(super) fn digest(&self) -> Option<Vec<u8>> {
        self.is_complete.then(|| self.digest.clone().finalize().to_vec())
    }
}

/// The values of an option, written as `-Ix`, `-I=x`, `-I x`, or as two items.
fn values<'a>(options: &'a [String], flags: &'a [&str]) -> impl Iterator<Item = &'a str> {
    options.iter().enumerate().filter_map(move |(index, option)| {
        let value = flags.iter().find_map(|flag| option.trim().strip_prefix(flag))?.trim_start_matches(['=', ' ']);
        if value.is_empty() { options.get(index + 1).map(String::as_str) } else { Some(value.trim_matches('"')) }
    })
}

/// The names after `#include` and inside `__has_include(...)`, with none for each that a macro supplies.
fn named_headers(text: &str) -> Vec<Option<String>> {
    let text = text.replace("\\\r\n", "").replace("\\\n", "");
    let mut names = Vec::new();
    for (at, word) in text.match_indices("include") {
        let after = text[at + word.len()..].trim_start_matches("_next").trim_start_matches([' ', '\t', '(']);
        match after.strip_prefix(['"', '<']).and_then(|rest| rest.split(['"', '>', '\n']).next()) {
            Some(name) => names.push(Some(name.to_owned())),
            None if text[..at].trim_end_matches([' ', '\t']).ends_with('#') => names.push(None),
            None => {}
        }
    }
    names
}
