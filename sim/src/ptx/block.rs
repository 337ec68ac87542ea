//! The registers and memory of one running block.
//!
//! Every operand is a column with a value for each thread, constants and special registers included. The bits above
//! an operand's width are undefined, so whoever reads one extends it.

use super::in_flight::InFlight;
use crate::codes::{self, Code};

/// Shared, local and parameter memory each have a window among the generic addresses.
pub(super) const SHARED: u64 = 0x7d << 56;
pub(super) const LOCAL: u64 = 0x7e << 56;
pub(super) const PARAMETERS: u64 = 0x7f << 56;
/// Where dynamic shared memory starts in its window. The gap below it catches overruns of the static part.
pub(super) const DYNAMIC: u64 = 1 << 20;

pub(super) type Column = usize;
/// Threads of a block, in rising order.
pub(super) type Threads = [usize];
pub(super) type Action = Box<dyn Fn(&mut Block, &Threads) -> Result<(), Fault> + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
    Atomic,
}

impl Access {
    pub(crate) fn verb(self) -> &'static str {
        ["reads", "writes", "updates"][self as usize]
    }
}

/// Why work ended early.
pub(crate) enum Fault {
    /// What poisons the process on a GPU.
    Fatal(Code, String),
    /// It has been reported elsewhere.
    Stopped,
}

/// The device's global memory.
pub(crate) trait Memory {
    /// A pointer to `size` bytes that stay valid while `self` lives.
    fn locate(&mut self, address: u64, size: usize, access: Access) -> Result<*mut u8, Fault>;

    /// Whether a fault elsewhere has ended all work.
    fn is_stopped(&self) -> bool;
}

pub(super) struct Block<'a> {
    pub(super) size: usize,
    pub(super) registers: Vec<u64>,
    pub(super) shared: Vec<u8>,
    pub(super) dynamic: Vec<u8>,
    pub(super) local: Vec<u8>,
    pub(super) in_flight: InFlight,
    pub(super) parameters: Vec<u8>,
    pub(super) global: &'a mut dyn Memory,
}

impl Block<'_> {
    #[inline]
    pub(super) fn get(&self, column: Column, thread: usize) -> u64 {
        self.registers[column * self.size + thread]
    }

    #[inline]
    pub(super) fn set(&mut self, column: Column, thread: usize, value: u64) {
        self.registers[column * self.size + thread] = value;
    }

    /// A pointer to `size` bytes at a generic address, as `thread` sees it. It is valid until the next call.
    pub(super) fn locate(
        &mut self,
        thread: usize,
        address: u64,
        size: usize,
        access: Access,
    ) -> Result<*mut u8, Fault> {
        let window = address >> 56 << 56;
        let offset = address << 8 >> 8;
        let frame = self.local.len() / self.size;
        let (name, memory, start) = match window {
            SHARED if offset >= DYNAMIC => ("dynamic shared", &mut self.dynamic[..], offset - DYNAMIC),
            SHARED => ("shared", &mut self.shared[..], offset),
            LOCAL => ("local", &mut self.local[thread * frame..][..frame], offset),
            PARAMETERS => ("parameter", &mut self.parameters[..], offset),
            _ => return self.global.locate(address, size, access),
        };
        let length = memory.len();
        memory.get_mut(start as usize..start as usize + size).map(<[u8]>::as_mut_ptr).ok_or_else(|| {
            let verb = access.verb();
            Fault::Fatal(
                codes::ILLEGAL_ADDRESS,
                format!("{verb} {size} bytes at offset {start} of {length} bytes of {name} memory"),
            )
        })
    }
}

/// An action that sets `target` to a function of `sources`, in each thread.
pub(super) fn map<const N: usize>(
    target: Column,
    sources: [Column; N],
    function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
) -> Action {
    Box::new(move |block, threads| {
        for &thread in threads {
            block.set(target, thread, function(sources.map(|column| block.get(column, thread))));
        }
        Ok(())
    })
}
