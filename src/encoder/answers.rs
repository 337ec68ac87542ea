//! What a call gives back.

use super::cpu::normalize;
use crate::base::heap;
use crate::error::{Result, bail};
use std::ops::Range;

/// The answers to a list of texts, in its order: a row of floats for each text, or for each token of each.
#[derive(Clone, Debug, PartialEq)]
pub struct Answers {
    values: Vec<f32>,
    columns: usize,
    /// Where each text's rows end. There is none if each has one row.
    row_ends: Option<Vec<usize>>,
    pub(super) tokens: usize,
}

/// One of the documents of a reranking.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ranked {
    /// Its place among the documents that were given.
    pub index: usize,
    /// Higher is better.
    pub score: f32,
}

impl Answers {
    pub(super) fn new(columns: usize, has_row_for_each_token: bool) -> Self {
        Self { values: Vec::new(), columns, row_ends: has_row_for_each_token.then(Vec::new), tokens: 0 }
    }

    pub(super) fn take(&mut self) -> Self {
        let empty = Self::new(self.columns, self.row_ends.is_some());
        std::mem::replace(self, empty)
    }

    pub(super) fn reserve_rows(&mut self, rows: usize) -> Result<()> {
        heap::reserve(&mut self.values, rows.saturating_mul(self.columns))
    }

    /// Adds the first `columns` of a row, and lends them out. Call `reserve_rows` first.
    pub(super) fn push_row(&mut self, row: &[f32]) -> &mut [f32] {
        let start = self.values.len();
        self.values.extend_from_slice(&row[..self.columns]);
        &mut self.values[start..]
    }

    pub(super) fn end_text(&mut self) {
        if let Some(ends) = &mut self.row_ends {
            ends.push(self.values.len() / self.columns);
        }
    }

    /// How many texts it answers.
    pub fn len(&self) -> usize {
        self.row_ends.as_ref().map_or(self.values.len() / self.columns, Vec::len)
    }

    /// Whether it answers none.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The length of a row: a vector's dimensions, or the count of labels.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// How many tokens the model read for these answers, with prompts and special tokens.
    pub fn tokens(&self) -> usize {
        self.tokens
    }

    /// Scales each row to length 1.
    pub fn normalize(&mut self) {
        self.values.chunks_exact_mut(self.columns).for_each(normalize);
    }

    /// The rows of the text at this place, which must be below [`Self::len`].
    pub fn rows_of(&self, index: usize) -> Range<usize> {
        match &self.row_ends {
            None => index..index + 1,
            Some(ends) if index == 0 => 0..ends[0],
            Some(ends) => ends[index - 1]..ends[index],
        }
    }

    /// Each text's values.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &[f32]> {
        (0..self.len()).map(|index| &self[index])
    }

    /// All the rows, end to end.
    pub fn values(&self) -> &[f32] {
        &self.values
    }

    /// The same, without a copy.
    pub fn into_values(self) -> Vec<f32> {
        self.values
    }

    /// A reranker's scores, best first. Equal ones keep their order.
    pub fn rank(&self, top_k: Option<usize>) -> Result<Vec<Ranked>> {
        if self.columns != 1 {
            bail!(
                InvalidArgument,
                "this model gives {} scores for a pair, so it cannot rank: call score",
                self.columns
            );
        }
        let mut ranked: Vec<_> =
            self.values.iter().enumerate().map(|(index, &score)| Ranked { index, score }).collect();
        ranked.sort_by(|left, right| right.score.total_cmp(&left.score));
        ranked.truncate(top_k.unwrap_or(usize::MAX));
        Ok(ranked)
    }
}

impl std::ops::Index<usize> for Answers {
    type Output = [f32];

    fn index(&self, index: usize) -> &[f32] {
        let rows = self.rows_of(index);
        &self.values[rows.start * self.columns..rows.end * self.columns]
    }
}
