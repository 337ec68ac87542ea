//! `wmma`, whose fragments have no stated layout. They get that of `mma` here, as its sums have on a GPU.

use super::fragment::{Fragment, LANES, element_named, per_register, shape_named, tiled};
use super::memory::Place;
use super::mma::{Product, fragments, types_agree};
use super::{Class, Done, Op, Type};
use crate::ptx::block::Access;
use crate::ptx::number::Format;

const HALF: Type = Type { class: Class::Float(Format::F16), bits: 16 };
const SHAPES: [[usize; 3]; 7] =
    [[16, 16, 16], [32, 8, 16], [8, 32, 16], [16, 16, 8], [8, 8, 4], [8, 8, 32], [8, 8, 128]];

#[derive(Clone, Copy, PartialEq)]
enum Role {
    A,
    B,
    Sum,
}

/// One of a product's matrices.
#[derive(Clone, Copy)]
struct Matrix {
    role: Role,
    element: Type,
    rows: usize,
    columns: usize,
}

impl Matrix {
    /// Gives none if the elements do not fill whole registers.
    fn new(role: Role, element: Type, [m, n, k]: [usize; 3]) -> Option<Self> {
        let (rows, columns) = match role {
            Role::A => (m, k),
            Role::B => (k, n),
            Role::Sum => (m, n),
        };
        let tile_width = 4 * per_register(element);
        let fits = if role == Role::Sum { element.bits >= 16 } else { k.is_multiple_of(tile_width) };
        fits.then_some(Self { role, element, rows, columns })
    }

    fn distinct_per_lane(self) -> usize {
        self.rows * self.columns / LANES
    }

    /// A factor of halves always has 16 in a lane, and repeats some to get there.
    fn per_lane(self) -> usize {
        if self.role != Role::Sum && self.element == HALF { 16 } else { self.distinct_per_lane() }
    }

    /// Where a lane's element lies, counting row by row.
    fn place(self, lane: usize, index: usize) -> usize {
        let index = index % self.distinct_per_lane();
        let (row, column) = match self.role {
            Role::A => tiled(self.rows, per_register(self.element), lane, index),
            Role::Sum => tiled(self.rows, 2, lane, index),
            Role::B => {
                let (column, row) = tiled(self.columns, per_register(self.element), lane, index);
                (row, column)
            }
        };
        row * self.columns + column
    }
}

pub(super) fn lower(op: &mut Op) -> Done {
    let Some(shape) = op.take_with(shape_named).filter(|shape| SHAPES.contains(shape)) else { return op.refuse() };
    match (op.one_of(&["load", "store", "mma"]), op.one_of(&["a", "b", "c", "d"])) {
        (Some("load"), Some("a")) => transfer(op, Role::A, shape, Access::Read),
        (Some("load"), Some("b")) => transfer(op, Role::B, shape, Access::Read),
        (Some("load"), Some("c")) => transfer(op, Role::Sum, shape, Access::Read),
        (Some("store"), Some("d")) => transfer(op, Role::Sum, shape, Access::Write),
        (Some("mma"), None) => multiply(op, shape),
        _ => op.refuse(),
    }
}

fn multiply(op: &mut Op, shape: [usize; 3]) -> Done {
    // The loads have already taken the layouts into account.
    op.one_of(&["row", "col"]);
    op.one_of(&["row", "col"]);
    let types @ [d, a, b, c] = match [(); 4].map(|()| op.take_with(element_named)) {
        [Some(d), Some(c), None, None] => [d, HALF, HALF, c],
        [Some(d), Some(a), Some(b), Some(c)] => [d, a, b, c],
        _ => return op.refuse(),
    };
    let roles = [(Role::Sum, d), (Role::A, a), (Role::B, b), (Role::Sum, c)];
    let matrices = match roles.map(|(role, element)| Matrix::new(role, element, shape)) {
        [Some(first), Some(second), Some(third), Some(fourth)] if types_agree(a, b, c) && types_agree(a, b, d) => {
            [first, second, third, fourth]
        }
        _ => return op.refuse(),
    };
    let [in_d, in_a, in_b, in_c] = matrices.map(|matrix| move |lane, index| matrix.place(lane, index));
    let fragments = fragments(op, types, matrices.map(Matrix::per_lane), [&in_d, &in_a, &in_b, &in_c])?;
    Product { shape, count: 1, fragments, sparsity: None }.lower(op, a)
}

/// Loads or stores a matrix one line at a time. A line is a row or a column, whichever is contiguous in memory.
fn transfer(op: &mut Op, role: Role, shape: [usize; 3], access: Access) -> Done {
    let matrix = op.take_with(element_named).and_then(|element| Matrix::new(role, element, shape));
    let (Some(matrix), Some(layout)) = (matrix, op.one_of(&["row", "col"])) else { return op.refuse() };
    let Matrix { element, rows, columns, .. } = matrix;
    let by_rows = layout == "row";
    let (lines, length) = if by_rows { (rows, columns) } else { (columns, rows) };
    let count = matrix.per_lane() / per_register(element);
    let (address, registers, stride) = match (access, op.operands) {
        (Access::Read, [values, address, stride @ ..]) => (address, op.target_vector(values, count)?, stride),
        (_, [address, values, stride @ ..]) => (address, op.source_vector(values, count, element)?, stride),
        _ => return op.refuse(),
    };
    let stride = match stride {
        [] => op.to.constant(length as u64)?,
        [stride] => op.to.source(stride, Type::U32)?,
        _ => return op.refuse(),
    };
    let start = Place::take(op, address, element.bytes(), access)?;
    let fragment = Fragment::new(element, registers, |lane, index| {
        let place = matrix.place(lane, index);
        if by_rows { place } else { place % columns * rows + place / columns }
    });
    let bits = element.bits as usize;
    let line_bytes = length * bits / 8;
    op.for_each_warp(move |block, first| {
        let start = start.aligned_address(block, first)?;
        let stride_bytes = block.get(stride, first) as u32 as u64 * bits as u64 / 8;
        // With room to read a whole word at the last element.
        let mut packed = vec![0; lines * line_bytes + 8];
        if access == Access::Write {
            let bytes = element.bytes();
            fragment.gather(block, first, |at, value| {
                packed[at * bytes..][..bytes].copy_from_slice(&value.to_le_bytes()[..bytes])
            });
        }
        for (index, line) in (0..).zip(packed.chunks_mut(line_bytes).take(lines)) {
            let pointer = block.locate(first, start.wrapping_add(index * stride_bytes), line_bytes, access)?;
            let (from, to) =
                if access == Access::Write { (line.as_mut_ptr(), pointer) } else { (pointer, line.as_mut_ptr()) };
            // SAFETY: this many bytes were located, and the line has as many.
            unsafe { from.copy_to(to, line_bytes) };
        }
        if access == Access::Read {
            fragment.scatter(block, first, |at| {
                u64::from_le_bytes(std::array::from_fn(|byte| packed[at * bits / 8 + byte])) >> (at * bits % 8)
            });
        }
        Ok(())
    })
}
