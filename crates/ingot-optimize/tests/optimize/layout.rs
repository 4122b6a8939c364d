use ingot_graph::{Coordinates, Float, Interpolation, Op, ReduceOp, ResizeAxis, UnaryOp};
use insta::assert_snapshot;

use crate::support::{Shorthand, build, hit, miss, operators};

#[test]
fn merge_transposes() {
    let graph = |sum_between| {
        build([&[2, 3, 4]], |g, [x]| {
            let y = g.transpose(x, &[1, 2, 0])?;
            let y = if sum_between { g.apply(Op::CumSum(0), &[y])? } else { y };
            g.transpose(y, &[0, 2, 1])
        })
    };
    assert_snapshot!(hit("merge-transposes", graph(false)), @"
    %0 = input 0 : float32[2, 3, 4]
    %1 = transpose<1, 2, 0> %0 : float32[3, 4, 2]
    %2 = transpose<0, 2, 1> %1 : float32[3, 2, 4]
    return %2
    =>
    %0 = input 0 : float32[2, 3, 4]
    %1 = transpose<1, 0, 2> %0 : float32[3, 2, 4]
    return %1
    ");
    miss("merge-transposes", graph(true));
}

#[test]
fn merge_reshapes() {
    let graph = |order: [usize; 2]| {
        build([&[12]], |g, [x]| {
            let y = g.reshape(x, [3, 4])?;
            let y = g.transpose(y, &order)?;
            g.reshape(y, [2, 6])
        })
    };
    assert_snapshot!(hit("merge-reshapes", graph([0, 1])), @"
    %0 = input 0 : float32[12]
    %1 = reshape %0 : float32[3, 4]
    %2 = reshape %1 : float32[2, 6]
    return %2
    =>
    %0 = input 0 : float32[12]
    %1 = reshape %0 : float32[2, 6]
    return %1
    ");
    miss("merge-reshapes", graph([1, 0]));
}

#[test]
fn reshape_before_transpose() {
    let graph = |shape: [usize; 3]| {
        build([&[2, 4, 4, 3]], |g, [x]| {
            let y = g.transpose(x, &[0, 3, 1, 2])?;
            g.reshape(y, shape)
        })
    };
    assert_snapshot!(hit("reshape-before-transpose", graph([2, 3, 16])), @"
    %0 = input 0 : float32[2, 4, 4, 3]
    %1 = transpose<0, 3, 1, 2> %0 : float32[2, 3, 4, 4]
    %2 = reshape %1 : float32[2, 3, 16]
    return %2
    =>
    %0 = input 0 : float32[2, 4, 4, 3]
    %1 = reshape %0 : float32[2, 16, 3]
    %2 = transpose<0, 2, 1> %1 : float32[2, 3, 16]
    return %2
    ");
    miss("reshape-before-transpose", graph([2, 12, 4]));
}

#[test]
fn keys_as_torch_exports_them_need_one_transpose() {
    for batch in [1, 2] {
        let graph = build([&[batch, 5, 3, 4]], |g, [k]| {
            let k = g.transpose(k, &[0, 2, 1, 3])?;
            let k = g.reshape(k, [batch * 3, 5, 4])?;
            let k = g.transpose(k, &[0, 2, 1])?;
            g.reshape(k, [batch, 3, 4, 5])
        });
        assert_eq!(operators(&graph), "transpose");
    }
}

#[test]
fn merge_shuffle() {
    let graph = |joined: [usize; 2]| {
        build([&[5, 2, 3]], |g, [x]| {
            let y = g.transpose(x, &[2, 1, 0])?;
            let y = g.reshape(y, joined)?;
            g.transpose(y, &[1, 0])
        })
    };
    assert_snapshot!(hit("merge-shuffle", graph([6, 5])), @"
    %0 = input 0 : float32[5, 2, 3]
    %1 = transpose<2, 1, 0> %0 : float32[3, 2, 5]
    %2 = reshape %1 : float32[6, 5]
    %3 = transpose<1, 0> %2 : float32[5, 6]
    return %3
    =>
    %0 = input 0 : float32[5, 2, 3]
    %1 = transpose<0, 2, 1> %0 : float32[5, 3, 2]
    %2 = reshape %1 : float32[5, 6]
    return %2
    ");
    miss("merge-shuffle", graph([5, 6]));
}

#[test]
fn transpose_to_reshape() {
    let graph = |shape| build([shape], |g, [x]| g.transpose(x, &[0, 2, 1]));
    assert_snapshot!(hit("transpose-to-reshape", graph(&[2, 1, 3])), @"
    %0 = input 0 : float32[2, 1, 3]
    %1 = transpose<0, 2, 1> %0 : float32[2, 3, 1]
    return %1
    =>
    %0 = input 0 : float32[2, 1, 3]
    %1 = reshape %0 : float32[2, 3, 1]
    return %1
    ");
    miss("transpose-to-reshape", graph(&[1, 3, 3]));
}

#[test]
fn gather_to_slice() {
    let graph = |indices: &[i64]| {
        build([&[2, 3, 4]], |g, [x]| {
            let indices = g.literal(ingot_tensor::Tensor::vector(indices));
            g.apply(Op::Gather(1), &[x, indices])
        })
    };
    assert!(hit("gather-to-slice", graph(&[-1])).contains("slice"));
    miss("gather-to-slice", graph(&[1, 1]));
    let out_of_range = ingot_optimize::optimize(graph(&[3]), &Default::default()).unwrap();
    assert!(out_of_range.to_string().contains("gather"));
}

#[test]
fn sink_transpose() {
    let graph = |other| {
        build([&[2, 3, 4], other], |g, [x, other]| {
            let y = g.transpose(x, &[2, 0, 1])?;
            let y = g.add(y, other)?;
            g.reduce(ReduceOp::Max, y, &[0])
        })
    };
    assert_snapshot!(hit("sink-transpose", graph(&[4, 1, 3])), @"
    %0 = input 0 : float32[2, 3, 4]
    %1 = input 1 : float32[4, 1, 3]
    %2 = transpose<2, 0, 1> %0 : float32[4, 2, 3]
    %3 = add %2, %1 : float32[4, 2, 3]
    %4 = reduce_max<0> %3 : float32[1, 2, 3]
    return %4
    =>
    %0 = input 0 : float32[2, 3, 4]
    %1 = input 1 : float32[4, 1, 3]
    %2 = transpose<1, 2, 0> %1 : float32[1, 3, 4]
    %3 = add %0, %2 : float32[2, 3, 4]
    %4 = reduce_max<2> %3 : float32[2, 3, 1]
    %5 = reshape %4 : float32[1, 2, 3]
    return %5
    ");
    miss("sink-transpose", graph(&[4, 2, 3]));
}

#[test]
fn operands_transposed_in_different_ways_stay_so() {
    let graph = build([&[3, 3, 3], &[3, 3, 3]], |g, [a, b]| {
        let (a, b) = (g.transpose(a, &[2, 0, 1])?, g.transpose(b, &[1, 2, 0])?);
        g.add(a, b)
    });
    miss("sink-transpose", graph);
}

#[test]
fn sink_broadcast() {
    let graph = |op| {
        build([&[1, 3]], |g, [x]| {
            let y = g.broadcast(x, &[2, 3])?;
            g.apply(op, &[y])
        })
    };
    assert_snapshot!(hit("sink-broadcast", graph(Op::Unary(UnaryOp::Exp))), @"
    %0 = input 0 : float32[1, 3]
    %1 = broadcast %0 : float32[2, 3]
    %2 = exp %1 : float32[2, 3]
    return %2
    =>
    %0 = input 0 : float32[1, 3]
    %1 = exp %0 : float32[1, 3]
    %2 = broadcast %1 : float32[2, 3]
    return %2
    ");
    miss("sink-broadcast", graph(Op::Softmax(0)));
}

#[test]
fn nothing_is_left_between_convolutions() {
    for batch in [1, 2] {
        let graph = build([&[batch, 3, 4, 5]], |g, [x]| {
            let x = g.conv_nchw(x, 6)?;
            let mean = g.reduce(ReduceOp::Mean, x, &[2, 3])?;
            let excited = g.conv_nchw(mean, 6)?;
            let gate = g.unary(UnaryOp::Sigmoid, excited)?;
            let gated = g.mul(x, gate)?;
            let half = g.narrow(gated, 1, 0..3)?;
            let joined = g.apply(Op::Concat(1), &[half, x])?;
            g.conv_nchw(joined, 2)
        });
        assert_eq!(
            operators(&graph),
            "transpose conv reduce_mean conv sigmoid mul slice concat conv transpose"
        );
    }
}

#[test]
fn a_resize_keeps_its_channels_last() {
    let doubled = Some(ResizeAxis { size: 8, scale: None, coordinates: Coordinates::HalfPixel });
    let graph = build([&[1, 3, 4, 4]], |g, [x]| {
        let pixels = g.transpose(x, &[0, 2, 3, 1])?;
        g.apply(Op::Resize(Interpolation::Linear, vec![None, doubled, doubled, None]), &[pixels])
    });
    miss("sink-transpose", graph);
}

#[test]
fn group_normalize() {
    let graph = |groups: usize, scales: [usize; 2]| {
        build([&[2, 3, 5, 6]], |g, [x]| {
            let image = g.transpose(x, &[0, 3, 1, 2])?;
            let flat = g.reshape(image, [2, groups, 90 / groups])?;
            let op = Op::Normalize { axes: [2].as_slice().into(), epsilon: Float(1e-5), centre: true };
            let (normal, scales) = (g.apply(op, &[flat])?, g.weight(&scales));
            let scaled = g.mul(normal, scales)?;
            let image = g.reshape(scaled, [2, 6, 3, 5])?;
            g.transpose(image, &[0, 2, 3, 1])
        })
    };
    hit("group-normalize", graph(2, [2, 1]));
    assert_eq!(operators(&graph(2, [2, 1])), "reshape normalize mul reshape");
    // Groups that cut channels apart, and a scale for each element of a group.
    miss("group-normalize", graph(5, [5, 1]));
    miss("group-normalize", graph(2, [2, 45]));
}
