//! Resampling.

mod filter;

pub use filter::Kernel;
use filter::{along, filter};
use ingot_graph::{
    Axes, BinaryOp, Coordinates, Float, Graph, Interpolation, Op, ResizeAxis, Result, Rounding, UnaryOp,
    Value, ensure,
};
use ingot_tensor::{DType, Shape};

use super::node::{axes, sizes};
use super::{Compose, Node, Operator, op};

pub const OPERATORS: &[Operator] = &[
    op("Resize", 4, resize)
        .with(
            "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
             keep_aspect_ratio_policy mode nearest_mode",
        )
        .decided_by(&[1, 2, 3]),
    op("Upsample", 2, upsample).with("mode scales").decided_by(&[1]),
];

/// An axis's new size, and the factor if that is not the ratio of the sizes.
type Target = (usize, Option<Float>);

fn resize(g: &mut Graph, node: &Node) -> Result<Value> {
    if node.opset < 11 {
        return upsample(g, node);
    }
    let x = node.input(0)?;
    let rank = g.rank(x);
    let axes: Axes =
        node.get("axes")?.map_or_else(|| Ok((0..rank).collect()), |listed| axes(listed, rank))?;
    let lens: Shape = axes.iter().map(|&axis| g.shape(x)[axis]).collect();
    let (scales, wanted) = (floats(node, 2), node.optional_list(3, "sizes")?.unwrap_or_default());
    ensure!(scales.is_empty() != wanted.is_empty(), "exactly one of scales and sizes must be given");
    let targets = if wanted.is_empty() {
        scaled(&lens, &scales)?
    } else {
        sized(node, &lens, &sizes(&wanted, "sizes")?)?
    };

    let targets: Vec<_> = axes.into_iter().zip(targets).collect();
    if node.get("coordinate_transformation_mode")? == Some("tf_crop_and_resize") {
        return in_floats(g, node, x, |g, x| crop_and_resize(g, node, x, &targets));
    }
    // For each mode: its coordinates, and those for an axis that ends up with one element.
    let both = |coordinates| [coordinates; 2];
    let modes = [
        ("half_pixel", both(Coordinates::HalfPixel)),
        ("half_pixel_symmetric", both(Coordinates::HalfPixelSymmetric)),
        ("pytorch_half_pixel", [Coordinates::HalfPixel, Coordinates::Asymmetric]),
        ("tf_half_pixel_for_nn", both(Coordinates::HalfPixelUnshifted)),
        ("align_corners", both(Coordinates::AlignCorners)),
        ("asymmetric", both(Coordinates::Asymmetric)),
    ];
    let coordinates = node.choice("coordinate_transformation_mode", &modes)?;
    let mut filtered = Vec::new();
    for &(axis, target) in &targets {
        filtered.extend(stretch(node, g.shape(x)[axis], target)?.map(|stretch| (axis, target, stretch)));
    }
    if filtered.is_empty() {
        return resample(g, x, interpolation(node)?, targets, coordinates);
    }
    in_floats(g, node, x, |g, mut x| {
        for &(axis, (size, scale), stretch) in &filtered {
            let resized = ResizeAxis { size, scale, coordinates: coordinates[usize::from(size == 1)] };
            let ends = [0, size - 1].map(|index| resized.position(index as f64, g.shape(x)[axis] as f64));
            let positions = evenly_spaced(g, ends, size)?;
            x = filter(g, node, x, axis, positions, stretch)?;
        }
        let others = targets.into_iter().filter(|(axis, _)| filtered.iter().all(|done| done.0 != *axis));
        resample(g, x, interpolation(node)?, others, coordinates)
    })
}

/// How much `antialias` widens the kernel on an axis of `len` elements, if it does.
fn stretch(node: &Node, len: usize, (size, scale): Target) -> Result<Option<f64>> {
    let blends = !matches!(interpolation(node)?, Interpolation::Nearest(_));
    let stretch = scale.map_or(len as f64 / size as f64, |scale| f64::from(scale.0).recip());
    Ok((node.get_or("antialias", false)? && blends && size > 0 && stretch > 1.0).then_some(stretch))
}

/// `body(x)`, in floats if elements are blended, and rounded once.
fn in_floats(
    g: &mut Graph,
    node: &Node,
    x: Value,
    body: impl FnOnce(&mut Graph, Value) -> Result<Value>,
) -> Result<Value> {
    if matches!(interpolation(node)?, Interpolation::Nearest(_)) {
        return body(g, x);
    }
    let (dtype, wide) = (g.dtype(x), g.as_float(x)?);
    let y = body(g, wide)?;
    let y = if dtype.is_float() { y } else { g.unary(UnaryOp::Round, y)? };
    g.cast(y, dtype)
}

/// `size` float64 positions from the first to the last, or else one half way.
fn evenly_spaced(g: &mut Graph, [first, last]: [f64; 2], size: usize) -> Result<Value> {
    if size == 1 {
        return g.filled(DType::F64, first.midpoint(last), &[1]);
    }
    let steps = g.positions(&[size], 0)?;
    let steps = g.cast(steps, DType::F64)?;
    // Multiplying before dividing keeps positions that are exact ties exact.
    let offsets = g.scale(steps, last - first)?;
    let offsets = g.with_scalar(BinaryOp::Div, offsets, size as f64 - 1.0)?;
    g.with_scalar(BinaryOp::Add, offsets, first)
}

fn crop_and_resize(g: &mut Graph, node: &Node, mut x: Value, targets: &[(usize, Target)]) -> Result<Value> {
    let roi = floats(node, 1);
    let fits = roi.len() == 2 * targets.len() && roi.iter().all(|bound| bound.is_finite());
    ensure!(fits, "the roi {roi:?} must hold a start and an end for each of {} axes", targets.len());
    let mut is_inside = g.scalar(DType::Bool, 1.0);
    for (i, &(axis, target)) in targets.iter().enumerate() {
        let (len, bounds) = (g.shape(x)[axis], [roi[i], roi[targets.len() + i]]);
        if target.0 == len && bounds == [0.0, 1.0] {
            continue;
        }
        ensure!(len > 0, "axis {axis} is empty");
        // The product is rounded to float32, as the bound was, so that 0.6 of 5 is 3.
        let last = len as f64 - 1.0;
        let ends = bounds.map(|bound| if bound == 1.0 { last } else { f64::from(bound * last as f32) });
        let positions = evenly_spaced(g, ends, target.0)?;
        x = filter(g, node, x, axis, positions, stretch(node, len, target)?.unwrap_or(1.0))?;
        let fits = g.is_between(positions, 0.0, last)?;
        let fits = along(g, fits, g.rank(x) - 1 - axis)?;
        is_inside = g.binary(BinaryOp::And, is_inside, fits)?;
    }
    let fill = g.scalar_like(x, node.get_or("extrapolation_value", 0_f32)?);
    g.select(is_inside, x, fill)
}

/// `Upsample`, and `Resize` in opset 10.
fn upsample(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let scales = node.get::<&[f32]>("scales")?.map_or_else(|| floats(node, 1), Vec::from);
    let targets = scaled(g.shape(x), &scales)?.into_iter().enumerate();
    let coordinates = [Coordinates::Asymmetric; 2];
    if node.choice("mode", &[("nearest", false), ("linear", true), ("bilinear", true)])? {
        return resample(g, x, Interpolation::Linear, targets, coordinates);
    }
    // These opsets round up on an axis that shrinks, and down on one that grows.
    let (shrinking, growing): (Vec<_>, Vec<_>) = targets.partition(|&(axis, _)| scales[axis] < 1.0);
    let x = resample(g, x, Interpolation::Nearest(Rounding::Up), shrinking, coordinates)?;
    resample(g, x, Interpolation::Nearest(Rounding::Down), growing, coordinates)
}

fn interpolation(node: &Node) -> Result<Interpolation> {
    let roundings = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Down),
        ("ceil", Rounding::Up),
    ];
    let nearest = Interpolation::Nearest(node.choice("nearest_mode", &roundings)?);
    let cubic = Interpolation::Cubic {
        coefficient: Float(node.get_or("cubic_coeff_a", -0.75)?),
        exclude_outside: node.get_or("exclude_outside", false)?,
    };
    node.choice("mode", &[("nearest", nearest), ("linear", Interpolation::Linear), ("cubic", cubic)])
}

fn floats(node: &Node, index: usize) -> Vec<f32> {
    node.tensor(index).iter().flat_map(|tensor| tensor.view().to_f64()).map(|value| value as f32).collect()
}

fn scaled(lens: &[usize], scales: &[f32]) -> Result<Vec<Target>> {
    ensure!(scales.len() == lens.len(), "the scales {scales:?} do not fit {} axes", lens.len());
    ensure!(
        scales.iter().all(|scale| scale.is_finite() && *scale > 0.0),
        "the scales {scales:?} must be positive"
    );
    // The product is rounded to float32 first, so that 10 × 0.7 gives 7 as its author meant.
    let size = |len: usize, scale: f32| if scale == 1.0 { len } else { (len as f32 * scale) as usize };
    Ok(lens.iter().zip(scales).map(|(&len, &scale)| (size(len, scale), Some(Float(scale)))).collect())
}

fn sized(node: &Node, lens: &[usize], sizes: &[usize]) -> Result<Vec<Target>> {
    ensure!(sizes.len() == lens.len(), "the sizes {sizes:?} do not fit {} axes", lens.len());
    type Pick = fn(f64, f64) -> f64;
    let policies =
        [("stretch", None), ("not_larger", Some(f64::min as Pick)), ("not_smaller", Some(f64::max))];
    let ratios = sizes.iter().zip(lens).map(|(&size, &len)| size as f64 / len as f64);
    Ok(match node.choice("keep_aspect_ratio_policy", &policies)?.and_then(|pick| ratios.reduce(pick)) {
        None => sizes.iter().map(|&size| (size, None)).collect(),
        Some(scale) => lens
            .iter()
            .map(|&len| ((len as f64 * scale).round() as usize, Some(Float(scale as f32))))
            .collect(),
    })
}

fn resample(
    g: &mut Graph,
    x: Value,
    interpolation: Interpolation,
    targets: impl IntoIterator<Item = (usize, Target)>,
    coordinates: [Coordinates; 2],
) -> Result<Value> {
    let mut axes = vec![None; g.rank(x)];
    for (axis, (size, scale)) in targets {
        let is_unchanged = size == g.shape(x)[axis] && scale.is_none_or(|scale| scale.0 == 1.0);
        let coordinates = coordinates[usize::from(size == 1)];
        axes[axis] = (!is_unchanged).then_some(ResizeAxis { size, scale, coordinates });
    }
    match axes[..] {
        _ if axes.iter().all(Option::is_none) => Ok(x),
        [_, None, _, ..] => {
            axes[1..].rotate_left(1);
            g.channels_last(x, |g, x| g.apply(Op::Resize(interpolation, axes), &[x]))
        }
        _ => g.apply(Op::Resize(interpolation, axes), &[x]),
    }
}
