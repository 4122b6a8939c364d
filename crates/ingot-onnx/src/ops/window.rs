//! The attributes that say how a kernel slides, shared by convolution and pooling.

use ingot_graph::{Error, Graph, Result, Value, Window, WindowAxis, ensure};
use ingot_tensor::Shape;

use super::{Compose, Node};

/// How padding is chosen.
#[derive(Clone, Copy, PartialEq)]
pub enum AutoPad {
    Explicit,
    Valid,
    SameUpper,
    SameLower,
}

impl AutoPad {
    pub fn of(node: &Node) -> Result<Self> {
        let options = [
            ("NOTSET", Self::Explicit),
            ("", Self::Explicit),
            ("VALID", Self::Valid),
            ("SAME_UPPER", Self::SameUpper),
            ("SAME_LOWER", Self::SameLower),
        ];
        node.choice("auto_pad", &options)
    }

    pub fn is_same(self) -> bool {
        matches!(self, Self::SameUpper | Self::SameLower)
    }

    /// Shares padding between the ends of an axis. An odd position goes last for `SAME_UPPER`, else first.
    pub fn split(self, total: usize) -> [usize; 2] {
        let (less, more) = (total / 2, total.div_ceil(2));
        if self == Self::SameUpper { [less, more] } else { [more, less] }
    }
}

/// An attribute that lists `len` values, each at least `least`, which is also their default.
pub fn per_axis(node: &Node, name: &str, len: usize, least: usize) -> Result<Shape> {
    let values = node.get_or::<&[i64]>(name, &[])?;
    if values.is_empty() {
        return Ok(vec![least; len].into());
    }
    ensure!(values.len() == len, "{name} must have {len} values for this input, not {values:?}");
    let range = least as i64..=WindowAxis::LIMIT as i64;
    ensure!(values.iter().all(|value| range.contains(value)), "{name} {values:?} must lie in {range:?}");
    Ok(values.iter().map(|&value| value as usize).collect())
}

/// The window as the attributes spell it out, before any automatic padding.
pub fn declared(node: &Node, kernel: &[usize]) -> Result<Window> {
    let rank = kernel.len();
    let is_valid = kernel.iter().all(|size| (1..=WindowAxis::LIMIT).contains(size));
    ensure!(is_valid, "a kernel cannot have the shape {kernel:?}");
    let (strides, dilations) = (per_axis(node, "strides", rank, 1)?, per_axis(node, "dilations", rank, 1)?);
    let pads = per_axis(node, "pads", 2 * rank, 0)?;
    let is_ambiguous = AutoPad::of(node)? == AutoPad::Valid && pads.iter().any(|&pad| pad > 0);
    ensure!(!is_ambiguous, "pads {pads} contradict auto_pad \"VALID\"");
    let axis = |i: usize| WindowAxis {
        kernel: kernel[i],
        stride: strides[i],
        dilation: dilations[i],
        pad: [pads[i], pads[rank + i]],
    };
    Ok((0..rank).map(axis).collect())
}

/// The window of a convolution or pool over spatial axes of these sizes.
pub fn sliding(node: &Node, kernel: &[usize], sizes: &[usize]) -> Result<Window> {
    let (mut window, auto_pad) = (declared(node, kernel)?, AutoPad::of(node)?);
    if auto_pad.is_same() {
        for (axis, &size) in window.iter_mut().zip(sizes) {
            axis.pad = auto_pad.split(reach(*axis, size.div_ceil(axis.stride)).saturating_sub(size));
        }
    }
    Ok(window)
}

/// The positions from the first tap of the first of `count` windows to the last tap of the last.
pub fn reach(axis: WindowAxis, count: usize) -> usize {
    count.saturating_sub(1).saturating_mul(axis.stride).saturating_add(axis.span())
}

/// What the padding leaves of `full` positions, in an operator that runs a window backwards.
pub fn transposed_size(full: usize, axis: WindowAxis) -> Result<usize> {
    let cut = axis.pad[0] + axis.pad[1];
    ensure!(cut <= full, "the pads {:?} remove more than the {full} positions there are", axis.pad);
    Ok(full - cut)
}

/// How many windows fit along each axis.
pub fn counts(window: &[WindowAxis], sizes: &[usize]) -> Result<Shape> {
    let counts = window.iter().zip(sizes).map(|(axis, &size)| axis.count(size)).collect::<Option<_>>();
    counts.ok_or_else(|| Error::Invalid(format!("the kernel does not fit in an image of {sizes:?}")))
}

/// For each spatial axis, the int64 position under every tap of every window, as `[taps, windows]`. Both are in
/// row-major order. Padding lies below 0 and past the end.
pub fn tap_positions(g: &mut Graph, window: &[WindowAxis], counts: &[usize]) -> Result<Vec<Value>> {
    let rank = window.len();
    let shape: Shape = window.iter().map(|axis| axis.kernel).chain(counts.iter().copied()).collect();
    let along = |(i, axis): (usize, &WindowAxis)| {
        let (tap, index) = (g.positions(&shape, i)?, g.positions(&shape, rank + i)?);
        let offset = g.scale_and_shift(tap, axis.dilation as f64, -(axis.pad[0] as f64))?;
        let start = g.scale(index, axis.stride as f64)?;
        let position = g.add(start, offset)?;
        let position = g.broadcast(position, &shape)?;
        g.reshape(position, [shape[..rank].iter().product(), counts.iter().product()])
    };
    window.iter().enumerate().map(along).collect()
}

/// The spatial sizes of a channels-last image.
pub fn spatial(shape: &Shape) -> Shape {
    shape[1..shape.len() - 1].into()
}
