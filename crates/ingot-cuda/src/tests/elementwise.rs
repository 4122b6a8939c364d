use ingot_graph::{BinaryOp, CompareOp, Float, Op, PadMode, SliceAxis, UnaryOp, Value};
use ingot_program::{Device, Memo, Precision};
use ingot_tensor::{DType, Element, Tensor, with_element};
use ingot_testing::Case;

use super::{cases, check, check_on, cuda, odd_size, pick, run};

const INFINITY: f64 = f64::INFINITY;
const VALUES: [f64; 20] = [
    0.0,
    1.0,
    -1.0,
    0.5,
    -0.3,
    2.0,
    2.5,
    -3.5,
    7.0,
    -9.0,
    20.0,
    63.0,
    -70.0,
    255.0,
    1e-4,
    3e9,
    -1e19,
    INFINITY,
    -INFINITY,
    f64::NAN,
];

fn values(case: &mut Case, dtype: DType, shape: [usize; 2]) -> Value {
    case.feed(with_element!(dtype, T => Tensor::new(shape, &VALUES.map(T::narrow))).unwrap())
}

/// Each float must be within `tolerance` of its own size, and everything else must be equal.
fn check_each_element(mut case: Case, outputs: Vec<Value>, tolerance: impl Fn(DType) -> f64) {
    case.graph.set_outputs(outputs.clone());
    let expected =
        ingot_reference::run(&case.graph, &case.inputs.iter().map(Tensor::view).collect::<Vec<_>>()).unwrap();
    let executable = cuda(Precision::Bits32)
        .compile(&case.graph, &Memo::default())
        .unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(executable.left_to_host(), []);
    for ((got, expected), output) in
        run(&*executable, &case, None).unwrap().iter().zip(&expected).zip(outputs)
    {
        let node = &case.graph[output];
        let context = format!("{} of {}", node.op, case.graph.ty(node.operands[0]));
        assert!(got.dtype().is_float() || got == expected, "{context}: {got:?} is not {expected:?}");
        for (index, (got, expected)) in got.view().to_f64().zip(expected.view().to_f64()).enumerate() {
            let close = (got - expected).abs() <= tolerance(node.ty.dtype) * expected.abs().max(1e-6);
            assert!(
                got == expected || close || got.is_nan() && expected.is_nan(),
                "{context} at {index}: {got} is not {expected}"
            );
        }
    }
}

fn few_last_places(dtype: DType) -> f64 {
    match dtype {
        DType::F64 => 1e-9,
        DType::F16 => 2e-3,
        _ => 4e-6,
    }
}

#[test]
fn functions_of_one_element() {
    use UnaryOp::*;
    let all = [
        Abs,
        Neg,
        Sign,
        Not,
        Floor,
        Ceil,
        Round,
        Reciprocal,
        Sqrt,
        Exp,
        Log,
        Sin,
        Cos,
        Tan,
        Asin,
        Acos,
        Atan,
        Sinh,
        Cosh,
        Tanh,
        Asinh,
        Acosh,
        Atanh,
        Erf,
        Sigmoid,
        Softplus,
        Silu,
        Gelu,
        GeluTanh,
        HardSwish,
        UnaryOp::RELU,
        Clamp(Float(-1.0), Float(6.0)),
        LeakyRelu(Float(0.1)),
    ];
    let (mut case, mut outputs) = (Case::default(), Vec::new());
    let others = [Abs, Sign, Not, Round, Sigmoid, Gelu];
    for (dtype, ops) in
        [(DType::F32, &all[..]), (DType::F64, &others), (DType::I8, &others), (DType::Bool, &others)]
    {
        let x = values(&mut case, dtype, [1, 20]);
        outputs.extend(ops.iter().filter(|op| op.accepts(dtype)).map(|&op| case.apply(Op::Unary(op), &[x])));
    }
    check_each_element(case, outputs, few_last_places);
}

#[test]
fn activations_that_are_stored_in_float16() {
    let mut case = Case::default();
    let sweep: Vec<_> = (-400..400).map(|step| half::f16::from_f32(step as f32 / 50.0)).collect();
    let x = case.feed(Tensor::vector(&sweep));
    let outputs = [UnaryOp::Sigmoid, UnaryOp::Silu, UnaryOp::Gelu, UnaryOp::GeluTanh]
        .map(|op| case.apply(Op::Unary(op), &[x]));
    case.graph.set_outputs(outputs);
    // One last place of the largest.
    super::check_against(&cuda(Precision::Bits16), &case, &case.graph, 2f64.powi(-10));
}

#[test]
fn functions_of_two_elements() {
    use BinaryOp::*;
    let (mut case, mut outputs) = (Case::default(), Vec::new());
    let all = [Add, Sub, Mul, Div, Rem, Mod, Pow, Max, Min, And, Or, Xor, ShiftLeft, ShiftRight];
    let few = [Mul, Div, Mod, Max, Xor, ShiftRight];
    for (dtype, ops) in [
        (DType::F32, &all[..]),
        (DType::I64, &all),
        (DType::I8, &few),
        (DType::U32, &few),
        (DType::Bool, &few),
    ] {
        let operands = [values(&mut case, dtype, [20, 1]), values(&mut case, dtype, [1, 20])];
        outputs.extend(
            ops.iter().filter(|op| op.accepts(dtype)).map(|&op| case.apply(Op::Binary(op), &operands)),
        );
    }
    let [a, b] = [[20, 1], [1, 20]].map(|shape| values(&mut case, DType::F16, shape));
    outputs.extend([CompareOp::Equal, CompareOp::LessOrEqual].map(|op| case.apply(Op::Compare(op), &[a, b])));
    let less = case.apply(Op::Compare(CompareOp::Less), &[a, b]);
    outputs.push(case.apply(Op::Select, &[less, a, b]));
    check_each_element(case, outputs, few_last_places);
}

#[test]
fn casts() {
    use DType::*;
    let (mut case, mut outputs) = (Case::default(), Vec::new());
    let pairs: [(_, &[_]); 6] = [
        (F32, &[F16, BF16, F64, I8, I32, I64, U8, U64, Bool]),
        (I64, &[F16, F32, I16, U32, Bool]),
        (F16, &[BF16, I32]),
        (BF16, &[F32]),
        (F64, &[F32, U16]),
        (Bool, &[F16, I64]),
    ];
    for (from, targets) in pairs {
        let x = values(&mut case, from, [4, 5]);
        outputs.extend(targets.iter().map(|&to| case.apply(Op::Cast(to), &[x])));
    }
    let x = case.input(&[3, 3]);
    outputs.push(case.apply(Op::BitCast(I32), &[x]));
    check_each_element(case, outputs, |_| 0.0);
}

#[test]
fn views_joins_and_padding() {
    let case = cases(8, 10, |case, rng| {
        let x = case.input(&[rng.usize(3..6), 4, odd_size(rng) + 2]);
        let order = pick(rng, &[[0, 1, 2], [2, 0, 1], [1, 0, 2]]);
        let x = case.graph.transpose(x, &order).unwrap();
        let part = |&size: &usize| {
            pick(
                rng,
                &[
                    (0..size).into(),
                    (1..size).into(),
                    SliceAxis { start: size - 1, len: size.div_ceil(2), step: -2 },
                ],
            )
        };
        let x = case.apply(Op::Slice(case.graph.shape(x).iter().map(part).collect()), &[x]);
        let (mode, fill) = (
            pick(rng, &[PadMode::Constant, PadMode::Edge, PadMode::Reflect, PadMode::Wrap]),
            case.input(&[]),
        );
        let operands = &[x, fill][..1 + usize::from(mode == PadMode::Constant)];
        let y = case.apply(Op::Pad(mode, [[0, 0], [0, 0], [1, rng.usize(..2)]][..].into()), operands);
        case.tail(y, rng.usize(..))
    });
    check_on(&cuda(Precision::Bits32), &case, &["copy", "elementwise"]);
}

#[test]
fn gathers() {
    let case = cases(6, 11, |case, rng| {
        let shape = [3, rng.usize(1..9), odd_size(rng)];
        let (x, axis, by_element) = (case.operand(&shape, rng.bool()), rng.usize(..3), rng.usize(..3) == 0);
        let named =
            if by_element { vec![2, shape[1], shape[2]] } else { pick(rng, &[vec![], vec![5], vec![2, 3]]) };
        let size = shape[axis] as i64;
        let indices: Vec<_> = (0..named.iter().product()).map(|_: usize| rng.i64(-size..size)).collect();
        let indices = case.feed(Tensor::new(named, &indices).unwrap());
        let y =
            case.apply(if by_element { Op::GatherElements(axis) } else { Op::Gather(axis) }, &[x, indices]);
        case.tail(y, rng.usize(..))
    });
    check(&case, &["gather"]);
}
