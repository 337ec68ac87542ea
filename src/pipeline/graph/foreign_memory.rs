//! The memory that other libraries' nodes in a graph point at, which the SDK cannot keep alive.

use crate::driver::memory::{self, Pointee};
use crate::driver::nodes::Node;
use crate::driver::stream::RawGraph;
use crate::error::Result;
use crate::memory::ordering::Uses;
use rustc_hash::{FxHashMap, FxHashSet};

/// Smaller words in a kernel's parameters are counts.
const LOWEST_ADDRESS: usize = 1 << 32;

/// An address in each allocation.
#[derive(Default)]
pub(crate) struct ForeignMemory(FxHashMap<Pointee, usize>);

pub(crate) enum Inspection {
    Replayable(ForeignMemory),
    Refused(&'static str),
}

/// Reads a graph's nodes. `ours` is what the graph keeps alive. The context must be current.
pub(crate) fn inspect_nodes(graph: RawGraph, ours: &Uses) -> Result<Inspection> {
    let is_ours = |address| ours.holders().any(|memory| memory.contains(address));
    let mut addresses = FxHashSet::default();
    for node in graph.nodes()? {
        match node {
            Node::Kernel(words) => addresses.extend(words.into_iter().filter(|&word| word >= LOWEST_ADDRESS)),
            Node::Fill(address) => addresses.extend([address]),
            Node::Copy(ends) => {
                for end in ends.iter().filter(|end| !is_ours(end.address)) {
                    let pointee = memory::pointee(end.address)?;
                    if pointee.map_or(!end.is_said_to_be_on_device, |pointee| pointee.is_on_host) {
                        return Ok(Inspection::Refused(
                            "the body copies from or to another library's host memory, which may hold something else \
                             by the time of a replay",
                        ));
                    }
                    addresses.insert(end.address);
                }
            }
            Node::HostFunction => {
                return Ok(Inspection::Refused("the body enqueues a host function, whose data may not last"));
            }
            Node::Other => {}
        }
    }
    let mut foreign = ForeignMemory::default();
    for address in addresses.into_iter().filter(|&address| !is_ours(address)) {
        if let Some(pointee) = memory::pointee(address)? {
            foreign.0.insert(pointee, address);
        }
    }
    Ok(Inspection::Replayable(foreign))
}

impl ForeignMemory {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether none of it has gone back to the driver. The context must be current.
    pub(crate) fn is_intact(&self) -> Result<bool> {
        for (&pointee, &address) in &self.0 {
            if memory::pointee(address)? != Some(pointee) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
