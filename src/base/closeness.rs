//! Whether two computations of one array agree within rounding.

use super::layout::ElementType;
use half::{bf16, f16};

/// Integers must be equal. Floats may differ by a few roundings of the largest, as sums in another order do.
pub(crate) fn agree(element: ElementType, one: &[u8], other: &[u8]) -> bool {
    if one == other {
        return true;
    }
    if one.len() != other.len() {
        return false;
    }
    match element {
        ElementType::Float16 => are_close(one, other, f16::to_f64, 1e-2),
        ElementType::Bfloat16 => are_close(one, other, bf16::to_f64, 4e-2),
        ElementType::Float32 | ElementType::Complex64 => are_close(one, other, |value: f32| value.into(), 1e-4),
        ElementType::Float64 | ElementType::Complex128 => are_close(one, other, |value: f64| value, 1e-9),
        _ => false,
    }
}

fn are_close<T: bytemuck::Pod>(one: &[u8], other: &[u8], widen: fn(T) -> f64, tolerance: f64) -> bool {
    let value = |bytes| widen(bytemuck::pod_read_unaligned(bytes));
    let ones = one.chunks_exact(size_of::<T>()).map(value);
    let others = other.chunks_exact(size_of::<T>()).map(value);
    let largest = ones.clone().filter(|value| value.is_finite()).map(f64::abs).fold(0.0, f64::max);
    ones.zip(others).all(|(a, b)| a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= tolerance * largest)
}

#[cfg(test)]
mod tests {
    use super::{ElementType, agree};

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
