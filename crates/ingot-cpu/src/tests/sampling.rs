use ingot_graph::{Coordinates, Float, Interpolation, Op, PoolOp, ResizeAxis, Rounding};
use proptest::collection::vec;
use proptest::prelude::*;

use super::{Case, cases, image, odd_size, window_axis};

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
