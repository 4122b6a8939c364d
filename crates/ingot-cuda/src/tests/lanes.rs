use ingot_graph::{Extreme, Float, Op, ReduceOp};
use ingot_program::Precision;
use ingot_tensor::Tensor;
use ingot_testing::Case;

use super::{cases, check_against, check_on, cuda, odd_size, pick};

#[test]
fn reductions() {
    let case = cases(12, 7, |case, rng| {
        let shape = [rng.usize(1..4), odd_size(rng), odd_size(rng), odd_size(rng)];
        let (x, axes) =
            (case.input(&shape), pick::<&[usize]>(rng, &[&[3], &[1, 2], &[0], &[0, 2], &[0, 1, 2, 3]]));
        let op = pick(rng, &[ReduceOp::Sum, ReduceOp::Mean, ReduceOp::Max, ReduceOp::Min]);
        let y = case.graph.reduce(op, x, axes).unwrap();
        case.tail(y, rng.usize(..))
    });
    check_on(&cuda(Precision::Bits32), &case, &["reduce"]);
}

#[test]
fn integers_ties_and_nan_reduce_exactly() {
    let (mut case, mut rng) = (Case::default(), fastrand::Rng::with_seed(8));
    let integers: Vec<_> = (0..6 * 300).map(|_| rng.i64(..) | 1).collect();
    let mut ties: Vec<_> = (0..6 * 300).map(|_| f32::from(rng.u8(..4))).collect();
    (ties[450], ties[470]) = (f32::NAN, f32::NAN);
    ties[1500..].fill(f32::NEG_INFINITY);
    let [integers, ties] =
        [Tensor::new([6, 300], &integers), Tensor::new([6, 300], &ties)].map(|x| case.feed(x.unwrap()));
    let mut outputs = vec![case.apply(Op::CumSum(1), &[integers]), case.apply(Op::CumSum(0), &[ties])];
    for op in [ReduceOp::Sum, ReduceOp::Product, ReduceOp::Min] {
        outputs.push(case.graph.reduce(op, integers, &[1]).unwrap());
    }
    for (extreme, axis) in [(Extreme::Max, 1), (Extreme::Min, 1), (Extreme::Max, 0)] {
        outputs.push(case.apply(Op::ArgReduce(extreme, axis), &[ties]));
    }
    outputs.push(case.graph.reduce(ReduceOp::Max, ties, &[1]).unwrap());
    case.graph.set_outputs(outputs);
    assert!(!check_against(&cuda(Precision::Bits32), &case, &case.graph, 0.0).contains("host"));
}

#[test]
fn softmax_and_normalisation() {
    let mut lengths = [1, 3, 40, 197, 768, 1000, 4100, 20_001].into_iter().cycle();
    let case = cases(12, 9, |case, rng| {
        let shape = [rng.usize(1..4), 3, lengths.next().unwrap()];
        let (x, axes) = (case.input(&shape), pick::<&[usize]>(rng, &[&[2], &[2], &[1, 2], &[0, 2]]));
        let normalize = Op::Normalize { axes: axes.into(), epsilon: Float(1e-5), centre: rng.bool() };
        let y = case.apply(if rng.bool() { Op::Softmax(2) } else { normalize }, &[x]);
        case.tail(y, rng.usize(..))
    });
    check_on(&cuda(Precision::Bits32), &case, &["softmax", "normalize"]);
}
