//! `mbarrier`: barriers in shared memory, which count arrivals and the bytes of asynchronous copies.

use super::async_copy::land_for_barrier;
use super::memory::Place;
use super::{Done, Op, Operand, Refusal, Type};
use crate::ptx::block::{Access, Block, Fault};

const COUNT_BITS: u32 = 20;
const COUNT_MASK: u64 = (1 << COUNT_BITS) - 1;
const BYTES_MASK: u64 = (1 << (COUNT_BITS + 1)) - 1;

/// What a barrier's 64 bits hold. The counts wrap within their fields.
#[derive(Clone, Copy)]
pub(super) struct State {
    phase: u64,
    expected: u64,
    pending: u64,
    pending_bytes: u64,
}

impl State {
    fn from_bits(bits: u64) -> Self {
        Self {
            phase: bits >> 63,
            expected: bits & COUNT_MASK,
            pending: bits >> COUNT_BITS & COUNT_MASK,
            pending_bytes: bits >> (2 * COUNT_BITS) & BYTES_MASK,
        }
    }

    fn to_bits(self) -> u64 {
        let counts = self.expected & COUNT_MASK | (self.pending & COUNT_MASK) << COUNT_BITS;
        self.phase << 63 | (self.pending_bytes & BYTES_MASK) << (2 * COUNT_BITS) | counts
    }

    pub(super) fn add_pending(&mut self, arrivals: i64, bytes: i64) {
        self.pending = self.pending.wrapping_add_signed(arrivals) & COUNT_MASK;
        self.pending_bytes = self.pending_bytes.wrapping_add_signed(bytes) & BYTES_MASK;
        if self.pending == 0 && self.pending_bytes == 0 {
            self.phase ^= 1;
            self.pending = self.expected;
        }
    }
}

/// Changes the barrier at a generic address, and gives its state from before.
pub(super) fn update(block: &mut Block, address: u64, change: impl FnOnce(&mut State)) -> Result<State, Fault> {
    let pointer = block.locate(0, address, 8, Access::Atomic)?.cast::<u64>();
    // SAFETY: 8 bytes were located.
    let before = State::from_bits(unsafe { pointer.read_unaligned() });
    let mut after = before;
    change(&mut after);
    // SAFETY: as above.
    unsafe { pointer.write_unaligned(after.to_bits()) };
    Ok(before)
}

pub(super) fn barrier_at<'a>(op: &mut Op<'a, '_, '_>, address: &Operand<'a>) -> Result<Place, Refusal> {
    Place::take(op, address, 8, Access::Atomic)
}

pub(super) fn lower(op: &mut Op) -> Done {
    op.has("b64");
    if let Some(name) = op.one_of(&["arrive", "arrive_drop"]) {
        return arrive(op, name == "arrive_drop");
    }
    let names = ["init", "inval", "expect_tx", "complete_tx", "test_wait", "try_wait", "pending_count"];
    match (op.one_of(&names), op.operands) {
        (Some("init"), [address, count]) => change(op, address, count, |state, count| {
            *state = State { phase: 0, expected: count.into(), pending: count.into(), pending_bytes: 0 }
        }),
        (Some("expect_tx"), [address, bytes]) => {
            change(op, address, bytes, |state, bytes| state.add_pending(0, bytes.into()))
        }
        (Some("complete_tx"), [address, bytes]) => {
            change(op, address, bytes, |state, bytes| state.add_pending(0, -i64::from(bytes)))
        }
        (Some("inval"), [address]) => barrier_at(op, address).map(drop),
        (Some("test_wait" | "try_wait"), [target, address, phase] | [target, address, phase, _]) => {
            test(op, target, address, phase)
        }
        (Some("pending_count"), _) => op.map(Type::U64, |[bits]| State::from_bits(bits).pending),
        _ => op.refuse(),
    }
}

fn change<'a>(
    op: &mut Op<'a, '_, '_>,
    address: &Operand<'a>,
    amount: &Operand<'a>,
    apply: fn(&mut State, u32),
) -> Done {
    let barrier = barrier_at(op, address)?;
    let amount = op.to.source(amount, Type::U32)?;
    op.for_each_thread(move |block, thread| {
        let amount = block.get(amount, thread) as u32;
        update(block, barrier.aligned_address(block, thread)?, |state| apply(state, amount)).map(drop)
    })
}

fn arrive(op: &mut Op, drops: bool) -> Done {
    op.has("noComplete");
    let expects_bytes = op.has("expect_tx");
    let (target, address, amount) = match op.operands {
        [target, address] => (target, address, op.to.constant(1)?),
        [target, address, amount] => (target, address, op.to.source(amount, Type::U32)?),
        _ => return op.refuse(),
    };
    let target = op.to.target(target)?;
    let barrier = barrier_at(op, address)?;
    op.for_each_thread(move |block, thread| {
        let amount = i64::from(block.get(amount, thread) as u32);
        let (arrivals, bytes) = if expects_bytes { (1, amount) } else { (amount, 0) };
        let before = update(block, barrier.aligned_address(block, thread)?, |state| {
            if drops {
                state.expected = state.expected.wrapping_add_signed(-arrivals);
            }
            state.add_pending(-arrivals, bytes);
        })?;
        block.set(target, thread, before.to_bits());
        Ok(())
    })
}

/// Says whether a phase has ended. It is named by its parity, or by the state that an arrival gave.
fn test<'a>(op: &mut Op<'a, '_, '_>, target: &Operand<'a>, address: &Operand<'a>, phase: &Operand<'a>) -> Done {
    let by_parity = op.has("parity");
    let target = op.to.target(target)?;
    let barrier = barrier_at(op, address)?;
    let phase = op.to.source(phase, Type::U64)?;
    op.for_each_thread(move |block, thread| {
        let address = barrier.aligned_address(block, thread)?;
        land_for_barrier(block, address)?;
        let named = block.get(phase, thread);
        let awaited = if by_parity { named & 1 } else { State::from_bits(named).phase };
        let current = update(block, address, |_| ())?.phase;
        block.set(target, thread, (current != awaited).into());
        Ok(())
    })
}
