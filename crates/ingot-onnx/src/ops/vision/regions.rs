//! Pooling over regions of interest, where each region decides how many pixels are read.

use std::ops::Range;

use ingot_graph::{Datum, Op, Result, ensure};
use ingot_tensor::{DType, Tensor, allowance};

use crate::ops::arrays::{apply, cast, result_as, zeros};
use crate::ops::node::sizes;
use crate::ops::{Call, unsupported};

const MAX_SAMPLING_RATIO: i64 = 256;

/// One image, channels last, so that each pixel is read as a whole.
#[derive(Clone, Copy)]
struct Image<'a> {
    pixels: &'a [f32],
    size: [usize; 2],
    channels: usize,
}

impl<'a> Image<'a> {
    fn pixel(self, row: usize, column: usize) -> &'a [f32] {
        &self.pixels[(row * self.size[1] + column) * self.channels..][..self.channels]
    }
}

/// Pools each region of `images` to `bins`. `span` says what a bin covers along an axis, given the region, the axis,
/// its size and the bin; `pool` fills a bin's zeroed channels from its two spans.
fn pool_regions<Span>(
    x: &Tensor,
    images: &[f64],
    bins: [usize; 2],
    span: impl Fn(usize, usize, usize, usize) -> Span,
    pool: impl Fn(Image, [&Span; 2], &mut [f32]),
) -> Result<Vec<Datum>> {
    let shape = x.shape();
    ensure!(shape.len() == 4, "the input must be [batch, channels, height, width], not {shape}");
    let (channels, size) = (shape[1], [shape[2], shape[3]]);
    let mut y = zeros(DType::F32, [images.len(), bins[0], bins[1], channels])?;
    let pixels = apply(Op::Transpose([0, 2, 3, 1][..].into()), &[&*cast(x, DType::F32)?])?;
    let area = y.shape()[1..].iter().product::<usize>();
    for (region, pooled) in y.as_mut_slice()?.chunks_mut(area.max(1)).enumerate() {
        let image = images[region];
        ensure!(
            (0.0..shape[0] as f64).contains(&image) && !size.contains(&0),
            "{shape} has no image {image}"
        );
        let pixels = &pixels.as_slice()?[image as usize * channels * size[0] * size[1]..];
        let columns: Vec<_> = (0..bins[1]).map(|bin| span(region, 1, size[1], bin)).collect();
        for (bin, line) in pooled.chunks_mut(bins[1] * channels).enumerate() {
            let rows = span(region, 0, size[0], bin);
            for (columns, bin) in columns.iter().zip(line.chunks_mut(channels)) {
                pool(Image { pixels, size, channels }, [&rows, columns], bin);
            }
        }
    }
    result_as(apply(Op::Transpose([0, 3, 1, 2][..].into()), &[&y])?, x.dtype())
}

/// The regions in input 1, of `N` numbers each.
fn regions<const N: usize>(call: &Call) -> Result<Vec<[f32; N]>> {
    let regions = cast(call.numbers(1)?, DType::F32)?;
    ensure!(
        matches!(regions.shape()[..], [_, n] if n == N),
        "the regions must be [n, {N}], not {}",
        regions.shape()
    );
    Ok(regions.as_slice::<f32>()?.as_chunks().0.to_vec())
}

/// The larger number, or NaN if either is.
fn max(a: f32, b: f32) -> f32 {
    if a > b || a.is_nan() { a } else { b }
}

pub fn max_roi_pool(call: &Call) -> Result<Vec<Datum>> {
    let (regions, scale) = (regions::<5>(call)?, call.get_or("spatial_scale", 1_f32)?);
    let bins = sizes(call.require("pooled_shape")?, "pooled_shape")?;
    ensure!(bins.len() == 2, "pooled_shape must be a height and a width, not {bins}");
    let span = |region: usize, axis: usize, size: usize, bin: usize| -> Range<usize> {
        let [first, last] = [2, 4].map(|at| (regions[region][at - axis] * scale).round());
        let step = (last - first + 1.0).max(1.0) / bins[axis] as f32;
        let [start, end] = [(bin as f32 * step).floor(), ((bin + 1) as f32 * step).ceil()];
        ((first + start) as usize).min(size)..((first + end) as usize).min(size)
    };
    let images: Vec<_> = regions.iter().map(|region| region[0].into()).collect();
    pool_regions(call.numbers(0)?, &images, [bins[0], bins[1]], span, |image, [rows, columns], bin| {
        if !rows.is_empty() && !columns.is_empty() {
            bin.fill(f32::NEG_INFINITY);
        }
        for pixel in rows.clone().flat_map(|row| columns.clone().map(move |column| image.pixel(row, column)))
        {
            bin.iter_mut().zip(pixel).for_each(|(best, &value)| *best = max(*best, value));
        }
    })
}

/// The samples of one bin along one axis.
struct Samples {
    /// Two weighted pixels for each sample that lies in the image. The others count as 0.
    taps: Vec<(usize, f32)>,
    count: f64,
}

impl Samples {
    fn new(start: f64, width: f64, count: f64, size: usize) -> Self {
        let (step, last) = (width / count, size as f64 - 1.0);
        // Only those near the image are visited, however large the region is.
        let [a, b] = [-1.0, size as f64].map(|edge| (edge - start) / step);
        let near = match step {
            0.0 => 0..count as usize,
            _ => (a.min(b) - 1.0) as usize..(a.max(b) + 1.0).min(count) as usize,
        };
        let positions = near.map(|index| start + (index as f64 + 0.5) * step);
        let taps = positions.filter(|at| (-1.0..=size as f64).contains(at)).flat_map(|at| {
            let at = at.clamp(0.0, last);
            [(at as usize, 1.0 - at.fract() as f32), ((at as usize + 1).min(size - 1), at.fract() as f32)]
        });
        Self { taps: taps.collect(), count }
    }

    fn is_whole(&self) -> bool {
        self.count > 0.0 && self.taps.len() as f64 == 2.0 * self.count
    }
}

pub fn roi_align(call: &Call) -> Result<Vec<Datum>> {
    let (regions, images) = (regions::<4>(call)?, call.numbers(2)?);
    ensure!(
        images.shape()[..] == [regions.len()],
        "there must be a batch index for each of {} regions",
        regions.len()
    );
    let bins = [call.get_or("output_height", 1_usize)?, call.get_or("output_width", 1_usize)?];
    let (scale, ratio) = (call.get_or("spatial_scale", 1_f32)?, call.get_or("sampling_ratio", 0_i64)?);
    if ratio > MAX_SAMPLING_RATIO {
        return unsupported(format_args!("sampling_ratio {ratio}"));
    }
    let modes = [("half_pixel", true), ("output_half_pixel", false)];
    let is_shifted = call.choice("coordinate_transformation_mode", &modes)? && call.opset >= 16;
    let takes_max = call.choice("mode", &[("avg", false), ("max", true)])?;
    let is_finite = regions.as_flattened().iter().all(|corner| (2.0 * corner * scale).is_finite());
    ensure!(is_finite, "a region has a corner that is not finite");

    // The samples of a row of bins are kept together. Without a ratio, their taps lie about a pixel apart.
    allowance::draw_for::<Samples>(bins[1])?;
    allowance::draw_for::<[(usize, f32); 2]>(bins[1].saturating_mul(ratio.max(1) as usize))?;
    let span = |region: usize, axis: usize, size: usize, bin: usize| {
        let shift = if is_shifted { 0.5 } else { 0.0 };
        let [start, end] = [1, 3].map(|at| regions[region][at - axis] * scale - shift);
        let width = if is_shifted { end - start } else { (end - start).max(1.0) } / bins[axis] as f32;
        let count = if ratio > 0 { ratio as f32 } else { width.ceil().max(0.0) };
        Samples::new((start + bin as f32 * width).into(), width.into(), count.into(), size)
    };
    let images: Vec<_> = images.view().to_f64().collect();
    pool_regions(call.numbers(0)?, &images, bins, span, |image, [rows, columns], bin| {
        if takes_max && rows.is_whole() && columns.is_whole() {
            bin.fill(f32::NEG_INFINITY);
        }
        let share = (rows.count * columns.count).recip() as f32;
        for &(row, row_weight) in &rows.taps {
            for &(column, column_weight) in &columns.taps {
                let (pairs, weight) =
                    (bin.iter_mut().zip(image.pixel(row, column)), row_weight * column_weight);
                // ONNX defines the maximum over weighted pixels, and not over interpolated samples.
                match takes_max {
                    true => pairs.for_each(|(best, value)| *best = max(*best, weight * value)),
                    false => pairs.for_each(|(mean, value)| *mean += share * weight * value),
                }
            }
        }
    })
}
