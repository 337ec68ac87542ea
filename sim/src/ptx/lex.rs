//! Splits ASCII text into words, strings and punctuation.

use super::{Refusal, quote};

#[derive(Clone)]
pub(super) struct Lexer<'a> {
    rest: &'a str,
    /// The next token, which is empty at the end.
    pub(super) token: &'a str,
    pub(super) line: usize,
}

pub(super) fn is_word(token: &str) -> bool {
    token.bytes().next().is_some_and(is_word_byte)
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | b'%' | b'.')
}

/// An opcode keeps its dots and its `::`. A directive ends at the next dot, since `.reg.b32` is two of them.
fn word_length(text: &[u8]) -> usize {
    let is_decimal =
        |end: usize| text[0].is_ascii_digit() && text[..end].iter().all(|byte| b"0123456789.".contains(byte));
    let mut end = 1;
    loop {
        end += match text[end..] {
            [b'.', ..] if text[0] == b'.' => return end,
            [b':', b':', ..] => 2,
            [b'e' | b'E', b'+' | b'-', ..] if end < 64 && is_decimal(end) => 2,
            [byte, ..] if is_word_byte(byte) => 1,
            _ => return end,
        };
    }
}

impl<'a> Lexer<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        let mut lexer = Self { rest: text, token: "", line: 1 };
        lexer.next();
        lexer
    }

    fn take(&mut self, length: usize) -> &'a str {
        let taken;
        (taken, self.rest) = self.rest.split_at(length);
        self.line += taken.bytes().filter(|&byte| byte == b'\n').count();
        taken
    }

    /// The length up to and including `end`, which is looked for from `start`.
    fn through(&self, start: usize, end: &str) -> usize {
        self.rest[start..].find(end).map_or(self.rest.len(), |at| start + at + end.len())
    }

    pub(super) fn next(&mut self) -> &'a str {
        let length = loop {
            let blank = match self.rest.as_bytes() {
                [] => break 0,
                [b'/', b'/', ..] => self.through(2, "\n"),
                [b'/', b'*', ..] => self.through(2, "*/"),
                [b'"', ..] => break self.through(1, "\""),
                [byte, ..] if byte.is_ascii_whitespace() => 1,
                text @ [byte, ..] if is_word_byte(*byte) => break word_length(text),
                _ => break 1,
            };
            self.take(blank);
        };
        let following = self.take(length);
        std::mem::replace(&mut self.token, following)
    }

    pub(super) fn eat(&mut self, token: &str) -> bool {
        let found = self.token == token;
        if found {
            self.next();
        }
        found
    }

    pub(super) fn expect(&mut self, token: &str) -> Result<(), Refusal> {
        if self.eat(token) { Ok(()) } else { self.unexpected(&quote(token)) }
    }

    pub(super) fn word(&mut self) -> Result<&'a str, Refusal> {
        if is_word(self.token) { Ok(self.next()) } else { self.unexpected("a name") }
    }

    pub(super) fn skip_line(&mut self) {
        let line = self.line;
        while self.line == line && !self.next().is_empty() {}
    }

    pub(super) fn skip_through(&mut self, end: &str) -> Result<(), Refusal> {
        while self.token != end && !self.next().is_empty() {}
        self.expect(end)
    }

    pub(super) fn unexpected<T>(&self, wanted: &str) -> Result<T, Refusal> {
        let found = if self.token.is_empty() { "the end".into() } else { quote(self.token) };
        Err(format!("line {}: expected {wanted}, but found {found}", self.line))
    }
}
