use ingot_graph::BinaryOp::{Add, Div, Max, Min, Mul, Pow, Sub};
use ingot_graph::{Float, Op, UnaryOp};
use ingot_tensor::{Bool, DType, Tensor};
use insta::assert_snapshot;

use crate::support::{Shorthand, build, hit, miss, operators};

#[test]
fn merge_duplicates() {
    let graph = |second_axis| {
        build([&[2, 2]], |g, [x]| {
            let (a, b) = (g.apply(Op::Softmax(0), &[x])?, g.apply(Op::Softmax(second_axis), &[x])?);
            g.add(a, b)
        })
    };
    assert_snapshot!(hit("merge-duplicates", graph(0)), @"
    %0 = input 0 : float32[2, 2]
    %1 = softmax<0> %0 : float32[2, 2]
    %2 = softmax<0> %0 : float32[2, 2]
    %3 = add %1, %2 : float32[2, 2]
    return %3
    =>
    %0 = input 0 : float32[2, 2]
    %1 = softmax<0> %0 : float32[2, 2]
    %2 = add %1, %1 : float32[2, 2]
    return %2
    ");
    miss("merge-duplicates", graph(1));
}

#[test]
fn drop_identity() {
    let graph = |op, number| build([&[3]], |g, [x]| g.with(op, x, number));
    assert_snapshot!(hit("drop-identity", graph(Mul, 1.0)), @"
    %0 = input 0 : float32[3]
    %1 = const reshape(1) : float32[1]
    %2 = mul %0, %1 : float32[3]
    return %2
    =>
    %0 = input 0 : float32[3]
    return %0
    ");
    for (op, identity) in [(Add, 0.0), (Sub, 0.0), (Div, 1.0), (Pow, 1.0)] {
        assert_eq!(operators(&graph(op, identity)), "");
        miss("drop-identity", graph(op, identity + 1e-6));
    }
    let with_zeros = |op, shape: [usize; 2]| {
        build([&[1, 3]], |g, [x]| {
            let zero = g.scalar(DType::F32, 0.0);
            let zeros = g.broadcast(zero, &shape)?;
            g.binary(op, zeros, x)
        })
    };
    assert_eq!(operators(&with_zeros(Add, [1, 3])), "");
    miss("drop-identity", with_zeros(Add, [2, 3]));
    miss("drop-identity", with_zeros(Sub, [1, 3]));
}

#[test]
fn expand_power() {
    let graph = |exponent| build([&[3]], |g, [x]| g.with(Pow, x, exponent));
    assert_snapshot!(hit("expand-power", graph(3.0)), @"
    %0 = input 0 : float32[3]
    %1 = const reshape(3) : float32[1]
    %2 = pow %0, %1 : float32[3]
    return %2
    =>
    %0 = input 0 : float32[3]
    %1 = mul %0, %0 : float32[3]
    %2 = mul %1, %0 : float32[3]
    return %2
    ");
    assert_eq!(
        [2.0, 4.0, -1.0].map(|exponent| operators(&graph(exponent))),
        ["mul", "mul mul", "reciprocal"]
    );
    miss("expand-power", graph(2.000001));
    miss("expand-power", graph(0.5));
}

#[test]
fn bound_to_clamp() {
    let graph =
        |dtype, op, bound| build([&[3]], |g, [x]| g.cast(x, dtype).and_then(|x| g.with(op, x, bound)));
    assert_snapshot!(hit("bound-to-clamp", graph(DType::F32, Min, 0.1)), @"
    %0 = input 0 : float32[3]
    %1 = const reshape(0.1) : float32[1]
    %2 = min %0, %1 : float32[3]
    return %2
    =>
    %0 = input 0 : float32[3]
    %1 = clamp<-inf, 0.1> %0 : float32[3]
    return %1
    ");
    miss("bound-to-clamp", graph(DType::F64, Min, 0.1));
    miss("bound-to-clamp", graph(DType::F32, Max, f64::NAN));
    miss("bound-to-clamp", graph(DType::I32, Max, 0.0));
}

#[test]
fn merge_clamps() {
    let graph = |inner| {
        build([&[9]], |g, [x]| {
            g.unary(inner, x).and_then(|y| g.unary(UnaryOp::Clamp(Float(-1.0), Float(0.5)), y))
        })
    };
    assert_snapshot!(hit("merge-clamps", graph(UnaryOp::RELU)), @"
    %0 = input 0 : float32[9]
    %1 = clamp<0.0, inf> %0 : float32[9]
    %2 = clamp<-1.0, 0.5> %1 : float32[9]
    return %2
    =>
    %0 = input 0 : float32[9]
    %1 = clamp<0.0, 0.5> %0 : float32[9]
    return %1
    ");
    // Ranges that do not meet, and bounds that cross.
    assert_eq!(operators(&graph(UnaryOp::Clamp(Float(0.75), Float(2.0)))), "clamp");
    assert_eq!(operators(&graph(UnaryOp::Clamp(Float(0.25), Float(-0.25)))), "clamp");
    miss("merge-clamps", graph(UnaryOp::LeakyRelu(Float(0.5))));
}

#[test]
fn decide_select() {
    let graph = |condition: [u8; 3]| {
        build([&[3], &[1]], |g, [a, b]| {
            let condition = g.literal(Tensor::vector(&condition.map(Bool)));
            g.select(condition, a, b)
        })
    };
    assert_snapshot!(hit("decide-select", graph([0, 0, 0])), @"
    %0 = input 0 : float32[3]
    %1 = input 1 : float32[1]
    %2 = const [0, 0, 0] : bool[3]
    %3 = select %2, %0, %1 : float32[3]
    return %3
    =>
    %0 = input 0 : float32[3]
    %1 = input 1 : float32[1]
    %2 = broadcast %1 : float32[3]
    return %2
    ");
    assert_eq!(operators(&graph([1, 1, 1])), "");
    miss("decide-select", graph([1, 1, 0]));
}
