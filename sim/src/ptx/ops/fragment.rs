//! Fragments: matrices whose elements are spread over the registers of a warp.

use super::{Class, Column, Op, Operand, Refusal, Type, parts};
use crate::codes;
use crate::ptx::Flow;
use crate::ptx::block::{Block, Fault};
use crate::ptx::number::Format;

pub(super) const LANES: usize = 32;

/// The type of a matrix's elements, which may be narrower than any register's.
pub(super) fn element_named(name: &str) -> Option<Type> {
    let (class, bits) = match name {
        "b1" => (Class::Unsigned, 1),
        "u4" => (Class::Unsigned, 4),
        "s4" => (Class::Signed, 4),
        "e4m3" => (Class::Float(Format::E4M3), 8),
        "e5m2" => (Class::Float(Format::E5M2), 8),
        "tf32" => (Class::Float(Format::TF32), 32),
        "u8" | "s8" | "s32" | "f16" | "bf16" | "f32" | "f64" => return Type::named(name),
        _ => return None,
    };
    Some(Type { class, bits })
}

/// The sizes in a modifier such as `m16n8k16`.
pub(super) fn shape_named(name: &str) -> Option<[usize; 3]> {
    let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
    let (n, k) = rest.split_once('k')?;
    Some([m.parse().ok()?, n.parse().ok()?, k.parse().ok()?])
}

/// How many elements share a register.
pub(super) fn per_register(element: Type) -> usize {
    (32 / element.bits as usize).max(1)
}

/// The row and column of a lane's element, in the layout of the PTX manual's "Matrix Fragments for mma".
///
/// The matrix is cut into tiles of 8 rows, which are taken downwards and then across. Four lanes share each row of a
/// tile, and each has `run` neighbouring elements of it.
pub(super) fn tiled(rows: usize, run: usize, lane: usize, index: usize) -> (usize, usize) {
    let tile = index / run;
    let tiles_down = rows / 8;
    (tile % tiles_down * 8 + lane / 4, (tile / tiles_down * 4 + lane % 4) * run + index % run)
}

pub(super) struct Fragment {
    element: Type,
    registers: Vec<Column>,
    /// Where each element lies in the matrix: by register, then by lane, then from the low bits up.
    places: Vec<u16>,
}

impl Fragment {
    /// `place` takes a lane and the index of one of its elements, and gives that one's index in the matrix.
    pub(super) fn new(element: Type, registers: Vec<Column>, place: impl Fn(usize, usize) -> usize) -> Self {
        let count = per_register(element);
        let mut places = Vec::new();
        for register in 0..registers.len() {
            for lane in 0..LANES {
                places.extend((0..count).map(|part| place(lane, register * count + part) as u16));
            }
        }
        Self { element, registers, places }
    }

    /// Collects the bits of each element from the warp whose first thread is `first`.
    #[inline]
    pub(super) fn gather(&self, block: &Block, first: usize, mut put: impl FnMut(usize, u64)) {
        let count = per_register(self.element);
        for (&register, places) in self.registers.iter().zip(self.places.chunks(LANES * count)) {
            for (lane, places) in places.chunks(count).enumerate() {
                let word = block.get(register, first + lane);
                for (part, &place) in (0..).zip(places) {
                    put(place.into(), word >> (part * self.element.bits));
                }
            }
        }
    }

    /// Hands the bits of each element to its lane.
    #[inline]
    pub(super) fn scatter(&self, block: &mut Block, first: usize, take: impl Fn(usize) -> u64) {
        let count = per_register(self.element);
        let mask = u64::MAX >> (64 - self.element.bits);
        for (&register, places) in self.registers.iter().zip(self.places.chunks(LANES * count)) {
            for (lane, places) in places.chunks(count).enumerate() {
                let mut word = 0;
                for (part, &place) in (0..).zip(places) {
                    word |= (take(place.into()) & mask) << (part * self.element.bits);
                }
                block.set(register, first + lane, word);
            }
        }
    }

    /// Collects the elements as numbers. Each common format gets a loop of its own, for speed.
    pub(super) fn read(&self, block: &Block, first: usize, matrix: &mut [f64]) {
        let element = self.element;
        match element.class {
            Class::Float(Format::F16) => self.gather(block, first, |at, bits| matrix[at] = Format::F16.read(bits)),
            Class::Float(Format::F32) => self.gather(block, first, |at, bits| matrix[at] = Format::F32.read(bits)),
            Class::Float(Format::TF32) => {
                self.gather(block, first, |at, bits| matrix[at] = Format::TF32.read(bits >> Format::TF32_PADDING))
            }
            Class::Float(format) => self.gather(block, first, |at, bits| matrix[at] = format.read(bits)),
            _ => self.gather(block, first, |at, bits| matrix[at] = element.extend(bits) as i64 as f64),
        }
    }

    /// Hands out numbers, rounded to the element's type. Integers wrap.
    pub(super) fn write(&self, block: &mut Block, first: usize, matrix: &[f64]) {
        match self.element.class {
            Class::Float(Format::F32) => self.scatter(block, first, |at| (matrix[at] as f32).to_bits().into()),
            Class::Float(format) => self.scatter(block, first, |at| format.nearest(matrix[at])),
            _ => self.scatter(block, first, |at| matrix[at] as i64 as u64),
        }
    }
}

impl<'a> Op<'a, '_, '_> {
    /// The columns of a vector that is read, which must have `count` parts.
    pub(super) fn source_vector(
        &mut self,
        operand: &Operand<'a>,
        count: usize,
        element: Type,
    ) -> Result<Vec<Column>, Refusal> {
        if parts(operand).len() != count {
            return self.refuse();
        }
        let is_whole_register = matches!(element.class, Class::Float(Format::F32 | Format::F64));
        let kind = if is_whole_register { element } else { Type::U32 };
        parts(operand).iter().map(|part| self.to.source(part, kind)).collect()
    }

    /// The columns of a vector that is written, which must have `count` parts.
    pub(super) fn target_vector(&mut self, operand: &Operand<'a>, count: usize) -> Result<Vec<Column>, Refusal> {
        if parts(operand).len() != count {
            return self.refuse();
        }
        parts(operand).iter().map(|part| self.to.target(part)).collect()
    }

    /// Adds a step that all 32 threads of a warp take together. `act` gets the first of them.
    pub(super) fn for_each_warp(
        &mut self,
        act: impl Fn(&mut Block, usize) -> Result<(), Fault> + Send + Sync + 'static,
    ) -> Result<(), Refusal> {
        self.has("sync");
        self.has("aligned");
        let name = self.name.to_owned();
        let everyone = self.to.constant(u32::MAX.into())?;
        let action = move |block: &mut Block, threads: &[usize]| {
            for warp in super::together::warps(threads) {
                if warp.len() < LANES {
                    let cause = format!("runs `{name}` with {} threads of a warp, and it needs all 32", warp.len());
                    return Err(Fault::Fatal(codes::ILLEGAL_INSTRUCTION, cause));
                }
                act(block, warp[0])?;
            }
            Ok(())
        };
        self.to.flow(Flow::Warp(everyone, Box::new(action)));
        Ok(())
    }
}
