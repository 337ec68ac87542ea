//! Capture and graphs.

use super::{exports, pointers::Ptr};
use crate::codes::{INVALID_VALUE, Result};
use crate::machine::capture::{RELAXED, THREAD_MODE};
use crate::machine::{Graph, Handle, new_handle};

fn checked(mode: u32) -> Result<u32> {
    if mode <= RELAXED { Ok(mode) } else { Err(INVALID_VALUE) }
}

exports!(
    #[Nothing]
    fn cuThreadExchangeStreamCaptureMode(_sim: &mut Sim, mode: Ptr<u32>) -> Result {
        mode.set(THREAD_MODE.replace(checked(mode.get()?)?))
    }

    #[Health]
    fn cuStreamBeginCapture_v2(sim: &mut Sim, stream: Handle, mode: u32) -> Result {
        sim.resolve(stream).and_then(|stream| sim.begin_capture(stream, checked(mode)?))
    }

    #[Health]
    fn cuStreamIsCapturing(sim: &mut Sim, stream: Handle, status: Ptr<u32>) -> Result {
        sim.resolve(stream).and_then(|stream| status.set(sim.capture_status(stream)?))
    }

    #[Health]
    fn cuStreamEndCapture(sim: &mut Sim, stream: Handle, graph: Ptr<Handle>) -> Result {
        graph.set(0)?;
        let captured = sim.resolve(stream).and_then(|stream| sim.end_capture(stream))?;
        let handle = new_handle();
        sim.graphs.insert(handle, captured);
        graph.set(handle)
    }

    #[Health]
    fn cuGraphGetNodes(sim: &mut Sim, graph: Handle, nodes: Ptr<Handle>, count: Ptr<usize>) -> Result {
        let Some(found) = sim.graphs.get(&graph) else { return Err(sim.stale("graph", graph)) };
        if nodes.address() == 0 {
            return count.set(found.nodes.len());
        }
        let room = count.get()?;
        for index in 0..room {
            nodes.at(index).set(found.nodes.get(index).map_or(0, super::nodes::handle_of))?;
        }
        count.set(room.min(found.nodes.len()))
    }

    #[Health]
    fn cuGraphDestroy(sim: &mut Sim, graph: Handle) -> Result {
        sim.graphs.remove(&graph).map(drop).ok_or_else(|| sim.stale("graph", graph))
    }

    #[Health]
    fn cuGraphInstantiateWithFlags(sim: &mut Sim, executable: Ptr<Handle>, graph: Handle, _flags: u64) -> Result {
        let copy = sim.graphs.get(&graph).map(|graph| Graph::new(graph.context, graph.nodes.clone()));
        let copy = copy.ok_or_else(|| sim.stale("graph", graph))?;
        let handle = new_handle();
        executable.set(handle).map(|()| _ = sim.executables.insert(handle, copy))
    }

    #[Health]
    fn cuGraphUpload(sim: &mut Sim, executable: Handle, stream: Handle) -> Result {
        sim.resolve_for_work(stream)?;
        sim.executables.get(&executable).map(drop).ok_or_else(|| sim.stale("graph", executable))
    }

    #[Health]
    fn cuGraphLaunch(sim: &mut Sim, executable: Handle, stream: Handle) -> Result {
        let stream = sim.resolve_for_work(stream)?;
        let nodes = sim.executables.get(&executable).map(|graph| graph.nodes.clone());
        let nodes = nodes.ok_or_else(|| sim.stale("graph", executable))?;
        sim.pending_work(stream)?;
        nodes.into_iter().try_for_each(|node| sim.enqueue(stream, node))
    }

    #[Health]
    fn cuGraphExecDestroy(sim: &mut Sim, executable: Handle) -> Result {
        sim.executables.remove(&executable).map(drop).ok_or_else(|| sim.stale("graph", executable))
    }
);
