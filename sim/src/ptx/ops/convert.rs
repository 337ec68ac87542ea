//! Moves and conversions.

use super::float::Mode;
use super::{Class, Done, Op, Operand, Type, block, parts};
use crate::ptx::number::Format;

pub(super) fn mov(op: &mut Op) -> Done {
    let kind = op.kind()?;
    let [target, source] = op.operands else { return op.refuse() };
    let piece = |count: usize| Type { class: Class::Unsigned, bits: kind.bits / count as u32 };
    match (parts(target), parts(source)) {
        ([target], [source]) => {
            let target = op.to.target(target)?;
            let source = op.to.source(source, kind)?;
            op.to.act(block::map(target, [source], |[value]| value));
        }
        ([target], sources @ ([_, _] | [_, _, _, _])) if kind.bits >= 16 => {
            let target = op.to.target(target)?;
            let piece = piece(sources.len());
            let sources = sources.iter().map(|source| op.to.source(source, piece)).collect::<Result<Vec<_>, _>>()?;
            op.to.act(Box::new(move |block, threads| {
                for &thread in threads {
                    let pieces = sources.iter().rev().map(|&column| piece.extend(block.get(column, thread)));
                    block.set(target, thread, pieces.fold(0, |whole, next| whole << piece.bits | next));
                }
                Ok(())
            }));
        }
        (targets @ ([_, _] | [_, _, _, _]), [source]) if kind.bits >= 16 => {
            let source = op.to.source(source, kind)?;
            let width = piece(targets.len()).bits;
            for (index, target) in (0..).zip(targets).filter(|(_, target)| !matches!(target, Operand::Name("_", _))) {
                let target = op.to.target(target)?;
                op.to.act(block::map(target, [source], move |[whole]| whole >> (index * width)));
            }
        }
        _ => return op.refuse(),
    }
    Ok(())
}

fn finite(format: Format, value: f64) -> f64 {
    let largest = format.read(format.largest());
    value.clamp(-largest, largest)
}

fn to_tf32(op: &mut Op) -> Done {
    let from = op.kind()?;
    let ties_away = op.has("rna");
    let stays_finite = op.has("satfinite");
    let mode = Mode::take(op, Format::TF32);
    op.map(from, move |[a]| {
        let value = Format::F32.read(a);
        let value = if stays_finite { finite(Format::TF32, value) } else { value };
        // The least bit more in size turns a tie into a value that rounds away from zero.
        let rest = if ties_away { value } else { 0.0 };
        mode.write((value, rest)) << Format::TF32_PADDING
    })
}

pub(super) fn cvt(op: &mut Op) -> Done {
    if op.has("tf32") {
        return to_tf32(op);
    }
    let to = op.kind()?;
    let from = op.kind()?;
    let whole = op.rounding(["rni", "rzi", "rmi", "rpi"]);
    let mode = Mode::take(op, Format::F64);
    let stays_finite = op.has("satfinite");
    // `.ftz` concerns only the side that is f32.
    let write = move |format, (value, rest)| {
        let value = (if stays_finite { finite(format, value) } else { value }, rest);
        if format == Format::F32 || mode.saturates() {
            mode.with(format).write(value)
        } else {
            format.round(value, mode.rounding)
        }
    };
    let read = move |format, bits| {
        let value = if format == Format::F32 { mode.with(format).read(bits) } else { format.read(bits) };
        whole.map_or(value, |rounding| rounding.to_whole(value))
    };
    match (to.class, from.class) {
        (Class::Float(target), Class::Float(source)) if target.bits() != to.bits && source.bits() != from.bits => {
            let half = move |bits| write(target, (read(source, bits), 0.0));
            op.map(from, move |[pair]| half(pair >> source.bits()) << target.bits() | half(pair))
        }
        (_, Class::Float(source)) if source.bits() != from.bits => op.refuse(),
        (Class::Float(target), Class::Float(source)) if target.bits() != to.bits => {
            let half = move |bits| write(target, (read(source, bits), 0.0));
            op.map(from, move |[high, low]| half(high) << target.bits() | half(low))
        }
        (Class::Float(target), Class::Float(source)) => op.map(from, move |[a]| write(target, (read(source, a), 0.0))),
        (Class::Float(target), _) => op.map(from, move |[a]| {
            let value = from.integer(a);
            write(target, (value as f64, (value - value as f64 as i128) as f64))
        }),
        (_, Class::Float(source)) => op.map(from, move |[a]| match read(source, a) {
            value if value.is_nan() && (to.bits == 64 || source == Format::F64) => to.extend(1 << (to.bits - 1)),
            value => to.saturate(value as i128),
        }),
        _ if mode.saturates() => op.map(from, move |[a]| to.saturate(from.integer(a))),
        _ => op.map(from, move |[a]| to.extend(from.extend(a))),
    }
}
