//! The tensor cores' products, `D = A * B + C`. Sums are kept in `f64` and rounded once, so they are more precise than
//! a GPU's.

use super::fragment::{Fragment, LANES, element_named, per_register, shape_named, tiled};
use super::sparse::Sparsity;
use super::{Class, Done, Op, Refusal, Type};
use crate::ptx::number::Format;

/// A is kept as `m` rows of `k`, B as `k` rows of `n`, and C and D as `m` rows of `n`.
pub(super) struct Product {
    pub(super) shape: [usize; 3],
    /// How many products a warp makes at once. Their matrices follow one another.
    pub(super) count: usize,
    /// D, A, B and C.
    pub(super) fragments: [Fragment; 4],
    pub(super) sparsity: Option<Sparsity>,
}

impl Product {
    pub(super) fn lower(self, op: &mut Op, input: Type) -> Done {
        let Self { shape: [m, n, k], count, fragments: [d, a, b, c], sparsity } = self;
        let saturates = !matches!(input.class, Class::Float(_)) && op.has("satfinite");
        let counts_differences = input.bits == 1 && op.has("xor");
        if input.bits == 1 && !(op.has("popc") && (counts_differences || op.has("and"))) {
            return op.refuse();
        }
        if input.bits == 64 {
            op.has("rn");
        }
        op.for_each_warp(move |block, first| {
            let mut matrices = vec![0.0; count * (m * k + k * n + m * n)];
            let (left, rest) = matrices.split_at_mut(count * m * k);
            let (right, sums) = rest.split_at_mut(count * k * n);
            a.read(block, first, left);
            if let Some(sparsity) = &sparsity {
                sparsity.expand(block, first, left, k);
            }
            b.read(block, first, right);
            c.read(block, first, sums);
            for ((left, right), sums) in left.chunks(m * k).zip(right.chunks(k * n)).zip(sums.chunks_mut(m * n)) {
                if counts_differences {
                    accumulate(left, right, sums, [n, k], |x, y| (x - y).abs());
                } else {
                    accumulate(left, right, sums, [n, k], |x, y| x * y);
                }
            }
            if saturates {
                sums.iter_mut().for_each(|sum| *sum = sum.clamp(i32::MIN.into(), i32::MAX.into()));
            }
            d.write(block, first, sums);
            Ok(())
        })
    }
}

/// Works on 8 sums at a time, which then stay in the processor's registers. Every shape's `n` is a multiple of 8.
fn accumulate(left: &[f64], right: &[f64], sums: &mut [f64], [n, k]: [usize; 2], term: impl Fn(f64, f64) -> f64) {
    let (right, _) = right.as_chunks::<8>();
    for (row, sums) in left.chunks(k).zip(sums.chunks_mut(n)) {
        for (strip, sums) in sums.as_chunks_mut::<8>().0.iter_mut().enumerate() {
            let mut totals = *sums;
            for (step, &x) in row.iter().enumerate() {
                for (total, &y) in totals.iter_mut().zip(&right[step * (n / 8) + strip]) {
                    *total += term(x, y);
                }
            }
            *sums = totals;
        }
    }
}

/// Whether products of `a` and `b` may be summed in `sum`.
pub(super) fn types_agree(a: Type, b: Type, sum: Type) -> bool {
    match (a.class, b.class, sum.class) {
        (Class::Float(Format::F64), _, _) => a == b && a == sum,
        (Class::Float(Format::F16), _, Class::Float(Format::F16 | Format::F32)) => a == b,
        (Class::Float(Format::BF16 | Format::TF32), _, Class::Float(Format::F32)) => a == b,
        (Class::Float(_), Class::Float(_), Class::Float(Format::F16 | Format::F32)) => a.bits == 8 && b.bits == 8,
        (Class::Signed | Class::Unsigned, Class::Signed | Class::Unsigned, Class::Signed) => {
            a.bits == b.bits && a.bits <= 8 && sum.bits == 32
        }
        _ => false,
    }
}

fn has_shape(input: Type, [m, n, k]: [usize; 3]) -> bool {
    let tile_width = 4 * per_register(input);
    match (m, n) {
        (8, 8) => k == tile_width && (input.bits == 64 || !matches!(input.class, Class::Float(_))),
        (16, 8) => k == tile_width || k == 2 * tile_width || (input.bits == 64 && k == 16),
        _ => false,
    }
}

/// D, A, B and C, each of which has as many elements in a lane as `counts` says.
pub(super) fn fragments(
    op: &mut Op,
    types: [Type; 4],
    counts: [usize; 4],
    places: [&dyn Fn(usize, usize) -> usize; 4],
) -> Result<[Fragment; 4], Refusal> {
    let operands @ [_, _, _, _] = op.operands else { return op.refuse() };
    let mut fragment = |index: usize| -> Result<Fragment, Refusal> {
        let element = types[index];
        let count = counts[index] / per_register(element);
        let registers = match index {
            0 => op.target_vector(&operands[index], count)?,
            _ => op.source_vector(&operands[index], count, element)?,
        };
        Ok(Fragment::new(element, registers, places[index]))
    };
    Ok([fragment(0)?, fragment(1)?, fragment(2)?, fragment(3)?])
}

pub(super) fn lower(op: &mut Op) -> Done {
    let shape = op.take_with(shape_named);
    let layouts = [(); 2].map(|()| op.one_of(&["row", "col"]));
    let types = [(); 4].map(|()| op.take_with(element_named));
    let (Some(shape @ [m, n, k]), [Some(a_layout), Some(b_layout)], [Some(d), Some(a), Some(b), Some(c)]) =
        (shape, layouts, types)
    else {
        return op.refuse();
    };
    if !types_agree(a, b, c) || !types_agree(a, b, d) {
        return op.refuse();
    }
    let is_sparse = op.one_of(&["sp", "sp::ordered_metadata"]).is_some();
    let sparsity = if is_sparse { Some(Sparsity::take(op, a, k)?) } else { None };
    let stored_k = if is_sparse { k / 2 } else { k };
    if shape == [8, 8, 4] && a.class == Class::Float(Format::F16) {
        return four_products(op, [d, a, b, c], a_layout == "row", b_layout == "row");
    }
    if !has_shape(a, [m, n, stored_k]) || (a_layout, b_layout) != ("row", "col") {
        return op.refuse();
    }
    let in_a = |lane, index| {
        let (row, column) = tiled(m, per_register(a), lane, index);
        row * k + column
    };
    let in_b = |lane, index| {
        let (column, row) = tiled(n, per_register(b), lane, index);
        row * n + column
    };
    let in_sum = |lane, index| {
        let (row, column) = tiled(m, 2, lane, index);
        row * n + column
    };
    let counts = [m * n, m * stored_k, k * n, m * n].map(|elements| elements / LANES);
    let fragments = fragments(op, [d, a, b, c], counts, [&in_sum, &in_a, &in_b, &in_sum])?;
    Product { shape, count: 1, fragments, sparsity }.lower(op, a)
}

/// Volta's `m8n8k4` of halves. Lanes 0 to 3 and 16 to 19 make the first product, the next four of each the second, and
/// so on.
fn four_products(op: &mut Op, types: [Type; 4], a_by_rows: bool, b_by_rows: bool) -> Done {
    let product = |lane: usize| lane / 4 % 4;
    let upper = |lane: usize| lane / 16 * 4;
    let in_a = |lane, index| {
        let (row, column) = if a_by_rows { (lane % 4, index) } else { (index, lane % 4) };
        product(lane) * 32 + (upper(lane) + row) * 4 + column
    };
    let in_b = |lane, index| {
        let (row, column) = if b_by_rows { (lane % 4, index) } else { (index, lane % 4) };
        product(lane) * 32 + row * 8 + upper(lane) + column
    };
    let in_sum = |element: Type| {
        move |lane: usize, index: usize| {
            let (row, column) = match element.bits {
                16 => (lane % 4, index),
                _ => ((lane & 1) + (index & 2), (index & 5) + (lane & 2)),
            };
            product(lane) * 64 + (upper(lane) + row) * 8 + column
        }
    };
    let fragments = fragments(op, types, [8, 4, 4, 8], [&in_sum(types[0]), &in_a, &in_b, &in_sum(types[3])])?;
    Product { shape: [8, 8, 4], count: 4, fragments, sparsity: None }.lower(op, types[1])
}
