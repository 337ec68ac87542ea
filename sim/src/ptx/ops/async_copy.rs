//! `cp.async`. A copy reads its source at once, but lands only when its thread waits for it or a thread tests its
//! `mbarrier`, so a missing wait shows. A bulk copy out of shared memory lands at once, since it needs no wait.

use super::mbarrier::{self, barrier_at};
use super::memory::Place;
use super::{Done, Op, Operand, Type};
use crate::codes;
use crate::ptx::block::{Access, Block, Fault};
use crate::ptx::in_flight::{Awaited, SmallCopy};
use crate::ptx::parse::Literal;

const BULK_ALIGNMENT: usize = 16;

pub(super) fn lower(op: &mut Op) -> Done {
    if !op.has("async") || op.modifiers.contains(&"reduce") {
        return op.refuse();
    }
    if op.has("bulk") {
        return bulk(op);
    }
    if op.has("mbarrier") {
        return arrive_on_landing(op);
    }
    match (op.one_of(&["commit_group", "wait_group", "wait_all", "ca", "cg"]), op.operands) {
        (Some("commit_group"), []) => op.for_each_thread(|block, thread| {
            block.in_flight.of(thread).commit();
            Ok(())
        }),
        (Some("wait_group"), &[Operand::Number(Literal::Integer(newest))]) => {
            op.for_each_thread(move |block, thread| land(block, thread, newest))
        }
        (Some("wait_all"), []) => op.for_each_thread(land_all),
        (Some(cache @ ("ca" | "cg")), [target, source, Operand::Number(Literal::Integer(size)), rest @ ..])
            if rest.len() <= 1 && (*size == 16 || cache == "ca" && [4, 8].contains(size)) =>
        {
            start(op, target, source, *size as usize, rest.first())
        }
        _ => op.refuse(),
    }
}

/// `limit` is how many bytes to read, or a predicate that says to read none. The rest become zeros.
fn start<'a>(
    op: &mut Op<'a, '_, '_>,
    target: &Operand<'a>,
    source: &Operand<'a>,
    size: usize,
    limit: Option<&Operand<'a>>,
) -> Done {
    let target = Place::take(op, target, size, Access::Write)?;
    let source = Place::take(op, source, size, Access::Read)?;
    let limit = match limit {
        Some(limit) => op.to.source(limit, Type::U32)?,
        None => op.to.constant(size as u64)?,
    };
    let is_predicate = op.to.predicates.contains(&limit);
    op.for_each_thread(move |block, thread| {
        let length = match block.get(limit, thread) {
            ignores if is_predicate => size * usize::from(ignores & 1 == 0),
            length => length as u32 as usize,
        };
        if length > size {
            let cause = format!("gives `cp.async` a source of {length} bytes for a copy of {size}");
            return Err(Fault::Fatal(codes::ILLEGAL_INSTRUCTION, cause));
        }
        target.locate(block, thread)?;
        let mut copy = SmallCopy { target: target.aligned_address(block, thread)?, size, bytes: [0; 16] };
        if length > 0 {
            let pointer = block.locate(thread, source.aligned_address(block, thread)?, length, Access::Read)?;
            // SAFETY: `length` bytes were located, and that is at most 16.
            unsafe { pointer.copy_to(copy.bytes.as_mut_ptr(), length) };
        }
        block.in_flight.of(thread).start(copy);
        Ok(())
    })
}

fn arrive_on_landing(op: &mut Op) -> Done {
    let (true, true, [address]) = (op.has("arrive"), op.has("b64"), op.operands) else { return op.refuse() };
    let is_already_expected = op.has("noinc");
    let barrier = barrier_at(op, address)?;
    op.for_each_thread(move |block, thread| {
        let address = barrier.aligned_address(block, thread)?;
        if !is_already_expected {
            mbarrier::update(block, address, |state| state.add_pending(1, 0))?;
        }
        let count = block.in_flight.of(thread).started();
        block.in_flight.awaited.entry(address).or_default().push(Awaited::SmallCopies { thread, count });
        Ok(())
    })
}

fn bulk(op: &mut Op) -> Done {
    if op.one_of(&["commit_group", "wait_group", "prefetch"]).is_some() {
        op.modifiers.clear();
        return Ok(());
    }
    let (target, source, size, barrier) =
        match (op.one_of(&["bulk_group", "mbarrier::complete_tx::bytes"]), op.operands) {
            (Some("bulk_group"), [target, source, size]) => (target, source, size, None),
            (Some(_), [target, source, size, barrier]) => (target, source, size, Some(barrier)),
            _ => return op.refuse(),
        };
    let target = Place::take(op, target, BULK_ALIGNMENT, Access::Write)?;
    let source = Place::take(op, source, BULK_ALIGNMENT, Access::Read)?;
    let barrier = barrier.map(|barrier| barrier_at(op, barrier).map(Place::in_shared_memory)).transpose()?;
    let size = op.to.source(size, Type::U32)?;
    op.for_each_thread(move |block, thread| {
        let size = block.get(size, thread) as u32 as usize;
        if !size.is_multiple_of(BULK_ALIGNMENT) {
            let cause = format!("gives `cp.async.bulk` {size} bytes, which is not a multiple of {BULK_ALIGNMENT}");
            return Err(Fault::Fatal(codes::ILLEGAL_INSTRUCTION, cause));
        }
        let target = target.aligned_address(block, thread)?;
        let pointer = block.locate(thread, source.aligned_address(block, thread)?, size, Access::Read)?;
        // SAFETY: this many bytes were located.
        let bytes = unsafe { std::slice::from_raw_parts(pointer, size) }.to_vec();
        let Some(barrier) = barrier else { return write(block, target, &bytes) };
        let address = barrier.aligned_address(block, thread)?;
        block.in_flight.awaited.entry(address).or_default().push(Awaited::Bulk { target, bytes });
        Ok(())
    })
}

fn write(block: &mut Block, address: u64, bytes: &[u8]) -> Result<(), Fault> {
    let pointer = block.locate(0, address, bytes.len(), Access::Write)?;
    // SAFETY: this many bytes were located.
    unsafe { pointer.copy_from(bytes.as_ptr(), bytes.len()) };
    Ok(())
}

/// Lands the copies that report to the `mbarrier` at `address`.
pub(super) fn land_for_barrier(block: &mut Block, address: u64) -> Result<(), Fault> {
    for awaited in block.in_flight.awaited.remove(&address).unwrap_or_default() {
        match awaited {
            Awaited::SmallCopies { thread, count } => {
                while let Some(copy) = block.in_flight.of(thread).finish_among_first(count) {
                    write(block, copy.target, &copy.bytes[..copy.size])?;
                }
                mbarrier::update(block, address, |state| state.add_pending(-1, 0))?;
            }
            Awaited::Bulk { target, bytes } => {
                write(block, target, &bytes)?;
                mbarrier::update(block, address, |state| state.add_pending(0, -(bytes.len() as i64)))?;
            }
        }
    }
    Ok(())
}

/// Lands a thread's committed copies, but for those of its `newest` groups.
fn land(block: &mut Block, thread: usize, newest: u64) -> Result<(), Fault> {
    while let Some(copy) = block.in_flight.of(thread).finish_one(newest) {
        write(block, copy.target, &copy.bytes[..copy.size])?;
    }
    Ok(())
}

fn land_all(block: &mut Block, thread: usize) -> Result<(), Fault> {
    block.in_flight.of(thread).commit();
    land(block, thread, 0)
}
