//! Integer, bit and predicate instructions.

use super::{Class, Done, Op, Type};

pub(super) fn lower(op: &mut Op, kind: Type) -> Done {
    let bits = u64::from(kind.bits);
    let value = move |raw| kind.integer(raw);
    let unsigned = move |raw| Type { class: Class::Unsigned, ..kind }.extend(raw);
    if op.has("cc") {
        return with_carry(op, kind, true);
    }
    let name = op.name;
    match name {
        "addc" | "subc" | "madc" => with_carry(op, kind, false),
        "add" if op.has("sat") => op.map(kind, move |[a, b]| kind.saturate(value(a) + value(b))),
        "sub" if op.has("sat") => op.map(kind, move |[a, b]| kind.saturate(value(a) - value(b))),
        "add" => op.map(kind, |[a, b]| a.wrapping_add(b)),
        "sub" => op.map(kind, |[a, b]| a.wrapping_sub(b)),
        "mul" | "mad" => {
            let product = multiplier(op, kind)?;
            if op.name == "mul" {
                op.map(kind, move |[a, b]| product(a, b))
            } else {
                op.map(kind, move |[a, b, c]| product(a, b).wrapping_add(c))
            }
        }
        "mul24" if op.has("lo") => {
            let narrow = Type { bits: 24, ..kind };
            op.map(kind, move |[a, b]| narrow.extend(a).wrapping_mul(narrow.extend(b)))
        }
        "div" => op.map(kind, move |[a, b]| value(a).checked_div(value(b)).unwrap_or(-1) as u64),
        "rem" => op.map(kind, move |[a, b]| value(a).checked_rem(value(b)).unwrap_or(-1) as u64),
        "abs" => op.map(kind, move |[a]| value(a).unsigned_abs() as u64),
        "neg" => op.map(kind, |[a]| a.wrapping_neg()),
        "min" => op.map(kind, move |[a, b]| value(a).min(value(b)) as u64),
        "max" => op.map(kind, move |[a, b]| value(a).max(value(b)) as u64),
        "sad" => op.map(kind, move |[a, b, c]| c.wrapping_add(value(a).abs_diff(value(b)) as u64)),
        "dp4a" => {
            let first = Type { bits: 8, ..kind };
            let second = Type { bits: 8, ..op.kind()? };
            let term = move |a: u64, b: u64, at: u32| first.extend(a >> at).wrapping_mul(second.extend(b >> at));
            op.map(kind, move |[a, b, c]| [0, 8, 16, 24].iter().fold(c, |sum, &at| sum.wrapping_add(term(a, b, at))))
        }

        "and" => op.map(kind, |[a, b]| a & b),
        "or" => op.map(kind, |[a, b]| a | b),
        "xor" => op.map(kind, |[a, b]| a ^ b),
        "not" => op.map(kind, |[a]| !a),
        "cnot" => op.map(kind, move |[a]| (value(a) == 0).into()),
        "lop3" => op.map(kind, |[a, b, c, table]| {
            let pick = |operand: u64, row: u64, bit: u64| if row & bit == 0 { !operand } else { operand };
            let rows = (0..8).filter(|row| table >> row & 1 == 1);
            rows.fold(0, |all, row| all | pick(a, row, 4) & pick(b, row, 2) & pick(c, row, 1))
        }),
        "shl" => op.map(kind, |[a, by]| a.unbounded_shl(by as u32)),
        "shr" => op.map(kind, move |[a, by]| (value(a) >> (by as u32).min(64)) as u64),
        "shf" => {
            let (Some(way), Some(mode)) = (op.one_of(&["l", "r"]), op.one_of(&["clamp", "wrap"])) else {
                return op.refuse();
            };
            let left = way == "l";
            let wraps = mode == "wrap";
            op.map(kind, move |[low, high, by]| {
                let both = high << 32 | unsigned(low);
                let by = if wraps { by as u32 % 32 } else { (by as u32).min(32) };
                if left { both << by >> 32 } else { both >> by }
            })
        }
        "popc" => op.map(kind, move |[a]| unsigned(a).count_ones().into()),
        "clz" => op.map(kind, move |[a]| u64::from(unsigned(a).leading_zeros()) + bits - 64),
        "brev" => op.map(kind, move |[a]| a.reverse_bits() >> (64 - bits)),
        "bfind" => {
            let as_shift = op.has("shiftamt");
            op.map(kind, move |[a]| match value(a).max(!value(a)).checked_ilog2().map(u64::from) {
                Some(place) if as_shift => bits - 1 - place,
                place => place.unwrap_or(u64::MAX),
            })
        }
        "bfe" => op.map(kind, move |[a, start, length]| match (length & 255).min(64) as u32 {
            0 => 0,
            bits => Type { bits, ..kind }.extend((value(a) >> (start & 255).min(64)) as u64),
        }),
        "bfi" => op.map(kind, |[field, base, start, length]| {
            let start = start as u32 & 255;
            let length = length as u32 & 255;
            let mask = (!u64::MAX.unbounded_shl(length)).unbounded_shl(start);
            base & !mask | field.unbounded_shl(start) & mask
        }),
        "prmt" => op.map(kind, move |[low, high, picks]| {
            let bytes = (high << 32 | unsigned(low)).to_le_bytes();
            let byte = |pick: u64| (bytes[pick as usize & 7] as i8 >> if pick & 8 == 0 { 0 } else { 7 }) as u8;
            u32::from_le_bytes([0, 4, 8, 12].map(|at| byte(picks >> at))).into()
        }),
        _ => op.refuse(),
    }
}

fn multiplier(op: &mut Op, kind: Type) -> Result<impl Fn(u64, u64) -> u64 + use<>, String> {
    let Some(half) = op.one_of(&["lo", "wide", "hi"]) else { return op.refuse() };
    let shift = if half == "hi" { kind.bits } else { 0 };
    Ok(move |a, b| (kind.integer(a).wrapping_mul(kind.integer(b)) >> shift) as u64)
}

/// `add.cc`, `addc` and their kin, which make wider numbers from several registers.
fn with_carry(op: &mut Op, kind: Type, sets: bool) -> Done {
    let (product, [a, b, c]) = match op.name {
        "add" | "addc" | "sub" | "subc" => (None, op.sources([kind; 2]).map(|[a, b]| [a, a, b])?),
        "mad" | "madc" => (Some(multiplier(op, kind)?), op.sources([kind; 3])?),
        _ => return op.refuse(),
    };
    let target = op.to.target(&op.operands[0])?;
    let carry = op.to.carry;
    let takes = op.name.ends_with('c');
    let sign = if op.name.starts_with("sub") { -1 } else { 1 };
    let kind = Type { class: Class::Unsigned, ..kind };
    op.to.act(Box::new(move |block, threads| {
        for &thread in threads {
            let [a, b, c, carried] = [a, b, c, carry].map(|column| block.get(column, thread));
            let first = product.as_ref().map_or(a, |product| product(a, b));
            let total = kind.integer(first) + sign * (kind.integer(c) + i128::from(takes && carried == 1));
            block.set(target, thread, total as u64);
            if sets {
                block.set(carry, thread, (total >> kind.bits != 0).into());
            }
        }
        Ok(())
    }));
    Ok(())
}
