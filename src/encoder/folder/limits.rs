//! Checks that the tokenizer and the limit on a text fit the network's tables.
//!
//! Some published tokenizers have added tokens that the weights lack. That is an error only for a text that has one.

use super::design::Positions;
use super::recipe::Recipe;
use crate::encoder::network::{Embeddings, Numbering};
use crate::encoder::options::Task;
use crate::encoder::text::Tokenizer;
use crate::error::{Result, bail};

/// The most tokens in any text. A pack has room for the longest, so this also bounds a lane's memory.
const MOST_ROTARY_POSITIONS: usize = 1 << 17;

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

/// How many tokens the network has positions for, and the limit that the folder sets.
pub(super) fn positions_and_folders_limit(
    embeddings: &Embeddings,
    positions: &Positions,
    recipe: &Recipe,
    tokenizer: &Tokenizer,
) -> (usize, Option<usize>) {
    match *positions {
        Positions::Table(numbering) => {
            let first = match numbering {
                Numbering::FromZero => 0,
                Numbering::AfterPadding { padding_id } => padding_id as usize + 1,
            };
            let rows = embeddings.positions.as_ref().map_or(0, |table| table.shape()[0]);
            // A token's position has 16 bits.
            (rows.min(u16::MAX.into()).saturating_sub(first), recipe.max_tokens.or(tokenizer.model_max_length()))
        }
        // Any place can be rotated, so the library follows a `max_seq_length` that is past config.json's limit.
        Positions::Rotary { usual, most, .. } => {
            let own = recipe.max_tokens.filter(|&limit| limit <= MOST_ROTARY_POSITIONS);
            let limit = own.unwrap_or(tokenizer.model_max_length().unwrap_or(usual).min(usual));
            (most.max(limit).min(MOST_ROTARY_POSITIONS), Some(limit))
        }
    }
}

/// The most tokens that a text may have. The user's limit is refused if it is too high, and the folder's is lowered.
pub(super) fn max_tokens(
    model: &str,
    positions: usize,
    special_tokens: usize,
    users_limit: Option<usize>,
    folders_limit: Option<usize>,
) -> Result<usize> {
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
