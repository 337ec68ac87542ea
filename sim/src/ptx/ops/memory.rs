//! Loads, stores and atomics.

use super::float::each_half;
use super::{Class, Column, Done, Op, Operand, Type, parts};
use crate::codes;
use crate::ptx::block::{Access, Block, Fault, LOCAL, SHARED, Threads};
use std::sync::{Mutex, PoisonError};

/// Every access here is as strong as the strongest of these asks.
const HINTS: [&str; 18] = [
    "weak", "volatile", "relaxed", "acquire", "release", "acq_rel", "cta", "gpu", "sys", "cluster", "nc", "ca", "cg",
    "cs", "lu", "cv", "wb", "wt",
];

/// Takes the state space, and gives its window. Parameters' addresses carry their own.
fn window(op: &mut Op) -> u64 {
    match op.one_of(&[
        "shared",
        "shared::cta",
        "shared::cluster",
        "local",
        "global",
        "const",
        "param",
        "param::func",
        "param::entry",
    ]) {
        // Each block is a cluster of its own.
        Some("shared" | "shared::cta" | "shared::cluster") => SHARED,
        Some("local") => LOCAL,
        _ => 0,
    }
}

/// An offset within a window, which may have come from a 32-bit register, as a generic address.
fn within(window: u64, address: u64) -> u64 {
    if window == 0 { address } else { window | address & 0xffff_ffff }
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    column: Column,
    offset: u64,
    window: u64,
    /// A power of two.
    size: usize,
    access: Access,
}

impl Place {
    pub(super) fn take<'a>(
        op: &mut Op<'a, '_, '_>,
        operand: &Operand<'a>,
        size: usize,
        access: Access,
    ) -> Result<Self, String> {
        while op
            .take_with(|name| {
                (HINTS.contains(&name) || name.starts_with("L1::") || name.starts_with("L2::")).then_some(())
            })
            .is_some()
        {}
        let stated = window(op);
        let (column, offset, own) = op.to.address(operand)?;
        Ok(Self { column, offset, window: own.unwrap_or(stated), size, access })
    }

    /// For an operand whose space the instruction does not state.
    pub(super) fn in_shared_memory(self) -> Self {
        Self { window: SHARED, ..self }
    }

    #[inline]
    fn address(self, block: &Block, thread: usize) -> u64 {
        within(self.window, block.get(self.column, thread).wrapping_add(self.offset))
    }

    /// The thread's generic address, which must be a multiple of the size.
    #[inline]
    pub(super) fn aligned_address(self, block: &Block, thread: usize) -> Result<u64, Fault> {
        let address = self.address(block, thread);
        if address & (self.size as u64 - 1) != 0 {
            let cause = format!("{} {} bytes at {address:#x}, which is not aligned", self.access.verb(), self.size);
            return Err(Fault::Fatal(codes::MISALIGNED_ADDRESS, cause));
        }
        Ok(address)
    }

    /// A pointer to one thread's `size` bytes.
    pub(super) fn locate(self, block: &mut Block, thread: usize) -> Result<*mut u8, Fault> {
        block.locate(thread, self.aligned_address(block, thread)?, self.size, self.access)
    }

    /// Calls `act` for each thread, with a pointer to its `size` bytes. Neighbouring accesses are checked as one.
    #[inline]
    fn each(
        self,
        block: &mut Block,
        mut threads: &Threads,
        act: impl Fn(&mut Block, usize, *mut u8),
    ) -> Result<(), Fault> {
        let address = |block: &Block, thread| self.address(block, thread);
        while let Some(&first) = threads.first() {
            let start = self.aligned_address(block, first)?;
            let stride = if threads.get(1).is_some_and(|&next| address(block, next) == start) { 0 } else { self.size };
            let follows = |(index, &thread): (usize, &usize)| {
                address(block, thread) == start.wrapping_add((index * stride) as u64)
            };
            let count = if start >> 56 == LOCAL >> 56 {
                1
            } else {
                threads.iter().enumerate().take_while(|&at| follows(at)).count()
            };
            let pointer = block.locate(first, start, (count - 1) * stride + self.size, self.access)?;
            for (index, &thread) in threads[..count].iter().enumerate() {
                act(block, thread, pointer.wrapping_add(index * stride));
            }
            threads = &threads[count..];
        }
        Ok(())
    }
}

/// # Safety
/// `pointer` is valid for `bytes`, which is 1, 2, 4 or 8.
#[inline]
unsafe fn load(pointer: *mut u8, bytes: usize) -> u64 {
    // SAFETY: the caller's word.
    unsafe {
        match bytes {
            1 => pointer.read().into(),
            2 => pointer.cast::<u16>().read_unaligned().into(),
            4 => pointer.cast::<u32>().read_unaligned().into(),
            _ => pointer.cast::<u64>().read_unaligned(),
        }
    }
}

/// # Safety
/// As for [`load`].
#[inline]
unsafe fn store(pointer: *mut u8, bytes: usize, value: u64) {
    // SAFETY: the caller's word.
    unsafe {
        match bytes {
            1 => pointer.write(value as u8),
            2 => pointer.cast::<u16>().write_unaligned(value as u16),
            4 => pointer.cast::<u32>().write_unaligned(value as u32),
            _ => pointer.cast::<u64>().write_unaligned(value),
        }
    }
}

pub(super) fn transfer(op: &mut Op) -> Done {
    let kind = op.kind()?;
    let stores = op.name == "st";
    let count = op.one_of(&["v2", "v4"]).map_or(1, |name| if name == "v2" { 2 } else { 4 });
    let (address, values) = match op.operands {
        [address, values] if stores && parts(values).len() == count => (address, parts(values)),
        [values, address] if !stores && parts(values).len() == count => (address, parts(values)),
        _ => return op.refuse(),
    };
    let bytes = kind.bytes();
    let place = Place::take(op, address, bytes * count, if stores { Access::Write } else { Access::Read })?;
    let column = |value| if stores { op.to.source(value, kind) } else { op.to.target(value) };
    let columns = values.iter().map(column).collect::<Result<Vec<_>, _>>()?;
    op.to.act(Box::new(move |block, threads| {
        place.each(block, threads, |block, thread, pointer| {
            for (index, &column) in columns.iter().enumerate() {
                let pointer = pointer.wrapping_add(index * bytes);
                if stores {
                    // SAFETY: `each` located room for all the elements.
                    unsafe { store(pointer, bytes, block.get(column, thread)) };
                } else {
                    // SAFETY: as above.
                    block.set(column, thread, kind.extend(unsafe { load(pointer, bytes) }));
                }
            }
        })
    }));
    Ok(())
}

type Update = Box<dyn Fn([u64; 3]) -> u64 + Send + Sync>;

/// The new value, from the old one and the operands.
fn update(name: &str, kind: Type) -> Option<Update> {
    let value = move |raw| kind.integer(raw);
    Some(match (name, kind.class) {
        ("add", Class::Float(format)) => {
            Box::new(each_half(kind, format, move |[old, a, _]| format.nearest(format.read(old) + format.read(a))))
        }
        (_, Class::Float(_)) => return None,
        ("add", _) => Box::new(|[old, a, _]| old.wrapping_add(a)),
        ("and", _) => Box::new(|[old, a, _]| old & a),
        ("or", _) => Box::new(|[old, a, _]| old | a),
        ("xor", _) => Box::new(|[old, a, _]| old ^ a),
        ("exch", _) => Box::new(|[_, a, _]| a),
        ("cas", _) => Box::new(move |[old, a, b]| if value(old) == value(a) { b } else { old }),
        ("min", _) => Box::new(move |[old, a, _]| value(old).min(value(a)) as u64),
        ("max", _) => Box::new(move |[old, a, _]| value(old).max(value(a)) as u64),
        ("inc", _) => Box::new(move |[old, a, _]| if value(old) >= value(a) { 0 } else { old.wrapping_add(1) }),
        ("dec", _) => Box::new(move |[old, a, _]| if old == 0 || value(old) > value(a) { a } else { old - 1 }),
        _ => return None,
    })
}

pub(super) fn atomic(op: &mut Op) -> Done {
    /// Makes updates atomic between streams.
    static TURN: Mutex<()> = Mutex::new(());
    let kind = op.kind()?;
    op.has("noftz");
    let compares = op.modifiers.contains(&"cas");
    let Some(update) = op.take_with(|name| update(name, kind)) else { return op.refuse() };
    let (target, address, a, b) = match (op.name, op.operands) {
        ("red", [address, a]) if !compares => (None, address, a, a),
        ("atom", [target, address, a]) if !compares => (Some(op.to.target(target)?), address, a, a),
        ("atom", [target, address, a, b]) if compares => (Some(op.to.target(target)?), address, a, b),
        _ => return op.refuse(),
    };
    let place = Place::take(op, address, kind.bytes(), Access::Atomic)?;
    let a = op.to.source(a, kind)?;
    let b = op.to.source(b, kind)?;
    op.to.act(Box::new(move |block, threads| {
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        place.each(block, threads, |block, thread, pointer| {
            // SAFETY: `each` located this many bytes.
            let old = unsafe { load(pointer, place.size) };
            // SAFETY: as above.
            unsafe { store(pointer, place.size, update([old, block.get(a, thread), block.get(b, thread)])) };
            if let Some(target) = target {
                block.set(target, thread, old);
            }
        })
    }));
    Ok(())
}

/// `cvta` and `isspacep`.
pub(super) fn generic(op: &mut Op) -> Done {
    let window = window(op);
    if op.name == "isspacep" {
        return op.map(Type::U64, move |[address]| {
            (if address >= SHARED { address >> 56 << 56 } else { 0 } == window).into()
        });
    }
    // A local address keeps its window, as it does when `mov` takes it.
    let kind = op.kind()?;
    let to_offset = op.has("to") && window == SHARED;
    op.map(kind, move |[address]| within(window, address) & if to_offset { !window } else { u64::MAX })
}
