use proptest::{collection::vec, prelude::*, sample::select};
use rankwise_kernels::{Simd, Source};
use rankwise_schema::{DType, ReduceOp};

use crate::buffer::{Buffer, FLOATS};

/// Reduces in place at position `own`, and checks that the copy is the same.
fn reduce(simd: Simd, dtype: DType, op: ReduceOp, inputs: &[Buffer], own: usize) -> Buffer {
    let mut sources: Vec<_> = inputs.iter().map(|input| Source::Slice(input.bytes())).collect();
    sources[own] = Source::Output;
    let (mut out, mut copy) = (inputs[own].clone(), inputs[0].clone());
    simd.reduce(dtype, op, &sources, out.bytes_mut(), Some(copy.bytes_mut()));
    assert_eq!(out, copy);
    out
}

fn operators(dtype: DType) -> impl Iterator<Item = ReduceOp> {
    ReduceOp::ALL.iter().copied().filter(move |op| *op != ReduceOp::Adasum && op.supports(dtype))
}

fn plain_float(dtype: DType, op: ReduceOp, values: &[f64]) -> f64 {
    // One f64 operation on f32 values, rounded to f32, is that f32 operation.
    let accumulate =
        |value: f64| if dtype == DType::Float64 { value } else { f64::from(value as f32) };
    if values.iter().any(|value| value.is_nan()) {
        return f64::NAN;
    }
    let total = values.iter().copied().reduce(|total, value| match op {
        ReduceOp::Prod => accumulate(total * value),
        ReduceOp::Min => total.min(value),
        ReduceOp::Max => total.max(value),
        _ => accumulate(total + value),
    });
    total.unwrap() / if op == ReduceOp::Avg { values.len() as f64 } else { 1.0 }
}

fn plain_integer(dtype: DType, op: ReduceOp, values: &[i128]) -> i128 {
    let total = values.iter().copied().reduce(|total, value| match op {
        ReduceOp::Prod => total.wrapping_mul(value),
        ReduceOp::Min => total.min(value),
        ReduceOp::Max => total.max(value),
        ReduceOp::BAnd => total & value,
        ReduceOp::BOr => total | value,
        ReduceOp::BXor => total ^ value,
        _ => total + value,
    });
    let total = total.unwrap() / if op == ReduceOp::Avg { values.len() as i128 } else { 1 };
    if dtype == DType::Bool { i128::from(total != 0) } else { total }
}

fn truncated(dtype: DType, raw: u64) -> i128 {
    let unused = 64 - 8 * dtype.size();
    match dtype {
        DType::Bool => i128::from(raw & 1),
        DType::Int8 | DType::Int16 | DType::Int32 | DType::Int64 => {
            i128::from((raw << unused).cast_signed() >> unused)
        }
        _ => i128::from(raw << unused >> unused),
    }
}

fn of_integers(dtype: DType, values: impl Iterator<Item = i128>) -> Buffer {
    Buffer::new(values.flat_map(|value| value.to_le_bytes().into_iter().take(dtype.size())))
}

fn matrix<T: Strategy + Clone>(element: T) -> impl Strategy<Value = (Vec<Vec<T::Value>>, usize)> {
    (1usize..10, 0usize..110)
        .prop_flat_map(move |(sources, len)| (vec(vec(element.clone(), len), sources), 0..sources))
}

fn float() -> impl Strategy<Value = f64> + Clone {
    let special =
        select(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0, 65504.0, 3e38, 1e-7, 1e-40][..]);
    prop_oneof![30 => -8.0..8.0, 1 => special]
}

proptest! {
    #![proptest_config(crate::seeded(48))]

    #[test]
    fn floats_match_scalar_code((values, own) in matrix(float())) {
        for dtype in FLOATS {
            let inputs: Vec<_> = values.iter().map(|row| Buffer::of_floats(dtype, row)).collect();
            let rounded: Vec<_> = inputs.iter().map(|input| input.floats(dtype)).collect();
            for op in operators(dtype) {
                let column = |at: usize| rounded.iter().map(|row| row[at]).collect::<Vec<_>>();
                let plain: Vec<_> = (0..values[0].len()).map(|at| plain_float(dtype, op, &column(at))).collect();
                let expected = Buffer::of_floats(dtype, &plain).floats(dtype);
                for simd in Simd::available() {
                    for (got, want) in reduce(simd, dtype, op, &inputs, own).floats(dtype).iter().zip(&expected) {
                        prop_assert!(got == want || got.is_nan() && want.is_nan(), "{simd:?} {dtype} {op}: {got}, not {want}");
                    }
                }
            }
        }
    }

    #[test]
    fn integers_match_scalar_code((raw, own) in matrix(any::<u64>())) {
        for &dtype in DType::ALL.iter().filter(|dtype| !dtype.is_float()) {
            let inputs: Vec<_> =
                raw.iter().map(|row| of_integers(dtype, row.iter().map(|&bits| truncated(dtype, bits)))).collect();
            for op in operators(dtype) {
                let column = |at: usize| raw.iter().map(|row| truncated(dtype, row[at])).collect::<Vec<_>>();
                let expected = of_integers(dtype, (0..raw[0].len()).map(|at| plain_integer(dtype, op, &column(at))));
                for simd in Simd::available() {
                    prop_assert_eq!(&reduce(simd, dtype, op, &inputs, own), &expected, "{:?} {} {}", simd, dtype, op);
                }
            }
        }
    }
}

#[test]
fn any_byte_but_zero_is_a_true_bool() {
    let bytes = [[0, 1, 2, 2, 0, 255], [0, 2, 1, 0, 128, 4]].map(|row: [u8; 6]| row.repeat(30));
    let untyped = bytes.clone().map(Buffer::new);
    let typed = bytes.map(|row| Buffer::new(row.into_iter().map(|byte| byte.min(1))));
    for op in operators(DType::Bool) {
        for simd in Simd::available() {
            let [got, wanted] = [&untyped, &typed].map(|it| reduce(simd, DType::Bool, op, it, 0));
            assert_eq!(got, wanted, "{simd:?} {op}");
        }
    }
}

#[test]
fn halves_accumulate_in_single_precision() {
    // Added one by one in f16, each 1 would be rounded away.
    let inputs = [2048.0, 1.0, 1.0].map(|value| Buffer::of_floats(DType::Float16, &[value; 40]));
    let sum = reduce(Simd::best(), DType::Float16, ReduceOp::Sum, &inputs, 0);
    assert_eq!(sum.floats(DType::Float16), [2050.0; 40]);
}

#[test]
fn unlike_nans_give_the_same_bits_on_every_rank_and_instruction_set() {
    for dtype in FLOATS {
        let inputs = [f64::NAN, -f64::NAN].map(|value| Buffer::of_floats(dtype, &[value; 40]));
        for op in operators(dtype) {
            let first = reduce(Simd::best(), dtype, op, &inputs, 0);
            for (simd, own) in Simd::available().into_iter().flat_map(|simd| [(simd, 0), (simd, 1)])
            {
                assert_eq!(reduce(simd, dtype, op, &inputs, own), first, "{simd:?} {dtype} {op}");
            }
        }
    }
}
