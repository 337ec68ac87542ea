//! Where a run's arrays lie in a lane's memory. A plan is also the key of its graph.

use crate::base::layout::Layout;
use crate::error::{Result, bail};
use crate::pipeline::options::Options;
use crate::pipeline::request::{Input, MAX_ARRAYS, Request};
use smallvec::SmallVec;
use std::ops::Range;

/// What TensorRT and cuDNN ask of their buffers.
const ALIGNMENT: usize = 256;
/// The kernels that copy to and from a lane move this many bytes at a time.
pub(crate) const WORD: usize = 16;

/// The layouts of a request's inputs and outputs. A lane keeps one graph for each signature.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Signature {
    /// At most 64 inputs.
    pub inputs: Vec<Layout>,
    /// At most 64 outputs.
    pub outputs: Vec<Layout>,
}

pub(crate) type Spans = SmallVec<[Range<usize>; 2]>;

/// Where a run's arrays are.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Placement {
    /// Whether the inputs are put on the device before the run, which then leaves them alone.
    pub(crate) inputs_on_device: bool,
    pub(crate) keep_on_device: bool,
}

impl Placement {
    /// Inputs are staged on the device if any is there, and outputs come to the host if any request needs them.
    pub(crate) fn of<'a, 'b: 'a>(requests: impl IntoIterator<Item = &'a Request<'b>> + Clone) -> Self {
        Self {
            inputs_on_device: requests.clone().into_iter().flat_map(|request| &request.inputs).any(Input::is_on_device),
            keep_on_device: requests.into_iter().all(|request| request.keep_on_device),
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Plan {
    /// It has no outputs until `has_outputs`.
    pub(crate) signature: Signature,
    /// If not, the body says what they are.
    pub(crate) has_outputs: bool,
    pub(crate) placement: Placement,
    pub(crate) inputs: Spans,
    pub(crate) outputs: Spans,
    /// In a pack, whether each output has the requests' rows end to end, or else a slot for each request.
    pub(crate) outputs_have_rows: Option<SmallVec<[bool; 8]>>,
    /// In a packing pipeline, the offsets of the requests, which follow the inputs.
    pub(crate) offsets: Option<Range<usize>>,
    /// In one with declared arrays, each row's place in its request, which follow the offsets.
    pub(crate) positions: Option<Range<usize>>,
}

/// The memory that a lane needs for inputs, and for outputs, with their padding.
pub(crate) fn capacities(options: &Options, max_positions: usize) -> (usize, usize) {
    let padded = |limit: usize| limit.next_multiple_of(ALIGNMENT) + MAX_ARRAYS * ALIGNMENT;
    let integers = |count: usize| (count * size_of::<i32>()).next_multiple_of(ALIGNMENT);
    let indices = integers(options.max_packed_requests + 1) + integers(max_positions);
    (padded(options.max_input_bytes) + indices, padded(options.max_output_bytes))
}

fn arrange(layouts: &[Layout], side: &str, limit: usize) -> Result<Spans> {
    if layouts.len() > MAX_ARRAYS {
        bail!(TooLarge, "a request has {} {side}s, and the limit is {MAX_ARRAYS}", layouts.len());
    }
    let sizes = layouts.iter().map(Layout::nbytes).collect::<Result<SmallVec<[usize; 2]>>>()?;
    let total = sizes.iter().fold(0usize, |sum, &size| sum.saturating_add(size));
    if total > limit {
        bail!(
            TooLarge,
            "a request has {total} bytes of {side}, and this pipeline's max_{side}_bytes is {limit}: split the \
             request, or raise the limit"
        );
    }
    let mut spans = Spans::new();
    for size in sizes {
        let start = end(&spans).next_multiple_of(ALIGNMENT);
        spans.push(start..start + size);
    }
    Ok(spans)
}

fn end(spans: &Spans) -> usize {
    spans.last().map_or(0, |span| span.end)
}

impl Plan {
    /// With no `outputs`, the body says what they are.
    pub(crate) fn new(
        inputs: Vec<Layout>,
        outputs: Option<Vec<Layout>>,
        placement: Placement,
        options: &Options,
    ) -> Result<Self> {
        let mut plan = Self {
            inputs: arrange(&inputs, "input", options.max_input_bytes)?,
            signature: Signature { inputs, outputs: Vec::new() },
            placement,
            ..Self::default()
        };
        if let Some(outputs) = outputs {
            plan.set_outputs(outputs, options.max_output_bytes)?;
        }
        Ok(plan)
    }

    pub(crate) fn set_outputs(&mut self, layouts: Vec<Layout>, limit: usize) -> Result<()> {
        self.outputs = arrange(&layouts, "output", limit)?;
        self.signature.outputs = layouts;
        self.has_outputs = true;
        Ok(())
    }

    fn integers_at_end(&self, count: usize) -> Range<usize> {
        let start = self.bytes_in().next_multiple_of(ALIGNMENT);
        start..start + count * size_of::<i32>()
    }

    /// Makes room for the offsets of `slots` requests, which have `rows` together.
    pub(crate) fn add_offsets(&mut self, slots: usize, rows: usize) -> Result<()> {
        if i32::try_from(rows).is_err() {
            bail!(TooLarge, "a packing pipeline's offsets have 32 bits, and {rows} rows do not fit");
        }
        self.offsets = Some(self.integers_at_end(slots + 1));
        Ok(())
    }

    pub(crate) fn add_positions(&mut self, rows: usize) {
        self.positions = Some(self.integers_at_end(rows));
    }

    /// As in `a request of float32[3, 128]`.
    pub(crate) fn describe(&self) -> String {
        let inputs: Vec<_> = self.signature.inputs.iter().map(Layout::to_string).collect();
        format!("a request of {}", if inputs.is_empty() { "no inputs".into() } else { inputs.join(", ") })
    }

    /// The first extent of the first input.
    pub(crate) fn first_extent(&self) -> usize {
        self.signature.inputs.first().and_then(|input| input.shape.first().copied()).unwrap_or(1)
    }

    /// With the spare ones.
    pub(crate) fn rows(&self) -> usize {
        self.positions.as_ref().map_or_else(|| self.first_extent(), |span| span.len() / size_of::<i32>())
    }

    pub(crate) fn slots(&self) -> usize {
        self.offsets.as_ref().map_or(0, |span| span.len() / size_of::<i32>() - 1)
    }

    /// The layout of the part of an output that belongs to a request of `rows`, which may stand for several `members`.
    pub(crate) fn own_layout(&self, index: usize, rows: usize, members: Option<usize>) -> Layout {
        let mut layout = self.signature.outputs[index].clone();
        match (&self.outputs_have_rows, members) {
            (None, _) => {}
            (Some(have_rows), _) if have_rows[index] => layout.shape[0] = rows,
            (Some(_), Some(members)) => layout.shape[0] = members,
            (Some(_), None) => _ = layout.shape.remove(0),
        }
        layout
    }

    /// Every array that goes to the device, in order.
    pub(crate) fn spans_in(&self) -> impl Iterator<Item = &Range<usize>> {
        self.inputs.iter().chain(&self.offsets).chain(&self.positions)
    }

    /// In whole words, as are the next three.
    pub(crate) fn bytes_in(&self) -> usize {
        self.spans_in().last().map_or(0, |span| span.end).next_multiple_of(WORD)
    }

    /// The bytes that the run itself copies to the device.
    pub(crate) fn copied_in(&self) -> Range<usize> {
        let end = self.bytes_in();
        let start = if self.placement.inputs_on_device {
            self.offsets.as_ref().map_or(end, |offsets| offsets.start)
        } else {
            0
        };
        start..end
    }

    pub(crate) fn output_bytes(&self) -> usize {
        end(&self.outputs).next_multiple_of(WORD)
    }

    /// The bytes that the run copies to the host.
    pub(crate) fn bytes_out(&self) -> usize {
        if self.placement.keep_on_device { 0 } else { self.output_bytes() }
    }

    /// Whether it has arrays and all are empty, so that there is nothing for the body to do.
    pub(crate) fn is_vacuous(&self) -> bool {
        self.has_outputs && self.inputs.len() + self.outputs.len() > 0 && end(&self.inputs) + end(&self.outputs) == 0
    }
}

pub(crate) fn check_flat(what: &str, bytes: &[u8], expected: usize) -> Result<()> {
    if bytes.len() != expected {
        bail!(
            InvalidArgument,
            "the {what} has {} bytes, but its shapes and element types make {expected}",
            bytes.len()
        );
    }
    Ok(())
}

/// Other languages can pass one buffer as both, which Rust's references must not be.
pub(crate) fn check_apart(inputs: &[u8], outputs: &[u8]) -> Result<()> {
    let a = inputs.as_ptr_range();
    let b = outputs.as_ptr_range();
    if a.start.max(b.start) < a.end.min(b.end) {
        bail!(InvalidArgument, "the request and the result share memory: give the result a buffer of its own");
    }
    Ok(())
}
