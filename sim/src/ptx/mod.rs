//! An interpreter for the PTX that NVRTC emits for ordinary kernels.
//!
//! Text is parsed (`lex`, `parse`), and each kernel is turned into a list of steps with its calls inlined (`lower`,
//! `ops`). A block's threads then take each step together (`run`, `schedule`), so decoding is paid only once.

mod block;
mod emit;
mod header;
mod in_flight;
mod lex;
mod link;
mod lower;
mod number;
mod ops;
mod parse;
mod run;
mod schedule;
mod vocabulary;

pub(crate) use block::{Access, Fault, Memory};
pub(crate) use header::check as check_header;
pub(crate) use run::{Launch, run};

use block::{Action, Column};
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// The most text that a module may have, and the most that its global variables may hold.
pub(crate) const MAX_BYTES: usize = 32 << 20;
/// How deeply blocks and calls may nest.
const MAX_DEPTH: usize = 48;

/// Why a module or a kernel was refused.
type Refusal = String;

pub(crate) struct Module {
    pub(crate) kernels: HashMap<String, Arc<Kernel>>,
    /// The first contents of the global and constant variables.
    pub(crate) data: Vec<u8>,
    pub(crate) variables: BTreeMap<String, Variable>,
}

pub(crate) struct Variable {
    pub(crate) address: u64,
    pub(crate) bytes: usize,
}

#[derive(Default)]
pub(crate) struct Kernel {
    pub(crate) name: String,
    /// The offset and the size of each parameter.
    pub(crate) parameters: Vec<(usize, usize)>,
    pub(crate) shared_bytes: usize,
    pub(crate) max_threads: u32,
    /// Why it cannot run, if it uses something that the simulator lacks. It then has no steps.
    pub(crate) refusal: Option<Refusal>,
    local_bytes: usize,
    steps: Vec<Step>,
    /// The step at which each label stands.
    labels: Vec<usize>,
    columns: usize,
    /// The columns that hold a value from the start.
    presets: Vec<(Column, Preset)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Preset {
    Constant(u64),
    Thread(usize),
    BlockSize(usize),
    Block(usize),
    GridSize(usize),
    Lane,
    Warp,
    /// The lanes of the warp for which the comparison with the thread's own lane holds.
    LaneMask {
        below: bool,
        own: bool,
        above: bool,
    },
    /// A half of the address of a cooperative launch's barrier, shifted right by this many bits.
    GridWorkspace(u32),
    DynamicShared,
}

struct Step {
    /// The predicate that a thread needs, and the value that it must have.
    guard: Option<(Column, bool)>,
    flow: Flow,
}

enum Flow {
    Do(Action),
    /// Waits for the threads of the warp that the column's mask names.
    Warp(Column, Action),
    Barrier(Arrival, Action),
    Branch(usize),
    Exit,
}

/// How a thread comes to one of its block's barriers.
#[derive(Clone, Copy)]
struct Arrival {
    barrier: Column,
    /// How many threads take part, if not the whole block.
    count: Option<Column>,
    waits: bool,
}

/// Compiles a module whose variables will lie at the address `base`.
pub(crate) fn compile(text: &[u8], base: u64) -> Result<Module, Refusal> {
    if text.len() > MAX_BYTES {
        return Err(format!("the simulator takes at most {MAX_BYTES} bytes of PTX"));
    }
    let text = str::from_utf8(text).ok().filter(|text| text.is_ascii()).ok_or("PTX must be ASCII text")?;
    lower::module(&parse::module(text)?, base)
}

/// A piece of the user's text, short enough for a message.
fn quote(text: &str) -> String {
    format!("`{text:.80}`")
}
