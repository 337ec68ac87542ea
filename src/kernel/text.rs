//! Source text, however an editor saved it.

use crate::error::{Result, bail};
use encoding_rs::{Encoding, UTF_16BE, UTF_16LE, WINDOWS_1252};

/// Decodes UTF-8, UTF-16 or UTF-32, with or without a byte-order mark, or else a single-byte code page. Code is
/// ASCII, so a wrong guess at the page can change only comments and strings. Lines come out ending in `\n`.
pub(super) fn decode(bytes: &[u8], name: &str) -> Result<String> {
    let utf32 = |unit: fn([u8; 4]) -> u32| -> String {
        bytes.as_chunks().0.iter().map(|&word| char::from_u32(unit(word)).unwrap_or('\u{fffd}')).collect()
    };
    let text = match (bytes, Encoding::for_bom(bytes)) {
        ([0xff, 0xfe, 0, 0, ..] | [1..=255, 0, 0, 0, _, 0, 0, 0, ..], _) => utf32(u32::from_le_bytes),
        ([0, 0, 0xfe, 0xff, ..] | [0, 0, 0, 1..=255, ..], _) => utf32(u32::from_be_bytes),
        (_, Some((encoding, _))) => encoding.decode(bytes).0.into_owned(),
        ([1..=255, 0, _, 0, ..], _) => UTF_16LE.decode(bytes).0.into_owned(),
        ([0, 1..=255, 0, ..], _) => UTF_16BE.decode(bytes).0.into_owned(),
        _ => str::from_utf8(bytes).map_or_else(|_| WINDOWS_1252.decode(bytes).0.into_owned(), str::to_owned),
    };
    // NVRTC ends its output with NUL, and DOS editors end a file with Ctrl-Z.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches(['\0', '\u{1a}', '\n', '\r']);
    if text.contains('\0') {
        bail!(Compile, "{name} holds a NUL byte, so it is not PTX or CUDA C text, and it is not a cubin or a fatbin");
    }
    Ok(text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n") + "\n")
}

/// In Shift-JIS, GBK and Big5 a character can end in the byte of a backslash. At the end of a `//` comment, that makes
/// the next line part of the comment.
pub(super) fn refuse_swallowed_lines(bytes: &[u8], name: &str) -> Result<()> {
    // UTF-16 and UTF-32 have NULs.
    if str::from_utf8(bytes).is_ok() || bytes.trim_ascii_end().split_last().is_some_and(|(_, rest)| rest.contains(&0)) {
        return Ok(());
    }
    let text = decode(bytes, name)?;
    let mut is_in_block_comment = false;
    let mut swallowing_line = None;
    for (number, line) in (1..).zip(text.lines()) {
        let parts = LineParts::of(line, &mut is_in_block_comment);
        if let Some(comment) = swallowing_line
            && parts.has_code
        {
            bail!(
                Compile,
                "{name} is not UTF-8, and the comment on line {comment} ends in a byte that the compiler reads as a \
                 backslash, so it would skip line {number}: save the file as UTF-8"
            );
        }
        let may_be_half_a_character =
            line.strip_suffix('\\').is_some_and(|rest| rest.ends_with(|c: char| !c.is_ascii()));
        swallowing_line = (parts.has_line_comment && may_be_half_a_character).then_some(number);
    }
    Ok(())
}

#[derive(Default)]
struct LineParts {
    has_code: bool,
    has_line_comment: bool,
}

impl LineParts {
    fn of(line: &str, is_in_block_comment: &mut bool) -> Self {
        let mut parts = Self::default();
        let mut rest = line.trim_start();
        while let Some(first) = rest.chars().next() {
            if *is_in_block_comment {
                let Some((_, after)) = rest.split_once("*/") else { break };
                *is_in_block_comment = false;
                rest = after;
            } else if rest.starts_with("//") {
                parts.has_line_comment = true;
                break;
            } else if let Some(after) = rest.strip_prefix("/*") {
                *is_in_block_comment = true;
                rest = after;
            } else {
                parts.has_code = true;
                rest = &rest[first.len_utf8()..];
                if first == '"' {
                    rest = rest.split_once('"').map_or(rest, |(_, after)| after);
                }
            }
            rest = rest.trim_start();
        }
        parts
    }
}

#[cfg(test)]
mod tests {
    use super::{decode, refuse_swallowed_lines};

    #[test]
    fn a_double_byte_comment_is_refused_only_where_it_would_hide_code() {
        let check = |text: &str| refuse_swallowed_lines(&encoding_rs::SHIFT_JIS.encode(text).0, "it");
        for hiding in ["a; // \u{8868}\nb;", "a; // \u{8868}\r\nb;", "p(\"/*\"); // \u{8868}\n/* */ b;"] {
            assert!(check(hiding).unwrap_err().to_string().contains("line 2: save the file as UTF-8"), "{hiding}");
        }
        for harmless in [
            "a; // \u{8868}\n\nb;",
            "a; // \u{8868}\n// more\nb;",
            "a; // \u{8868}.\nb;",
            "/* see http://x \u{8868}\nmore */ b;",
            "#define A /* \u{65e5} */\\\n b;",
            "a; // \u{8868}",
        ] {
            assert!(check(harmless).is_ok(), "{harmless}");
        }
    }

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let text = "// caf\u{e9}\nret;\n";
        let utf16 = |unit: fn(u16) -> [u8; 2], text: &str| text.encode_utf16().flat_map(unit).collect::<Vec<_>>();
        let marked = format!("\u{feff}{text}");
        for saved in [
            text.as_bytes().to_vec(),
            marked.as_bytes().to_vec(),
            text.replace('\n', "\r\n").into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            format!("{text}\0").into_bytes(),
            b"// caf\xe9\nret;\x1a".to_vec(),
            utf16(u16::to_le_bytes, text),
            utf16(u16::to_be_bytes, text),
            utf16(u16::to_le_bytes, &marked),
            utf16(u16::to_be_bytes, &marked),
            marked.chars().flat_map(|c| u32::from(c).to_le_bytes()).collect(),
            marked.chars().flat_map(|c| u32::from(c).to_be_bytes()).collect(),
        ] {
            assert_eq!(decode(&saved, "it").unwrap(), text, "{saved:?}");
        }
    }

    #[test]
    fn a_nul_inside_is_refused_rather_than_ending_the_text() {
        assert!(decode(b"first\0second", "it").unwrap_err().to_string().contains("NUL"));
    }
}
