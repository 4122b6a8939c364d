//! Fourier transforms, in float64. The last axis holds a real part and perhaps an imaginary one.

use ingot_graph::{Datum, Result, ensure};
use ingot_tensor::{DType, allowance};
use rustfft::num_complex::Complex64;
use rustfft::{FftDirection, FftPlanner};

use super::count;
use crate::ops::arrays::{around, cast, result_as, zeros};
use crate::ops::node::axis;
use crate::ops::{Call, unsupported};

/// A plan takes memory in proportion to its length, which a model must not be able to choose freely.
const MAX_PADDED: usize = 1 << 24;

/// Roughly the lanes' worth of memory in a plan and its buffers, for a length with a large prime factor.
const PLAN_LANES: usize = 10;

/// The number of parts in each element.
fn parts(shape: &[usize]) -> Result<usize> {
    ensure!(matches!(shape, [_, .., 1 | 2]), "the signal {shape:?} must end in an axis of size 1 or 2");
    Ok(shape[shape.len() - 1])
}

fn complex(parts: &[f64]) -> Complex64 {
    Complex64::new(parts[0], parts.get(1).copied().unwrap_or(0.0))
}

/// Transforms lanes of `len` points, one by one. `load` fills the zeroed lane of an index, and `store` takes it.
fn transform(
    lanes: usize,
    len: usize,
    direction: FftDirection,
    load: impl Fn(usize, &mut [Complex64]),
    mut store: impl FnMut(usize, &[Complex64]),
) -> Result<()> {
    if lanes == 0 {
        return Ok(());
    }
    allowance::draw_for::<[Complex64; PLAN_LANES]>(len)?;
    let plan = FftPlanner::new().plan_fft(len, direction);
    let [mut lane, mut scratch] = [len, plan.get_inplace_scratch_len()].map(|len| vec![Complex64::ZERO; len]);
    for index in 0..lanes {
        lane.fill(Complex64::ZERO);
        load(index, &mut lane);
        plan.process_with_scratch(&mut lane, &mut scratch);
        store(index, &lane);
    }
    Ok(())
}

pub fn dft(call: &Call) -> Result<Vec<Datum>> {
    let x = call.numbers(0)?;
    let (rank, parts) = (x.shape().len(), parts(x.shape())?);
    let axis = match call.tensor(2) {
        Some(_) => axis(call.integer(2)?, rank)?,
        None => call.axis(if call.opset < 20 { 1 } else { -2 }, rank)?,
    };
    ensure!(axis < rank - 1, "the last axis holds the parts of complex numbers");
    let (inverse, one_sided) = (call.get_or("inverse", false)?, call.get_or("onesided", false)?);
    ensure!(inverse || !one_sided || parts == 1, "the spectrum of a complex signal cannot be one-sided");
    let (to_real, [outer, size, inner]) = (inverse && one_sided, around(&x.shape()[..rank - 1], axis));
    let natural = if to_real { 2 * size.saturating_sub(1) } else { size };
    let len = if call.tensor(1).is_some() { count(call, 1, "dft_length")? } else { natural };
    ensure!(len > 0, "axis {axis} of {} is too short", x.shape());
    if len > MAX_PADDED && (len > natural + 1 || x.bytes().is_empty()) {
        return unsupported(format_args!("padding to {len} points"));
    }

    let (kept, out_parts) =
        (if one_sided && !inverse { len / 2 + 1 } else { len }, if to_real { 1 } else { 2 });
    let mut y = zeros(DType::F64, x.shape().with_dim(axis, kept).with_dim(rank - 1, out_parts))?;
    let wide = cast(x, DType::F64)?;
    let (input, output) = (wide.as_slice::<f64>()?, y.as_mut_slice::<f64>()?);
    let offset = |lane: usize, at: usize, size: usize| (lane / inner * size + at) * inner + lane % inner;
    let load = |lane, points: &mut [Complex64]| {
        for at in 0..size.min(if to_real { len / 2 + 1 } else { len }) {
            let point = complex(&input[offset(lane, at, size) * parts..][..parts]);
            points[at] = point;
            if to_real && at > 0 {
                points[len - at] = point.conj();
            }
        }
    };
    let (direction, divisor) =
        if inverse { (FftDirection::Inverse, len) } else { (FftDirection::Forward, 1) };
    transform(outer * inner, len, direction, load, |lane, points| {
        for (at, point) in points[..kept].iter().enumerate() {
            let both = [point.re, point.im].map(|part| part / divisor as f64);
            output[offset(lane, at, kept) * out_parts..][..out_parts].copy_from_slice(&both[..out_parts]);
        }
    })?;
    result_as(y, x.dtype())
}

pub fn stft(call: &Call) -> Result<Vec<Datum>> {
    let (x, step) = (call.numbers(0)?, count(call, 1, "frame_step")?);
    let (shape, parts) = (x.shape(), parts(x.shape())?);
    ensure!(shape.len() == 3, "the signal must be [batch, time, 1 or 2], not {shape}");
    let window = call.tensor(2);
    let len = match call.tensor(3) {
        Some(_) => count(call, 3, "frame_length")?,
        None => window.map_or(shape[1], |window| window.shape().elements()),
    };
    ensure!((1..=shape[1]).contains(&len), "a frame of {len} does not fit in {} samples", shape[1]);
    ensure!(
        window.is_none_or(|window| window.shape()[..] == [len]),
        "the window must have the shape [{len}]"
    );
    let one_sided = call.get_or("onesided", true)?;
    ensure!(!one_sided || parts == 1, "the spectrum of a complex signal cannot be one-sided");

    let (frames, bins) = ((shape[1] - len) / step + 1, if one_sided { len / 2 + 1 } else { len });
    let (wide, mut y) = (cast(x, DType::F64)?, zeros(DType::F64, [shape[0], frames, bins, 2])?);
    let (input, output) = (wide.as_slice::<f64>()?, y.as_mut_slice::<f64>()?);
    let window: Vec<_> = window.iter().flat_map(|window| window.view().to_f64()).collect();
    let load = |frame: usize, points: &mut [Complex64]| {
        let samples = input[(frame / frames * shape[1] + frame % frames * step) * parts..].chunks(parts);
        points.iter_mut().zip(samples).for_each(|(point, sample)| *point = complex(sample));
        points.iter_mut().zip(&window).for_each(|(point, weight)| *point *= weight);
    };
    transform(shape[0] * frames, len, FftDirection::Forward, load, |frame, points| {
        for (parts, point) in output[frame * bins * 2..][..bins * 2].as_chunks_mut().0.iter_mut().zip(points)
        {
            *parts = [point.re, point.im];
        }
    })?;
    result_as(y, x.dtype())
}
