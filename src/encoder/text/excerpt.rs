//! The first or last ids of a text, from as little of it as gives the same ids as the whole.
//!
//! An excerpt grows from the end that is kept until it has enough tokens. A huge text can also have few tokens, being
//! mostly spaces, or one word that is unknown. Such a stretch is found by its adding no tokens, and then skipped.

use super::splitter::Splitter;
use crate::error::{Result, bail};
use serde::Deserialize;

/// How many tokens next to an excerpt's cut are not trusted. It exceeds the pieces of WordPiece's longest word.
const MARGIN: usize = 128;

/// The first excerpt has this many bytes for each token that is wanted, which is enough for most prose.
const BYTES_FOR_A_TOKEN: usize = 6;

/// Splitting dense text can take 200 times its size, and a stretch with few tokens says nothing about the next.
const LARGEST_GROWTH: usize = 512 << 10;

/// An excerpt may always grow to this. Only a text whose first tokens are all far apart needs more.
const LARGEST_EXCERPT: usize = 2 << 20;

/// How a word that repeats itself is split depends on its length modulo that of its pieces, even at its far end.
/// So a huge word is shortened by a multiple of this, which most small numbers divide.
const PERIOD: usize = 64 * 9 * 5 * 7 * 11;

/// The side from which a long text loses tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub(super) enum Side {
    #[serde(alias = "left")]
    Left,
    #[serde(alias = "right")]
    Right,
}

impl Side {
    /// Leaves at most `length` ids.
    pub(super) fn cut(self, ids: &mut Vec<u32>, length: usize) {
        match self {
            Self::Left => drop(ids.drain(..ids.len().saturating_sub(length))),
            Self::Right => ids.truncate(length),
        }
    }

    /// Takes at least `bytes` from the kept end of a text, or all of it.
    pub(super) fn take<'a>(self, text: &mut &'a str, bytes: usize) -> &'a str {
        let (taken, rest) = match self {
            Self::Left => {
                let (rest, taken) = text.split_at(text.floor_char_boundary(text.len().saturating_sub(bytes)));
                (taken, rest)
            }
            Self::Right => text.split_at(text.ceil_char_boundary(bytes)),
        };
        *text = rest;
        taken
    }

    /// Drops characters from the kept end of a text while they match.
    fn skip(self, text: &str, matches: impl FnMut(char) -> bool) -> &str {
        match self {
            Self::Left => text.trim_end_matches(matches),
            Self::Right => text.trim_start_matches(matches),
        }
    }

    /// How many bytes to take so as to get `bytes` and then stop at a space, or as good as.
    fn round_up_to_word(self, mut text: &str, bytes: usize) -> usize {
        let taken = self.take(&mut text, bytes).len();
        let rest_of_word = match self {
            Self::Left => text.len() - text.rfind(' ').unwrap_or(0),
            Self::Right => text.find(' ').unwrap_or(text.len()),
        };
        taken + rest_of_word % PERIOD
    }

    fn join(self, excerpt: &str, next: &str) -> String {
        match self {
            Self::Left => [next, excerpt].concat(),
            Self::Right => [excerpt, next].concat(),
        }
    }
}

/// The ids that are left of some joined strings, when they are cut from `side` to at most `count`.
pub(super) fn ids(splitter: &Splitter, parts: &[&str], count: usize, side: Side) -> Result<Vec<u32>> {
    let enough = count.saturating_add(MARGIN);
    let step = enough.saturating_mul(BYTES_FOR_A_TOKEN);
    let mut ids = match parts {
        ["", ""] => Vec::new(),
        ["", text] if text.len() <= step => split(splitter, text)?,
        _ if parts.iter().map(|part| part.len()).sum::<usize>() <= step => split(splitter, &parts.concat())?,
        _ => {
            let mut excerpt = Excerpt { splitter, side, text: String::new(), ids: Vec::new(), idle: Vec::new() };
            let mut parts = parts.to_vec();
            if side == Side::Left {
                parts.reverse();
            }
            for part in parts {
                excerpt.grow(part, enough, step)?;
            }
            excerpt.ids
        }
    };
    side.cut(&mut ids, count);
    Ok(ids)
}

fn split(splitter: &Splitter, text: &str) -> Result<Vec<u32>> {
    let mut ids = Vec::with_capacity(text.len() / 3);
    splitter.split(text, &mut ids)?;
    Ok(ids)
}

/// A text that has the same ids as all that has been read.
struct Excerpt<'a> {
    splitter: &'a Splitter,
    side: Side,
    text: String,
    ids: Vec<u32>,
    /// The characters, sorted, of the stretch without tokens in which the excerpt ends. Any more of them add none.
    idle: Vec<char>,
}

impl Excerpt<'_> {
    /// Reads from `unread` until there are enough ids, at least `step` bytes at a time.
    fn grow(&mut self, mut unread: &str, enough: usize, step: usize) -> Result<()> {
        while !unread.is_empty() && self.ids.len() < enough {
            if self.text.len() > LARGEST_EXCERPT.max(step.saturating_mul(8)) {
                let (bytes, tokens) = (self.text.len(), self.ids.len());
                bail!(
                    TooLarge,
                    "a text has only {tokens} tokens in {bytes} bytes, and goes on: remove its long blanks"
                );
            }
            // Doubling keeps the work of splitting the excerpt again and again in proportion to its length.
            let mut bytes = step.max(self.text.len().min(LARGEST_GROWTH));
            if self.splitter.splits_long_words() && self.idle.is_empty() {
                bytes = self.side.round_up_to_word(unread, bytes);
            }
            let next = self.side.take(&mut unread, bytes);
            let longer = self.side.join(&self.text, next);
            let ids = split(self.splitter, &longer)?;
            if ids == self.ids && !unread.is_empty() && self.absorb(next, &longer)? {
                unread = self.skip_idle(unread);
            } else {
                self.text = longer;
                self.ids = ids;
                self.idle.clear();
            }
        }
        Ok(())
    }

    /// Takes in a stretch that added no tokens, if its characters would add none in another order either.
    /// `longer` is the excerpt with that stretch.
    fn absorb(&mut self, stretch: &str, longer: &str) -> Result<bool> {
        let mut idle: Vec<char> = stretch.chars().chain(self.idle.iter().copied()).collect();
        idle.sort_unstable();
        idle.dedup();

        let is_idle = |letter: char| idle.binary_search(&letter).is_ok();
        let in_either_case = |letter: char| is_idle(letter) || letter.to_uppercase().all(is_idle);
        if self.splitter.added_tokens().iter().any(|token| token.chars().all(in_either_case)) {
            return Ok(false);
        }
        // The end of an unknown word and the spaces after it add no token, but a letter after those spaces would.
        let once: String = idle.iter().collect();
        if split(self.splitter, &self.side.join(longer, &once.repeat(2)))? != self.ids {
            return Ok(false);
        }

        // The first stretch is kept, since it may be what ends a word or makes it too long. Later ones only repeat it.
        self.text = if self.idle.is_empty() {
            longer.to_owned()
        } else {
            let new: String = idle.iter().filter(|letter| self.idle.binary_search(letter).is_err()).collect();
            self.side.join(&self.text, &new)
        };
        self.idle = idle;
        Ok(true)
    }

    fn skip_idle<'a>(&self, unread: &'a str) -> &'a str {
        let mut is_idle = vec![false; self.idle.last().map_or(0, |&highest| highest as usize + 1)];
        for &letter in &self.idle {
            is_idle[letter as usize] = true;
        }
        self.side.skip(unread, |letter| is_idle.get(letter as usize) == Some(&true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::encoder::text::tests::{Folder, families};

    #[test]
    fn a_sparse_beginning_does_not_let_in_megabytes_of_dense_text() {
        let widening: String = (8..19).map(|power| format!("a{}", " ".repeat(1 << power))).collect();
        let far_apart = format!("a{}", " ".repeat(1 << 18));
        for tokenizer in families().iter().map(Folder::open) {
            for gaps in [2, 16] {
                let text = [widening.clone(), far_apart.repeat(gaps), "a ".repeat(3_000_000)].concat();
                let (splitter, side) = (&tokenizer.splitter, Side::Right);
                let mut excerpt = Excerpt { splitter, side, text: String::new(), ids: Vec::new(), idle: Vec::new() };
                match excerpt.grow(&text, 200, 1200) {
                    Ok(()) => assert!((200..=LARGEST_GROWTH / 2 + 200).contains(&excerpt.ids.len())),
                    Err(error) => assert!(gaps == 16 && error.to_string().contains("long blanks"), "{error}"),
                }
            }
        }
    }

    #[test]
    fn the_excerpt_of_a_huge_text_stays_small() {
        for tokenizer in families().iter().map(Folder::open) {
            for (unit, side) in [("tea ", Side::Right), ("a", Side::Left), (" ", Side::Right), ("\u{44f}", Side::Right)]
            {
                let splitter = &tokenizer.splitter;
                let mut excerpt = Excerpt { splitter, side, text: String::new(), ids: Vec::new(), idle: Vec::new() };
                excerpt.grow(&unit.repeat(3_000_000), 200, 1200).unwrap();
                assert!(excerpt.text.len() < 3 * PERIOD, "{} bytes of {unit:?}", excerpt.text.len());
            }
        }
    }
}
