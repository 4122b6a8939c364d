//! Operators that address the taps of a sliding window one by one.

use ingot_graph::{BinaryOp, Graph, Op, Result, Value, WindowAxis, ensure};
use ingot_tensor::{DType, Shape};

use super::sample::{Outside, sample};
use crate::ops::conv::weights;
use crate::ops::node::sizes;
use crate::ops::resize::Kernel;
use crate::ops::window::{counts, declared, spatial, tap_positions};
use crate::ops::{Compose, Node};

pub fn col2im(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, image) = (node.input(0)?, sizes(&node.list(1, "image_shape")?, "image_shape")?);
    let block = sizes(&node.list(2, "block_shape")?, "block_shape")?;
    let fits = (1..=crate::MAX_RANK).contains(&image.len()) && block.len() == image.len();
    ensure!(fits, "blocks of {block} do not fit an image of {image}");
    let window = declared(node, &block)?;
    let blank = g.filled(g.dtype(x), 0.0, &image)?;
    let (pixels, positions) =
        (g.shape(blank).elements(), tap_positions(g, &window, &counts(&window, &image)?)?);
    let (shape, taps) = (g.shape(x).clone(), g.shape(positions[0]).clone());
    let fits = shape.len() == 3 && shape[1].is_multiple_of(taps[0]) && shape[2] == taps[1];
    ensure!(fits, "{shape} does not hold {} blocks of {block}", taps[1]);

    let (mut target, mut is_inside) = (g.scalar(DType::I64, 0.0), g.scalar(DType::Bool, 1.0));
    for (position, &size) in positions.into_iter().zip(image.iter()) {
        let (row, fits) = (g.scale(target, size as f64)?, g.is_between(position, 0.0, size as f64 - 1.0)?);
        (target, is_inside) = (g.add(row, position)?, g.binary(BinaryOp::And, is_inside, fits)?);
    }
    // What falls on padding goes to a spare pixel.
    let spare = g.scalar(DType::I64, pixels as f64);
    let target = g.select(is_inside, target, spare)?;
    let target = g.merge_axes(target, 0..2)?;
    let columns = [shape[0], shape[1] / taps[0], taps.elements()];
    let zeros = g.filled(g.dtype(x), 0.0, &[columns[0], columns[1], pixels + 1])?;
    let add = if g.dtype(x) == DType::Bool { BinaryOp::Or } else { BinaryOp::Add };
    let operands = [zeros, g.broadcast(target, &columns)?, g.reshape(x, columns)?];
    let sums = g.apply(Op::ScatterElements(2, Some(add)), &operands)?;
    let sums = g.narrow(sums, 2, 0..pixels)?;
    g.reshape(sums, [&columns[..2], &image].concat())
}

pub fn deform_conv(g: &mut Graph, node: &Node) -> Result<Value> {
    g.channels_last(node.input(0)?, |g, x| {
        let (weights, kernel) = weights(g, node, x)?;
        let window = declared(node, &kernel)?;
        let counts = counts(&window, &spatial(g.shape(x)))?;
        let patches = deformed_patches(g, node, x, &window, &counts)?;
        // With a row of taps for each window, what is left is a convolution as wide as a row.
        let weights = g.merge_axes(weights, 2..g.rank(x))?;
        let weights = g.transpose(weights, &[0, 2, 1])?;
        let weights = g.merge_axes(weights, 1..1)?;
        let window =
            [WindowAxis::POINT, WindowAxis { kernel: kernel.elements(), ..WindowAxis::POINT }].into();
        let operands: Vec<_> = [patches, weights].into_iter().chain(node.optional(3)).collect();
        let y = g.apply(Op::Conv { window, groups: node.get_or("group", 1)? }, &operands)?;
        g.reshape(y, [&g.shape(y)[..1], &counts, &g.shape(y)[3..]].concat())
    })
}

/// `[batch, windows, taps, channels]`: what each tap reads from `x [batch, spatial…, channels]`, moved and masked.
fn deformed_patches(
    g: &mut Graph,
    node: &Node,
    x: Value,
    window: &[WindowAxis],
    counts: &[usize],
) -> Result<Value> {
    let (shape, axes, groups) = (g.shape(x).clone(), window.len(), node.get_or("offset_group", 1_usize)?);
    let (batch, channels) = (shape[0], shape[axes + 1]);
    ensure!(channels.is_multiple_of(groups), "{channels} channels do not split in {groups} offset groups");
    // Each group of channels that moves together becomes an image of its own.
    let grouped = g.reshape(x, [batch, spatial(&shape).elements(), groups, channels / groups])?;
    let grouped = g.transpose(grouped, &[0, 2, 1, 3])?;
    let images =
        g.reshape(grouped, shape.with_dim(0, batch * groups).with_dim(axes + 1, channels / groups))?;

    let regular = tap_positions(g, window, counts)?;
    let (taps, windows) = (g.shape(regular[0])[0], g.shape(regular[0])[1]);
    let per_tap = |g: &mut Graph, values, name, each: usize| {
        let depth = groups.saturating_mul(taps).saturating_mul(each);
        let expected = Shape::from([&[batch, depth], counts].concat());
        ensure!(*g.shape(values) == expected, "the {name} must be {expected}, not {}", g.shape(values));
        g.reshape(values, [batch * groups, taps, each, windows])
    };
    let offsets = per_tap(g, node.input(2)?, "offsets", axes)?;
    let moved = |(axis, position)| {
        let offset = g.narrow(offsets, 2, axis..axis + 1)?;
        let (offset, position) = (g.squeeze(offset, &[2])?, g.cast(position, g.dtype(offsets))?);
        g.add(offset, position)
    };
    let positions: Vec<_> = regular.into_iter().enumerate().map(moved).collect::<Result<_>>()?;
    let mut samples = sample(g, images, &positions, Some(Kernel::Linear), Outside::Zeros)?;
    if let Some(mask) = node.optional(4) {
        let mask = per_tap(g, mask, "mask", 1)?;
        let mask = g.reshape(mask, [batch * groups, taps, windows, 1])?;
        samples = g.mul(samples, mask)?;
    }
    let samples = g.reshape(samples, [batch, groups, taps, windows, channels / groups])?;
    let samples = g.transpose(samples, &[0, 3, 2, 1, 4])?;
    g.merge_axes(samples, 3..5)
}
