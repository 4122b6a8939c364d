use ingot_graph::{BinaryOp, CompareOp, Float, Op, UnaryOp};
use ingot_tensor::{Bool, DType, Element, Tensor, f16};

use crate::support::{INF, NAN, apply, cast, check, floats, sample};

fn binary<T: Element>(op: BinaryOp, a: &[T], b: &[T]) -> Vec<T> {
    apply(Op::Binary(op), &[&Tensor::vector(a), &Tensor::vector(b)]).as_slice().unwrap().to_vec()
}

#[test]
fn float_functions_match_torch_and_pass_nan_on() {
    use UnaryOp::*;
    let x = floats(&[5], &[-2.5, -0.3, 0.6, 1.7, NAN]);
    for (op, [a, b, c, d]) in [
        (Abs, [2.5, 0.30000001, 0.60000002, 1.7]),
        (Neg, [2.5, 0.30000001, -0.60000002, -1.7]),
        (Sign, [-1., -1., 1., 1.]),
        (Floor, [-3., -1., 0., 1.]),
        (Ceil, [-2., 0., 1., 2.]),
        (Round, [-2., 0., 1., 2.]),
        (Reciprocal, [-0.4, -3.3333332, 1.6666666, 0.58823528]),
        (Sqrt, [NAN, NAN, 0.77459668, 1.3038405]),
        (Exp, [0.082084999, 0.74081821, 1.8221188, 5.4739477]),
        (Log, [NAN, NAN, -0.51082558, 0.53062828]),
        (Sin, [-0.59847214, -0.29552022, 0.56464249, 0.9916648]),
        (Cos, [-0.80114362, 0.95533649, 0.8253356, -0.12884454]),
        (Tan, [0.7470223, -0.30933626, 0.68413684, -7.6965993]),
        (Asin, [NAN, -0.30469267, 0.64350114, NAN]),
        (Acos, [NAN, 1.875489, 0.92729519, NAN]),
        (Atan, [-1.1902899, -0.29145681, 0.54041952, 1.0390723]),
        (Sinh, [-6.0502045, -0.30452031, 0.63665361, 2.6456321]),
        (Cosh, [6.1322895, 1.0453385, 1.1854652, 2.8283156]),
        (Tanh, [-0.9866143, -0.29131262, 0.53704958, 0.93540908]),
        (Asinh, [-1.6472311, -0.29567306, 0.56882492, 1.3008205]),
        (Acosh, [NAN, NAN, NAN, 1.123231]),
        (Atanh, [NAN, -0.30951962, 0.69314722, NAN]),
        (Erf, [-0.99959305, -0.32862677, 0.60385611, 0.98379046]),
        (Sigmoid, [0.07585818, 0.42555748, 0.64565631, 0.84553474]),
        (Softplus, [0.078889734, 0.55435524, 1.037488, 1.8677861]),
        (Silu, [-0.18964545, -0.12766725, 0.3873938, 1.4374091]),
        (Gelu, [-0.015524163, -0.11462658, 0.43544815, 1.6242388]),
        (GeluTanh, [-0.015084266, -0.11462908, 0.43541522, 1.6241059]),
        (HardSwish, [-0.20833333, -0.135, 0.36000002, 1.3316667]),
        (Clamp(Float(-1.0), Float(1.0)), [-1., -0.30000001, 0.60000002, 1.]),
        (LeakyRelu(Float(0.25)), [-0.625, -0.075000003, 0.60000002, 1.7]),
    ] {
        check(Op::Unary(op), &[&x], floats(&[5], &[a, b, c, d, NAN]));
    }
}

#[test]
fn activations_do_not_overflow() {
    let x = floats(&[2], &[-1e30, 1e30]);
    check(Op::Unary(UnaryOp::Sigmoid), &[&x], floats(&[2], &[0., 1.]));
    for op in [UnaryOp::Softplus, UnaryOp::Silu, UnaryOp::Gelu, UnaryOp::GeluTanh, UnaryOp::HardSwish] {
        check(Op::Unary(op), &[&x], floats(&[2], &[0., 1e30]));
    }
}

#[test]
fn float_arithmetic_matches_numpy_in_every_type() {
    use BinaryOp::*;
    let (a, b) = (floats(&[6], &[7.5, -7.5, 7.5, -2., NAN, 1.]), floats(&[6], &[2., 2., -2., 0., 1., NAN]));
    for (op, expected) in [
        (Add, [9.5, -5.5, 5.5, -2., NAN, NAN]),
        (Sub, [5.5, -9.5, 9.5, -2., NAN, NAN]),
        (Mul, [15., -15., -15., 0., NAN, NAN]),
        (Div, [3.75, -3.75, -3.75, -INF, NAN, NAN]),
        (Rem, [1.5, -1.5, 1.5, NAN, NAN, NAN]),
        (Mod, [1.5, 0.5, -0.5, NAN, NAN, NAN]),
        (Max, [7.5, 2., 7.5, 0., NAN, NAN]),
        (Min, [2., -7.5, -2., -2., NAN, NAN]),
    ] {
        for dtype in [DType::F32, DType::F64, DType::F16, DType::BF16] {
            check(Op::Binary(op), &[&cast(&a, dtype), &cast(&b, dtype)], floats(&[6], &expected));
        }
    }
    check(Op::Binary(Pow), &[&a, &b], floats(&[6], &[56.25, 56.25, 0.017777778, 1., NAN, 1.]));
}

#[test]
fn integers_wrap_and_divide_by_zero_to_zero() {
    use BinaryOp::*;
    // numpy, with `fmod` for `Rem` and a truncated quotient for `Div`.
    for (op, expected) in [
        (Add, [9, -5, 5, 127, -56, 5]),
        (Sub, [5, -9, 9, -127, 0, 5]),
        (Mul, [14, -14, -14, -128, 16, 0]),
        (Rem, [1, -1, 1, 0, 0, 0]),
        (Mod, [1, 1, -1, 0, 0, 0]),
        (Max, [7, 2, 7, -1, 100, 5]),
        (And, [2, 0, 6, -128, 100, 0]),
        (Or, [7, -5, -1, -1, 100, 5]),
        (Xor, [5, -5, -7, 127, 0, 5]),
        (ShiftLeft, [28, -28, 0, 0, 0, 5]),
        (ShiftRight, [1, -2, 0, -1, 0, 5]),
        (Div, [3, -3, -3, -128, 1, 0]),
    ] {
        assert_eq!(binary::<i8>(op, &[7, -7, 7, -128, 100, 5], &[2, 2, -2, -1, 100, 0]), expected, "{op:?}");
    }
    assert_eq!(binary::<i32>(Pow, &[3, -2, -1, 2, 0], &[40, 3, -3, -1, 0]), [689956897, -8, -1, 0, 1]);
    assert_eq!(
        apply(Op::Unary(UnaryOp::Abs), &[&Tensor::vector(&[-128i8, -3])]),
        Tensor::vector(&[-128i8, 3])
    );
    assert_eq!(apply(Op::Unary(UnaryOp::Not), &[&Tensor::vector(&[5u8])]), Tensor::vector(&[250u8]));
}

#[test]
fn wide_integers_keep_every_bit() {
    assert_eq!(binary(BinaryOp::Add, &[i64::MAX, 1 << 60], &[1, 1]), [i64::MIN, (1 << 60) + 1]);
    assert_eq!(binary(BinaryOp::Mul, &[u64::MAX], &[u64::MAX]), [1]);
    assert_eq!(binary(BinaryOp::Div, &[u64::MAX], &[2]), [u64::MAX >> 1]);
    assert_eq!(binary(BinaryOp::ShiftRight, &[u64::MAX; 2], &[63, 64]), [1, 0]);
    let (a, b) = (Tensor::vector(&[i64::MAX - 1]), Tensor::vector(&[i64::MAX]));
    check(Op::Compare(CompareOp::Less), &[&a, &b], floats(&[1], &[1.]));
}

#[test]
fn any_byte_but_zero_is_true() {
    let (a, b) = ([0, 1, 2, 2].map(Bool), [0, 0, 1, 4].map(Bool));
    assert_eq!(binary(BinaryOp::And, &a, &b), [0, 0, 1, 1].map(Bool));
    assert_eq!(binary(BinaryOp::Xor, &a, &b), [0, 1, 0, 0].map(Bool));
    assert_eq!(
        apply(Op::Unary(UnaryOp::Not), &[&Tensor::vector(&a)]),
        Tensor::vector(&[1, 0, 0, 0].map(Bool))
    );
}

#[test]
fn operands_stretch() {
    let (column, row) = (sample(&[2, 1]), sample(&[1, 3]));
    for dtype in [DType::F32, DType::I16] {
        let (column, row) = (cast(&column, dtype), cast(&row, dtype));
        check(Op::Binary(BinaryOp::Sub), &[&column, &row], floats(&[2, 3], &[0., -7., -3., 7., 0., 4.]));
        check(Op::Binary(BinaryOp::Sub), &[&row, &column], floats(&[2, 3], &[0., 7., 3., -7., 0., -4.]));
    }
    check(Op::Compare(CompareOp::Equal), &[&column, &row], floats(&[2, 3], &[1., 0., 0., 0., 1., 0.]));
    let condition = apply(Op::Compare(CompareOp::LessOrEqual), &[&column, &row]);
    check(Op::Select, &[&condition, &column, &row], floats(&[2, 3], &[-5., -5., -5., -5., 2., -2.]));
}

#[test]
fn casts_saturate_from_floats_and_wrap_from_integers() {
    let x = floats(&[5], &[-1.9, 300.7, NAN, -INF, 0.]);
    assert_eq!(cast(&x, DType::I8), Tensor::vector(&[-1i8, 127, 0, -128, 0]));
    assert_eq!(cast(&x, DType::Bool), Tensor::vector(&[1, 1, 1, 1, 0].map(Bool)));
    assert_eq!(cast(&Tensor::vector(&[-1i64, 256]), DType::U8), Tensor::vector(&[255u8, 0]));
    assert_eq!(cast(&Tensor::vector(&[256i32]), DType::Bool), Tensor::vector(&[Bool(1)]));
    assert_eq!(cast(&Tensor::vector(&[70_000i32]), DType::F16), Tensor::vector(&[f16::INFINITY]));
    // Just past a tie, which a detour through float64 would land on.
    let past_tie = Tensor::vector(&[(1i64 << 60) + (1 << 36) + 1]);
    assert_eq!(cast(&past_tie, DType::F32), Tensor::vector(&[((1i64 << 60) + (1 << 37)) as f32]));
}
