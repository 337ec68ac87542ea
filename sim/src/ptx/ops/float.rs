//! Float arithmetic. It is exact where PTX defines the result; the approximate instructions are more precise here.

use super::{Done, Op, Rounding, Type};
use crate::ptx::number::{Exact, Format, exact_sum};

/// How operands are read and results are written.
#[derive(Clone, Copy)]
pub(super) struct Mode {
    pub(super) format: Format,
    pub(super) rounding: Rounding,
    flushes: bool,
    /// The most that a result may be, if it is also kept from being negative.
    ceiling: Option<f64>,
}

impl Mode {
    pub(super) fn take(op: &mut Op, format: Format) -> Self {
        let rounding = op.rounding(["rn", "rz", "rm", "rp"]).unwrap_or(Rounding::Nearest);
        let ceiling = op.one_of(&["sat", "relu"]).map(|name| if name == "sat" { 1.0 } else { f64::INFINITY });
        Self { format, rounding, flushes: op.has("ftz"), ceiling }
    }

    pub(super) fn with(self, format: Format) -> Self {
        Self { format, ..self }
    }

    pub(super) fn saturates(self) -> bool {
        self.ceiling.is_some()
    }

    fn flush(self, bits: u64) -> u64 {
        if self.flushes { self.format.flush(bits) } else { bits }
    }

    pub(super) fn read(self, bits: u64) -> f64 {
        self.format.read(self.flush(bits))
    }

    pub(super) fn write(self, result: Exact) -> u64 {
        let bits = self.flush(self.format.round(result, self.rounding));
        match (self.format.read(bits), self.ceiling) {
            (value, Some(f64::INFINITY)) if value.is_nan() => bits,
            (value, Some(ceiling)) => self.format.nearest(if value > 0.0 { value.min(ceiling) } else { 0.0 }),
            (_, None) => bits,
        }
    }
}

/// Applies a function of one value to each half of a pair, or to the value alone.
pub(super) fn each_half<const N: usize>(
    kind: Type,
    format: Format,
    function: impl Fn([u64; N]) -> u64,
) -> impl Fn([u64; N]) -> u64 {
    move |values| match kind.bits == format.bits() {
        true => function(values),
        false => function(values) & 0xffff | function(values.map(|value| value >> 16)) << 16,
    }
}

type Formula<const N: usize> = fn([f64; N]) -> Exact;

fn apply<const N: usize>(op: &mut Op, kind: Type, mode: Mode, formula: Formula<N>) -> Done {
    op.map(kind, each_half(kind, mode.format, move |values| mode.write(formula(values.map(|bits| mode.read(bits))))))
}

fn single<const N: usize>(op: &mut Op, kind: Type, formula: impl Fn([f32; N]) -> f32 + Send + Sync + 'static) -> Done {
    op.map(kind, move |values| formula(values.map(|bits| f32::from_bits(bits as u32))).to_bits().into())
}

fn quotient(a: f64, b: f64) -> Exact {
    (a / b, (-a / b).mul_add(b, a) * b.signum())
}

pub(super) fn lower(op: &mut Op, kind: Type, format: Format) -> Done {
    let mode = Mode::take(op, format);
    let nearest = mode.rounding == Rounding::Nearest;
    let plain = format == Format::F32 && nearest && !mode.flushes && !mode.saturates();
    op.one_of(&["approx", "full"]);
    match op.name {
        "add" if plain => single(op, kind, |[a, b]| a + b),
        "sub" if plain => single(op, kind, |[a, b]| a - b),
        "mul" if plain => single(op, kind, |[a, b]| a * b),
        "fma" | "mad" if plain => single(op, kind, |[a, b, c]| a.mul_add(b, c)),

        "add" => apply(op, kind, mode, |[a, b]| exact_sum(a, b)),
        "sub" => apply(op, kind, mode, |[a, b]| exact_sum(a, -b)),
        "mul" => apply(op, kind, mode, |[a, b]| (a * b, a.mul_add(b, -a * b))),
        // The product of two narrower floats is exact.
        "fma" | "mad" if format != Format::F64 => apply(op, kind, mode, |[a, b, c]| exact_sum(a * b, c)),
        "fma" | "mad" if nearest => apply(op, kind, mode, |[a, b, c]| (a.mul_add(b, c), 0.0)),
        "div" => apply(op, kind, mode, |[a, b]| quotient(a, b)),
        "rcp" => apply(op, kind, mode, |[a]| quotient(1.0, a)),
        "sqrt" => apply(op, kind, mode, |[a]| (a.sqrt(), (-a.sqrt()).mul_add(a.sqrt(), a))),
        "rsqrt" => apply(op, kind, mode, |[a]| (a.sqrt().recip(), 0.0)),
        "sin" => apply(op, kind, mode, |[a]| (a.sin(), 0.0)),
        "cos" => apply(op, kind, mode, |[a]| (a.cos(), 0.0)),
        "tanh" => apply(op, kind, mode, |[a]| (a.tanh(), 0.0)),
        "lg2" => apply(op, kind, mode, |[a]| (a.log2(), 0.0)),
        "ex2" => apply(op, kind, mode, |[a]| (a.exp2(), 0.0)),

        "abs" => op.map(kind, each_half(kind, format, move |[a]| mode.flush(a) & !format.sign())),
        "neg" => op.map(kind, each_half(kind, format, move |[a]| mode.flush(a) ^ format.sign())),
        "copysign" => op.map(kind, move |[sign, size]| sign & format.sign() | size & !format.sign()),
        "min" | "max" => {
            let least = op.name == "min";
            let keeps_nan = op.has("NaN");
            let choose = move |values: [u64; 2]| {
                let [a, b] = values.map(|bits| mode.read(bits));
                let first =
                    if a.is_nan() || b.is_nan() { a.is_nan() == keeps_nan } else { a.total_cmp(&b).is_lt() == least };
                mode.flush(values[usize::from(!first)])
            };
            op.map(kind, each_half(kind, format, choose))
        }
        _ => op.refuse(),
    }
}
