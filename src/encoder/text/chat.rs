//! A chat template, in which sentence-transformers lays out the texts of a model that takes messages.
//!
//! The template is rendered only at loading, with a mark for each text. That leaves pieces to be joined, so a user's text
//! never reaches the template, and a long one is read no further than in any other model.

use super::TokenizerSettings;
use super::config::Config;
use crate::encoder::hub::Files;
use crate::error::{CudaError, Result};
use minijinja::{Environment, Value, context, syntax::SyntaxConfig};

/// What stands for the prompt, the first text and the second. A template that trims a text or changes its case spoils it.
const MARKS: [&str; 3] = [" \u{e000}Prompt\u{e001} ", " \u{e000}First\u{e001} ", " \u{e000}Second\u{e001} "];
/// How many of its instructions a template may run. Real ones take a few hundred.
const FUEL: u64 = 100_000;

enum Piece {
    Fixed(String),
    /// A place among `MARKS`.
    Text(usize),
}

pub(super) struct Layout(Vec<Piece>);

impl Layout {
    fn of(mut rendered: &str) -> Self {
        let mut pieces = Vec::new();
        while let Some((start, index)) = (0..MARKS.len()).filter_map(|at| Some((rendered.find(MARKS[at])?, at))).min() {
            pieces.extend([Piece::Fixed(rendered[..start].into()), Piece::Text(index)]);
            rendered = &rendered[start + MARKS[index].len()..];
        }
        pieces.push(Piece::Fixed(rendered.into()));
        Self(pieces)
    }

    fn has_text(&self, index: usize) -> bool {
        self.0.iter().any(|piece| matches!(*piece, Piece::Text(own) if own == index))
    }

    /// The parts to be joined, for a prompt and two texts.
    pub(super) fn fill<'a>(&'a self, texts: [&'a str; 3]) -> Vec<&'a str> {
        let part = |piece: &'a Piece| match piece {
            Piece::Fixed(text) => text,
            Piece::Text(index) => texts[*index],
        };
        self.0.iter().map(part).collect()
    }
}

pub(in crate::encoder) struct Chat {
    model: String,
    /// For a text and for a pair, each without a prompt and with one: its layout, or why there is none.
    layouts: [[Result<Layout, String>; 2]; 2],
}

impl Chat {
    /// There is none if the tokenizer has no template.
    pub(in crate::encoder) fn read(files: &Files, settings: &TokenizerSettings) -> Result<Option<Self>> {
        let config = Config::read(files, settings)?;
        let Some(source) = config.chat_template()? else { return Ok(None) };
        let template = Template { source, special_tokens: config.tokens_by_role()? };
        let layouts = [false, true].map(|is_pair| [false, true].map(|has_prompt| template.layout(is_pair, has_prompt)));
        Ok(Some(Self { model: files.name().into(), layouts }))
    }

    pub(in crate::encoder) fn takes_pairs(&self) -> bool {
        self.layout(true, false).is_ok()
    }

    /// Fails unless it can lay out a pair, or else a single text.
    pub(in crate::encoder) fn check(&self, is_pair: bool) -> Result<()> {
        self.layout(is_pair, false).map(drop)
    }

    pub(super) fn layout(&self, is_pair: bool, has_prompt: bool) -> Result<&Layout> {
        self.layouts[usize::from(is_pair)][usize::from(has_prompt)].as_ref().map_err(|reason| {
            let roles = if is_pair { "roles `query` and `document`" } else { "role `user`" };
            let prompt = if has_prompt { " after a prompt" } else { "" };
            CudaError::InvalidArgument(format!(
                "the chat template of {} cannot lay out the {roles}{prompt}, since {reason}: use a revision whose \
                 chat_template.jinja can",
                self.model
            ))
        })
    }
}

struct Template {
    source: String,
    special_tokens: Vec<(&'static str, String)>,
}

impl Template {
    fn layout(&self, is_pair: bool, has_prompt: bool) -> Result<Layout, String> {
        let long = "One two. ".repeat(20_000);
        let render = |texts| self.render(is_pair, has_prompt, texts).map_err(|error| format!("it fails ({error})"));
        let layout = Layout::of(&render(MARKS)?);
        for texts in [["Ask", "", ""], ["Ask", &long, &long]] {
            if render(texts)? != layout.fill(texts).concat() {
                return Err("it changes the texts, or depends on them".into());
            }
        }
        if !layout.has_text(1) || is_pair && !layout.has_text(2) {
            return Err("it leaves a text out".into());
        }
        Ok(layout)
    }

    /// The settings are those of transformers.
    fn render(&self, is_pair: bool, has_prompt: bool, texts: [&str; 3]) -> Result<String, minijinja::Error> {
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_fuel(Some(FUEL));
        for (role, token) in &self.special_tokens {
            environment.add_global(*role, token.as_str());
        }

        let [prompt, first, second] = texts;
        let message = |role: &str, content: &str| context! { role, content };
        let mut messages: Vec<Value> = Vec::new();
        if has_prompt {
            messages.push(message("system", prompt));
        }
        if is_pair {
            messages.extend([message("query", first), message("document", second)]);
        } else {
            messages.push(message("user", first));
        }
        environment.render_str(&self.source, context! { messages, add_generation_prompt => false })
    }
}
