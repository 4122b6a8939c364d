//! Reads images between their pixels, at positions that are data.

use ingot_graph::{BinaryOp, Graph, Op, Result, UnaryOp, Value, ensure};
use ingot_tensor::DType;

use crate::ops::resize::Kernel;
use crate::ops::{Compose, unsupported};

/// The nodes grow as a power of the number of axes.
const MAX_AXES: usize = 6;

/// What lies outside an image.
#[derive(Clone, Copy, PartialEq)]
pub enum Outside {
    Zeros,
    Border,
    /// The mirror image about the centres of the outermost pixels, or else about their far sides.
    Reflection {
        about_centres: bool,
    },
}

/// One of the pixels along an axis that each sample reads.
struct Tap {
    /// What it adds to the number of the pixel in the batch.
    offset: Value,
    weight: Option<Value>,
}

/// Samples `image [batch, spatial…, channels]` at `positions`, one `[batch, points…]` for each spatial axis, in
/// pixels. The result is `[batch, points…, channels]`. With no kernel, the nearest pixel is read.
pub fn sample(
    g: &mut Graph,
    image: Value,
    positions: &[Value],
    kernel: Option<Kernel>,
    outside: Outside,
) -> Result<Value> {
    let (shape, axes) = (g.shape(image).clone(), positions.len());
    if axes > MAX_AXES {
        return unsupported(format_args!("sampling along {axes} axes"));
    }
    let margin = usize::from(outside == Outside::Zeros);
    ensure!(margin > 0 || !shape[1..=axes].contains(&0), "an empty image has no border");
    let image = g.pad_zeros(image, |axis| [if (1..=axes).contains(&axis) { margin } else { 0 }; 2])?;
    let pixels = g.merge_axes(image, 0..axes + 1)?;
    // Pixels are numbered in floats, which have the fastest kernels, as far as those are exact.
    let exact = if g.shape(pixels)[0] <= 1 << f32::MANTISSA_DIGITS { DType::F32 } else { DType::F64 };

    let (mut stride, mut taps) = (1, Vec::new());
    for (&position, &size) in positions.iter().zip(&shape[1..]).rev() {
        let tap = |g: &mut Graph, (pixel, weight)| {
            let pixel = g.cast(pixel, exact)?;
            let pixel = inside(g, pixel, size as f64, outside)?;
            Ok(Tap { offset: g.scale_and_shift(pixel, stride as f64, (margin * stride) as f64)?, weight })
        };
        let position = match outside {
            Outside::Reflection { .. } => position,
            // Farther out nothing changes, and an infinite position would have no fraction.
            _ => g.clamp(position, -3.0, size as f64 + 2.0)?,
        };
        let near = neighbours(g, position, kernel, g.dtype(image))?;
        taps.push(near.into_iter().map(|each| tap(g, each)).collect::<Result<Vec<_>>>()?);
        stride *= size + 2 * margin;
    }
    let batch = g.positions(&g.shape(positions[0]).clone(), 0)?;
    let batch = g.cast(batch, exact)?;
    let start = g.scale(batch, stride as f64)?;
    blend(g, pixels, start, &taps)
}

/// The pixels that the kernel covers, each with its weight, which has an axis for the channels.
fn neighbours(
    g: &mut Graph,
    position: Value,
    kernel: Option<Kernel>,
    dtype: DType,
) -> Result<Vec<(Value, Option<Value>)>> {
    let Some(kernel) = kernel else { return Ok(vec![(g.unary(UnaryOp::Round, position)?, None)]) };
    let (below, rank) = (g.unary(UnaryOp::Floor, position)?, g.rank(position));
    let fraction = g.sub(position, below)?;
    let fraction = g.cast(fraction, dtype)?;
    let fraction = g.merge_axes(fraction, rank..rank)?;
    let neighbour = |step: i32| {
        let distance = g.scale_and_shift(fraction, 1.0, (-step).into())?;
        Ok((g.scale_and_shift(below, 1.0, step.into())?, Some(kernel.weight(g, distance)?)))
    };
    (1 - kernel.radius()..=kernel.radius()).map(neighbour).collect()
}

/// The pixel, among `size`, that stands for one which may lie outside. Zeros are at −1 and at `size`.
fn inside(g: &mut Graph, pixel: Value, size: f64, outside: Outside) -> Result<Value> {
    match outside {
        Outside::Zeros => g.clamp(pixel, -1.0, size),
        Outside::Border => g.clamp(pixel, 0.0, size - 1.0),
        Outside::Reflection { about_centres } => {
            let (period, mirror) = if about_centres {
                (2.0 * size - 2.0, 2.0 * size - 2.0)
            } else {
                (2.0 * size, 2.0 * size - 1.0)
            };
            let phase = g.with_scalar(BinaryOp::Mod, pixel, period.max(1.0))?;
            let mirrored = g.scale_and_shift(phase, -1.0, mirror)?;
            g.binary(BinaryOp::Min, phase, mirrored)
        }
    }
}

/// The weighted sum over every combination of taps. Taking them one by one keeps memory near the result's.
fn blend(g: &mut Graph, pixels: Value, start: Value, taps: &[Vec<Tap>]) -> Result<Value> {
    let Some((outer, inner)) = taps.split_last() else {
        let index = g.cast(start, DType::I64)?;
        return g.apply(Op::Gather(0), &[pixels, index]);
    };
    let term = |g: &mut Graph, tap: &Tap| {
        let start = g.add(start, tap.offset)?;
        let values = blend(g, pixels, start, inner)?;
        tap.weight.map_or(Ok(values), |weight| g.mul(values, weight))
    };
    let first = term(g, &outer[0])?;
    outer[1..].iter().try_fold(first, |sum, tap| {
        let term = term(g, tap)?;
        g.add(sum, term)
    })
}
