//! Finds the host code in a source that did not compile, so that the error can say what to cut.
//!
//! This reads words and braces, and is no C++ parser. It only ever adds to the compiler's own log.

use std::collections::HashSet;
use std::ops::RangeInclusive;

/// Headers that only a host can use.
const HOST_HEADERS: &str = "chrono cstdarg filesystem fstream functional future iomanip iterator list map memory mutex \
                            numeric omp.h random set sstream stdexcept thread unordered_map unordered_set";
const HOST_LIBRARIES: &str = "ATen/ c10/ cublas cudnn cufft cusolver cusparse GL/ helper_ mpi.h nccl nvToolsExt nvtx3/ \
                              opencv pybind11/ Python.h sys/ thrust/ torch/";
/// Words that show a definition to be the host's, unless it has an execution space that says otherwise.
const HOST_WORDS: [&str; 7] = ["main", "<<<", "__host__", "cout", "cerr", "torch", "PYBIND11_MODULE"];
const DEVICE_WORDS: [&str; 3] = ["__global__", "__device__", "__constant__"];
const MOST_LISTED: usize = 20;

#[derive(Clone, Copy)]
struct Token<'a> {
    text: &'a str,
    line: usize,
}

/// Something to cut.
struct Piece {
    lines: RangeInclusive<usize>,
    name: String,
}

fn is_word_character(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn length_through(text: &str, start: usize, end: &str) -> usize {
    text[start..].find(end).map_or(text.len(), |at| start + at + end.len())
}

/// The length up to the first `end` or end of a line that no backslash escapes.
fn length_until(text: &str, end: u8) -> usize {
    let bytes = text.as_bytes();
    let mut at = 1;
    while at < bytes.len() {
        match bytes[at..] {
            [b'\\', b'\r', b'\n', ..] => at += 3,
            [b'\\', ..] => at += 2,
            [byte, ..] if byte == end || byte == b'\n' => return at + 1,
            _ => at += 1,
        }
    }
    bytes.len()
}

/// Words and punctuation, with each literal or directive as one token, and no comments.
fn tokens(mut text: &str) -> Vec<Token<'_>> {
    let mut found = Vec::new();
    let mut line = 1;
    while let Some(first) = text.chars().next() {
        let is_comment = text.starts_with("//") || text.starts_with("/*");
        let length = match first {
            '/' if text.starts_with("/*") => length_through(text, 2, "*/"),
            '/' if is_comment => length_until(text, b'\n'),
            '#' => length_until(text, b'\n'),
            '"' | '\'' => length_until(text, first as u8),
            '<' if text.starts_with("<<<") => 3,
            // A number may have apostrophes between its digits.
            '0'..='9' => text.find(|next| !is_word_character(next) && next != '\'').unwrap_or(text.len()),
            _ if is_word_character(first) => text.find(|next| !is_word_character(next)).unwrap_or(text.len()),
            _ => first.len_utf8(),
        };
        let (token, rest) = text.split_at(length);
        if !is_comment && !first.is_whitespace() {
            found.push(Token { text: token, line });
        }
        line += token.matches('\n').count();
        text = rest;
    }
    found
}

/// A directive, a declaration, or the definition of a function or a type.
struct Item<'a>(&'a [Token<'a>]);

/// The items at the top level, and in namespaces and `extern "C"` blocks.
fn items<'a>(tokens: &'a [Token<'a>]) -> Vec<Item<'a>> {
    let mut found = Vec::new();
    let mut start = 0;
    let mut depth = 0;
    for (index, token) in tokens.iter().enumerate() {
        let opens_scope = || match tokens[start..index] {
            [Token { text: "extern", .. }, _] => true,
            ref head => head.iter().take(2).any(|token| token.text == "namespace"),
        };
        let ends_item = match token.text {
            "{" if depth == 0 && opens_scope() => true,
            "{" => {
                depth += 1;
                false
            }
            "}" => {
                depth = 0.max(depth - 1);
                depth == 0
            }
            text => depth == 0 && (text == ";" || text.starts_with('#') && index == start),
        };
        if ends_item {
            found.push(Item(&tokens[start..=index]));
            start = index + 1;
        }
    }
    found
}

impl<'a> Item<'a> {
    fn words(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.0.iter().map(|token| token.text)
    }

    fn host_header(&self) -> Option<&'a str> {
        let after = self.0[0].text.strip_prefix('#')?.trim_start().strip_prefix("include")?;
        let header = after.split(['<', '>', '"']).nth(1)?;
        let is_hosts = HOST_HEADERS.split_whitespace().any(|name| name == header)
            || HOST_LIBRARIES.split_whitespace().any(|prefix| header.starts_with(prefix));
        is_hosts.then_some(header)
    }

    /// The name of the function or the type that it defines.
    fn name(&self) -> Option<&'a str> {
        let head = &self.0[..self.words().position(|word| word == "{")?];
        let name = match head {
            [Token { text: "struct" | "class", .. }, name, ..] => name,
            _ => head[..head.iter().position(|token| token.text == "(")?].last()?,
        };
        Some(name.text).filter(|name| name.starts_with(is_word_character))
    }

    fn is_marked_for_device(&self) -> bool {
        self.words().any(|word| DEVICE_WORDS.contains(&word))
    }

    /// Whether it is `main`, launches a kernel, calls the CUDA runtime, or the like.
    fn needs_a_host(&self) -> bool {
        let calls_runtime = |pair: &[Token]| {
            let rest = pair[0].text.strip_prefix("cuda");
            pair[1].text == "(" && rest.is_some_and(|rest| rest.starts_with(char::is_uppercase))
        };
        self.words().any(|word| HOST_WORDS.contains(&word)) || self.0.windows(2).any(calls_runtime)
    }

    /// Whether it is a function with no execution space. A word in capitals may be a macro that gives it one.
    fn is_plain_function(&self) -> bool {
        let is_macro = |word: &str| word.len() > 2 && word.chars().all(|each| each.is_ascii_uppercase() || each == '_');
        let is_function = self.words().take_while(|&word| word != "{").any(|word| word == "(");
        is_function && !self.words().take_while(|&word| word != "(").any(is_macro)
    }

    fn piece(&self, name: String) -> Piece {
        Piece { lines: self.0[0].line..=self.0[self.0.len() - 1].line, name }
    }
}

/// Headers for the host, definitions that need one, and plain functions that no device code names.
fn pieces(source: &str) -> Vec<Piece> {
    let tokens = tokens(source);
    let items = items(&tokens);
    let is_hosts = |item: &Item| !item.is_marked_for_device() && item.needs_a_host();
    let named_by_others: HashSet<&str> = items
        .iter()
        .filter(|item| !is_hosts(item))
        .flat_map(|item| item.words().skip_while(|&word| word != "{"))
        .collect();
    let mut found = Vec::new();
    for item in &items {
        if let Some(header) = item.host_header() {
            found.push(item.piece(format!("the header {header}")));
        } else if let Some(name) = item.name() {
            let is_unused = !item.is_marked_for_device() && item.is_plain_function() && !named_by_others.contains(name);
            if is_hosts(item) || is_unused {
                found.push(item.piece(format!("`{name}`")));
            }
        }
    }
    found
}

/// Each error in a log, with its line if it is in the file `name`.
fn errors<'a>(log: &'a str, name: &'a str) -> impl Iterator<Item = (Option<usize>, &'a str)> {
    let line_of = move |error: &str| error.strip_prefix(name)?.strip_prefix('(')?.split_once(')')?.0.parse().ok();
    let is_error = |text: &&str| text.contains("): error") || text.contains("): catastrophic error");
    log.lines().filter(is_error).map(move |error| (line_of(error), error))
}

fn list(pieces: &[Piece]) -> String {
    let mut text = String::new();
    for Piece { lines, name } in pieces.iter().take(MOST_LISTED) {
        text += &match (lines.start(), lines.end()) {
            (first, last) if first == last => format!("  line {first}: {name}\n"),
            (first, last) => format!("  lines {first} to {last}: {name}\n"),
        };
    }
    if pieces.len() > MOST_LISTED {
        text += &format!("  and {} more\n", pieces.len() - MOST_LISTED);
    }
    text
}

/// Puts what to cut before a compiler's log, if host code or a launch from a kernel is among its causes.
pub(super) fn explain(log: String, name: &str, source: &str) -> String {
    let pieces = pieces(source);
    let is_in_piece = |line: usize| pieces.iter().any(|piece| piece.lines.contains(&line));
    let mut blames_host_code = false;
    let mut launches_from_kernel = false;
    for (line, error) in errors(&log, name) {
        match line {
            Some(line) if is_in_piece(line) => blames_host_code = true,
            Some(_) => launches_from_kernel |= error.contains("kernel launch"),
            // A header, such as Thrust's, has included one for the host.
            None => blames_host_code |= !pieces.is_empty() && error.contains("open source file"),
        }
    }
    let mut advice = String::new();
    if blames_host_code {
        advice += &format!(
            "{name} has host code, and NVRTC compiles only device code. Cut what follows, or put it inside \
             `#ifndef __CUDACC_RTC__`, and allocate and launch through the SDK:\n{}",
            list(&pieces)
        );
    }
    if launches_from_kernel {
        advice += &format!("{name} {NO_DYNAMIC_PARALLELISM}\n");
    }
    advice + &log
}

pub(super) const NO_DYNAMIC_PARALLELISM: &str =
    "launches a kernel from a kernel, and dynamic parallelism is not supported: launch both from the host";
