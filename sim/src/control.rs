//! The simulator's own exported functions, for tests. Those that return a code give 0 for success.

#![allow(non_snake_case)]

use crate::api::{known_name, pointers::Ptr};
use crate::codes::{Code, INVALID_VALUE, NOT_FOUND, NOT_INITIALIZED, Result};
use crate::machine::{FORKED, Handle, Injection, Sim, memory::Kind, objects::Role};
use std::sync::atomic::Ordering::Relaxed;

fn lock() -> Result<Sim> {
    if FORKED.load(Relaxed) { Err(NOT_INITIALIZED) } else { Ok(Sim::lock()) }
}

fn control(act: impl FnOnce(&mut Sim) -> Result) -> Code {
    lock().and_then(|mut sim| act(&mut sim)).err().unwrap_or(0)
}

/// Moves the oldest violation to `text`, and returns 1. Returns 0 if there is none.
#[unsafe(no_mangle)]
extern "C" fn cusimTakeViolation(text: Ptr<u8>, room: usize) -> i32 {
    (control(|sim| text.set_text(&sim.violations.pop_front().ok_or(NOT_FOUND)?, room)) == 0).into()
}

/// Makes the `nth` next call of a function, or of any if the name is empty, do nothing and return `code`.
#[unsafe(no_mangle)]
extern "C" fn cusimFailCall(name: Ptr<u8>, nth: u64, code: Code) -> Code {
    control(|sim| {
        let function = known_name(&name.text()?).ok_or(NOT_FOUND)?;
        (nth > 0).then(|| sim.injections.push(Injection { function, calls_left: nth, code })).ok_or(INVALID_VALUE)
    })
}

/// Cancels the failures that are still to come, and returns how many there were.
#[unsafe(no_mangle)]
extern "C" fn cusimClearFailures() -> u64 {
    lock().map_or(0, |mut sim| sim.injections.drain(..).count() as u64)
}

#[unsafe(no_mangle)]
extern "C" fn cusimCallCount(name: Ptr<u8>, count: Ptr<u64>) -> Code {
    control(|sim| {
        let function = known_name(&name.text()?).ok_or(NOT_FOUND)?;
        count.set(
            sim.calls
                .iter()
                .filter(|(called, _)| function.is_empty() || **called == function)
                .map(|(_, calls)| calls)
                .sum(),
        )
    })
}

#[unsafe(no_mangle)]
extern "C" fn cusimSetDeviceMemory(device: i32, bytes: u64) -> Code {
    // It may come before `cuInit` has settled which devices are visible.
    control(|sim| {
        let device = usize::try_from(device).ok().and_then(|index| sim.devices.get_mut(index));
        device.ok_or(crate::codes::INVALID_DEVICE)?.capacity = bytes as usize;
        Ok(())
    })
}

/// Stops a stream before its next operation, or with 0 lets it go on.
#[unsafe(no_mangle)]
extern "C" fn cusimHoldStream(stream: Handle, held: i32) -> Code {
    control(|sim| {
        let queue = sim.resolve(stream).map(|stream| sim.streams[&stream].queue)?;
        sim.hold(queue, held != 0);
        Ok(())
    })
}

/// Contexts, streams, events, modules, graphs, device allocations, their bytes, and pinned allocations.
#[unsafe(no_mangle)]
extern "C" fn cusimCounts(counts: Ptr<[u64; 8]>) {
    control(|sim| {
        let on_device = || sim.memory.regions().filter(|region| matches!(region.kind, Kind::Plain | Kind::Pooled));
        let all = [
            sim.contexts.values().filter(|context| context.alive).count(),
            sim.streams.values().filter(|stream| matches!(stream.role, Role::Blocking | Role::NonBlocking)).count(),
            sim.events.len(),
            sim.modules.len(),
            sim.graphs.len() + sim.executables.len(),
            on_device().count(),
            on_device().map(|region| region.size).sum(),
            sim.memory.regions().filter(|region| region.is_on_host()).count(),
        ];
        counts.set(all.map(|count| count as u64))
    });
}
