//! Copies and fills.

use super::{exports, pointers::Ptr};
use crate::codes::{INVALID_VALUE, Result};
use crate::machine::work::{Source, Target, Work};
use crate::machine::{Handle, Sim, memory::FIRST_ADDRESS};

const LEGACY: Handle = 1;

fn is_pinned(sim: &Sim, host: Ptr<u8>) -> bool {
    sim.memory.find(host.address() as u64, 1).is_some()
}

fn from_host(sim: &Sim, host: Ptr<u8>, size: usize) -> Result<Source> {
    if is_pinned(sim, host) {
        Ok(Source::Allocated(host.address() as u64))
    } else {
        host.bytes(size).map(Source::Staged)
    }
}

fn to_host(sim: &Sim, host: Ptr<u8>) -> Result<Target> {
    match host.address() {
        0 => Err(INVALID_VALUE),
        address if is_pinned(sim, host) => Ok(Target::Allocated(address as u64)),
        address => Ok(Target::Waiting(address)),
    }
}

fn wait_for(sim: &mut Sim, stream: Handle) -> Result {
    let clock = sim.pending_work(stream)?;
    sim.synchronize(&clock)
}

/// With no stream it uses the legacy one, and waits.
fn copy(sim: &mut Sim, target: Target, source: Source, size: usize, stream: Option<Handle>) -> Result {
    let resolved = sim.resolve_for_work(stream.unwrap_or(LEGACY))?;
    if size == 0 {
        return Ok(());
    }
    if let Target::Allocated(address) = target {
        sim.check_range(address, size)?;
    }
    if let Source::Allocated(address) = source {
        sim.check_range(address, size)?;
    }
    let waits = stream.is_none() || matches!(target, Target::Waiting(_));
    if (waits || matches!(source, Source::Staged(_))) && sim.capture_status(resolved) == Ok(1) {
        // A graph would keep a pointer to ordinary host memory.
        return Err(super::refusal::unsupported("capturing a copy of memory that is not pinned"));
    }
    sim.enqueue(resolved, Work::Copy(target, source, size))?;
    if waits { wait_for(sim, resolved) } else { Ok(()) }
}

fn upload(sim: &mut Sim, target: u64, source: Ptr<u8>, size: usize, stream: Option<Handle>) -> Result {
    // The size is checked before that much is read from the caller.
    if size > 0 {
        sim.check_range(target, size)?;
    }
    let source = from_host(sim, source, size)?;
    copy(sim, Target::Allocated(target), source, size, stream)
}

fn download(sim: &mut Sim, target: Ptr<u8>, source: u64, size: usize, stream: Option<Handle>) -> Result {
    let target = to_host(sim, target)?;
    copy(sim, target, Source::Allocated(source), size, stream)
}

/// Each end may be the device's or the host's.
fn copy_either_way(sim: &mut Sim, target: Ptr<u8>, source: Ptr<u8>, size: usize, stream: Option<Handle>) -> Result {
    for address in [target, source].map(|end| end.address() as u64) {
        if size > 0 && address >= FIRST_ADDRESS {
            sim.check_range(address, size)?;
        }
    }
    let is_within_host = [target, source].iter().all(|end| (end.address() as u64) < FIRST_ADDRESS);
    let target = to_host(sim, target)?;
    let source = from_host(sim, source, size)?;
    copy(sim, target, source, size, stream)?;
    // NVIDIA's "API synchronization behavior": a copy from host memory to host memory is never asynchronous.
    let stream = sim.resolve_for_work(stream.unwrap_or(LEGACY))?;
    if is_within_host && sim.capture_status(stream) != Ok(1) { wait_for(sim, stream) } else { Ok(()) }
}

/// The forms with no stream use the legacy one, and wait only if the memory is the host's.
fn fill_with_no_stream(sim: &mut Sim, address: u64, pattern: &[u8], count: usize) -> Result {
    fill(sim, address, pattern, count, LEGACY)?;
    let stream = sim.resolve_for_work(LEGACY)?;
    if count > 0 && address < FIRST_ADDRESS { wait_for(sim, stream) } else { Ok(()) }
}

fn fill(sim: &mut Sim, address: u64, pattern: &[u8], count: usize, stream: Handle) -> Result {
    let stream = sim.resolve_for_work(stream)?;
    let size = count.saturating_mul(pattern.len());
    if size == 0 {
        return Ok(());
    }
    if !address.is_multiple_of(pattern.len() as u64) {
        return Err(INVALID_VALUE);
    }
    sim.check_range(address, size)?;
    sim.enqueue(stream, Work::Fill { address, size, pattern: pattern.into() })
}

exports!(
    #[Health]
    fn cuMemcpy(sim: &mut Sim, target: Ptr<u8>, source: Ptr<u8>, size: usize) -> Result {
        copy_either_way(sim, target, source, size, None)
    }

    #[Health]
    fn cuMemcpyAsync(sim: &mut Sim, target: Ptr<u8>, source: Ptr<u8>, size: usize, stream: Handle) -> Result {
        copy_either_way(sim, target, source, size, Some(stream))
    }

    #[Health]
    fn cuMemsetD16_v2(sim: &mut Sim, address: u64, value: u16, count: usize) -> Result {
        fill_with_no_stream(sim, address, &value.to_le_bytes(), count)
    }

    #[Health]
    fn cuMemcpyHtoD_v2(sim: &mut Sim, target: u64, source: Ptr<u8>, size: usize) -> Result {
        upload(sim, target, source, size, None)
    }

    #[Health]
    fn cuMemcpyHtoDAsync_v2(sim: &mut Sim, target: u64, source: Ptr<u8>, size: usize, stream: Handle) -> Result {
        upload(sim, target, source, size, Some(stream))
    }

    #[Health]
    fn cuMemcpyDtoH_v2(sim: &mut Sim, target: Ptr<u8>, source: u64, size: usize) -> Result {
        download(sim, target, source, size, None)
    }

    #[Health]
    fn cuMemcpyDtoHAsync_v2(sim: &mut Sim, target: Ptr<u8>, source: u64, size: usize, stream: Handle) -> Result {
        download(sim, target, source, size, Some(stream))
    }

    #[Health]
    fn cuMemcpyDtoD_v2(sim: &mut Sim, target: u64, source: u64, size: usize) -> Result {
        copy(sim, Target::Allocated(target), Source::Allocated(source), size, Some(LEGACY))
    }

    #[Health]
    fn cuMemcpyDtoDAsync_v2(sim: &mut Sim, target: u64, source: u64, size: usize, stream: Handle) -> Result {
        copy(sim, Target::Allocated(target), Source::Allocated(source), size, Some(stream))
    }

    #[Health]
    fn cuMemcpyPeerAsync(
        sim: &mut Sim,
        target: u64,
        to: Handle,
        source: u64,
        from: Handle,
        size: usize,
        stream: Handle,
    ) -> Result {
        sim.context(to).and(sim.context(from))?;
        copy(sim, Target::Allocated(target), Source::Allocated(source), size, Some(stream))
    }

    #[Health]
    fn cuMemsetD8_v2(sim: &mut Sim, address: u64, value: u8, count: usize) -> Result {
        fill_with_no_stream(sim, address, &[value], count)
    }

    #[Health]
    fn cuMemsetD32_v2(sim: &mut Sim, address: u64, value: u32, count: usize) -> Result {
        fill_with_no_stream(sim, address, &value.to_le_bytes(), count)
    }

    #[Health]
    fn cuMemsetD8Async(sim: &mut Sim, address: u64, value: u8, count: usize, stream: Handle) -> Result {
        fill(sim, address, &[value], count, stream)
    }

    #[Health]
    fn cuMemsetD16Async(sim: &mut Sim, address: u64, value: u16, count: usize, stream: Handle) -> Result {
        fill(sim, address, &value.to_le_bytes(), count, stream)
    }

    #[Health]
    fn cuMemsetD32Async(sim: &mut Sim, address: u64, value: u32, count: usize, stream: Handle) -> Result {
        fill(sim, address, &value.to_le_bytes(), count, stream)
    }
);
