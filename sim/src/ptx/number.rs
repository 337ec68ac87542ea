//! PTX's types, and exact rounding between its float formats. Every value travels as the low bits of a `u64`.

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Class {
    Unsigned,
    Signed,
    Float(Format),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Type {
    pub(super) class: Class,
    /// 1 for a predicate, and 32 for a pair of halves.
    pub(super) bits: u32,
}

impl Type {
    pub(super) const U32: Self = Self { class: Class::Unsigned, bits: 32 };
    pub(super) const U64: Self = Self { class: Class::Unsigned, bits: 64 };

    pub(super) fn named(name: &str) -> Option<Self> {
        let (class, bits) = match name {
            "pred" => (Class::Unsigned, 1),
            "f16" => (Class::Float(Format::F16), 16),
            "f16x2" => (Class::Float(Format::F16), 32),
            "bf16" => (Class::Float(Format::BF16), 16),
            "bf16x2" => (Class::Float(Format::BF16), 32),
            "e4m3x2" => (Class::Float(Format::E4M3), 16),
            "e5m2x2" => (Class::Float(Format::E5M2), 16),
            "f32" => (Class::Float(Format::F32), 32),
            "f64" => (Class::Float(Format::F64), 64),
            _ => match name.split_at_checked(1)? {
                ("b" | "u", bits @ ("8" | "16" | "32" | "64")) => (Class::Unsigned, bits.parse().ok()?),
                ("s", bits @ ("8" | "16" | "32" | "64")) => (Class::Signed, bits.parse().ok()?),
                _ => return None,
            },
        };
        Some(Self { class, bits })
    }

    pub(super) fn bytes(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    /// The value, extended to 64 bits with its sign or with zeros.
    #[inline]
    pub(super) fn extend(self, value: u64) -> u64 {
        let unused = 64 - self.bits;
        if self.class == Class::Signed {
            ((value << unused) as i64 >> unused) as u64
        } else {
            value << unused >> unused
        }
    }

    #[inline]
    pub(super) fn integer(self, value: u64) -> i128 {
        if self.class == Class::Signed { (self.extend(value) as i64).into() } else { self.extend(value).into() }
    }

    pub(super) fn saturate(self, value: i128) -> u64 {
        let lowest = if self.class == Class::Signed { -1 << (self.bits - 1) } else { 0 };
        value.clamp(lowest, lowest + (1 << self.bits) - 1) as u64
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rounding {
    Nearest,
    Zero,
    Down,
    Up,
}

impl Rounding {
    pub(super) fn to_whole(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::Zero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    /// Whether a value of this sign is rounded towards minus infinity, or none for the nearest.
    fn is_downward(self, negative: bool) -> Option<bool> {
        (self != Self::Nearest).then_some(self == Self::Down || (self == Self::Zero && !negative))
    }
}

/// The nearest `f64` to a result, and something with the sign of what that leaves out.
pub(super) type Exact = (f64, f64);

pub(super) fn exact_sum(a: f64, b: f64) -> Exact {
    let sum = a + b;
    let part = sum - a;
    (sum, (a - (sum - part)) + (b - part))
}

/// Zero for one that is too small for a normal `f64`.
#[inline]
fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023).max(0) as u64) << 52)
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Format {
    exponent: u32,
    fraction: u32,
}

impl Format {
    /// It has no infinity, and its only NaN has every bit set.
    pub(super) const E4M3: Self = Self { exponent: 4, fraction: 3 };
    pub(super) const E5M2: Self = Self { exponent: 5, fraction: 2 };
    /// In a register it lies where an `f32` would, above this many unused bits.
    pub(super) const TF32: Self = Self { exponent: 8, fraction: 10 };
    pub(super) const TF32_PADDING: u32 = 13;
    pub(super) const F16: Self = Self { exponent: 5, fraction: 10 };
    pub(super) const BF16: Self = Self { exponent: 8, fraction: 7 };
    pub(super) const F32: Self = Self { exponent: 8, fraction: 23 };
    pub(super) const F64: Self = Self { exponent: 11, fraction: 52 };

    pub(super) fn bits(self) -> u32 {
        1 + self.exponent + self.fraction
    }

    pub(super) fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    fn infinity(self) -> u64 {
        ((1 << self.exponent) - 1) << self.fraction
    }

    /// The bits of the largest finite number.
    pub(super) fn largest(self) -> u64 {
        if self == Self::E4M3 { self.sign() - 2 } else { self.infinity() - 1 }
    }

    fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent - 1))
    }

    /// Turns a subnormal number into a zero of the same sign.
    pub(super) fn flush(self, bits: u64) -> u64 {
        if bits & self.infinity() == 0 { bits & self.sign() } else { bits }
    }

    #[inline]
    pub(super) fn read(self, bits: u64) -> f64 {
        match self {
            Self::F64 => f64::from_bits(bits),
            Self::F32 => f32::from_bits(bits as u32).into(),
            Self::BF16 => f32::from_bits((bits as u32) << 16).into(),
            _ => {
                let magnitude = bits & (self.sign() - 1);
                let exponent = (magnitude >> self.fraction) as i32;
                let fraction = (magnitude & ((1 << self.fraction) - 1)) as i32;
                let unit = power_of_two(exponent.max(1) - 1 + self.least_exponent() - self.fraction as i32);
                let size = if magnitude == self.sign() - 1 {
                    f64::NAN
                } else if magnitude >= self.infinity() && self != Self::E4M3 {
                    if fraction == 0 { f64::INFINITY } else { f64::NAN }
                } else {
                    f64::from(fraction + (exponent.min(1) << self.fraction)) * unit
                };
                if bits & self.sign() == 0 { size } else { -size }
            }
        }
    }

    pub(super) fn nearest(self, value: f64) -> u64 {
        self.round((value, 0.0), Rounding::Nearest)
    }

    pub(super) fn round(self, (value, rest): Exact, rounding: Rounding) -> u64 {
        let downward = rounding.is_downward(value.is_sign_negative());
        let inexact = value.is_finite() && rest != 0.0 && !rest.is_nan();
        let beyond = if rest < 0.0 { value.next_down() } else { value.next_up() };
        if self == Self::F64 {
            return if inexact && downward == Some(rest < 0.0) { beyond } else { value }.to_bits();
        }
        if value.is_nan() {
            return self.sign() - 1;
        }
        let sign = if value.is_sign_negative() { self.sign() } else { 0 };
        if value.is_infinite() {
            return sign | self.infinity();
        }
        // An odd last bit stands for what was left out, so that rounding a second time does no harm.
        let value = if inexact && value.to_bits() & 1 == 0 { beyond } else { value };
        let exponent = ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).max(self.least_exponent());
        let units = rounding.to_whole(value * power_of_two(self.fraction as i32 - exponent)).abs() as u64;
        let size = (((exponent - self.least_exponent()) as u64) << self.fraction) + units;
        sign | size.min(self.largest() + u64::from(downward != Some(sign == 0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_to_f32_agrees_with_the_processor() {
        let mut bits = 1u64;
        for _ in 0..200_000 {
            bits = bits.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let value = (bits as i64 as f64) * 2f64.powi((bits % 320) as i32 - 230);
            assert_eq!(Format::F32.nearest(value), u64::from((value as f32).to_bits()), "{value:e}");
            let [down, up] =
                [Rounding::Down, Rounding::Up].map(|way| Format::F32.read(Format::F32.round((value, 0.0), way)));
            assert!(down <= value && value <= up && (down as f32).next_up() >= up as f32, "{value:e}");
        }
    }

    #[test]
    fn every_half_survives_a_round_trip() {
        for format in [Format::F16, Format::BF16] {
            for bits in (0..=0xffff).filter(|&bits| !format.read(bits).is_nan()) {
                assert_eq!(format.nearest(format.read(bits)), bits);
            }
        }
        assert_eq!((Format::F16.nearest(65519.0), Format::F16.nearest(65520.0)), (0x7bff, 0x7c00));
    }
}
