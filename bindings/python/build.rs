//! Generates the module and its stubs from the UDL, and gathers the dense workload. pyproject.toml packs them.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};

fn input(path: &str) -> Result<String> {
    println!("cargo::rerun-if-changed={path}");
    fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
}

fn main() -> Result<()> {
    let udl = input("../../src/cushare.udl")?;
    let rules = input("../rules.toml")?;
    let output = cushare_generator::python::generate(&udl, &rules, &input("idioms.pyi")?)?;
    let folder = PathBuf::from(env::var_os("OUT_DIR").context("cargo sets OUT_DIR")?);
    fs::write(folder.join("generated.rs"), output.rust)?;
    fs::write(folder.join("_native.pyi"), output.stubs)?;
    for name in ["dense.ptx", "rows.txt"] {
        fs::write(folder.join(name), input(&format!("../../benches/ragged/{name}"))?)?;
    }
    Ok(())
}
