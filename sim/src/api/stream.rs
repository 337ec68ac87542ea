//! Streams and events.

use super::context::HIGHEST_PRIORITY;
use super::{exports, pointers::Ptr};
use crate::codes::{INVALID_HANDLE, INVALID_VALUE, NOT_READY, Result};
use crate::machine::{Handle, Sim, objects::Role, work::Work};

const NON_BLOCKING: u32 = 1;
const DISABLE_TIMING: u32 = 2;

fn create(sim: &mut Sim, stream: Ptr<Handle>, flags: u32, priority: i32) -> Result {
    let role = if flags & NON_BLOCKING == 0 { Role::Blocking } else { Role::NonBlocking };
    stream.set(sim.create_stream(role, priority.clamp(HIGHEST_PRIORITY, 0))?)
}

fn elapsed(sim: &mut Sim, milliseconds: Ptr<f32>, start: Handle, end: Handle) -> Result {
    let mut time = |handle| {
        let event = sim.uncaptured_event(handle)?;
        event.time.filter(|_| event.timing).ok_or(INVALID_HANDLE)?.get().copied().ok_or(NOT_READY)
    };
    let start = time(start)?;
    let end = time(end)?;
    milliseconds.set(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1000.0)
}

exports!(
    #[Health]
    fn cuStreamCreate(sim: &mut Sim, stream: Ptr<Handle>, flags: u32) -> Result {
        create(sim, stream, flags, 0)
    }

    #[Health]
    fn cuStreamCreateWithPriority(sim: &mut Sim, stream: Ptr<Handle>, flags: u32, priority: i32) -> Result {
        create(sim, stream, flags, priority)
    }

    #[Health]
    fn cuStreamDestroy_v2(sim: &mut Sim, stream: Handle) -> Result {
        if sim.resolve(stream)? != stream {
            return Err(INVALID_HANDLE);
        }
        sim.destroy_stream(stream);
        Ok(())
    }

    #[Health]
    fn cuStreamGetCtx(sim: &mut Sim, stream: Handle, context: Ptr<Handle>) -> Result {
        sim.resolve(stream).and_then(|stream| context.set(sim.streams[&stream].context))
    }

    #[Health]
    fn cuStreamGetCtx_v2(sim: &mut Sim, stream: Handle, context: Ptr<Handle>, green_context: Ptr<Handle>) -> Result {
        let stream = sim.resolve(stream)?;
        _ = green_context.set(0);
        context.set(sim.streams[&stream].context)
    }

    #[Health]
    fn cuStreamGetDevice(sim: &mut Sim, stream: Handle, device: Ptr<i32>) -> Result {
        let stream = sim.resolve(stream)?;
        device.set(sim.context(sim.streams[&stream].context)?.device as i32)
    }

    #[Health]
    fn cuStreamGetId(sim: &mut Sim, stream: Handle, id: Ptr<usize>) -> Result {
        id.set(sim.resolve(stream)?)
    }

    #[Health]
    fn cuEventRecordWithFlags(sim: &mut Sim, event: Handle, stream: Handle, flags: u32) -> Result {
        if flags != 0 {
            return Err(super::refusal::unsupported("recording an event with flags"));
        }
        let stream = sim.resolve_for_work(stream)?;
        sim.record(event, stream)
    }

    #[Health]
    fn cuStreamGetPriority(sim: &mut Sim, stream: Handle, priority: Ptr<i32>) -> Result {
        sim.resolve(stream).and_then(|stream| priority.set(sim.streams[&stream].priority))
    }

    #[Health]
    fn cuStreamGetFlags(sim: &mut Sim, stream: Handle, flags: Ptr<u32>) -> Result {
        sim.resolve(stream).and_then(|stream| flags.set((sim.streams[&stream].role == Role::NonBlocking).into()))
    }

    #[Query]
    fn cuStreamQuery(sim: &mut Sim, stream: Handle) -> Result {
        let clock = sim.resolve(stream).and_then(|stream| sim.pending_work(stream))?;
        sim.query(&clock)
    }

    #[NoCapture]
    fn cuStreamSynchronize(sim: &mut Sim, stream: Handle) -> Result {
        let clock = sim.resolve(stream).and_then(|stream| sim.pending_work(stream))?;
        sim.synchronize(&clock)
    }

    #[Health]
    fn cuStreamWaitEvent(sim: &mut Sim, stream: Handle, event: Handle, flags: u32) -> Result {
        if flags != 0 {
            return Err(super::refusal::unsupported("a wait with flags"));
        }
        sim.resolve_for_work(stream).and_then(|stream| sim.wait_event(stream, event))
    }

    #[Health]
    fn cuLaunchHostFunc(sim: &mut Sim, stream: Handle, function: Option<extern "C" fn(usize)>, data: usize) -> Result {
        let stream = sim.resolve_for_work(stream)?;
        sim.enqueue(stream, Work::Host(function.ok_or(INVALID_VALUE)?, data))
    }

    #[Health]
    fn cuEventCreate(sim: &mut Sim, event: Ptr<Handle>, flags: u32) -> Result {
        event.set(sim.create_event(flags & DISABLE_TIMING == 0)?)
    }

    #[Health]
    fn cuEventDestroy_v2(sim: &mut Sim, event: Handle) -> Result {
        sim.events.remove(&event).map(drop).ok_or_else(|| sim.stale("event", event))
    }

    #[Health]
    fn cuEventRecord(sim: &mut Sim, event: Handle, stream: Handle) -> Result {
        sim.resolve_for_work(stream).and_then(|stream| sim.record(event, stream))
    }

    #[Query]
    fn cuEventQuery(sim: &mut Sim, event: Handle) -> Result {
        sim.uncaptured_event(event).and_then(|event| sim.query(&event.clock))
    }

    #[NoCapture]
    fn cuEventSynchronize(sim: &mut Sim, event: Handle) -> Result {
        sim.uncaptured_event(event).and_then(|event| sim.synchronize(&event.clock))
    }

    #[Health]
    fn cuEventElapsedTime(sim: &mut Sim, milliseconds: Ptr<f32>, start: Handle, end: Handle) -> Result {
        elapsed(sim, milliseconds, start, end)
    }

    #[Health]
    fn cuEventElapsedTime_v2(sim: &mut Sim, milliseconds: Ptr<f32>, start: Handle, end: Handle) -> Result {
        elapsed(sim, milliseconds, start, end)
    }
);
