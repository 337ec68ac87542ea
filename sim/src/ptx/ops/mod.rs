//! What each instruction does. One that is not here, or that has a modifier which nothing takes, is refused.

mod async_copy;
mod compare;
mod convert;
mod float;
mod fragment;
mod integer;
mod matrix;
mod mbarrier;
mod memory;
mod mma;
mod print;
mod sparse;
mod together;
mod wmma;

pub(super) use print::printf;

use super::block::{self, Block, Column, Fault};
use super::emit::Lowering;
use super::number::{Class, Format, Rounding, Type};
use super::parse::{Instruction, Operand};
use super::{Refusal, quote};

type Done = Result<(), Refusal>;

/// One instruction, with the modifiers that have not yet been taken.
struct Op<'a, 'l, 'o> {
    to: &'o mut Lowering<'a, 'l>,
    opcode: &'a str,
    name: &'a str,
    modifiers: Vec<&'a str>,
    operands: &'a [Operand<'a>],
}

pub(super) fn lower<'a>(to: &mut Lowering<'a, '_>, instruction: &'a Instruction<'a>) -> Done {
    let opcode = instruction.opcode;
    let mut parts = instruction.opcode.split('.');
    let name = parts.next().unwrap_or_default();
    let op = &mut Op { to, opcode, name, modifiers: parts.take(16).collect(), operands: &instruction.operands };
    // A cache policy is the last operand, and there is no cache.
    if op.has("L2::cache_hint") {
        op.operands = op.operands.split_last().map_or(&[], |(_, rest)| rest);
    }
    match name {
        "ld" | "ldu" | "st" => memory::transfer(op),
        "atom" | "red" => memory::atomic(op),
        "cvta" | "isspacep" => memory::generic(op),
        "mov" => convert::mov(op),
        "cvt" => convert::cvt(op),
        "setp" | "set" | "selp" | "testp" => compare::lower(op),
        "bar" | "barrier" => together::barrier(op),
        "shfl" | "vote" | "activemask" | "redux" | "match" => together::warp(op),
        "membar" | "fence" | "nanosleep" | "trap" => together::signal(op),
        "mma" => mma::lower(op),
        "ldmatrix" | "stmatrix" | "movmatrix" => matrix::lower(op),
        "wmma" => wmma::lower(op),
        "mbarrier" => mbarrier::lower(op),
        "elect" => together::elect(op),
        "cp" => async_copy::lower(op),
        // Hints. A kernel here starts only after the one before it, so `griddepcontrol` has nothing to wait for.
        "prefetch" | "prefetchu" | "createpolicy" | "applypriority" | "discard" | "griddepcontrol" | "setmaxnreg"
        | "pmevent" => {
            op.modifiers.clear();
            Ok(())
        }
        _ => match op.kind()? {
            Type { class: Class::Float(Format::E4M3 | Format::E5M2), .. } => op.refuse(),
            kind @ Type { class: Class::Float(format), .. } => float::lower(op, kind, format),
            kind => integer::lower(op, kind),
        },
    }?;
    if op.modifiers.is_empty() { Ok(()) } else { op.refuse() }
}

impl<'a> Op<'a, '_, '_> {
    fn refuse<T>(&self) -> Result<T, Refusal> {
        let count = self.operands.len();
        Err(format!("the simulator does not support the instruction {} with {count} operands", quote(self.opcode)))
    }

    /// Takes the first modifier that `read` knows.
    fn take_with<T>(&mut self, read: impl Fn(&'a str) -> Option<T>) -> Option<T> {
        let (index, found) = self.modifiers.iter().enumerate().find_map(|(index, name)| Some((index, read(name)?)))?;
        self.modifiers.remove(index);
        Some(found)
    }

    fn one_of(&mut self, names: &[&str]) -> Option<&'a str> {
        self.take_with(|name| names.contains(&name).then_some(name))
    }

    fn has(&mut self, name: &str) -> bool {
        self.one_of(&[name]).is_some()
    }

    fn kind(&mut self) -> Result<Type, Refusal> {
        self.take_with(Type::named).map_or_else(|| self.refuse(), Ok)
    }

    /// `names` are the modifiers for nearest, towards zero, down and up.
    fn rounding(&mut self, names: [&str; 4]) -> Option<Rounding> {
        let ways = [Rounding::Nearest, Rounding::Zero, Rounding::Down, Rounding::Up];
        self.take_with(|name| Some(ways[names.iter().position(|known| *known == name)?]))
    }

    /// The columns of the operands after the first, which must be as many as `kinds`.
    fn sources<const N: usize>(&mut self, kinds: [Type; N]) -> Result<[Column; N], Refusal> {
        if self.operands.len() != N + 1 {
            return self.refuse();
        }
        let mut columns = [0; N];
        for (index, kind) in kinds.into_iter().enumerate() {
            columns[index] = self.to.source(&self.operands[index + 1], kind)?;
        }
        Ok(columns)
    }

    /// Sets the first operand to a function of the others.
    fn map<const N: usize>(&mut self, kind: Type, function: impl Fn([u64; N]) -> u64 + Send + Sync + 'static) -> Done {
        let sources = self.sources([kind; N])?;
        let target = self.to.target(&self.operands[0])?;
        self.to.act(block::map(target, sources, function));
        Ok(())
    }

    /// Adds a step that each thread takes alone.
    fn for_each_thread(
        &mut self,
        act: impl Fn(&mut Block, usize) -> Result<(), Fault> + Send + Sync + 'static,
    ) -> Done {
        self.to.act(Box::new(move |block, threads| threads.iter().try_for_each(|&thread| act(block, thread))));
        Ok(())
    }

    /// The one or two results of `d|p`. Check the number of operands first.
    fn results(&mut self) -> Result<(Column, Option<Column>), Refusal> {
        match parts(&self.operands[0]) {
            [only] => Ok((self.to.target(only)?, None)),
            [first, second] => Ok((self.to.target(first)?, Some(self.to.target(second)?))),
            _ => self.refuse(),
        }
    }
}

/// The elements of a vector, or a scalar alone.
fn parts<'o, 'a>(operand: &'o Operand<'a>) -> &'o [Operand<'a>] {
    if let Operand::List(parts) = operand { parts } else { std::slice::from_ref(operand) }
}
