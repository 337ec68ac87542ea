//! Whether arrays share bytes. Their spans settle it for most. The columns of one matrix, say, need a closer look.

use std::ops::Range;

use cushare::ffi::heap;
use smallvec::SmallVec;

use crate::array::Array;

/// The memory that some arrays reach, as separate ranges in order of address.
pub struct Spans {
    ranges: SmallVec<[Range<usize>; 2]>,
    were_apart: bool,
}

impl Spans {
    pub fn of<'a>(arrays: impl Iterator<Item = &'a Array>) -> Self {
        let mut ranges: SmallVec<[_; 2]> = arrays.map(Array::span).filter(|span| !span.is_empty()).collect();
        ranges.sort_unstable_by_key(|span| span.start);
        let count = ranges.len();
        ranges.dedup_by(|upper, lower| {
            let meet = upper.start < lower.end;
            if meet {
                lower.end = lower.end.max(upper.end);
            }
            meet
        });
        Self { were_apart: ranges.len() == count, ranges }
    }

    pub fn reach(&self, array: &Array) -> bool {
        let span = array.span();
        let first_not_below = self.ranges.partition_point(|range| range.end <= span.start);
        self.ranges.get(first_not_below).is_some_and(|range| range.start < span.end)
    }
}

fn runs_meet<'a>(arrays: impl Iterator<Item = &'a Array> + Clone) -> cushare::Result<bool> {
    let mut count = 0;
    arrays.clone().for_each(|array| array.for_each_run(|_, _| count += 1));
    let mut runs = heap::with_capacity(count)?;
    arrays.for_each(|array| array.for_each_run(|address, nbytes| runs.push(address..address + nbytes)));
    runs.retain(|run| !run.is_empty());
    runs.sort_unstable_by_key(|run| run.start);
    Ok(!runs.is_sorted_by(|lower, upper| lower.end <= upper.start))
}

/// Whether any two of these arrays, whose `spans` those are, share a byte.
pub fn between<'a>(arrays: impl Iterator<Item = &'a Array> + Clone, spans: &Spans) -> cushare::Result<bool> {
    if spans.were_apart { Ok(false) } else { runs_meet(arrays) }
}

/// Whether two of an array's elements share a byte, as in a broadcast array.
pub fn within(array: &Array) -> cushare::Result<bool> {
    if !array.may_overlap_itself() {
        return Ok(false);
    }
    Ok(array.nbytes > array.span().len() || runs_meet(std::iter::once(array))?)
}
