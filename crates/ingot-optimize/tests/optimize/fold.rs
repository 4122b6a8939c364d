use ingot_graph::BinaryOp::{Add, Div, Mul, Sub};
use ingot_graph::{BinaryOp, Graph, Op, PadMode, PoolOp, Window, WindowAxis};
use ingot_optimize::optimize;
use ingot_tensor::DType;
use insta::assert_snapshot;

use crate::support::{Shorthand, build, hit, miss, operators, without};

/// `op(conv(x), constant)` for a result of 5 by 5, whose width could pass for its channels.
fn after_conv(op: BinaryOp, constant: &[usize], conv_is_output: bool) -> Graph {
    build([&[1, 5, 3]], |g, [x]| {
        let (y, constant) = (g.conv(x, 5)?, g.weight(constant));
        if conv_is_output {
            g.expose(y);
        }
        g.binary(op, y, constant)
    })
}

#[test]
fn fold_bias() {
    assert_snapshot!(hit("fold-bias", after_conv(Sub, &[5], false)), @"
    %0 = input 0 : float32[1, 5, 3]
    %1 = const literal[5, 1, 3] : float32[5, 1, 3]
    %2 = conv<1, groups 1> %0, %1 : float32[1, 5, 5]
    %3 = const reshape(literal[5]) : float32[1, 1, 5]
    %4 = sub %2, %3 : float32[1, 5, 5]
    return %4
    =>
    %0 = input 0 : float32[1, 5, 3]
    %1 = const literal[5, 1, 3] : float32[5, 1, 3]
    %2 = const neg(literal[5]) : float32[5]
    %3 = conv<1, groups 1> %0, %1, %2 : float32[1, 5, 5]
    return %3
    ");
    assert_eq!(operators(&after_conv(Add, &[], false)), "conv");
    miss("fold-bias", after_conv(Add, &[5, 1], false));
    miss("fold-bias", after_conv(Add, &[2, 1, 5], false));
    miss("fold-bias", after_conv(Add, &[5], true));
}

#[test]
fn a_constant_that_is_added_in_order_to_round_stays() {
    const ROUNDER: f64 = (3 << 22) as f64;
    let graph = build([&[1, 5, 3]], |g, [x]| {
        let y = g.conv(x, 5)?;
        g.with(Add, y, ROUNDER).and_then(|y| g.with(Sub, y, ROUNDER))
    });
    assert_eq!(operators(&graph), "conv add sub");
}

#[test]
fn fold_scale() {
    assert_snapshot!(hit("fold-scale", after_conv(Mul, &[5], false)), @"
    %0 = input 0 : float32[1, 5, 3]
    %1 = const literal[5, 1, 3] : float32[5, 1, 3]
    %2 = conv<1, groups 1> %0, %1 : float32[1, 5, 5]
    %3 = const reshape(literal[5]) : float32[1, 1, 5]
    %4 = mul %2, %3 : float32[1, 5, 5]
    return %4
    =>
    %0 = input 0 : float32[1, 5, 3]
    %1 = const mul(literal[5, 1, 3], reshape(literal[5])) : float32[5, 1, 3]
    %2 = conv<1, groups 1> %0, %1 : float32[1, 5, 5]
    return %2
    ");
    assert_eq!(operators(&after_conv(Div, &[], false)), "conv");
    miss("fold-scale", after_conv(Mul, &[5, 1], false));
    miss("fold-scale", after_conv(Mul, &[5], true));
}

#[test]
fn a_layer_that_is_subtracted_or_divided_by_stays() {
    for (op, name) in [(Sub, "conv sub"), (Div, "conv div")] {
        let graph = build([&[1, 2, 1]], |g, [x]| {
            let (y, constant) = (g.conv(x, 5)?, g.weight(&[5]));
            g.binary(op, constant, y)
        });
        assert_eq!(operators(&graph), name);
    }
}

#[test]
fn only_wide_constant_weights_are_scaled_and_only_by_ordinary_numbers() {
    let graph = |dtype, constant_weights, factor| {
        build([&[2, 3], &[3, 4]], |g, [x, weights]| {
            let weights = if constant_weights { g.weight(&[3, 4]) } else { weights };
            let (x, weights) = (g.cast(x, dtype)?, g.cast(weights, dtype)?);
            let y = g.matmul(x, weights)?;
            g.with(Mul, y, factor)
        })
    };
    assert_eq!(operators(&graph(DType::F32, true, 3.0)), "matmul");
    miss("fold-scale", graph(DType::F32, false, 3.0));
    let narrow = optimize(graph(DType::F16, true, 3.0), &without("widen-halves")).unwrap();
    assert_eq!(narrow[narrow.outputs()[0]].op, Op::Binary(Mul));
    miss("fold-scale", graph(DType::F32, true, f64::INFINITY));
}

#[test]
fn folds_see_through_a_reshape_that_keeps_the_channels() {
    let graph = |shape: [usize; 3]| {
        build([&[4, 3]], |g, [x]| {
            let (weights, bias, scale) = (g.weight(&[3, 6]), g.weight(&shape[2..]), g.weight(&shape[2..]));
            let y = g.matmul(x, weights).and_then(|y| g.reshape(y, shape))?;
            g.add(y, bias).and_then(|y| g.mul(scale, y))
        })
    };
    assert_eq!(operators(&graph([2, 2, 6])), "matmul reshape");
    assert_eq!(operators(&graph([4, 2, 3])), "matmul reshape add mul");
}

#[test]
fn a_convolution_that_is_shared_through_a_transpose_is_not_duplicated() {
    let graph = build([&[1, 3, 2, 2]], |g, [x]| {
        let (y, scale) = (g.conv_nchw(x, 5)?, g.weight(&[5, 1, 1]));
        let scaled = g.mul(y, scale)?;
        g.add(scaled, y)
    });
    assert_eq!(operators(&graph), "transpose conv mul add transpose");
}

#[test]
fn fold_pad() {
    let window = Window::from_elem(WindowAxis { kernel: 3, pad: [1, 0], ..WindowAxis::POINT }, 1);
    let graph = |op: Op, pads: [[usize; 2]; 3], fill| {
        build([&[1, 4, 2]], |g, [x]| {
            let fill = g.scalar(DType::F32, fill);
            let mut operands = vec![g.apply(Op::Pad(PadMode::Constant, pads[..].into()), &[x, fill])?];
            if matches!(op, Op::Conv { .. }) {
                operands.push(g.weight(&[5, 3, g.shape(operands[0])[2]]));
            }
            g.apply(op, &operands)
        })
    };
    let (conv, spatial) = (Op::Conv { window: window.clone(), groups: 1 }, [[0, 0], [1, 2], [0, 0]]);
    assert_snapshot!(hit("fold-pad", graph(conv.clone(), spatial, 0.0)), @"
    %0 = input 0 : float32[1, 4, 2]
    %1 = const 0 : float32[]
    %2 = pad<Constant, [[0, 0], [1, 2], [0, 0]]> %0, %1 : float32[1, 7, 2]
    %3 = const literal[5, 3, 2] : float32[5, 3, 2]
    %4 = conv<3 p1+0, groups 1> %2, %3 : float32[1, 6, 5]
    return %4
    =>
    %0 = input 0 : float32[1, 4, 2]
    %1 = const literal[5, 3, 2] : float32[5, 3, 2]
    %2 = conv<3 p2+2, groups 1> %0, %1 : float32[1, 6, 5]
    return %2
    ");
    miss("fold-pad", graph(conv.clone(), spatial, 0.5));
    miss("fold-pad", graph(conv, [[0, 0], [1, 2], [0, 1]], 0.0));
    miss("fold-pad", graph(Op::Pool(PoolOp::Max, window), spatial, 0.0));
}
