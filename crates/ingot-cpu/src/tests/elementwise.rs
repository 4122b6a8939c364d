use ingot_graph::{BinaryOp, CompareOp, Float, Op, ReduceOp, UnaryOp};
use ingot_tensor::{DType, Tensor, TensorType};
use proptest::prelude::*;

use super::{Case, Check, cases, check, odd_size, run};
use crate::Cpu;
use crate::isa::Level;
use crate::kernels::scalar::Scalar;

const SPECIAL: [f32; 7] = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 0.0, -0.0, 1e30, -1e30];

#[test]
fn functions_are_accurate_over_their_whole_range() {
    use UnaryOp::*;
    let magnitudes = (-2400..1400).map(|step| 2f32.powf(step as f32 / 200.0));
    let halves = (-9..9).map(|half| half as f32 / 2.0);
    let x: Vec<_> =
        magnitudes.flat_map(|x| [x, -x]).chain(halves).chain(SPECIAL).chain([88.7, -100.0, 1e-41]).collect();
    let exact = [
        Abs,
        Neg,
        Floor,
        Ceil,
        Round,
        Reciprocal,
        Sqrt,
        Clamp(Float(-1.0), Float(6.0)),
        LeakyRelu(Float(0.1)),
    ];
    // Each function, and the absolute error that it is allowed beside a relative one of four ulps.
    let approximate = [
        (Exp, 2e-45),
        (Log, 0.0),
        (Softplus, 1e-37),
        (Tanh, 3e-45),
        (Erf, 3e-45),
        (Sigmoid, 1e-37),
        (Silu, 1e-35),
        (Gelu, 6e-8),
        (GeluTanh, 6e-8),
        (HardSwish, 1e-7),
    ];
    for (op, absolute) in exact.map(|op| (op, 0.0)).into_iter().chain(approximate) {
        let mut case = Case::default();
        let input = case.feed(Tensor::vector(&x));
        let y = case.apply(Op::Unary(op), &[input]);
        case.graph.set_outputs([y]);
        let expected = ingot_reference::run(&case.graph, &[case.inputs[0].view()]).unwrap();
        for level in Level::all() {
            let (got, kernels) =
                run(Cpu { level, ..Cpu::new(Some(1), None).unwrap() }, &case.graph, &case.inputs);
            assert_eq!(kernels, ["elementwise"]);
            for ((x, got), expected) in x.iter().zip(got[0].view().to_f64()).zip(expected[0].view().to_f64())
            {
                let near =
                    (got - expected).abs() <= absolute + 4.0 * f64::from(f32::EPSILON) * expected.abs();
                let same = got == expected || got.is_nan() && expected.is_nan();
                assert!(same || expected.is_finite() && near, "{op:?}({x}) = {got}, not {expected}");
            }
        }
    }
}

const BINARY: [BinaryOp; 6] =
    [BinaryOp::Add, BinaryOp::Sub, BinaryOp::Mul, BinaryOp::Div, BinaryOp::Max, BinaryOp::Min];
const REDUCE: [ReduceOp; 5] =
    [ReduceOp::Sum, ReduceOp::Mean, ReduceOp::Product, ReduceOp::Max, ReduceOp::Min];

#[test]
fn special_values_pass_through_either_side() {
    for op in BINARY {
        let mut case = Case::default();
        let sides = [[7, 1], [1, 7]].map(|shape| case.feed(Tensor::new(shape, &SPECIAL).unwrap()));
        let y = case.apply(Op::Binary(op), &sides);
        case.check(y, &["elementwise"]);
    }
    for (op, axis) in REDUCE.into_iter().flat_map(|op| [(op, 0), (op, 1)]) {
        let mut case = Case::default();
        let diagonal = |index: usize| if index.is_multiple_of(38) { SPECIAL[index % 3] } else { 1.0 };
        let x = case.feed(Tensor::new([37, 37], &(0..37 * 37).map(diagonal).collect::<Vec<_>>()).unwrap());
        let y = case.graph.reduce(op, x, &[axis]).unwrap();
        case.check(y, &["reduce"]);
    }
}

#[test]
fn long_sums_and_distant_rows_keep_their_precision() {
    for shape in [[1, 1 << 21, 1], [1, 1 << 19, 3]] {
        let mut case = Case::default();
        let x = case.feed(Tensor::new(shape, &vec![0.1f32; shape.iter().product()]).unwrap());
        let y = case.graph.reduce(ReduceOp::Mean, x, &[1]).unwrap();
        case.check(y, &["reduce"]);
    }
    let mut case = Case::default();
    let x = case.feed(Tensor::new([1, 384], &[3000.7f32; 384]).unwrap());
    let y =
        case.apply(Op::Normalize { axes: [1].as_slice().into(), epsilon: Float(1e-12), centre: true }, &[x]);
    case.check(y, &["normalize"]);
}

#[test]
fn a_column_that_is_distant_or_not_finite_spoils_no_other() {
    let mut x = ingot_testing::random_tensor(0, &[600, 20]);
    let elements = x.as_mut_slice::<f32>().unwrap();
    elements.iter_mut().step_by(20).for_each(|element| *element = 3000.7);
    (0..3).for_each(|index| elements[(300 + index) * 20 + 5 * (index + 1)] = SPECIAL[index]);
    let normalize = |centre| Op::Normalize { axes: [0].as_slice().into(), epsilon: Float(1e-12), centre };
    for (op, kernel) in
        [(normalize(true), "moments"), (normalize(false), "moments"), (Op::Softmax(0), "softmax")]
    {
        let mut case = Case::default();
        let input = case.feed(x.clone());
        let y = case.apply(op, &[input]);
        case.check(y, &[kernel]);
    }
}

#[test]
fn a_slope_for_negative_values_takes_one_pass() {
    for (slopes, bound, commands) in [([1, 21], 0.0, 1), ([7, 1], 0.0, 1), ([1, 21], 0.5, 3)] {
        let mut case = Case::default();
        let mut x = ingot_testing::random_tensor(9, &[7, 21]);
        x.as_mut_slice().unwrap()[..3].copy_from_slice(&SPECIAL[..3]);
        let (x, slopes, bound) = (case.feed(x), case.input(&slopes), case.graph.scalar(DType::F32, bound));
        let sloped = case.graph.mul(slopes, x).unwrap();
        let negative = case.graph.compare(CompareOp::Less, x, bound).unwrap();
        let y = case.graph.select(negative, sloped, x).unwrap();
        case.graph.set_outputs([y]);
        assert!(check(&case.graph, &case.inputs, &case.graph, 0.0).iter().all(|used| used.len() == commands));
    }
}

#[test]
fn scalar_kernels_are_exact_on_every_type_that_they_take() {
    use DType::*;
    let dtypes = [F32, F16, BF16, I8, U8, I32, I64, Bool];
    let others = [BinaryOp::And, BinaryOp::Or]
        .map(Op::Binary)
        .into_iter()
        .chain([Op::Unary(UnaryOp::Not), Op::Select]);
    let comparisons = [CompareOp::Equal, CompareOp::Less, CompareOp::LessOrEqual].map(Op::Compare);
    let ops: Vec<_> =
        others.chain(comparisons).chain(BINARY.map(Op::Binary)).chain(dtypes.map(Op::Cast)).collect();
    let values = SPECIAL.iter().chain(&[1.0, -1.0, 2.5, -3.7, 127.6, 300.0, 65520.0, 1.00049, 3e9, 1e-7]);
    let values = Tensor::vector(&values.copied().collect::<Vec<_>>());
    let mut taken = 0;
    for (op, dtype) in ops.iter().flat_map(|op| dtypes.map(|dtype| (op, dtype))) {
        let operand_types = match op {
            _ if Scalar::new(op, dtype).is_none() => continue,
            Op::Select => vec![Bool, dtype, dtype],
            Op::Binary(_) | Op::Compare(_) => vec![dtype; 2],
            _ => vec![dtype],
        };
        taken += 1;
        // Each operand in turn is a column, which the others' rows meet in every pairing.
        for column in 0..=operand_types.len() {
            let mut case = Case::default();
            let operands = operand_types.iter().enumerate().map(|(index, &dtype)| {
                let mut typed = Tensor::zeros(TensorType::new(dtype, [17])).unwrap();
                ingot_reference::evaluate(&Op::Cast(dtype), &[values.view()], typed.view_mut()).unwrap();
                let x = case.feed(typed.reshape(if index == column { [17, 1] } else { [1, 17] }).unwrap());
                case.graph.broadcast(x, &[17, 17]).unwrap()
            });
            let operands: Vec<_> = operands.collect();
            let y = case.graph.add_node(op.clone(), &operands).unwrap();
            case.graph.set_outputs([y]);
            assert!(
                check(&case.graph, &case.inputs, &case.graph, 0.0).iter().all(|used| used == &["scalar"])
            );
        }
    }
    assert!(taken > 40);
}

#[test]
fn scalar_functions_of_floats() {
    for op in [Op::Unary(UnaryOp::Sin), Op::Unary(UnaryOp::Cos), Op::Binary(BinaryOp::Pow)] {
        let mut case = Case::default();
        let operands = [case.input(&[5, 37]), case.input(&[5, 1])];
        let y = case.apply(op.clone(), &operands[..if matches!(op, Op::Unary(_)) { 1 } else { 2 }]);
        case.check(y, &["scalar"]);
    }
}

fn shape() -> impl Strategy<Value = [usize; 4]> {
    (1..4usize, 1..24usize, 1..24usize, odd_size()).prop_map(Into::into)
}

fn some_axes() -> impl Strategy<Value = Vec<usize>> {
    prop::sample::subsequence(vec![0, 1, 2, 3], 1..=4)
}

proptest! {
    #![proptest_config(cases(150))]

    #[test]
    fn broadcasting_chains(
        shape in shape(),
        stretched in [any::<[bool; 4]>(), any::<[bool; 4]>()],
        order in Just(vec![0, 1, 2, 3]).prop_shuffle(),
        op in prop::sample::select(&BINARY[..]),
        tail in 0..6usize,
    ) {
        let mut case = Case::default();
        let [a, b] = stretched.map(|stretched| [0, 1, 2, 3].map(|axis| if stretched[axis] { 1 } else { shape[axis] }));
        let a = case.input(&a);
        let stored = case.input(&order.iter().map(|&axis| b[axis]).collect::<Vec<_>>());
        let b = case.graph.transpose(stored, &ingot_graph::inverse(&order)).unwrap();
        let y = case.apply(Op::Binary(op), &[a, b]);
        let y = case.tail(y, tail);
        case.check(y, &["elementwise"]);
    }

    #[test]
    fn reduce(shape in shape(), axes in some_axes(), op in prop::sample::select(&REDUCE[..])) {
        let mut case = Case::default();
        // Values near 1 keep long products in range, and sums from cancelling.
        let mut x = ingot_testing::random_tensor(0, &shape);
        x.as_mut_slice::<f32>().unwrap().iter_mut().for_each(|x| *x = 1.0 + *x / 64.0);
        let x = case.feed(x);
        let y = case.graph.reduce(op, x, &axes).unwrap();
        let kernels: &[_] = if x == y { &["copy"] } else { &["reduce"] };
        case.check(y, kernels);
    }

    #[test]
    fn softmax(shape in shape(), axis in 0..4usize, tail in 0..6usize) {
        let mut case = Case::default();
        let (x, gain) = (case.input(&shape), case.graph.scalar(DType::F32, 64.0));
        let x = case.graph.mul(x, gain).unwrap();
        let y = case.apply(Op::Softmax(axis), &[x]);
        let y = case.tail(y, tail);
        case.check(y, &["softmax"]);
    }

    #[test]
    fn normalize(shape in shape(), axes in some_axes(), centre: bool, tail in 0..6usize) {
        let mut case = Case::default();
        let x = case.input(&shape);
        let y = case.apply(Op::Normalize { axes: axes.into(), epsilon: Float(1e-3), centre }, &[x]);
        let y = case.tail(y, tail);
        case.check(y, &["normalize", "moments"]);
    }

    #[test]
    fn normalize_columns(
        shape in (1..3usize, prop_oneof![16..40usize, 500..800usize], 16..24usize, 1..6usize),
        centre: bool,
        tail in 0..6usize,
    ) {
        let mut case = Case::default();
        let x = case.input(&<[usize; 4]>::from(shape));
        let y = case.apply(Op::Normalize { axes: [1, 3].as_slice().into(), epsilon: Float(1e-3), centre }, &[x]);
        let y = case.tail(y, tail);
        case.check(y, &["moments"]);
    }
}
