//! Operators that cut, join, pad or rearrange tensors.

use ingot_graph::{Axes, Graph, Op, PadMode, Result, SliceAxis, Value, ensure};
use ingot_tensor::Shape;
use smallvec::{SmallVec, smallvec};

use super::node::{axes, axis, sizes};
use super::strings::moved;
use super::{ANY, Compose, Lowering, Node, Operator, op, row};

pub const OPERATORS: &[Operator] = &[
    op("CenterCropPad", 2, center_crop_pad).with("axes").decided_by(&[1]).or_on_host(moved),
    op("Concat", ANY, concat).with("axis").or_on_host(moved),
    op("DepthToSpace", 1, depth_to_space).with("blocksize mode").or_on_host(moved),
    op("Pad", 4, pad).with("mode pads value").decided_by(&[1, 3]).or_on_host(moved),
    op("Slice", 5, slice).with("axes ends starts").decided_by(&[1, 2, 3, 4]).or_on_host(moved),
    op("SpaceToDepth", 1, space_to_depth).with("blocksize mode").or_on_host(moved),
    row("Split", 2, Lowering::Many(split)).with("axis num_outputs split").decided_by(&[1]).or_on_host(moved),
    op("Tile", 2, tile).decided_by(&[1]).or_on_host(moved),
    op("Transpose", 1, transpose).with("perm").or_on_host(moved),
];

/// The axes in an input or the attribute `axes`, or else the first `default` of `x`.
fn listed_axes(g: &Graph, node: &Node, index: usize, default: usize) -> Result<Axes> {
    let listed = node.optional_list(index, "axes")?.unwrap_or_else(|| (0..default as i64).collect());
    axes(&listed, g.rank(node.input(0)?))
}

fn transpose(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let order = node
        .get("perm")?
        .map_or_else(|| Ok((0..g.rank(x)).rev().collect()), |order| axes(order, g.rank(x)))?;
    g.transpose(x, &order)
}

fn concat(g: &mut Graph, node: &Node) -> Result<Value> {
    let parts = node.variadic()?;
    g.apply(Op::Concat(axis(node.require("axis")?, g.rank(parts[0]))?), &parts)
}

fn split(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (x, count) = (node.input(0)?, node.outputs);
    let axis = node.axis(0, g.rank(x))?;
    let size = g.shape(x)[axis];
    ensure!(count > 0 && node.get_or("num_outputs", count)? == count, "it cannot have {count} outputs");
    let lens = match node.optional_list(1, "split")?.filter(|listed| !listed.is_empty()) {
        Some(listed) => sizes(&listed, "split")?,
        None => {
            ensure!(
                node.opset >= 18 || size.is_multiple_of(count),
                "{size} does not split in {count} equal parts"
            );
            let len = size.div_ceil(count);
            (0..count).map(|part| len.min(size.saturating_sub(part * len))).collect()
        }
    };
    let total = lens.iter().fold(0usize, |total, &len| total.saturating_add(len));
    ensure!(lens.len() == count && total == size, "{lens} does not split {size} elements in {count} parts");
    let mut end = 0;
    let part = |&len: &usize| {
        end += len;
        g.narrow(x, axis, end - len..end)
    };
    lens.iter().map(part).collect()
}

fn slice(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, starts, ends) = (node.input(0)?, node.list(1, "starts")?, node.list(2, "ends")?);
    let count = starts.len();
    let (axes, steps) =
        (listed_axes(g, node, 3, count)?, node.optional_list(4, "steps")?.unwrap_or(smallvec![1; count]));
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [count; 3],
        "starts, ends, axes and steps differ in length"
    );
    ensure!(!steps.contains(&0), "a step is 0");
    let mut parts: SmallVec<_> = g.shape(x).iter().map(|&size| SliceAxis::from(0..size)).collect();
    for (i, &axis) in axes.iter().enumerate() {
        parts[axis] = slice_axis(g.shape(x)[axis] as i64, starts[i], ends[i], steps[i]);
    }
    g.apply(Op::Slice(parts), &[x])
}

fn slice_axis(size: i64, start: i64, end: i64, step: i64) -> SliceAxis {
    let [start, end] = [start, end].map(|at| if at < 0 { at + size } else { at });
    let (start, distance) = if step > 0 {
        (start.clamp(0, size), end.clamp(0, size) - start.clamp(0, size))
    } else {
        let start = start.max(0).min(size - 1);
        (start, start - end.clamp(-1, size - 1))
    };
    match (distance.max(0) as u64).div_ceil(step.unsigned_abs()) as usize {
        0 => (0..0).into(),
        1 => SliceAxis { start: start as usize, len: 1, step: 1 },
        len => SliceAxis { start: start as usize, len, step: step as isize },
    }
}

fn pad(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, pads) = (node.input(0)?, node.list(1, "pads")?);
    let axes = listed_axes(g, node, 3, g.rank(x))?;
    ensure!(pads.len() == 2 * axes.len(), "the pads {:?} do not fit {} axes", &pads[..], axes.len());
    let modes = [
        ("constant", PadMode::Constant),
        ("reflect", PadMode::Reflect),
        ("edge", PadMode::Edge),
        ("wrap", PadMode::Wrap),
    ];
    let fill = match node.optional(2).filter(|&fill| g.shape(fill).elements() > 0) {
        Some(fill) => g.reshape(fill, [])?,
        None => g.scalar_like(x, node.get_or("value", 0_f32)?),
    };
    let changes = axes.iter().enumerate().map(|(i, &axis)| (axis, [pads[i], pads[axes.len() + i]]));
    crop_and_pad(g, x, changes, node.choice("mode", &modes)?, fill)
}

fn center_crop_pad(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, wanted) = (node.input(0)?, sizes(&node.list(1, "shape")?, "the shape")?);
    let (shape, axes) = (g.shape(x).clone(), listed_axes(g, node, 2, g.rank(x))?);
    ensure!(wanted.len() == axes.len(), "the shape {wanted} does not fit {} axes", axes.len());
    let changes = axes.iter().zip(wanted.iter()).map(|(&axis, &size)| {
        let change = size as i64 - shape[axis] as i64;
        (axis, [change / 2, change - change / 2])
    });
    let zero = g.scalar_like(x, 0);
    crop_and_pad(g, x, changes, PadMode::Constant, zero)
}

/// Adds so many elements at each end of the given axes, or removes them if the number is negative.
fn crop_and_pad(
    g: &mut Graph,
    x: Value,
    changes: impl Iterator<Item = (usize, [i64; 2])>,
    mode: PadMode,
    fill: Value,
) -> Result<Value> {
    let (mut added, mut removed) = (smallvec![[0, 0]; g.rank(x)], vec![[0, 0]; g.rank(x)]);
    for (axis, change) in changes {
        added[axis] = change.map(|count| count.max(0) as usize);
        removed[axis] = change.map(|count| count.min(0).unsigned_abs() as usize);
    }
    // A crop may reach through `x` into the fill. The other modes repeat only what the crop leaves.
    if mode == PadMode::Constant {
        let padded = g.apply(Op::Pad(mode, added), &[x, fill])?;
        crop(g, padded, &removed)
    } else {
        let cropped = crop(g, x, &removed)?;
        g.apply(Op::Pad(mode, added), &[cropped])
    }
}

fn crop(g: &mut Graph, x: Value, removed: &[[usize; 2]]) -> Result<Value> {
    let part = |(&size, &[front, back]): (&usize, &[usize; 2])| {
        ensure!(front.saturating_add(back) <= size, "cannot remove {front} + {back} of {size} elements");
        Ok((front..size - back).into())
    };
    g.apply(Op::Slice(g.shape(x).iter().zip(removed).map(part).collect::<Result<_>>()?), &[x])
}

fn tile(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, repeats) = (node.input(0)?, sizes(&node.list(1, "repeats")?, "the repeats")?);
    let shape = g.shape(x).clone();
    ensure!(repeats.len() == shape.len(), "the repeats {repeats} do not fit {shape}");
    // Each axis that repeats gets a new one ahead of it, along which it stretches.
    let pairs = || repeats.iter().zip(shape.iter());
    let spread = |outer: fn(usize) -> usize| -> Shape {
        pairs()
            .flat_map(|(&count, &size)| (count != 1).then(|| outer(count)).into_iter().chain([size]))
            .collect()
    };
    let x = g.reshape(x, spread(|_| 1))?;
    let x = g.broadcast(x, &spread(|count| count))?;
    g.reshape(x, pairs().map(|(count, size)| count * size).collect::<Shape>())
}

/// An image's shape, the block size, and whether a block's position is the outer part of the depth.
fn blocks(g: &Graph, node: &Node) -> Result<([usize; 4], usize, bool)> {
    let shape = g.shape(node.input(0)?);
    ensure!(shape.len() == 4, "the input must be [batch, channels, height, width], not {shape}");
    let block_first = node.choice("mode", &[("DCR", true), ("CRD", false)])?;
    Ok(([shape[0], shape[1], shape[2], shape[3]], node.require("blocksize")?, block_first))
}

fn depth_to_space(g: &mut Graph, node: &Node) -> Result<Value> {
    let ([batch, depth, height, width], block, block_first) = blocks(g, node)?;
    let area = block.saturating_mul(block);
    ensure!(depth.is_multiple_of(area), "{depth} channels do not make blocks of {block} × {block}");
    let channels = depth / area;
    let (split, order) = match block_first {
        true => ([batch, block, block, channels, height, width], [0, 3, 4, 1, 5, 2]),
        false => ([batch, channels, block, block, height, width], [0, 1, 4, 2, 5, 3]),
    };
    let x = g.reshape(node.input(0)?, split)?;
    let x = g.transpose(x, &order)?;
    g.reshape(x, [batch, channels, height * block, width * block])
}

fn space_to_depth(g: &mut Graph, node: &Node) -> Result<Value> {
    let ([batch, channels, height, width], block, block_first) = blocks(g, node)?;
    let fits = height.is_multiple_of(block) && width.is_multiple_of(block);
    ensure!(fits, "{height} × {width} pixels do not make blocks of {block} × {block}");
    let x = g.reshape(node.input(0)?, [batch, channels, height / block, block, width / block, block])?;
    let x = g.transpose(x, if block_first { &[0, 3, 5, 1, 2, 4] } else { &[0, 1, 3, 5, 2, 4] })?;
    g.merge_axes(x, 1..4)
}
