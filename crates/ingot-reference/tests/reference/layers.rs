//! Expected values are torch's, with images moved to channels-first and back.

use ingot_graph::{Coordinates, Float, Interpolation, Op, PoolOp, ResizeAxis, Rounding, WindowAxis};
use ingot_tensor::{DType, Tensor};

use crate::support::{INF, NAN, apply, cast, check, floats, sample};

fn axis(kernel: usize, stride: usize, dilation: usize, pad: [usize; 2]) -> WindowAxis {
    WindowAxis { kernel, stride, dilation, pad }
}

#[test]
fn matmul_stretches_batches_and_adds_its_bias() {
    for dtype in [DType::F32, DType::I32] {
        let [a, b, bias] = [&[2, 1, 1, 3][..], &[1, 2, 3, 2], &[2]].map(|shape| cast(&sample(shape), dtype));
        check(
            Op::MatMul,
            &[&a, &b, &bias],
            floats(&[2, 2, 1, 2], &[14., 8., -31., 18., -35., 26., 14., 20.]),
        );
    }
    check(
        Op::MatMul,
        &[&sample(&[2, 0]), &sample(&[0, 2]), &sample(&[2])],
        floats(&[2, 2], &[-5., 2., -5., 2.]),
    );
}

#[test]
fn conv_with_groups_and_nothing_symmetric() {
    let op = Op::Conv { window: [axis(2, 2, 1, [1, 0]), axis(3, 1, 2, [0, 2])].into(), groups: 2 };
    let operands = [&sample(&[2, 3, 4, 4]), &sample(&[2, 2, 3, 2]), &sample(&[2])];
    check(
        op,
        &operands,
        floats(
            &[2, 2, 2, 2],
            &[0., -16., -15., 16., 31., 30., 16., -56., -15., 16., 3., 26., 16., -56., -21., 34.],
        ),
    );
}

#[test]
fn conv_transpose_with_groups_and_output_padding() {
    let op = Op::ConvTranspose {
        window: [axis(3, 2, 1, [1, 1]), axis(2, 1, 2, [0, 0])].into(),
        groups: 2,
        size: [4, 3].into(),
    };
    let operands = [&sample(&[1, 2, 1, 4]), &sample(&[2, 3, 2, 2]), &sample(&[2])];
    check(
        op,
        &operands,
        floats(
            &[1, 4, 3, 2],
            &[
                -16., 28., -5., 2., -25., -18., 10., -1., -5., 2., -27., 42., 5., -10., -5., 2., -1., 2.,
                -18., 14., -5., 2., 9., -18.,
            ],
        ),
    );
}

#[test]
fn pools_leave_padding_out() {
    let pool = |op| Op::Pool(op, [axis(3, 2, 1, [1, 1]), axis(2, 2, 1, [1, 1])].into());
    let x = sample(&[1, 3, 2, 2]);
    check(
        pool(PoolOp::Max),
        &[&cast(&x, DType::I8)],
        floats(&[1, 2, 2, 2], &[1., 2., 4., 5., 1., 3., 4., 0.]),
    );
    check(pool(PoolOp::Mean), &[&x], floats(&[1, 2, 2, 2], &[-2., -0.5, 1., 2.5, -1.5, 0., 1.5, -2.5]));
    check(pool(PoolOp::Sum), &[&x], floats(&[1, 2, 2, 2], &[-4., -1., 2., 5., -3., 0., 3., -5.]));

    let vast = axis(WindowAxis::LIMIT, 1, 1, [WindowAxis::LIMIT - 1, 0]);
    check(
        Op::Pool(PoolOp::Sum, [vast; 2].into()),
        &[&sample(&[1, 2, 2, 1])],
        floats(&[1, 2, 2, 1], &[-5., -3., -7., 0.]),
    );
}

#[test]
fn resize_matches_interpolate() {
    let resize = |interpolation, coordinates| {
        Op::Resize(
            interpolation,
            [3, 2].map(|size| Some(ResizeAxis { size, scale: None, coordinates })).into(),
        )
    };
    let (x, nearest) = (sample(&[2, 5]), Interpolation::Nearest(Rounding::Down));
    let cubic = Interpolation::Cubic { coefficient: Float(-0.75), exclude_outside: false };
    check(resize(nearest, Coordinates::Asymmetric), &[&x], floats(&[3, 2], &[-5., -2., -5., -2., -3., 0.]));
    check(
        resize(Interpolation::Linear, Coordinates::HalfPixel),
        &[&x],
        floats(&[3, 2], &[0.25, 4., 1.25, 0.875, 2.25, -2.25]),
    );
    check(
        resize(Interpolation::Linear, Coordinates::AlignCorners),
        &[&x],
        floats(&[3, 2], &[-5., 1., -4., 2., -3., 3.]),
    );
    check(
        resize(cubic, Coordinates::HalfPixel),
        &[&x],
        floats(&[3, 2], &[0.66232639, 5.4976535, 1.8359375, 0.99804688, 3.0095486, -3.5015598]),
    );

    let rows_only = Some(ResizeAxis { size: 3, scale: None, coordinates: Coordinates::AlignCorners });
    let op = Op::Resize(Interpolation::Linear, vec![rows_only, None]);
    check(op, &[&sample(&[2, 2])], floats(&[3, 2], &[-5., 2., -3.5, 3.5, -2., 5.]));

    let wide = Tensor::new([1, 1], &[i64::MAX - 1]).unwrap();
    let expected = Tensor::new([3, 2], &[i64::MAX - 1; 6]).unwrap();
    assert_eq!(apply(resize(nearest, Coordinates::Asymmetric), &[&wide]), expected);
}

#[test]
fn attention_shares_keys_and_masks() {
    let op = |zero_nan_weights| Op::Attention { scale: Float(0.125), zero_nan_weights };
    let (q, k, v) = (sample(&[2, 2, 4]), sample(&[1, 3, 4]), sample(&[2, 3, 2]));
    let mask = floats(&[1, 2, 3], &[0., -INF, 1., -INF, -INF, -INF]);
    check(
        op(false),
        &[&q, &k, &v],
        floats(
            &[2, 2, 2],
            &[-4.9936091, 1.9950371, -1.996952, 4.952524, -0.98824817, -4.986016, -3.9731352, 2.9796339],
        ),
    );
    check(
        op(false),
        &[&q, &k, &v, &mask],
        floats(&[2, 2, 2], &[-4.9831944, 1.9859954, NAN, NAN, -0.99544474, -4.9954447, NAN, NAN]),
    );
    check(
        op(true),
        &[&q, &k, &v, &mask],
        floats(&[2, 2, 2], &[-4.9831944, 1.9859954, 0., 0., -0.99544474, -4.9954447, 0., 0.]),
    );
    check(op(false), &[&q, &sample(&[1, 0, 4]), &sample(&[1, 0, 1])], floats(&[2, 2, 1], &[0.; 4]));
}
