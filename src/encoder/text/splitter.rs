//! One whole text to its ids, with no special tokens round them.

use super::{ascii::AsciiWordPiece, without_panic};
use crate::error::{CudaError, Result, bail};
use tokenizers::pipeline::{Model, Normalize, NormalizerChain};
use tokenizers::{EncodeOptions, vocab::AddedToken};

/// `tokenizers` keeps places in 32 bits, and normalising can make a text many times longer.
const MOST_BYTES: usize = 1 << 28;

pub(super) struct Splitter {
    pipeline: tokenizers::Tokenizer,
    options: EncodeOptions,
    ascii: Option<AsciiWordPiece>,
    /// Each added token, as it is looked for in a text.
    added_tokens: Vec<String>,
}

impl Splitter {
    /// With `splits_special_tokens`, a text that spells out a special token is split as any other.
    pub(super) fn new(pipeline: tokenizers::Tokenizer, splits_special_tokens: bool) -> Self {
        let options = EncodeOptions::no_specials().without_padding().without_truncation();
        let added = pipeline.get_added_vocabulary().get_added_tokens_decoder();
        let added_tokens: Vec<String> = added.map(|(_, token)| as_looked_for(&pipeline, token)).collect();
        let ascii = AsciiWordPiece::new(&pipeline, &added_tokens);
        Self { pipeline, options: options.with_encode_special_tokens(splits_special_tokens), ascii, added_tokens }
    }

    /// Appends a text's ids.
    pub(super) fn split(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        if text.len() > MOST_BYTES {
            bail!(TooLarge, "a text of {} bytes is too long to tokenize whole: the most is {MOST_BYTES}", text.len());
        }
        match &self.ascii {
            Some(ascii) => ascii.split(text, ids, |other, ids| self.split_by_library(other, ids)),
            None => self.split_by_library(text, ids),
        }
    }

    pub(super) fn split_by_library(&self, text: &str, ids: &mut Vec<u32>) -> Result<()> {
        let mut tokens = Vec::with_capacity(text.len() / 3);
        without_panic(|| self.pipeline.encode_into(text, &self.options, &mut tokens)).map_err(|error| {
            CudaError::InvalidArgument(format!("the model's tokenizer cannot split a text: {error}"))
        })?;
        ids.extend(tokens.iter().map(|token| token.id()));
        Ok(())
    }

    /// A template can name an id that the vocabulary lacks, which has no spelling.
    pub(super) fn spell(&self, id: u32) -> String {
        self.pipeline.id_to_token(id).unwrap_or_default()
    }

    /// Whether a word can be split into any number of pieces. WordPiece makes one unknown token of a long word.
    pub(super) fn splits_long_words(&self) -> bool {
        !matches!(self.pipeline.get_model(), Model::WordPiece(_))
    }

    pub(super) fn id_of(&self, token: &str) -> Option<u32> {
        self.pipeline.token_to_id(token)
    }

    pub(super) fn added_tokens(&self) -> &[String] {
        &self.added_tokens
    }
}

fn as_looked_for(pipeline: &tokenizers::Tokenizer, token: AddedToken) -> String {
    match NormalizerChain(pipeline.get_normalizers()).normalize(&token.content) {
        Ok(normalized) if token.normalized => normalized.into_owned(),
        _ => token.content,
    }
}
