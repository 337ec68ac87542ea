//! What may become part of a path in the cache. Users, a model's files and the server all supply such names.

/// Whether this is `owner/model` or `model`, by the Hub's rules.
pub(super) fn is_model(name: &str) -> bool {
    let is_part = |part: &str| {
        (1..=96).contains(&part.len())
            && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
            && !part.starts_with(['-', '.'])
            && !part.ends_with(['-', '.'])
    };
    // The cache writes a slash as two dashes.
    name.split('/').count() <= 2 && name.split('/').all(is_part) && !name.contains("--") && !name.contains("..")
}

/// Whether this names something inside the folder to which it is joined.
pub(super) fn is_relative_path(name: &str) -> bool {
    name.split('/').all(|part| !matches!(part, "" | "." | "..")) && !name.contains(char::is_control)
}

pub(super) fn is_commit(text: &str) -> bool {
    text.len() == 40 && is_hexadecimal(text)
}

pub(super) fn is_sha256(text: &str) -> bool {
    text.len() == 64 && is_hexadecimal(text)
}

/// Whether an ETag can be a file's name.
pub(super) fn is_blob(etag: &str) -> bool {
    (1..=128).contains(&etag.len()) && etag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
}

fn is_hexadecimal(text: &str) -> bool {
    text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
