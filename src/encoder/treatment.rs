//! What one call does to its texts before the network, and to the network's rows after it.

use super::answers::Answers;
use super::cpu::normalize;
use super::engine::Engine;
use super::network::{Step, Token};
use super::options::{CallOptions, Task};
use super::text::{Fit, Limit};
use super::texts::{Item, Tokenized};
use crate::error::{Result, bail};
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

pub(super) type Pieces = SmallVec<[Tokenized; 1]>;

pub(super) struct Treatment {
    pub(super) engine: Arc<Engine>,
    prompt: String,
    /// How many of each text's first tokens the pooling leaves out.
    unpooled_tokens: usize,
    limit: Limit,
    columns: usize,
    normalizes_again: bool,
    applies_scoring: bool,
}

fn check_task(engine: &Engine, wanted: Task) -> Result<()> {
    let remedy = match (engine.model.task, wanted) {
        (own, _) if own == wanted => return Ok(()),
        // Both have a head on the whole input, and a classifier of pairs is a reranker with more labels.
        (Task::Rerank, Task::Classify) | (Task::Classify, Task::Rerank) => return Ok(()),
        (Task::Embed, _) => "an embedding model: call embed",
        (Task::Rerank, _) => "a reranker: call rerank or score",
        (Task::Classify, _) => "a classifier: call classify",
        (Task::ClassifyTokens, _) => "a classifier of tokens: call classify_tokens",
    };
    bail!(InvalidArgument, "{} was opened as {remedy}, or open it with another `task`", engine.name)
}

pub(super) fn choose_prompt(engine: &Engine, options: &CallOptions) -> Result<String> {
    let prompts = &engine.model.prompts;
    match (&options.prompt, &options.prompt_name) {
        (Some(_), Some(_)) => bail!(InvalidArgument, "give `prompt` or `prompt_name`, not both"),
        (Some(prompt), None) => Ok(prompt.clone()),
        (None, None) => Ok(engine.model.default_prompt.clone().unwrap_or_default()),
        (None, Some(name)) => match prompts.get(name) {
            Some(prompt) => Ok(prompt.clone()),
            // sentence-transformers knows these two names even for a folder that it did not save.
            None if engine.model.task == Task::Embed && matches!(&name[..], "query" | "document") => Ok(String::new()),
            None => bail!(
                InvalidArgument,
                "{} has no prompt named {name:?}: choose from {:?}, or give its text as `prompt`",
                engine.name,
                prompts.keys().collect::<Vec<_>>()
            ),
        },
    }
}

impl Treatment {
    pub(super) fn new(engine: Arc<Engine>, task: Task, options: &CallOptions) -> Result<Self> {
        check_task(&engine, task)?;
        let model = &engine.model;
        let most = engine.dimensions();
        let columns = options.dimensions.unwrap_or(most);
        if options.dimensions.is_some() && task != Task::Embed {
            bail!(InvalidArgument, "`dimensions` shortens vectors, so only embed takes it");
        }
        if !(1..=most).contains(&columns) {
            bail!(InvalidArgument, "`dimensions` is {columns}, and must be from 1 to {most} for {}", engine.name);
        }
        let prompt = choose_prompt(&engine, options)?;
        let is_prompt_pooled = model.pools_prompt || prompt.is_empty();
        Ok(Self {
            unpooled_tokens: if is_prompt_pooled { 0 } else { model.tokenizer.prompt_length(&prompt)? },
            prompt,
            limit: Limit {
                tokens: model.max_tokens,
                truncate: options.truncate.unwrap_or(engine.options.truncate),
                second_tokens: options.max_document_tokens.unwrap_or(usize::MAX),
            },
            columns,
            normalizes_again: options.dimensions.is_some()
                && matches!(model.network.steps.last(), Some(Step::Normalize)),
            applies_scoring: matches!(task, Task::Rerank | Task::Classify) && !options.raw,
            engine,
        })
    }

    pub(super) fn no_answers(&self) -> Answers {
        Answers::new(self.columns, self.engine.has_row_for_each_token())
    }

    /// Tokenizes the items from place `start` of the call, in as few pieces as fit a pack each.
    pub(super) fn tokenize<'a>(&self, start: usize, items: impl Iterator<Item = Item<'a>>) -> Result<Pieces> {
        let Engine { model, pack, tokenizing_nanos, .. } = &*self.engine;
        let began = Instant::now();
        let limit = self.limit.tokens;
        let mut pieces = SmallVec::new();
        let mut piece = Tokenized { start, ..Tokenized::default() };
        for (place, Item { first, second }) in (start..).zip(items) {
            let noun = if second.is_some() { "pair" } else { "text" };
            let before = piece.tokens.len();
            if model.tokenizer.encode(&self.prompt, first, second, self.limit, &mut piece.tokens)? == Fit::TooLong {
                bail!(
                    TooLarge,
                    "{noun} {place} has more than {limit} tokens, which is the limit: split it, or set `truncate` to cut it"
                );
            }
            let own = &mut piece.tokens[before..];
            let length = own.len();
            if length == 0 {
                bail!(InvalidArgument, "{noun} {place} has no tokens, and this model's tokenizer adds none of its own");
            }
            self.check_and_number(noun, place, own)?;
            for token in own.iter_mut().take(self.unpooled_tokens) {
                token.is_pooled = 0;
            }
            if piece.tokens.len() > pack.rows || piece.lengths.len() == pack.texts {
                let next = Tokenized { start: place, tokens: piece.tokens.split_off(before), lengths: Vec::new() };
                pieces.push(std::mem::replace(&mut piece, next));
            }
            piece.lengths.push(length);
        }
        pieces.push(piece);
        tokenizing_nanos.fetch_add(began.elapsed().as_nanos() as u64, Relaxed);
        Ok(pieces)
    }

    /// The piece for a text that its caller has tokenized.
    pub(super) fn take_ids(&self, place: usize, ids: &[u32]) -> Result<Pieces> {
        let (count, limit) = (ids.len(), self.limit.tokens);
        if count == 0 {
            bail!(InvalidArgument, "text {place} has no token ids");
        }
        if count > limit {
            bail!(TooLarge, "text {place} has {count} token ids, and the limit is {limit}: ids are never cut");
        }
        let mut tokens: Vec<_> = ids.iter().map(|&id| Token { id, position: 0, kind: 0, is_pooled: 1 }).collect();
        self.check_and_number("text", place, &mut tokens)?;
        Ok(SmallVec::from([Tokenized { start: place, tokens, lengths: vec![count] }]))
    }

    fn check_and_number(&self, noun: &str, place: usize, tokens: &mut [Token]) -> Result<()> {
        let embeddings = &self.engine.model.network.embeddings;
        if let Some(Token { id, kind, .. }) = embeddings.find_without_row(tokens) {
            bail!(
                InvalidArgument,
                "{noun} {place} has the token {id} of type {kind}, for which the model's weights have no row"
            );
        }
        embeddings.numbering.apply(tokens);
        Ok(())
    }

    /// Each text's part of the network's rows for `piece`.
    fn split<'a>(&self, piece: &'a Tokenized, mut rows: &'a [f32]) -> impl Iterator<Item = &'a [f32]> + use<'a> {
        let width = self.engine.model.network.output_width();
        let has_row_for_each_token = self.engine.has_row_for_each_token();
        piece.lengths.iter().map(move |&length| {
            let count = if has_row_for_each_token { length } else { 1 };
            rows.split_off(..count * width).expect("the network gives rows for every text")
        })
    }

    /// The place in the call of the first text whose answer has overflowed.
    pub(super) fn find_overflow(&self, piece: &Tokenized, rows: &[f32]) -> Option<usize> {
        // With no early exit, the usual case is vectorised.
        let has_overflowed = |own: &[f32]| own.iter().fold(false, |found, value| found | !value.is_finite());
        self.split(piece, rows).position(has_overflowed).map(|index| piece.start + index)
    }

    pub(super) fn add_answers(&self, piece: &Tokenized, rows: &[f32], answers: &mut Answers) -> Result<()> {
        let width = self.engine.model.network.output_width();
        answers.reserve_rows(rows.len() / width)?;
        answers.tokens += piece.tokens.len();
        for own in self.split(piece, rows) {
            for row in own.chunks_exact(width) {
                let kept = answers.push_row(row);
                if self.normalizes_again {
                    normalize(kept);
                }
                if self.applies_scoring {
                    self.engine.model.scoring.apply(kept);
                }
            }
            answers.end_text();
        }
        Ok(())
    }
}
