//! Ordinary CUDA C gives the CPU's results. On a GPU that checks the expectations, and on the simulator the interpreter.

use crate::support::*;

fn run<T: Element, U: Element>(context: &Context, name: &str, input: &[T], row: usize) -> Result<Vec<Vec<U>>> {
    let kernel = context.compile(include_str!("../kernels/ordinary.cu"), &[])?.kernel(name)?;
    let input = context.upload(input)?;
    let output = context.alloc(96 * row * size_of::<U>())?;
    // SAFETY: each thread reads within 96 inputs, and writes its own row.
    unsafe { kernel.launch(1, 96, &args![&input, &output]) }?;
    Ok(output.download()?.chunks(row).map(<[U]>::to_vec).collect())
}

fn random_ints() -> Vec<i32> {
    let mut random = fastrand::Rng::with_seed(3);
    [0, -2, 2, i32::MAX, i32::MIN].into_iter().chain((5..96).map(|_| random.i32(..) >> random.u32(..24))).collect()
}

#[test]
fn integers() {
    scenario(|context| {
        let input = random_ints();
        for (t, row) in run::<_, i64>(context, "integers", &input, 23)?.into_iter().enumerate() {
            let a = input[t];
            let b = input[(t + 1) % 96];
            let u = a as u32;
            let v = b as u32;
            let wide = i64::from(a) * i64::from(b);
            let odd = i64::from(b | 1);
            let [u0, u1, ..] = u.to_le_bytes();
            let [v0, v1, ..] = v.to_le_bytes();
            let expected: [i64; 23] = [
                (a / (b | 1)).into(),
                (u % (v | 1)).into(),
                (a >> (b & 31)).into(),
                (u >> (v & 31)).into(),
                wide,
                wide >> 32,
                a.min(b).into(),
                u.max(v).into(),
                u.count_ones().into(),
                u.leading_zeros().into(),
                u.reverse_bits().into(),
                ((u.trailing_zeros() + 1) % 33).into(),
                (a as i8).into(),
                (a as u16).into(),
                (u >> 5 & 0x3ff).into(),
                (a / 7).into(),
                u.rotate_left(v).into(),
                u32::from_le_bytes([u0, v0, u1, v1]).into(),
                wide % odd,
                wide / odd,
                [2, 3, 5, 7][u as usize & 3],
                ((u128::from(wide as u64) * 0x9e37_79b9_7f4a_7c15) >> 64) as i64,
                (a < b && u > v).into(),
            ];
            assert_eq!(row, expected, "{a}, {b}");
        }
        Ok(())
    });
}

#[test]
fn floats() {
    scenario(|context| {
        let input: Vec<f32> = (0..96).map(|index| (index as f32 - 47.3) / 7.0).collect();
        for (&single, row) in input.iter().zip(run::<_, f64>(context, "floats", &input, 20)?) {
            let x = f64::from(single);
            let size = f64::from(single.abs() + 0.5);
            let expected = [
                x.exp(),
                size.ln(),
                x.sin(),
                f64::from(single * 1e6).cos(),
                x.tanh(),
                size.powf(x),
                size.sqrt(),
                size.sqrt().recip(),
                x.recip(),
                x.floor(),
                x.round(),
                x % 1.5,
                (single * 100.0).trunc().into(),
                x.clamp(0.0, 1.0),
                x.atan2(size),
                x.exp(),
                x.abs().ln(),
                (x * 1e12).sin(),
                x.abs().powf(x),
                2f64.copysign(x),
            ];
            for (column, (got, wanted)) in row.into_iter().zip(expected).enumerate() {
                let tolerance = if column < 15 { 1e-6 } else { 1e-14 };
                assert!(
                    (got - wanted).abs() <= tolerance * wanted.abs(),
                    "column {column} of {x}: {got}, not {wanted}"
                );
            }
        }
        Ok(())
    });
}

#[test]
fn threads_together() {
    scenario(|context| {
        let values: Vec<_> = random_ints().iter().map(|value| value & 0xff).collect();
        let path = |value: i32| {
            let next = |&n: &i32| Some(if n % 2 == 1 { 3 * n + 1 } else { n / 2 });
            std::iter::successors(Some(value + 1), next).take_while(|&n| n != 1)
        };
        for (t, row) in run::<_, i32>(context, "together", &values, 8)?.into_iter().enumerate() {
            let value = values[t];
            let warp = &values[t / 32 * 32..][..32];
            let expected = [
                values.iter().filter(|&&other| other as usize % 8 == t % 8).count() as i32,
                values.iter().sum(),
                values.iter().map(|other| other & 1).sum(),
                path(value).skip(value as usize % 16).step_by(16).sum(),
                warp.iter().map(|&other| path(other).count() as i32).sum(),
                values[if t % 8 == 0 { t } else { t - 1 }],
                warp[3],
                warp.iter().rev().fold(0, |mask, other| mask << 1 | other & 1),
            ];
            assert_eq!(row, expected, "thread {t}");
        }
        Ok(())
    });
}

#[test]
fn halves_and_printf() {
    let output = alone(&[], || {
        scenario(|context| {
            let input: Vec<_> = (-48..48).map(|value| value as f32).collect();
            for (value, row) in (-48i32..).zip(run::<_, i32>(context, "halves", &input, 4)?) {
                let mask = [0xffff_0000u32, 0, 0xffff][(value.signum() + 1) as usize] as i32;
                assert_eq!(row, [3 * value.max(0), mask, (value + 48) / 32 * 32 - 17, 0x5555_5555 << (value & 1)]);
            }
            Ok(())
        });
        // SAFETY: it flushes C's streams, to which the driver prints.
        Ok(assert_eq!(unsafe { libc::fflush(std::ptr::null_mut()) }, 0))
    });
    let printed = output.map(|output| String::from_utf8(output.stdout).unwrap());
    assert!(printed.as_ref().is_none_or(|text| text.contains("<row -7 -47.00 1099511627776% z>")), "{printed:?}");
}
