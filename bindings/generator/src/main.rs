//! `cushare-generator kotlin FOLDER`, or `cushare-generator swift FILE LIBRARY`. Python's build calls the library.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use cushare_generator::{kotlin, swift};

const UDL: &str = include_str!("../../../src/cushare.udl");
const RULES: &str = include_str!("../../rules.toml");

/// A file that has not changed is left alone, so that nothing is rebuilt.
fn write(path: &Path, text: &str) -> Result<()> {
    if fs::read_to_string(path).is_ok_and(|present| present == text) {
        return Ok(());
    }
    fs::create_dir_all(path.parent().context("the path names no file")?)?;
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
}

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["kotlin", folder] => {
            let output = kotlin::generate(UDL, RULES)?;
            write(&Path::new(folder).join("Interface.kt"), &output.public)?;
            write(&Path::new(folder).join("Plumbing.kt"), &output.internal)
        }
        ["swift", file, library] => write(Path::new(file), &swift::generate(UDL, RULES, library)?),
        _ => bail!("usage: cushare-generator kotlin FOLDER | swift FILE LIBRARY"),
    }
}
