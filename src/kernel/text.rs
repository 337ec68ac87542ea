//! Source text, however an editor saved it.

use crate::error::{Result, bail};

/// Decodes UTF-8, or UTF-16 that has its byte-order mark. Code is ASCII, so a file in another code page is read right
/// too, apart from the text in its comments and strings. Lines come out ending in `\n`.
pub(super) fn decode(bytes: &[u8], name: &str) -> Result<String> {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    // NVRTC ends its output with NUL, and DOS editors end a file with Ctrl-Z.
    let text = text.trim_end_matches(['\0', '\u{1a}', '\n', '\r']);
    if text.contains('\0') {
        bail!(Compile, "{name} holds a NUL byte, and is not a cubin or a fatbin: if it is text, save it as UTF-8");
    }
    Ok(text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace('\r', "\n") + "\n")
}

/// In Shift-JIS, GBK and Big5 a character can end in the byte of a backslash. At the end of a `//` comment, that makes
/// the next line part of the comment.
pub(super) fn refuse_swallowed_lines(bytes: &[u8], name: &str) -> Result<()> {
    if str::from_utf8(bytes).is_ok() {
        return Ok(());
    }
    // A file that only has a header's name may be a binary.
    let Ok(text) = decode(bytes, name) else { return Ok(()) };
    for (number, (line, next)) in (1..).zip(text.lines().zip(text.lines().skip(1))) {
        let ends_in_half_a_character =
            line.strip_suffix('\\').is_some_and(|rest| rest.ends_with(|c: char| !c.is_ascii()));
        let next_is_code = !next.trim().is_empty() && !next.trim_start().starts_with("//");
        if line.contains("//") && ends_in_half_a_character && next_is_code {
            bail!(
                Compile,
                "{name} is not UTF-8, and the comment on line {number} ends in a byte that the compiler reads as a \
                 backslash, so it would skip line {}: save the file as UTF-8",
                number + 1
            );
        }
    }
    Ok(())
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
            "/* \u{8868}\nmore */ b;",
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
            format!("{text}\x1a").into_bytes(),
            utf16(u16::to_le_bytes, &marked),
            utf16(u16::to_be_bytes, &marked),
        ] {
            assert_eq!(decode(&saved, "it").unwrap(), text, "{saved:?}");
        }
    }

    #[test]
    fn another_code_page_keeps_its_code() {
        assert_eq!(decode(b"// caf\xe9\nret;", "it").unwrap(), "// caf\u{fffd}\nret;\n");
    }

    #[test]
    fn utf_32_and_unmarked_utf_16_are_refused_with_the_remedy() {
        for saved in [&b"\xff\xfe\0\0a\0\0\0;\0\0\0"[..], b"a\0;\0", b"\0a\0;"] {
            assert!(decode(saved, "it").unwrap_err().to_string().contains("save it as UTF-8"), "{saved:?}");
        }
    }

    #[test]
    fn a_nul_inside_is_refused_rather_than_ending_the_text() {
        assert!(decode(b"first\0second", "it").unwrap_err().to_string().contains("NUL"));
    }
}
