//! Texts to token ids, exactly as transformers 5 and sentence-transformers 6 make them.
//!
//! The crate `tokenizers` splits a text. The special tokens and the cutting are done here, so that only as much of a
//! long text is read as can be kept. Nothing here starts a thread or takes a lock.

mod ascii;
mod chat;
mod classes;
mod config;
mod excerpt;
mod splitter;
#[cfg(test)]
mod tests;

pub(super) use chat::Chat;

use super::{hub::Files, network::Token};
use crate::error::Result;
use chat::Layout;
use config::Config;
use excerpt::Side;
use serde_json::{Map, Value};
use splitter::Splitter;
use tokenizers::pipeline::Template;

/// How far the tokens of two long texts are counted, to learn which is the longer. Past that, their bytes decide.
const MOST_COUNTED: usize = 1 << 18;

/// What a model's other files say about its tokenizer.
#[derive(Clone, Debug, Default)]
pub(super) struct TokenizerSettings {
    pub(super) model_type: String,
    /// config.json's `tokenizer_class`.
    pub(super) tokenizer_class: Option<String>,
    /// sentence_bert_config.json's `do_lower_case`.
    pub(super) lower_case: bool,
    /// Whether the network takes every token to be of the first type.
    pub(super) ignores_token_types: bool,
    /// sentence_bert_config.json's `tokenizer_args`, which override tokenizer_config.json.
    pub(super) arguments: Map<String, Value>,
    /// The Transformer module's path, or nothing.
    pub(super) subfolder: String,
}

/// Whether a text is within the limit, or has been cut to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub(super) enum Fit {
    Fits,
    TooLong,
}

/// One token of a text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SpelledToken {
    /// Its number in the model's vocabulary.
    pub id: u32,
    /// How that vocabulary writes it.
    pub text: String,
    /// Whether the tokenizer put it round the text.
    pub is_special: bool,
}

/// How long a text or a pair may be.
#[derive(Clone, Copy)]
pub(super) struct Limit {
    pub(super) tokens: usize,
    /// Whether one that has more is cut.
    pub(super) truncate: bool,
    /// The second text of a pair is always cut to this many.
    pub(super) second_tokens: usize,
}

impl Limit {
    pub(super) fn new(tokens: usize, truncate: bool) -> Self {
        Self { tokens, truncate, second_tokens: usize::MAX }
    }
}

pub(super) struct Tokenizer {
    splitter: Splitter,
    single: Template,
    pair: Template,
    /// Whether the model is told which text of a pair each token is from.
    has_kinds: bool,
    cut_side: Side,
    special_ids: Vec<u32>,
    id_count: usize,
    model_max_length: Option<usize>,
    /// It takes the place of the two templates of special tokens.
    chat: Option<Chat>,
    dropped_at_end: Option<u32>,
}

impl Tokenizer {
    pub(super) fn open(files: &Files, settings: &TokenizerSettings) -> Result<Self> {
        let config = Config::read(files, settings)?;
        let built = classes::build(&config)?;
        let special_ids = built.special_tokens.iter().filter_map(|token| built.pipeline.token_to_id(token)).collect();
        let templates = [&built.single, &built.pair];
        let framing = templates.iter().flat_map(|each| each.prefix.iter().chain(&each.infix).chain(&each.suffix));
        let highest_id = built.pipeline.get_vocab(false).map(|(_, id)| id).chain(framing.map(|(id, _)| id.id())).max();
        let splitter = Splitter::new(built.pipeline, config.get("split_special_tokens")?.unwrap_or(false));
        // The library makes its working memory on first use, which no caller should wait for.
        splitter.split_by_library("a", &mut Vec::new())?;
        Ok(Self {
            splitter,
            single: built.single,
            pair: built.pair,
            has_kinds: config.gives_token_types()?,
            cut_side: config.get("truncation_side")?.or(built.saved_cut_side).unwrap_or(Side::Right),
            special_ids,
            id_count: highest_id.map_or(0, |id| id as usize + 1),
            model_max_length: config.model_max_length()?,
            chat: None,
            dropped_at_end: None,
        })
    }

    pub(super) fn use_chat(&mut self, chat: Chat) {
        self.chat = Some(chat);
    }

    /// Has `encode` leave out any run of this token that ends a text.
    pub(super) fn drop_at_end(&mut self, id: u32) {
        self.dropped_at_end = Some(id);
    }

    pub(super) fn id_of(&self, token: &str) -> Option<u32> {
        self.splitter.id_of(token)
    }

    /// The most tokens that the tokenizer's files allow a text, if they say.
    pub(super) fn model_max_length(&self) -> Option<usize> {
        self.model_max_length
    }

    /// The highest id that any text may get, plus 1. An added token, which a text must spell out, can be higher.
    pub(super) fn id_count(&self) -> usize {
        self.id_count
    }

    /// The highest token type that a pair is given, plus 1.
    pub(super) fn kind_count(&self) -> usize {
        let pair = &self.pair;
        let framing = pair.prefix.iter().chain(&pair.infix).chain(&pair.suffix).map(|&(_, kind)| kind);
        let highest = framing.chain(pair.b_type_id).fold(pair.a_type_id, u8::max);
        if self.has_kinds { usize::from(highest) + 1 } else { 1 }
    }

    /// How many tokens are put round a text, or round and between the two of a pair.
    pub(super) fn special_tokens(&self, is_pair: bool) -> usize {
        if is_pair { self.pair.n_special() } else { self.single.n_special() }
    }

    /// All of a text's ids, with the special tokens round them.
    pub(super) fn ids(&self, text: &str) -> Result<Vec<u32>> {
        let mut ids: Vec<u32> = self.single.prefix.iter().map(|(id, _)| id.id()).collect();
        self.splitter.split(text, &mut ids)?;
        ids.extend(self.single.suffix.iter().map(|(id, _)| id.id()));
        Ok(ids)
    }

    /// The same tokens, as the vocabulary writes them.
    pub(super) fn spell(&self, text: &str) -> Result<Vec<SpelledToken>> {
        let ids = self.ids(text)?;
        let own_places = self.single.prefix.len()..ids.len() - self.single.suffix.len();
        let spell =
            |(place, id)| SpelledToken { id, text: self.splitter.spell(id), is_special: !own_places.contains(&place) };
        Ok(ids.into_iter().enumerate().map(spell).collect())
    }

    /// Appends the tokens of a text or a pair, with `prompt` before the first text. Their positions are left at 0.
    /// If they are too many and may not be cut, nothing is appended.
    pub(super) fn encode(
        &self,
        prompt: &str,
        first: &str,
        second: Option<&str>,
        limit: Limit,
        out: &mut Vec<Token>,
    ) -> Result<Fit> {
        let start = out.len();
        let fit = match &self.chat {
            Some(chat) => {
                let layout = chat.layout(second.is_some(), !prompt.is_empty())?;
                let second = self.cut_document(second.unwrap_or(""), limit)?;
                self.encode_in_layout(layout, [prompt, first, second], limit, out)?
            }
            None => self.encode_with_special_tokens(prompt, first, second, limit, out)?,
        };
        while out.len() > start + 1 && out.last().map(|token| token.id) == self.dropped_at_end {
            out.pop();
        }
        Ok(fit)
    }

    /// A template takes a text, and not its ids. So this finds, by halving, a part that has no more tokens than allowed.
    fn cut_document<'a>(&self, text: &'a str, limit: Limit) -> Result<&'a str> {
        let most = limit.second_tokens;
        let fits = |part| -> Result<bool> { Ok(self.leading_ids(["", part], most + 1)?.len() <= most) };
        if most > limit.tokens || fits(text)? {
            return Ok(text);
        }
        let part = |bytes| self.cut_side.take(&mut { text }, bytes);
        let (mut enough, mut too_many) = (0, text.len());
        while enough + 1 < too_many {
            let bytes = enough.midpoint(too_many);
            if fits(part(bytes))? {
                enough = bytes;
            } else {
                too_many = bytes;
            }
        }
        Ok(part(enough))
    }

    /// A text that is cut keeps the end of its template, since that is where the model gives its answer.
    fn encode_in_layout(&self, layout: &Layout, texts: [&str; 3], limit: Limit, out: &mut Vec<Token>) -> Result<Fit> {
        let Limit { tokens: limit, truncate, .. } = limit;
        let mut ids = excerpt::ids(&self.splitter, &layout.fill(texts), limit.saturating_add(1), self.cut_side)?;
        if ids.len() > limit && !truncate {
            return Ok(Fit::TooLong);
        }
        if ids.len() >= limit {
            self.cut_side.cut(&mut ids, limit);
            // As in sentence-transformers, the end is what these two texts leave the same.
            let end_with = |text| excerpt::ids(&self.splitter, &layout.fill([texts[0], text, text]), limit, Side::Left);
            let (one, other) = (end_with("0")?, end_with("1 2 3 4")?);
            let shared = one.iter().rev().zip(other.iter().rev()).take_while(|(left, right)| left == right).count();
            ids[limit - shared..].copy_from_slice(&one[one.len() - shared..]);
        }
        out.extend(ids.into_iter().map(|id| Token { id, position: 0, kind: 0, is_pooled: 1 }));
        Ok(Fit::Fits)
    }

    fn encode_with_special_tokens(
        &self,
        prompt: &str,
        first: &str,
        second: Option<&str>,
        limit: Limit,
        out: &mut Vec<Token>,
    ) -> Result<Fit> {
        let template = if second.is_some() { &self.pair } else { &self.single };
        let Some(room) = limit.tokens.checked_sub(template.n_special()) else { return Ok(Fit::TooLong) };
        let texts = [[prompt, first], ["", second.unwrap_or("")]];

        // One token more than there is room for shows that a text is too long.
        let wanted = room.saturating_add(1);
        let mut first_ids = self.leading_ids(texts[0], wanted)?;
        let mut second_ids = self.leading_ids(texts[1], wanted.min(limit.second_tokens))?;
        if first_ids.len() + second_ids.len() > room {
            if !limit.truncate {
                return Ok(Fit::TooLong);
            }
            let (first_length, second_length) = self.share(room, first_ids.len(), second_ids.len(), texts)?;
            self.cut_side.cut(&mut first_ids, first_length);
            self.cut_side.cut(&mut second_ids, second_length);
        }

        let token = |id, kind| Token { id, position: 0, kind: if self.has_kinds { kind } else { 0 }, is_pooled: 1 };
        let special = |&(id, kind): &(tokenizers::Token, u8)| token(id.id(), kind);
        out.reserve(template.n_special() + first_ids.len() + second_ids.len());
        out.extend(template.prefix.iter().map(special));
        out.extend(first_ids.iter().map(|&id| token(id, template.a_type_id)));
        out.extend(template.infix.iter().map(special));
        out.extend(second_ids.iter().map(|&id| token(id, template.b_type_id.unwrap_or(0))));
        out.extend(template.suffix.iter().map(special));
        Ok(Fit::Fits)
    }

    /// How many of a text's first tokens sentence-transformers takes to be those of this prompt.
    pub(super) fn prompt_length(&self, prompt: &str) -> Result<usize> {
        if prompt.is_empty() {
            return Ok(0);
        }
        let ids = self.ids(prompt)?;
        let ends_in_special = ids.last().is_some_and(|id| self.special_ids.contains(id));
        Ok(ids.len() - usize::from(ends_in_special))
    }

    /// At most `count` of the ids of a prompt and its text, from the end that cutting keeps.
    fn leading_ids(&self, parts: [&str; 2], count: usize) -> Result<Vec<u32>> {
        excerpt::ids(&self.splitter, &parts, count, self.cut_side)
    }

    /// How many tokens each text keeps when the longer is cut first. A length above `room` may be short of the truth.
    fn share(&self, room: usize, first: usize, second: usize, texts: [[&str; 2]; 2]) -> Result<(usize, usize)> {
        let half = room / 2;
        if first <= half {
            return Ok((first, room - first));
        }
        if second <= half {
            return Ok((room - second, second));
        }
        // Both are cut, and the longer gets the odd token.
        let is_undecided = room % 2 == 1 && first > room && second > room;
        let first_is_longer = if is_undecided { self.first_is_longer(texts, room)? } else { first > second };
        Ok(if first_is_longer { (room - half, half) } else { (half, room - half) })
    }

    /// Compares two texts that both have more than `known` tokens.
    fn first_is_longer(&self, [first, second]: [[&str; 2]; 2], known: usize) -> Result<bool> {
        let mut count = known;
        while count < MOST_COUNTED {
            count *= 8;
            let (first, second) = (self.leading_ids(first, count)?.len(), self.leading_ids(second, count)?.len());
            if first < count || second < count {
                return Ok(first > second);
            }
        }
        Ok(first[0].len() + first[1].len() > second[0].len() + second[1].len())
    }
}

/// Runs a call into `tokenizers`, which may panic on a damaged vocabulary.
fn without_panic<T>(call: impl FnOnce() -> tokenizers::Result<T>) -> tokenizers::Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)).unwrap_or_else(|_| Err("it is inconsistent".into()))
}
