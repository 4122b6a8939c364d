use ingot_graph::{BinaryOp, Error, Op, PadMode, SliceAxis};
use ingot_tensor::{DType, Tensor};

use crate::support::{apply, cast, check, floats, sample, try_apply};

#[test]
fn views_match_numpy_at_every_element_size() {
    for dtype in [DType::I8, DType::F16, DType::F32, DType::I64] {
        let x = cast(&sample(&[2, 3, 2]), dtype);
        // x.transpose(1, 2, 0)
        check(
            Op::Transpose([1, 2, 0][..].into()),
            &[&x],
            floats(&[3, 2, 2], &[-5., 4., 2., 0., -2., -4., 5., 3., 1., -1., -3., -5.]),
        );
        // x[1:, ::-2, :]
        let parts = [(1..2).into(), SliceAxis { start: 2, len: 2, step: -2 }, (0..2).into()];
        check(Op::Slice(parts[..].into()), &[&x], floats(&[1, 2, 2], &[-1., -5., 4., 0.]));
        let (narrow, empty) = (cast(&sample(&[2, 1, 2]), dtype), cast(&sample(&[2, 0, 2]), dtype));
        check(
            Op::Broadcast([2, 2, 2].into()),
            &[&narrow],
            floats(&[2, 2, 2], &[-5., 2., -5., 2., -2., 5., -2., 5.]),
        );
        check(
            Op::Concat(1),
            &[&narrow, &empty, &x],
            floats(&[2, 4, 2], &[-5., 2., -5., 2., -2., 5., 1., -3., -2., 5., 4., 0., -4., 3., -1., -5.]),
        );
    }
}

#[test]
fn large_matrices_are_transposed_in_tiles() {
    let (rows, columns, each) = (37, 21, 37 * 21);
    let x = apply(Op::Iota(2 * each), &[]).reshape([2, rows, columns]).unwrap();
    let source = |at: usize| at / each * each + at % rows * columns + at % each / rows;
    let expected: Vec<_> = (0..2 * each).map(|at| source(at) as i64).collect();
    assert_eq!(
        apply(Op::Transpose([0, 2, 1][..].into()), &[&x]),
        Tensor::new([2, columns, rows], &expected).unwrap()
    );
}

#[test]
fn pads_match_numpy_even_past_the_length_of_the_axis() {
    let pad = |mode, pads: &[[usize; 2]]| Op::Pad(mode, pads.into());
    let x = sample(&[3]);
    check(
        pad(PadMode::Reflect, &[[5, 4]]),
        &[&x],
        floats(&[12], &[2., -5., 2., -2., 2., -5., 2., -2., 2., -5., 2., -2.]),
    );
    check(
        pad(PadMode::Edge, &[[5, 4]]),
        &[&x],
        floats(&[12], &[-5., -5., -5., -5., -5., -5., 2., -2., -2., -2., -2., -2.]),
    );
    check(
        pad(PadMode::Wrap, &[[5, 4]]),
        &[&x],
        floats(&[12], &[2., -2., -5., 2., -2., -5., 2., -2., -5., 2., -2., -5.]),
    );
    check(pad(PadMode::Reflect, &[[2, 1]]), &[&sample(&[1])], floats(&[4], &[-5., -5., -5., -5.]));
    let (x, pads) = (sample(&[2, 3]), [[1, 0], [0, 2]]);
    check(
        pad(PadMode::Reflect, &pads),
        &[&x],
        floats(&[3, 5], &[5., 1., -3., 1., 5., -5., 2., -2., 2., -5., 5., 1., -3., 1., 5.]),
    );
    let fill = Tensor::scalar(9f32);
    check(
        pad(PadMode::Constant, &pads),
        &[&x, &fill],
        floats(&[3, 5], &[9., 9., 9., 9., 9., -5., 2., -2., 9., 9., 5., 1., -3., 9., 9.]),
    );
    check(pad(PadMode::Constant, &[[1, 1]]), &[&sample(&[0]), &fill], floats(&[2], &[9., 9.]));
}

#[test]
fn gathers_match_take_and_take_along_axis() {
    let (x, indices) = (sample(&[2, 3]), Tensor::new([2, 2], &[-1i64, 0, 1, 1]).unwrap());
    check(
        Op::Gather(0),
        &[&x, &indices],
        floats(&[2, 2, 3], &[5., 1., -3., -5., 2., -2., 5., 1., -3., 5., 1., -3.]),
    );
    check(
        Op::Gather(1),
        &[&x, &cast(&indices, DType::I32)],
        floats(&[2, 2, 2], &[-2., -5., 2., 2., -3., 5., 1., 1.]),
    );
    check(Op::GatherElements(0), &[&x, &indices], floats(&[2, 2], &[5., 2., 5., 1.]));
    check(Op::GatherElements(1), &[&x, &indices], floats(&[2, 2], &[-2., -5., 1., 1.]));
}

#[test]
fn scatters_match_torch_with_the_last_update_winning() {
    let indices = Tensor::new([2, 2], &[-1i64, 0, 1, 1]).unwrap();
    let operands = [&sample(&[2, 3]), &indices, &floats(&[2, 2], &[10., 20., 30., 40.])];
    check(Op::ScatterElements(1, None), &operands, floats(&[2, 3], &[20., 2., 10., 5., 40., -3.]));
    check(
        Op::ScatterElements(1, Some(BinaryOp::Add)),
        &operands,
        floats(&[2, 3], &[15., 2., 8., 5., 71., -3.]),
    );
}

#[test]
fn an_index_out_of_range_is_named() {
    let x = sample(&[3]);
    for index in [3, -4, i64::MIN] {
        let error = Err(Error::Invalid(format!("index {index} is out of range for an axis of size 3")));
        let indices = Tensor::vector(&[0, index, 0]);
        assert_eq!(try_apply(&Op::Gather(0), &[&x, &indices]), error);
        assert_eq!(try_apply(&Op::Gather(0), &[&sample(&[3, 0]), &indices]), error);
        assert_eq!(try_apply(&Op::GatherElements(0), &[&x, &indices]), error);
        assert_eq!(try_apply(&Op::ScatterElements(0, None), &[&x, &indices, &x]), error);
    }
}
