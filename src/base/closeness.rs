//! Whether two computations of one array agree within rounding.

use super::layout::ElementType;
use half::{bf16, f16};

/// How far floats of this type may differ, as sums in another order do: a few roundings of the largest.
pub(crate) fn tolerance(element: ElementType) -> f64 {
    match element {
        ElementType::Float16 => 1e-2,
        ElementType::Bfloat16 => 4e-2,
        ElementType::Float32 | ElementType::Complex64 => 1e-4,
        ElementType::Float64 | ElementType::Complex128 => 1e-9,
        _ => 0.0,
    }
}

/// The largest difference between two floats, over the largest float. It is infinite for integers that differ at all.
pub(crate) fn difference(element: ElementType, one: &[u8], other: &[u8]) -> f64 {
    if one == other {
        return 0.0;
    }
    match element {
        _ if one.len() != other.len() => f64::INFINITY,
        ElementType::Float16 => difference_of_floats(one, other, f16::to_f64),
        ElementType::Bfloat16 => difference_of_floats(one, other, bf16::to_f64),
        ElementType::Float32 | ElementType::Complex64 => difference_of_floats(one, other, |value: f32| value.into()),
        ElementType::Float64 | ElementType::Complex128 => difference_of_floats(one, other, |value: f64| value),
        _ => f64::INFINITY,
    }
}

fn difference_of_floats<T: bytemuck::Pod>(one: &[u8], other: &[u8], widen: fn(T) -> f64) -> f64 {
    let value = |bytes| widen(bytemuck::pod_read_unaligned(bytes));
    let ones = one.chunks_exact(size_of::<T>()).map(value);
    let others = other.chunks_exact(size_of::<T>()).map(value);
    let largest = ones.clone().filter(|value| value.is_finite()).map(f64::abs).fold(0.0, f64::max);
    let mut most = 0.0f64;
    for (a, b) in ones.zip(others) {
        if a.is_nan() != b.is_nan() {
            return f64::INFINITY;
        }
        if a != b && !a.is_nan() {
            most = most.max((a - b).abs() / largest);
        }
    }
    most
}

#[cfg(test)]
mod tests {
    use super::{ElementType, difference, tolerance};

    fn agree(element: ElementType, one: &[u8], other: &[u8]) -> bool {
        difference(element, one, other) <= tolerance(element)
    }

    fn floats_agree(one: &[f32], other: &[f32]) -> bool {
        agree(ElementType::Float32, bytemuck::cast_slice(one), bytemuck::cast_slice(other))
    }

    #[test]
    fn only_rounding_is_let_through() {
        assert!(floats_agree(&[100.0, 0.0, f32::NAN, f32::INFINITY], &[100.001, 1e-5, -f32::NAN, f32::INFINITY]));
        assert!(!floats_agree(&[100.0, 0.0], &[100.0, 0.1]));
        assert!(!floats_agree(&[f32::INFINITY, 1.0], &[f32::INFINITY, 2.0]));
        assert!(!floats_agree(&[1.0], &[f32::NAN]));
        assert!(!agree(ElementType::Uint8, &[200], &[201]));
    }
}
