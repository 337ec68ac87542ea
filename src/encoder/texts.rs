//! Some of a call's texts, on their way from strings to a request for the queue.

use super::network::Token;
use crate::base::heap;
use crate::base::layout::Layout;
use crate::error::Result;
use crate::pipeline::{Input, Request};

/// A text, or a pair of them.
#[derive(Clone, Copy)]
pub(super) struct Item<'a> {
    pub(super) first: &'a str,
    pub(super) second: Option<&'a str>,
}

impl Item<'_> {
    pub(super) fn bytes(self) -> usize {
        self.first.len() + self.second.map_or(0, str::len)
    }
}

/// Copies of items that follow each other in a call. One thread tokenizes them together.
#[derive(Default)]
pub(super) struct Group {
    /// The place of the first in its call.
    pub(super) start: usize,
    joined: String,
    /// For each item, where its first text ends, and where its second does.
    ends: smallvec::SmallVec<[(usize, Option<usize>); 1]>,
}

impl Group {
    pub(super) fn starting_at(start: usize) -> Self {
        Self { start, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn bytes(&self) -> usize {
        self.joined.len()
    }

    pub(super) fn push(&mut self, item: Item) {
        self.joined.push_str(item.first);
        let first_end = self.joined.len();
        self.joined.push_str(item.second.unwrap_or_default());
        self.ends.push((first_end, item.second.map(|_| self.joined.len())));
    }

    pub(super) fn items(&self) -> impl Iterator<Item = Item<'_>> {
        let mut start = 0;
        self.ends.iter().map(move |&(first_end, second_end)| {
            let first = &self.joined[start..first_end];
            start = second_end.unwrap_or(first_end);
            Item { first, second: second_end.map(|end| &self.joined[first_end..end]) }
        })
    }
}

/// The tokens of items that follow each other in a call, and fit in one pack.
#[derive(Clone, Default)]
pub(super) struct Tokenized {
    /// The place of the first in its call.
    pub(super) start: usize,
    pub(super) tokens: Vec<Token>,
    pub(super) lengths: Vec<usize>,
}

impl Tokenized {
    pub(super) fn request(&self) -> Result<Request<'static>> {
        let bytes = heap::copy_of(bytemuck::cast_slice(&self.tokens))?;
        let input = Input::from_bytes(bytes, Layout::of::<u64>(&[self.tokens.len()]));
        Ok(Request::new([input]).with_members(self.lengths.clone()))
    }
}
