//! The check of a module's `.version` and `.target`, as the driver makes it.

use super::lex::Lexer;
use super::{Refusal, quote};
use crate::codes::{Code, INVALID_PTX, UNSUPPORTED_PTX_VERSION};
use crate::model::{Model, Version, parse_version};

/// The PTX version that brought a target in.
fn introduced_in(architecture: &str) -> Option<Version> {
    Some(match architecture {
        "10" | "11" => (1, 0),
        "12" | "13" => (1, 2),
        "20" | "21" => (2, 0),
        "30" => (3, 0),
        "35" => (3, 1),
        "32" | "50" => (4, 0),
        "37" | "52" => (4, 1),
        "53" => (4, 2),
        "60" | "61" | "62" => (5, 0),
        "70" => (6, 0),
        "72" => (6, 1),
        "75" => (6, 3),
        "80" => (7, 0),
        "86" => (7, 1),
        "87" => (7, 4),
        "89" | "90" => (7, 8),
        "90a" => (8, 0),
        "100" | "100a" => (8, 6),
        "120" | "120a" => (8, 7),
        "103" | "103a" | "121" | "121a" => (8, 8),
        "88" | "110" | "110a" => (9, 0),
        _ => return None,
    })
}

fn read(text: &str) -> Result<(Version, &str), Refusal> {
    let mut lexer = Lexer::new(text);
    lexer.expect(".version")?;
    let version = lexer.word()?;
    let version = parse_version(version).ok_or_else(|| format!("{} is not a version", quote(version)))?;
    lexer.expect(".target")?;
    loop {
        let word = lexer.word()?;
        if let Some(architecture) = word.strip_prefix("sm_").or(word.strip_prefix("compute_")) {
            return Ok((version, architecture));
        }
        lexer.expect(",")?;
    }
}

pub(crate) fn check(text: &str, model: &Model) -> Result<(), (Code, Refusal)> {
    let invalid = |reason| (INVALID_PTX, reason);
    let (version, architecture) = read(text).map_err(invalid)?;
    let (major, minor) = version;
    let (newest_major, newest_minor) = model.ptx_version();
    if version > model.ptx_version() {
        let reason = format!("it is PTX {major}.{minor}, and this driver reads up to {newest_major}.{newest_minor}");
        return Err((UNSUPPORTED_PTX_VERSION, reason));
    }
    let Some(introduced) = introduced_in(architecture) else {
        return Err(invalid(format!("there is no target sm_{architecture:.20}")));
    };
    if version < introduced {
        return Err(invalid(format!("PTX {major}.{minor} does not have the target sm_{architecture}")));
    }
    let own = model.capability.0 * 10 + model.capability.1;
    let fits = match architecture.strip_suffix('a') {
        Some(exact) => exact.parse() == Ok(own),
        None => architecture.parse().is_ok_and(|oldest: u32| oldest <= own),
    };
    if !fits {
        return Err(invalid(format!("its target is sm_{architecture}, and this GPU is sm_{own}")));
    }
    Ok(())
}
