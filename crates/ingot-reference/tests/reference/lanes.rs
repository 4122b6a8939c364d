use ingot_graph::{Extreme, Float, Op, ReduceOp};
use ingot_tensor::{Bool, DType, Element, Tensor};

use crate::support::{INF, NAN, apply, cast, check, floats, sample};

#[test]
fn reductions_match_numpy() {
    let x = sample(&[2, 3, 2]);
    for (op, expected) in [
        (ReduceOp::Sum, [1., 2., -8.]),
        (ReduceOp::Mean, [0.25, 0.5, -2.]),
        (ReduceOp::Product, [0., 120., -15.]),
        (ReduceOp::Max, [4., 5., 1.]),
        (ReduceOp::Min, [-5., -4., -5.]),
    ] {
        check(Op::Reduce(op, [0, 2][..].into()), &[&x], floats(&[1, 3, 1], &expected));
    }
    check(
        Op::CumSum(1),
        &[&cast(&x, DType::I32)],
        floats(&[2, 3, 2], &[-5., 2., -7., 7., -6., 4., 4., 0., 0., 3., -1., -2.]),
    );
    check(Op::Reduce(ReduceOp::Max, [0][..].into()), &[&floats(&[3], &[1., NAN, 2.])], floats(&[1], &[NAN]));
}

#[test]
fn reducing_nothing_gives_the_identity() {
    fn of_nothing<T: Element>(op: ReduceOp) -> T {
        apply(Op::Reduce(op, [0][..].into()), &[&Tensor::vector::<T>(&[])]).as_slice().unwrap()[0]
    }
    assert_eq!([ReduceOp::Sum, ReduceOp::Product, ReduceOp::Max].map(of_nothing::<f64>), [0., 1., -INF]);
    assert!(of_nothing::<f32>(ReduceOp::Mean).is_nan());
    let extremes = [ReduceOp::Max, ReduceOp::Min];
    assert_eq!(extremes.map(of_nothing::<i64>), [i64::MIN, i64::MAX]);
    assert_eq!(extremes.map(of_nothing::<u8>), [0, 255]);
    assert_eq!(extremes.map(of_nothing::<Bool>), [Bool(0), Bool(1)]);
}

#[test]
fn ties_keep_their_order_and_nan_is_extreme() {
    let x = floats(&[2, 4], &[1., 3., 3., 1., 2., NAN, -INF, NAN]);
    // np.argmax, np.argmin, and torch.argsort with stable=True
    check(Op::ArgReduce(Extreme::Max, 1), &[&x], floats(&[2, 1], &[1., 1.]));
    check(Op::ArgReduce(Extreme::Min, 1), &[&x], floats(&[2, 1], &[0., 1.]));
    check(Op::ArgSort(Extreme::Min, 1), &[&x], floats(&[2, 4], &[0., 3., 1., 2., 2., 0., 1., 3.]));
    check(Op::ArgSort(Extreme::Max, 1), &[&x], floats(&[2, 4], &[1., 2., 0., 3., 1., 3., 0., 2.]));
}

#[test]
fn softmax_matches_torch() {
    check(
        Op::Softmax(0),
        &[&sample(&[3, 2])],
        floats(&[3, 2], &[0.0023556331, 0.047410723, 0.047314155, 0.95226983, 0.95033021, 0.00031945094]),
    );
    let extreme = floats(&[3, 2], &[1e30, 1e30, -INF, 0., -INF, -INF]);
    check(Op::Softmax(1), &[&extreme], floats(&[3, 2], &[0.5, 0.5, 0., 1., NAN, NAN]));
}

#[test]
fn normalisation_matches_layer_norm_and_rms_norm() {
    let op = |centre| Op::Normalize { axes: [0][..].into(), epsilon: Float(0.5), centre };
    check(
        op(true),
        &[&sample(&[3, 2])],
        floats(&[3, 2], &[-1.1766968, 0.19754592, 0., 1.0865026, 1.1766968, -1.2840485]),
    );
    check(
        op(false),
        &[&sample(&[3, 2])],
        floats(&[3, 2], &[-1.5430335, 0.55117825, -0.6172134, 1.3779456, 0.3086067, -0.82676738]),
    );
}
