//! `ldmatrix`, `stmatrix` and `movmatrix`, which move matrices of 8 by 8 halves. Each lane has two neighbours of a row.

use super::fragment::LANES;
use super::memory::Place;
use super::{Column, Done, Op, Type};
use crate::ptx::block::{Access, Block};

const ROW_BYTES: usize = 16;

type Matrix = [[u16; 8]; 8];

fn transposed(matrix: Matrix) -> Matrix {
    std::array::from_fn(|row| std::array::from_fn(|column| matrix[column][row]))
}

fn from_warp(block: &Block, first: usize, register: Column) -> Matrix {
    let half = |row: usize, column: usize| block.get(register, first + row * 4 + column / 2) >> (column % 2 * 16);
    std::array::from_fn(|row| std::array::from_fn(|column| half(row, column) as u16))
}

fn to_warp(block: &mut Block, first: usize, register: Column, matrix: Matrix) {
    let halves = matrix.as_flattened();
    for lane in 0..LANES {
        block.set(register, first + lane, u64::from(halves[2 * lane]) | u64::from(halves[2 * lane + 1]) << 16);
    }
}

pub(super) fn lower(op: &mut Op) -> Done {
    if !op.has("m8n8") || !op.has("b16") {
        return op.refuse();
    }
    let transposes = op.has("trans");
    let arrange = move |matrix| if transposes { transposed(matrix) } else { matrix };
    let count = op.take_with(|name| [("x1", 1), ("x2", 2), ("x4", 4)].into_iter().find(|known| known.0 == name));
    match (op.name, count, op.operands) {
        ("ldmatrix", Some((_, count)), [values, address]) => {
            let place = Place::take(op, address, ROW_BYTES, Access::Read)?;
            let registers = op.target_vector(values, count)?;
            op.for_each_warp(move |block, first| {
                // All are read before any is handed out, since a result may replace an address.
                let mut matrices = [Matrix::default(); 4];
                for (lane, row) in matrices[..count].as_flattened_mut().iter_mut().enumerate() {
                    let pointer = place.locate(block, first + lane)?;
                    // SAFETY: a row's bytes were located.
                    *row = unsafe { pointer.cast::<[u16; 8]>().read_unaligned() };
                }
                for (&register, matrix) in registers.iter().zip(matrices) {
                    to_warp(block, first, register, arrange(matrix));
                }
                Ok(())
            })
        }
        ("stmatrix", Some((_, count)), [address, values]) => {
            let place = Place::take(op, address, ROW_BYTES, Access::Write)?;
            let registers = op.source_vector(values, count, Type::U32)?;
            op.for_each_warp(move |block, first| {
                for (index, &register) in registers.iter().enumerate() {
                    for (lane, row) in (index * 8..).zip(arrange(from_warp(block, first, register))) {
                        let pointer = place.locate(block, first + lane)?;
                        // SAFETY: a row's bytes were located.
                        unsafe { pointer.cast::<[u16; 8]>().write_unaligned(row) };
                    }
                }
                Ok(())
            })
        }
        ("movmatrix", None, [target, source]) if transposes => {
            let target = op.to.target(target)?;
            let source = op.to.source(source, Type::U32)?;
            op.for_each_warp(move |block, first| {
                to_warp(block, first, target, transposed(from_warp(block, first, source)));
                Ok(())
            })
        }
        _ => op.refuse(),
    }
}
