//! Reading a captured graph's nodes, and asking what an address points into.

use super::{exports, pointers::Ptr};
use crate::codes::{INVALID_VALUE, Result};
use crate::machine::work::{Source, Target, Work};
use crate::machine::{Handle, Sim};
use std::sync::Arc;

const HOST_MEMORY: u32 = 1;
const DEVICE_MEMORY: u32 = 2;

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct KernelParameters {
    function: Handle,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    values: usize,
    extra: usize,
    kernel: Handle,
    context: Handle,
}

/// The source or the target in a `CUDA_MEMCPY3D`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct CopySide {
    position: [usize; 4],
    memory_type: u32,
    host: u64,
    device: u64,
    unused: [usize; 4],
}

#[repr(C)]
#[derive(Clone, Copy)]
struct CopyParameters {
    source: CopySide,
    target: CopySide,
    extent: [usize; 3],
}

/// `CUDA_MEMSET_NODE_PARAMS`.
#[repr(C)]
#[derive(Clone, Copy)]
struct FillParameters {
    address: u64,
    pitch: usize,
    value: u32,
    element_size: u32,
    width: usize,
    height: usize,
}

/// A node's handle is the address of its work.
pub(super) fn handle_of(work: &Arc<Work>) -> Handle {
    Arc::as_ptr(work) as Handle
}

/// The node's graph, and its work.
fn find(sim: &mut Sim, node: Handle) -> Result<(Handle, Arc<Work>)> {
    for (&handle, graph) in &sim.graphs {
        if let Some(work) = graph.nodes.iter().find(|work| handle_of(work) == node) {
            return Ok((handle, work.clone()));
        }
    }
    Err(sim.stale("graph node", node))
}

fn copy_side(sim: &Sim, address: u64) -> CopySide {
    if sim.memory.find(address, 1).is_some_and(|region| region.is_on_host()) {
        return CopySide { memory_type: HOST_MEMORY, host: address, ..CopySide::default() };
    }
    CopySide { memory_type: DEVICE_MEMORY, device: address, ..CopySide::default() }
}

/// An address that is in no allocation has zeros for its attributes.
fn write_attribute(sim: &Sim, value: Ptr<u8>, attribute: u32, address: u64) -> Result {
    let region = sim.memory.find(address, 1);
    let host = region.filter(|region| region.is_on_host());
    match attribute {
        1 => value.cast().set(region.map_or(0, |region| region.context)),
        2 => value.cast().set(region.map_or(0, |region| if region.is_on_host() { HOST_MEMORY } else { DEVICE_MEMORY })),
        3 => value.cast().set(region.map_or(0, |_| address)),
        4 => value.cast().set(host.map_or(0, |_| address)),
        7 => value.cast().set(region.map_or(0, |region| region.id as u64)),
        // No memory is managed.
        8 => value.cast().set(0u32),
        9 => value.cast().set(region.map_or(-2, |region| region.device as i32)),
        11 => value.cast().set(region.map_or(0, |region| region.address)),
        12 => value.cast().set(region.map_or(0, |region| region.size)),
        _ => Err(super::refusal::unsupported(&format!("pointer attribute {attribute}"))),
    }
}

exports!(
    #[Health]
    fn cuGraphNodeGetType(sim: &mut Sim, node: Handle, kind: Ptr<u32>) -> Result {
        let (_, work) = find(sim, node)?;
        kind.set(match *work {
            Work::Kernel { .. } => 0,
            Work::Copy(..) => 1,
            Work::Fill { .. } => 2,
            Work::Host(..) => 3,
            Work::Nothing | Work::Stamp(_) => 5,
            Work::Allocate(_) => 10,
            Work::Free(_) => 11,
        })
    }

    #[Health]
    fn cuGraphKernelNodeGetParams_v2(sim: &mut Sim, node: Handle, parameters: Ptr<KernelParameters>) -> Result {
        let (graph, work) = find(sim, node)?;
        let Work::Kernel { kernel, launch, .. } = &*work else { return Err(INVALID_VALUE) };
        let function = sim.functions.iter().find(|(_, function)| Arc::ptr_eq(&function.kernel, kernel));
        let function = *function.ok_or(INVALID_VALUE)?.0;
        let start = launch.parameters.as_ptr() as usize;
        let graph = sim.graphs.get_mut(&graph).expect("the node was found in it");
        let list = graph.parameter_lists.entry(node);
        let values = list.or_insert_with(|| kernel.parameters.iter().map(|(offset, _)| start + offset).collect());
        parameters.set(KernelParameters {
            function,
            grid: launch.grid,
            block: launch.block,
            shared_bytes: launch.shared_bytes as u32,
            values: values.as_ptr() as usize,
            ..KernelParameters::default()
        })
    }

    #[Health]
    fn cuGraphMemcpyNodeGetParams(sim: &mut Sim, node: Handle, parameters: Ptr<CopyParameters>) -> Result {
        let (_, work) = find(sim, node)?;
        let Work::Copy(Target::Allocated(target), Source::Allocated(source), size) = *work else {
            return Err(INVALID_VALUE);
        };
        let source = copy_side(sim, source);
        let target = copy_side(sim, target);
        parameters.set(CopyParameters { source, target, extent: [size, 1, 1] })
    }

    #[Health]
    fn cuGraphMemsetNodeGetParams(sim: &mut Sim, node: Handle, parameters: Ptr<FillParameters>) -> Result {
        let (_, work) = find(sim, node)?;
        let Work::Fill { address, size, pattern } = &*work else { return Err(INVALID_VALUE) };
        parameters.set(FillParameters {
            address: *address,
            pitch: 0,
            value: pattern.iter().rev().fold(0, |value, &byte| value << 8 | u32::from(byte)),
            element_size: pattern.len() as u32,
            width: size / pattern.len(),
            height: 1,
        })
    }

    #[Health]
    fn cuPointerGetAttribute(sim: &mut Sim, value: Ptr<u8>, attribute: u32, address: u64) -> Result {
        sim.memory.find(address, 1).ok_or(INVALID_VALUE)?;
        write_attribute(sim, value, attribute, address)
    }

    #[Health]
    fn cuPointerGetAttributes(
        sim: &mut Sim,
        count: u32,
        attributes: Ptr<u32>,
        values: Ptr<Ptr<u8>>,
        address: u64,
    ) -> Result {
        for index in 0..count as usize {
            write_attribute(sim, values.at(index).get()?, attributes.at(index).get()?, address)?;
        }
        Ok(())
    }
);
