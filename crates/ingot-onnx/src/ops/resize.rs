//! Resampling.

use ingot_graph::{
    Axes, Coordinates, Float, Graph, Interpolation, Op, ResizeAxis, Result, Rounding, Value, ensure,
};
use ingot_tensor::Shape;

use super::node::{axes, sizes};
use super::{Compose, Node, Operator, op, unsupported};

pub const OPERATORS: &[Operator] = &[
    // `extrapolation_value` and the input `roi` concern only `tf_crop_and_resize`.
    op("Resize", 4, resize)
        .with(
            "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
             keep_aspect_ratio_policy mode nearest_mode",
        )
        .decided_by(&[1, 2, 3])
        .refusing("`tf_crop_and_resize`; `antialias` when shrinking"),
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
    let (scales, wanted) = (scales(node, 2), node.optional_list(3, "sizes")?.unwrap_or_default());
    ensure!(scales.is_empty() != wanted.is_empty(), "exactly one of scales and sizes must be given");
    let targets = if wanted.is_empty() {
        scaled(&lens, &scales)?
    } else {
        sized(node, &lens, &sizes(&wanted, "sizes")?)?
    };

    let interpolation = interpolation(node)?;
    let shrinks = targets.iter().zip(lens.iter()).any(|(target, len)| target.0 < *len);
    if node.get_or("antialias", false)? && shrinks && !matches!(interpolation, Interpolation::Nearest(_)) {
        return unsupported("antialias");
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
    resample(g, x, interpolation, axes.into_iter().zip(targets), coordinates)
}

/// `Upsample`, and `Resize` in opset 10.
fn upsample(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let scales = node.get::<&[f32]>("scales")?.map_or_else(|| scales(node, 1), Vec::from);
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

fn scales(node: &Node, index: usize) -> Vec<f32> {
    node.tensor(index).iter().flat_map(|tensor| tensor.view().to_f64()).map(|scale| scale as f32).collect()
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
