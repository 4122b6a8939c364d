//! Windows, filter banks and Fourier transforms.

mod fourier;

use std::f64::consts::TAU;

use ingot_graph::{BinaryOp, CompareOp, Graph, Result, UnaryOp, Value, ensure};
use ingot_tensor::DType;

use super::{Compose, Node, Operator, host, op};

pub const OPERATORS: &[Operator] = &[
    op("BlackmanWindow", 1, |g, node| cosine_window(g, node, &[0.42, -0.5, 0.08]))
        .with("output_datatype periodic")
        .decided_by(&[0]),
    host("DFT", 3, fourier::dft).with("axis inverse onesided").refusing("padding to more than 2²⁴ points"),
    op("HammingWindow", 1, hamming).with("alpha beta output_datatype periodic").decided_by(&[0]),
    op("HannWindow", 1, |g, node| cosine_window(g, node, &[0.5, -0.5]))
        .with("output_datatype periodic")
        .decided_by(&[0]),
    op("MelWeightMatrix", 5, mel_weights).with("output_datatype").decided_by(&[0, 1, 2, 3, 4]),
    host("STFT", 4, fourier::stft).with("onesided"),
];

/// A deciding input that counts something.
fn count(node: &Node, index: usize, name: &str) -> Result<usize> {
    let count = node.integer(index)?;
    ensure!(count > 0, "{name} must be positive, not {count}");
    Ok(count as usize)
}

fn ramp(g: &mut Graph, len: usize) -> Result<Value> {
    let steps = g.positions(&[len], 0)?;
    g.cast(steps, DType::F64)
}

fn output_type(node: &Node) -> Result<DType> {
    Ok(node.dtype("output_datatype")?.unwrap_or(DType::F32))
}

fn hamming(g: &mut Graph, node: &Node) -> Result<Value> {
    let (alpha, beta) = if node.opset < 29 { (25.0 / 46.0, 21.0 / 46.0) } else { (0.54, 0.46) };
    let given =
        |name, default| Ok::<_, ingot_graph::Error>(node.get::<f32>(name)?.map_or(default, f64::from));
    cosine_window(g, node, &[given("alpha", alpha)?, -given("beta", beta)?])
}

/// `Σ coefficients[k] × cos(2πkn / period)`.
fn cosine_window(g: &mut Graph, node: &Node, coefficients: &[f64]) -> Result<Value> {
    let size = count(node, 0, "the size")?;
    let period = size - usize::from(!node.get_or("periodic", true)?);
    let (steps, mut sum) = (ramp(g, size)?, g.scalar(DType::F64, coefficients[0]));
    for (harmonic, &coefficient) in coefficients.iter().enumerate().skip(1) {
        let angles = g.scale(steps, TAU * harmonic as f64 / period as f64)?;
        let wave = g.unary(UnaryOp::Cos, angles)?;
        let term = g.scale(wave, coefficient)?;
        sum = g.add(sum, term)?;
    }
    g.cast(sum, output_type(node)?)
}

fn mel_weights(g: &mut Graph, node: &Node) -> Result<Value> {
    let (bands, length) = (count(node, 0, "num_mel_bins")?, count(node, 1, "dft_length")?);
    let (rate, low, high) = (count(node, 2, "sample_rate")? as f64, node.number(3)?, node.number(4)?);
    let (bins, bins_per_hertz) = (length / 2 + 1, (length + 1) as f64 / rate);
    let fits = 0.0 <= low && low <= high && high * bins_per_hertz < bins as f64 + 1.0;
    ensure!(fits, "{low} to {high} Hz is not a range below half of the sample rate {rate}");
    // The bands' corners are evenly spaced in mels, and so in `ln(700 + hertz)`, and rounded down to whole bins.
    let steps = ramp(g, bands + 2)?;
    let exponents = g.scale(steps, ((700.0 + high) / (700.0 + low)).ln() / (bands + 2) as f64)?;
    let ratios = g.unary(UnaryOp::Exp, exponents)?;
    let hertz = g.scale_and_shift(ratios, 700.0 + low, -700.0)?;
    let corners = g.scale(hertz, bins_per_hertz)?;
    let corners = g.unary(UnaryOp::Floor, corners)?;

    let dtype = output_type(node)?;
    let working = if dtype == DType::F64 { dtype } else { DType::F32 };
    let (corners, bin) = (g.cast(corners, working)?, g.positions(&[bins, 1], 0)?);
    let (bin, peak) = (g.cast(bin, working)?, g.narrow(corners, 0, 1..bands + 1)?);
    let mut slope = |foot| {
        let foot = g.narrow(corners, 0, foot..foot + bands)?;
        let (climbed, height) = (g.sub(bin, foot)?, g.sub(peak, foot)?);
        g.div(climbed, height)
    };
    let (rising, falling) = (slope(0)?, slope(2)?);
    let (is_before, is_after) =
        (g.compare(CompareOp::Less, bin, peak)?, g.compare(CompareOp::Less, peak, bin)?);
    // A side without width divides by zero, and is gone like all that lies outside the triangle.
    let (zero, one) = (g.scalar(working, 0.0), g.scalar(working, 1.0));
    let falling = g.select_equal(falling, f64::INFINITY, zero, falling)?;
    let weights = g.select(is_after, falling, one)?;
    let weights = g.select(is_before, rising, weights)?;
    let weights = g.with_scalar(BinaryOp::Max, weights, 0)?;
    g.cast(weights, dtype)
}
