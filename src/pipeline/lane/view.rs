//! A lane as the body sees it.

use crate::base::access::Access;
use crate::base::{layout::Layout, slot::Slot};
use crate::driver::memory;
use crate::error::{Result, bail};
use crate::memory::{Buffer, Region};
use crate::pipeline::graph::GraphSwitch;
use crate::pipeline::pack::{Plan, Signature};
use crate::stream::{Stream, StreamRef};
use parking_lot::Mutex;
use std::sync::{Arc, OnceLock};
use std::{fmt, ops::Range};

/// One request, or one pack of them, on one lane. Each input and output is aligned to 256 bytes.
pub struct Lane {
    parts: Slot<Parts>,
    plan: Plan,
    /// The plan with its outputs, once the body has said what they are.
    completed_plan: OnceLock<Plan>,
    max_output_bytes: usize,
    index: usize,
    capturing: bool,
    pub(crate) notes: Mutex<GraphNotes>,
}

/// What the SDK's own bodies, which know the library that they call, can say of the graph being captured.
#[derive(Default)]
pub(crate) struct GraphNotes {
    pub(crate) switch: Option<GraphSwitch>,
    pub(crate) refusal: Option<String>,
    pub(crate) skips_replay_check: bool,
    /// How far two runs may differ by rounding, if the body works in narrower floats than it gives.
    pub(crate) inner_tolerance: f64,
    /// What the other library now holds for all of this lane's graphs.
    pub(crate) foreign_bytes: Option<usize>,
    /// The most that this may be.
    #[cfg_attr(not(feature = "ffi"), expect(dead_code))]
    pub(crate) room_for_foreign_bytes: usize,
}

#[derive(Clone)]
pub(crate) struct Parts {
    pub(crate) stream: StreamRef,
    pub(crate) input: Region,
    pub(crate) output: Region,
}

/// Whether a body's work is run or captured.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Run,
    /// `room` is what is left of the lane's share of `max_graph_bytes`.
    Capture {
        room: usize,
    },
}

fn array(whole: &Region, span: &Range<usize>, layout: &Layout) -> Result<Arc<Buffer>> {
    Ok(Buffer::of(whole.slice(span.start, span.len())?, Access::Write, Some(Box::new(layout.clone()))))
}

fn arrays(whole: &Region, spans: &[Range<usize>], layouts: &[Layout]) -> Result<Vec<Arc<Buffer>>> {
    spans.iter().zip(layouts).map(|(span, layout)| array(whole, span, layout)).collect()
}

fn first(arrays: Vec<Arc<Buffer>>, side: &str) -> Result<Arc<Buffer>> {
    arrays.into_iter().next().map_or_else(|| bail!(InvalidArgument, "this request has no {side}"), Ok)
}

impl Lane {
    pub(crate) fn new(index: usize, parts: Parts, plan: &Plan, purpose: Purpose, max_output_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            parts: Slot::new("lane", parts),
            plan: plan.clone(),
            completed_plan: OnceLock::new(),
            max_output_bytes,
            index,
            capturing: purpose != Purpose::Run,
            notes: Mutex::new(GraphNotes {
                room_for_foreign_bytes: if let Purpose::Capture { room } = purpose { room } else { 0 },
                ..GraphNotes::default()
            }),
        })
    }

    /// The plan with its outputs, if those are known by now.
    pub(crate) fn full_plan(&self) -> Result<&Plan> {
        let plan = self.completed_plan.get().unwrap_or(&self.plan);
        if !plan.has_outputs {
            bail!(
                InvalidArgument,
                "the shapes of this request's outputs are not known: give it arrays for them (`out`), declare them, \
                 or have the body call lane.set_output_layouts"
            );
        }
        Ok(plan)
    }

    /// Which lane this is, from 0. It picks state that a lane must have to itself.
    pub fn index(&self) -> usize {
        self.index
    }

    /// Whether the body's work is being captured, rather than run.
    pub fn is_capturing(&self) -> bool {
        self.capturing
    }

    /// The shape of the first input. When packed, its rows are rounded up, and the added rows hold zeros.
    pub fn shape(&self) -> Vec<usize> {
        self.plan.signature.inputs.first().map(|input| input.shape.clone()).unwrap_or_default()
    }

    /// The layouts of all inputs and outputs.
    pub fn signature(&self) -> Signature {
        self.completed_plan.get().unwrap_or(&self.plan).signature.clone()
    }

    /// Whether the outputs' layouts are known. If not, the body must call [`Self::set_output_layouts`].
    pub fn has_output_layouts(&self) -> bool {
        self.plan.has_outputs || self.completed_plan.get().is_some()
    }

    /// Says what the outputs are, where neither the request nor the declared arrays do. A graph remembers the answer.
    pub fn set_output_layouts(&self, layouts: Vec<Layout>) -> Result<()> {
        let Parts { stream, output, .. } = self.parts.get()?;
        if self.has_output_layouts() {
            if self.signature().outputs != layouts {
                bail!(InvalidArgument, "this request's outputs already have other layouts");
            }
            return Ok(());
        }
        let mut plan = self.plan.clone();
        plan.set_outputs(layouts, self.max_output_bytes)?;
        let cleared = output.slice(0, plan.output_bytes())?;
        if cleared.nbytes > 0 {
            let _active = stream.core.activate()?;
            // See Note [No stale data]. This bypasses the SDK's ordering, since any thread may call it under capture.
            // SAFETY: the range is the lane's, which has noted a use before the body's work and notes one after it.
            unsafe { memory::fill(cleared.device(), cleared.nbytes, &[0], stream.raw) }?;
        }
        self.completed_plan.get_or_init(|| plan);
        Ok(())
    }

    /// The stream for all of the request's work.
    pub fn stream(&self) -> Result<Arc<Stream>> {
        Ok(Stream::of(self.parts.get()?.stream))
    }

    /// The first input.
    pub fn input(&self) -> Result<Arc<Buffer>> {
        first(self.inputs()?, "input")
    }

    /// The first output.
    pub fn output(&self) -> Result<Arc<Buffer>> {
        first(self.outputs()?, "output")
    }

    /// Every input, with its layout.
    pub fn inputs(&self) -> Result<Vec<Arc<Buffer>>> {
        arrays(&self.parts.get()?.input, &self.plan.inputs, &self.plan.signature.inputs)
    }

    /// Every output, with its layout. They hold zeros until the body writes them.
    pub fn outputs(&self) -> Result<Vec<Arc<Buffer>>> {
        let output = self.parts.get()?.output;
        let plan = self.full_plan()?;
        arrays(&output, &plan.outputs, &plan.signature.outputs)
    }

    fn integers(&self, span: Option<&Range<usize>>) -> Result<Option<Arc<Buffer>>> {
        let input = self.parts.get()?.input;
        span.map(|span| array(&input, span, &Layout::of::<i32>(&[span.len() / size_of::<i32>()]))).transpose()
    }

    /// In a packing pipeline, the 32-bit row at which each request starts, then the total.
    ///
    /// The count of requests is rounded up, and the added ones are empty.
    pub fn offsets(&self) -> Result<Option<Arc<Buffer>>> {
        self.integers(self.plan.offsets.as_ref())
    }

    /// In a packing pipeline with declared arrays, each row's 32-bit place in its own request, and 0 for spare rows.
    pub fn positions(&self) -> Result<Option<Arc<Buffer>>> {
        self.integers(self.plan.positions.as_ref())
    }

    /// Lets go of the lane's stream and buffers. The SDK does this when the body returns.
    pub fn close(&self) {
        self.parts.close();
    }
}

impl fmt::Debug for Lane {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Lane({}, shape {:?}{})", self.index, self.shape(), self.parts.state())
    }
}
