//! `cp.async`. A copy reads its source at once, but lands only when its thread waits for it, so a missing wait shows.

use super::memory::Place;
use super::{Done, Op, Operand, Type};
use crate::codes;
use crate::ptx::block::{Access, Block, Fault};
use crate::ptx::in_flight::SmallCopy;
use crate::ptx::parse::Literal;

pub(super) fn lower(op: &mut Op) -> Done {
    if !op.has("async") || op.modifiers.contains(&"bulk") {
        return op.refuse();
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

/// Lands a thread's committed copies, but for those of its `newest` groups.
fn land(block: &mut Block, thread: usize, newest: u64) -> Result<(), Fault> {
    while let Some(copy) = block.in_flight.of(thread).finish_one(newest) {
        let pointer = block.locate(thread, copy.target, copy.size, Access::Write)?;
        // SAFETY: `size` bytes were located, and that is at most 16.
        unsafe { pointer.copy_from(copy.bytes.as_ptr(), copy.size) };
    }
    Ok(())
}

fn land_all(block: &mut Block, thread: usize) -> Result<(), Fault> {
    block.in_flight.of(thread).commit();
    land(block, thread, 0)
}
