//! Checks that the tokenizer and the limit on a text fit the network's tables.
//!
//! Some published tokenizers have added tokens that the weights lack. That is an error only for a text that has one.

use crate::encoder::network::{Embeddings, Numbering};
use crate::encoder::options::Task;
use crate::encoder::text::Tokenizer;
use crate::error::{Result, bail};

pub(super) fn check_tables(model: &str, embeddings: &Embeddings, tokenizer: &Tokenizer, task: Task) -> Result<()> {
    let (ids, rows) = (tokenizer.id_count(), embeddings.words.shape()[0]);
    if ids > rows {
        bail!(InvalidArgument, "the tokenizer of {model} has {ids} ids, but its weights have rows for only {rows}");
    }
    if let Some(table) = &embeddings.kinds
        && task == Task::Rerank
    {
        let (kinds, rows) = (tokenizer.kind_count(), table.shape()[0]);
        if kinds > rows {
            bail!(
                InvalidArgument,
                "the tokenizer of {model} gives {kinds} token types, but its weights have rows for only {rows}"
            );
        }
    }
    Ok(())
}

/// The most tokens that a text may have. The user's limit is refused if it is too high, and the folder's is lowered.
pub(super) fn max_tokens(
    model: &str,
    embeddings: &Embeddings,
    special_tokens: usize,
    users_limit: Option<usize>,
    folders_limit: Option<usize>,
) -> Result<usize> {
    let first_position = match embeddings.numbering {
        Numbering::FromZero => 0,
        Numbering::AfterPadding { padding_id } => padding_id as usize + 1,
    };
    // A token's position has 16 bits.
    let positions = embeddings.positions.shape()[0].min(u16::MAX.into()).saturating_sub(first_position);
    let least = special_tokens + 1;
    if let Some(limit) = users_limit {
        if !(least..=positions).contains(&limit) {
            bail!(InvalidArgument, "`max_tokens` must be from {least} to {positions} for {model}, but is {limit}");
        }
        return Ok(limit);
    }
    let limit = folders_limit.unwrap_or(positions).min(positions);
    if limit < least {
        bail!(
            InvalidArgument,
            "the settings of {model} limit a text to {limit} tokens, which leaves no room beside its {special_tokens} \
             special tokens: check its `max_seq_length`, `model_max_length` and `pad_token_id`"
        );
    }
    Ok(limit)
}
