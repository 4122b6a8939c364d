use ingot_graph::{Coordinates, Float, Interpolation, Op, PoolOp, ResizeAxis, Rounding, Window, WindowAxis};
use ingot_testing::image;

use super::{cases, check, check_on, cuda, is_real, odd_size, pick, window_axis};

#[test]
fn depthwise_convolution_and_pooling() {
    let case = cases(10, 4, |case, rng| {
        let axes: Vec<_> = (0..pick(rng, &[1, 2, 2, 3])).map(|_| window_axis(rng)).collect();
        let (window, channels): (Window, _) = (axes.iter().map(|axis| axis.0).collect(), odd_size(rng));
        let x = case.input(&image(rng.usize(1..3), axes.iter().map(|axis| axis.1), channels));
        let y = match pick(rng, &[None, None, Some(PoolOp::Max), Some(PoolOp::Mean), Some(PoolOp::Sum)]) {
            Some(op) => case.apply(Op::Pool(op, window), &[x]),
            None => {
                let weights =
                    case.operand(&image(channels, window.iter().map(|axis| axis.kernel), 1), rng.bool());
                let bias = case.operand(&[channels], true);
                case.apply(Op::Conv { window, groups: channels }, &[x, weights, bias])
            }
        };
        case.tail(y, rng.usize(..))
    });
    check(&case, &["depthwise", "pool"]);
}

/// On images that fill the chip, a thread takes several pixels.
#[test]
fn windows_of_neighbours_share_their_reads() {
    let mut variants = [(3, 1, 1), (3, 2, 4), (5, 1, 2), (3, 2, 1)].into_iter().cycle();
    let case = cases(4, 5, |case, _| {
        let (kernel, stride, images) = variants.next().unwrap();
        let window: Window = [WindowAxis { kernel, stride, dilation: 1, pad: [kernel / 2; 2] }; 2].into();
        let x = case.input(&[images, if is_real() { 700 } else { 22 }, 27, 64]);
        let weights = case.operand(&[64, kernel, kernel, 1], true);
        let y = case.apply(Op::Conv { window: window.clone(), groups: 64 }, &[x, weights]);
        case.apply(Op::Pool(if stride == 1 { PoolOp::Mean } else { PoolOp::Max }, window), &[y])
    });
    check_on(&cuda(ingot_program::Precision::Bits32), &case, &["depthwise", "pool"]);
}

#[test]
fn resizing() {
    let case = cases(6, 6, |case, rng| {
        let shape = [2, rng.usize(1..9), rng.usize(1..9), odd_size(rng)];
        let cubic = Interpolation::Cubic { coefficient: Float(-0.75), exclude_outside: rng.bool() };
        let interpolation =
            pick(rng, &[Interpolation::Nearest(Rounding::Down), Interpolation::Linear, cubic]);
        let coordinates =
            pick(rng, &[Coordinates::HalfPixel, Coordinates::AlignCorners, Coordinates::Asymmetric]);
        let resized = pick(rng, &[1..3, 2..4]);
        let axis = |axis| {
            resized.contains(&axis).then(|| ResizeAxis { size: rng.usize(1..15), scale: None, coordinates })
        };
        let (op, x) = (Op::Resize(interpolation, (0..4).map(axis).collect()), case.input(&shape));
        let y = case.apply(op, &[x]);
        case.tail(y, rng.usize(..))
    });
    check(&case, &["resize"]);
}
