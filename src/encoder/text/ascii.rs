//! BERT's tokenizer for words of printable ASCII, which need no Unicode tables.
//!
//! `tokenizers` spends most of its time on English in looking up each character's category. BERT treats each run of
//! text between spaces on its own, so the runs that hold anything else can still be left to it.

use crate::error::Result;
use rustc_hash::FxHashMap;
use tokenizers::pipeline::{Model, Normalizer, PreTokenizer};

/// The most characters in a word. Every published vocabulary has this limit.
const LONGEST_WORD: usize = 100;
/// The most bytes in a piece that fits a `u64`.
const SHORT: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Space,
    Alphanumeric,
    Punctuation,
    /// A control character, a part of a wider character, or what may begin an added token.
    Other,
}

/// Some of a vocabulary's pieces.
#[derive(Default)]
struct Pieces {
    /// A short piece is its own key, padded with zeros, so that finding it follows no pointer.
    short: FxHashMap<u64, u32>,
    long: FxHashMap<Box<[u8]>, u32>,
    longest: usize,
}

impl Pieces {
    fn insert(&mut self, piece: &[u8], id: u32) {
        if piece.len() <= SHORT {
            self.short.insert(pack(piece), id);
        } else {
            self.long.insert(piece.into(), id);
        }
        self.longest = self.longest.max(piece.len());
    }

    /// The id and the length of the longest piece that begins `word`.
    fn longest_prefix(&self, word: &[u8]) -> Option<(u32, usize)> {
        for length in (SHORT + 1..=word.len().min(self.longest)).rev() {
            if let Some(&id) = self.long.get(&word[..length]) {
                return Some((id, length));
            }
        }
        let start = &word[..word.len().min(SHORT)];
        let mut key = pack(start);
        for length in (1..=start.len()).rev() {
            if let Some(&id) = self.short.get(&key) {
                return Some((id, length));
            }
            key >>= 8;
        }
        None
    }
}

/// The last byte is the lowest.
fn pack(piece: &[u8]) -> u64 {
    piece.iter().fold(0, |key, &byte| key << 8 | u64::from(byte))
}

pub(super) struct AsciiWordPiece {
    classes: [Class; 256],
    lower_case: bool,
    first_pieces: Pieces,
    /// The pieces that continue a word, without their `##`.
    later_pieces: Pieces,
    unknown: u32,
}

impl AsciiWordPiece {
    /// There is none for a tokenizer that is not BERT's, or whose added tokens can span a space.
    pub(super) fn new(pipeline: &tokenizers::Tokenizer, added_tokens: &[String]) -> Option<Self> {
        let Model::WordPiece(model) = pipeline.get_model() else { return None };
        if !matches!(pipeline.get_pre_tokenizer(), PreTokenizer::Bert(_))
            || pipeline.get_piece_normalizer().is_some()
            || model.max_input_chars_per_word() != Some(LONGEST_WORD)
            || added_tokens.iter().any(|token| token.contains(char::is_whitespace))
        {
            return None;
        }
        let mut lower_case = false;
        for normalizer in pipeline.get_normalizers() {
            match normalizer {
                Normalizer::Bert(bert) => lower_case |= bert.lowercase,
                Normalizer::Lowercase(_) => lower_case = true,
                _ => return None,
            }
        }

        let mut classes = std::array::from_fn(|byte| match byte as u8 {
            b' ' | b'\t' | b'\n' | b'\r' => Class::Space,
            byte if byte.is_ascii_alphanumeric() => Class::Alphanumeric,
            byte if byte.is_ascii_punctuation() => Class::Punctuation,
            _ => Class::Other,
        });
        for byte in added_tokens.iter().filter_map(|token| token.bytes().next()) {
            classes[usize::from(byte.to_ascii_lowercase())] = Class::Other;
            classes[usize::from(byte.to_ascii_uppercase())] = Class::Other;
        }

        let (mut first_pieces, mut later_pieces) = (Pieces::default(), Pieces::default());
        for (piece, id) in model.vocab().filter(|(piece, _)| piece.bytes().all(|byte| byte.is_ascii_graphic())) {
            first_pieces.insert(piece.as_bytes(), id);
            if let Some(rest) = piece.strip_prefix(model.continuing_subword_prefix()) {
                later_pieces.insert(rest.as_bytes(), id);
            }
        }
        let (_, unknown) = model.vocab().find(|&(piece, _)| Some(piece) == model.unk_token())?;
        Some(Self { classes, lower_case, first_pieces, later_pieces, unknown })
    }

    /// Appends a text's ids. `split_other` does that for each stretch that is not plain ASCII.
    pub(super) fn split(
        &self,
        text: &str,
        ids: &mut Vec<u32>,
        split_other: impl Fn(&str, &mut Vec<u32>) -> Result<()>,
    ) -> Result<()> {
        let mut rest = text;
        while let Some(other) = rest.bytes().position(|byte| self.class(byte) == Class::Other) {
            let bytes = rest.as_bytes();
            let start = bytes[..other].iter().rposition(|&byte| self.class(byte) == Class::Space).unwrap_or(0);
            let end = other + self.length_of_other(&bytes[other..]);
            self.split_plain(&bytes[..start], ids);
            split_other(&rest[start..end], ids)?;
            rest = &rest[end..];
        }
        self.split_plain(rest.as_bytes(), ids);
        Ok(())
    }

    fn class(&self, byte: u8) -> Class {
        self.classes[usize::from(byte)]
    }

    /// How far it is to the space before the next plain run, so that a text in another script takes one call.
    fn length_of_other(&self, bytes: &[u8]) -> usize {
        let runs = bytes.split(|&byte| self.class(byte) == Class::Space);
        let others = runs.take_while(|run| run.iter().any(|&byte| self.class(byte) == Class::Other));
        others.map(|run| run.len() + 1).sum::<usize>() - 1
    }

    fn split_plain(&self, mut text: &[u8], ids: &mut Vec<u32>) {
        let mut lowered = [0; LONGEST_WORD];
        while let Some(&first) = text.first() {
            let length = match self.class(first) {
                Class::Space => {
                    text = &text[1..];
                    continue;
                }
                Class::Alphanumeric => text.iter().take_while(|&&byte| self.class(byte) == Class::Alphanumeric).count(),
                Class::Punctuation | Class::Other => 1,
            };
            let (word, rest) = text.split_at(length);
            text = rest;
            if length > LONGEST_WORD {
                ids.push(self.unknown);
            } else if self.lower_case && word.iter().any(u8::is_ascii_uppercase) {
                lowered[..length].copy_from_slice(word);
                lowered[..length].make_ascii_lowercase();
                self.split_word(&lowered[..length], ids);
            } else {
                self.split_word(word, ids);
            }
        }
    }

    /// Takes the longest piece each time. If there is none at some point, the whole word is unknown.
    fn split_word(&self, mut word: &[u8], ids: &mut Vec<u32>) {
        let start = ids.len();
        let mut pieces = &self.first_pieces;
        while !word.is_empty() {
            let Some((id, length)) = pieces.longest_prefix(word) else {
                ids.truncate(start);
                ids.push(self.unknown);
                return;
            };
            ids.push(id);
            word = &word[length..];
            pieces = &self.later_pieces;
        }
    }
}
