use ingot_graph::{Coordinates, Float, Interpolation, Op, PoolOp, ResizeAxis, Rounding, WindowAxis};
use ingot_tensor::Tensor;
use proptest::collection::vec;
use proptest::prelude::*;

use super::{Case, Check, cases, image, odd_size, run, window_axis};
use crate::Cpu;

#[test]
fn large_windows_are_exact_and_cost_no_more_than_their_image() {
    let mut case = Case::default();
    let x = case.feed(Tensor::new([1, 500, 500, 1], &vec![1f32; 250_000]).unwrap());
    let window = [500, 499].map(|kernel| WindowAxis { kernel, ..WindowAxis::POINT }).into();
    let y = case.apply(Op::Pool(PoolOp::Mean, window), &[x]);
    case.check(y, &["pool"]);

    let mut case = Case::default();
    let x = case.feed(Tensor::new([1, 3, 1], &[1f32, 5.0, 2.0]).unwrap());
    let huge = WindowAxis { kernel: 1_000_000_001, pad: [500_000_000; 2], ..WindowAxis::POINT };
    let y = case.apply(Op::Pool(PoolOp::Max, [huge].as_slice().into()), &[x]);
    case.graph.set_outputs([y]);
    let (outputs, _) = run(Cpu::new(Some(1), None).unwrap(), &case.graph, &case.inputs);
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [5.0; 3]);
}

#[test]
fn lines_of_several_stretches_grow_by_a_whole_factor() {
    for channels in [1, 19] {
        let mut case = Case::default();
        let operands = [case.input(&[2, 5, 301, 3]), case.operand(&[channels, 2, 2, 3], true)];
        let window = [WindowAxis { kernel: 2, stride: 2, ..WindowAxis::POINT }; 2].into();
        let y = case.apply(Op::ConvTranspose { window, groups: 1, size: [10, 602].into() }, &operands);
        case.check(y, &["overlap"]);
    }
}

proptest! {
    #![proptest_config(cases(150))]

    #[test]
    fn pool(
        axes in vec(window_axis(), 1..3),
        (batch, channels) in (1..3usize, odd_size()),
        op in prop::sample::select(vec![PoolOp::Max, PoolOp::Mean, PoolOp::Sum]),
        tail in 0..6usize,
    ) {
        let mut case = Case::default();
        let x = case.input(&image(batch, axes.iter().map(|axis| axis.1), channels));
        let y = case.apply(Op::Pool(op, axes.iter().map(|axis| axis.0).collect()), &[x]);
        let y = case.tail(y, tail);
        case.check(y, &["pool"]);
    }

    #[test]
    fn resize(
        axes in vec((1..12usize, prop::option::of(1..20usize)), 1..4),
        channels in prop::option::of(odd_size()),
        interpolation in prop::sample::select(vec![
            Interpolation::Nearest(Rounding::HalfDown),
            Interpolation::Linear,
            Interpolation::Cubic { coefficient: Float(-0.75), exclude_outside: false },
        ]),
        coordinates in prop::sample::select(vec![Coordinates::HalfPixel, Coordinates::AlignCorners]),
        tail in 0..6usize,
    ) {
        let mut case = Case::default();
        let axes: Vec<_> = axes.into_iter().chain(channels.map(|channels| (channels, None))).collect();
        let x = case.input(&axes.iter().map(|axis| axis.0).collect::<Vec<_>>());
        let axes = axes.iter().map(|axis| axis.1.map(|size| ResizeAxis { size, scale: None, coordinates }));
        let y = case.apply(Op::Resize(interpolation, axes.collect()), &[x]);
        let y = case.tail(y, tail);
        case.check(y, &["resize"]);
    }
}
