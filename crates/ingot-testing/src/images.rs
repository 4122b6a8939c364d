//! Steps that treat a value as an image.

use ingot_graph::{
    BinaryOp, Coordinates, Interpolation, Op, PadMode, PoolOp, ReduceOp, ResizeAxis, Rounding, UnaryOp,
    Value, Window, WindowAxis,
};
use ingot_tensor::{Shape, Tensor};

use crate::generator::{Generator, Step};

pub const STEPS: &[Step] = &[conv, conv, padded_conv, conv_transpose, pool, resize, squeeze_excite, shuffle];

/// Applies a step to the channels-last form of an image.
fn channels_last(
    g: &mut Generator,
    x: Value,
    step: impl FnOnce(&mut Generator, Value) -> Option<Value>,
) -> Option<Value> {
    let (there, back): (&[usize], &[usize]) = match (g.shape(x).len(), g.channels_first) {
        (3 | 4, false) => return step(g, x),
        (3, true) => (&[0, 2, 1], &[0, 2, 1]),
        (4, true) => (&[0, 2, 3, 1], &[0, 3, 1, 2]),
        _ => return None,
    };
    let x = g.transpose(x, there)?;
    let y = step(g, x)?;
    g.transpose(y, back)
}

fn channel_axis(g: &Generator, x: Value) -> usize {
    if g.channels_first { 1 } else { g.shape(x).len() - 1 }
}

/// Often one of the windows that networks use, else anything.
fn window(g: &mut Generator, x: Value) -> Window {
    let (kernel, stride) = (g.pick(&[1, 3, 3, 5]), g.pick(&[1, 1, 2]));
    let usual = g.one_in(2).then_some(WindowAxis { kernel, stride, dilation: 1, pad: [kernel / 2; 2] });
    let axes = (2..g.shape(x).len()).map(|_| {
        let kernel = g.rng.usize(1..=4);
        let pad = [(); 2].map(|()| g.rng.usize(..kernel));
        usual.unwrap_or(WindowAxis { kernel, stride: g.rng.usize(1..=3), dilation: g.pick(&[1, 1, 2]), pad })
    });
    axes.collect()
}

/// The number of groups, and the operands of a plain, grouped or depthwise convolution of `x`.
fn filters(g: &mut Generator, x: Value, window: &Window, outputs: Option<usize>) -> (usize, Vec<Value>) {
    let channels = g.shape(x)[window.len() + 1];
    let (groups, outputs) = match (outputs, g.rng.usize(..4)) {
        (Some(outputs), _) => (1, outputs),
        (None, 0) => (channels, channels * g.pick(&[1, 1, 1, 2])),
        (None, 1) if channels.is_multiple_of(2) => (2, 2 * g.channels()),
        _ => (1, g.channels()),
    };
    let kernel = window.iter().map(|axis| axis.kernel);
    let shape: Shape = [outputs].into_iter().chain(kernel).chain([channels / groups]).collect();
    let weights = g.weights(&shape, shape.elements() / outputs);
    let bias = g.one_in(2).then(|| g.constant(&[outputs], |bias| bias));
    (groups, [x, weights].into_iter().chain(bias).collect())
}

pub fn conv(g: &mut Generator, x: Value) -> Option<Value> {
    channels_last(g, x, |g, x| {
        let window = window(g, x);
        let (groups, operands) = filters(g, x, &window, None);
        g.apply(Op::Conv { window, groups }, &operands)
    })
}

fn pointwise_conv(g: &mut Generator, x: Value, outputs: usize) -> Option<Value> {
    channels_last(g, x, |g, x| {
        let window = Window::from_elem(WindowAxis::POINT, g.shape(x).len() - 2);
        let (groups, operands) = filters(g, x, &window, Some(outputs));
        g.apply(Op::Conv { window, groups }, &operands)
    })
}

/// The pad is mostly one that can join the convolution's own.
fn padded_conv(g: &mut Generator, x: Value) -> Option<Value> {
    let channels = channel_axis(g, x);
    let pads = (0..g.shape(x).len()).map(|axis| {
        let spatial = axis != 0 && axis != channels;
        if spatial || g.one_in(10) { [g.rng.usize(..3), g.rng.usize(..3)] } else { [0, 0] }
    });
    let op = Op::Pad(PadMode::Constant, pads.collect());
    let fill = Tensor::scalar(g.pick(&[0f32, 0.0, 0.0, 0.5]));
    let fill = g.literal(fill);
    let padded = g.apply(op, &[x, fill])?;
    conv(g, padded)
}

pub fn conv_transpose(g: &mut Generator, x: Value) -> Option<Value> {
    channels_last(g, x, |g, x| {
        let tiling = WindowAxis { kernel: 2, stride: 2, ..WindowAxis::POINT };
        let window = if g.one_in(3) { Window::from_elem(tiling, g.shape(x).len() - 2) } else { window(g, x) };
        let (groups, operands) = filters(g, x, &window, None);
        let shape = g.shape(x);
        let size = window.iter().zip(&shape[1..]).map(|(axis, size)| {
            ((size - 1) * axis.stride + axis.span()).saturating_sub(axis.pad[0] + axis.pad[1]).max(1)
        });
        let size = size.collect();
        g.apply(Op::ConvTranspose { window, groups, size }, &operands)
    })
}

fn pool(g: &mut Generator, x: Value) -> Option<Value> {
    channels_last(g, x, |g, x| {
        let op = Op::Pool(g.pick(&[PoolOp::Max, PoolOp::Mean, PoolOp::Sum]), window(g, x));
        g.apply(op, &[x])
    })
}

fn resize(g: &mut Generator, x: Value) -> Option<Value> {
    channels_last(g, x, |g, x| {
        let interpolation = g.pick(&[Interpolation::Nearest(Rounding::Down), Interpolation::Linear]);
        let coordinates =
            g.pick(&[Coordinates::Asymmetric, Coordinates::HalfPixel, Coordinates::AlignCorners]);
        let shape = g.shape(x);
        let axes = shape.iter().enumerate().map(|(axis, &len)| {
            let size = g.pick(&[2 * len, len + 3, len.div_ceil(2)]);
            (axis != 0 && axis != shape.len() - 1).then_some(ResizeAxis { size, scale: None, coordinates })
        });
        let op = Op::Resize(interpolation, axes.collect());
        g.apply(op, &[x])
    })
}

fn squeeze_excite(g: &mut Generator, x: Value) -> Option<Value> {
    let (shape, channels) = (g.shape(x), channel_axis(g, x));
    let spatial = (1..shape.len()).filter(|&axis| axis != channels).collect();
    let mean = g.apply(Op::Reduce(ReduceOp::Mean, spatial), &[x])?;
    let squeezed = pointwise_conv(g, mean, 3)?;
    let squeezed = g.unary(UnaryOp::RELU, squeezed)?;
    let excited = pointwise_conv(g, squeezed, shape[channels])?;
    let gate = g.unary(UnaryOp::Sigmoid, excited)?;
    g.binary(BinaryOp::Mul, x, gate)
}

/// Interleaves the two halves of the channels between two convolutions.
fn shuffle(g: &mut Generator, x: Value) -> Option<Value> {
    let x = pointwise_conv(g, x, 6)?;
    let (shape, channels) = (g.shape(x), channel_axis(g, x));
    let split = g.reshape(x, &[&shape[..channels], &[2, 3], &shape[channels + 1..]].concat())?;
    let mut order: Vec<_> = (0..=shape.len()).collect();
    order.swap(channels, channels + 1);
    let swapped = g.transpose(split, &order)?;
    let joined = g.reshape(swapped, &shape)?;
    conv(g, joined)
}
