//! The state of the simulated machine, behind one lock. No one holds it while waiting or running a kernel.

pub(crate) mod capture;
pub(crate) mod context;
pub(crate) mod memory;
pub(crate) mod objects;
pub(crate) mod queue;
pub(crate) mod races;
pub(crate) mod stream;
pub(crate) mod work;

use crate::codes::{Code, INVALID_HANDLE, Result};
use crate::ptx;
use crate::visible::DEVICES;
use std::collections::{BTreeMap, VecDeque};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, LazyLock, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Handles are never used twice, so a stale one is always caught.
pub(crate) type Handle = usize;

const MAX_VIOLATIONS: usize = 1000;

/// Set in a child that was forked after `cuInit`, where the lock may be held for ever.
pub(crate) static FORKED: AtomicBool = AtomicBool::new(false);
static FAULTED: AtomicBool = AtomicBool::new(false);
/// Signalled whenever a stream finishes something.
static PROGRESS: Condvar = Condvar::new();
static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(Mutex::default);

pub(crate) struct Module {
    pub(crate) context: Handle,
    /// The address of its variables, which stands for its code too.
    pub(crate) data: u64,
    pub(crate) functions: BTreeMap<String, Handle>,
    pub(crate) variables: BTreeMap<String, ptx::Variable>,
}

pub(crate) struct Library {
    pub(crate) text: Arc<[u8]>,
    /// By context.
    pub(crate) modules: BTreeMap<Handle, Handle>,
}

#[derive(Clone)]
pub(crate) struct LibraryKernel {
    pub(crate) library: Handle,
    /// It ends in NUL.
    pub(crate) c_name: Arc<str>,
    pub(crate) kernel: Arc<ptx::Kernel>,
}

pub(crate) struct Function {
    pub(crate) module: Handle,
    /// It ends in NUL.
    pub(crate) c_name: Box<str>,
    pub(crate) kernel: Arc<ptx::Kernel>,
    pub(crate) max_dynamic_shared: usize,
}

pub(crate) struct Graph {
    pub(crate) context: Handle,
    pub(crate) nodes: Vec<Arc<work::Work>>,
    /// For each kernel node that has been asked about, where its parameters are. Callers point into these.
    pub(crate) parameter_lists: BTreeMap<Handle, Box<[usize]>>,
}

impl Graph {
    pub(crate) fn new(context: Handle, nodes: Vec<Arc<work::Work>>) -> Self {
        Self { context, nodes, parameter_lists: BTreeMap::new() }
    }
}

/// A failure that a test has asked for.
pub(crate) struct Injection {
    /// Empty for any function.
    pub(crate) function: &'static str,
    pub(crate) calls_left: u64,
    pub(crate) code: Code,
}

#[derive(Default)]
pub(crate) struct Machine {
    pub(crate) initialised: bool,
    /// The first fault, and a description of it that ends in NUL.
    pub(crate) fault: Option<(Code, &'static str)>,
    pub(crate) devices: [context::Device; DEVICES as usize],
    /// Which of the machine's devices each device number stands for. `cuInit` settles it.
    pub(crate) visible: Vec<u8>,
    pub(crate) contexts: BTreeMap<Handle, context::Context>,
    stacks: BTreeMap<usize, Vec<Handle>>,
    pub(crate) streams: BTreeMap<Handle, objects::Stream>,
    pub(crate) events: BTreeMap<Handle, objects::Event>,
    pub(crate) modules: BTreeMap<Handle, Module>,
    pub(crate) functions: BTreeMap<Handle, Function>,
    pub(crate) libraries: BTreeMap<Handle, Library>,
    pub(crate) library_kernels: BTreeMap<Handle, LibraryKernel>,
    /// The PTX that each link has been given.
    pub(crate) links: BTreeMap<Handle, Vec<u8>>,
    pub(crate) graphs: BTreeMap<Handle, Graph>,
    pub(crate) executables: BTreeMap<Handle, Graph>,
    /// The device of each pool.
    pub(crate) pools: BTreeMap<Handle, usize>,
    pub(crate) memory: memory::Memory,
    captures: BTreeMap<Handle, capture::Capture>,
    queues: Vec<queue::Queue>,
    /// The work that the host has seen finish.
    seen: races::Clock,
    pub(crate) violations: VecDeque<String>,
    pub(crate) calls: BTreeMap<&'static str, u64>,
    pub(crate) injections: Vec<Injection>,
}

pub(crate) fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(0x51_0000_0000);
    NEXT.fetch_add(16, Relaxed)
}

fn thread_number() -> usize {
    thread_local!(static NUMBER: usize = new_handle());
    NUMBER.with(|number| *number)
}

impl Machine {
    pub(crate) fn violate(&mut self, text: String) {
        if self.violations.len() < MAX_VIOLATIONS {
            self.violations.push_back(text);
        }
    }

    /// Reports the use of a handle that is not alive.
    pub(crate) fn stale(&mut self, noun: &str, handle: Handle) -> Code {
        self.violate(format!("use after free: {noun} {handle:#x} was destroyed, or never existed"));
        INVALID_HANDLE
    }

    pub(crate) fn check_fault(&self) -> Result {
        self.fault.map_or(Ok(()), |(code, _)| Err(code))
    }

    /// Counts a call, and fails it if a test has asked for that.
    pub(crate) fn note_call(&mut self, function: &'static str) -> Result {
        *self.calls.entry(function).or_default() += 1;
        let mut result = Ok(());
        self.injections.retain_mut(|injection| {
            injection.calls_left -= u64::from(injection.function.is_empty() || injection.function == function);
            if injection.calls_left == 0 {
                result = Err(injection.code);
            }
            injection.calls_left > 0
        });
        result
    }
}

/// The lock on the machine.
pub(crate) struct Sim(Option<MutexGuard<'static, Machine>>);

impl Sim {
    pub(crate) fn lock() -> Self {
        Self(Some(MACHINE.lock().unwrap_or_else(PoisonError::into_inner)))
    }

    pub(crate) fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.0 = None;
        let result = work();
        *self = Self::lock();
        result
    }

    fn wait(&mut self, signal: &Condvar, longest: Duration) {
        self.0 =
            self.0.take().map(|guard| signal.wait_timeout(guard, longest).unwrap_or_else(PoisonError::into_inner).0);
    }
}

impl Deref for Sim {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        self.0.as_ref().expect("it is locked between waits")
    }
}

impl DerefMut for Sim {
    fn deref_mut(&mut self) -> &mut Machine {
        self.0.as_mut().expect("it is locked between waits")
    }
}
