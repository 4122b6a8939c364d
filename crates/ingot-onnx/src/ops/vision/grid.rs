//! Sampling grids, whose coordinates run from −1 to 1 and name the last axis first.

use ingot_graph::{BinaryOp, Graph, Result, Value, ensure};
use ingot_tensor::{DType, Shape};

use super::sample::{Outside, sample};
use crate::ops::node::sizes;
use crate::ops::resize::Kernel;
use crate::ops::{Compose, Node};

pub fn affine_grid(g: &mut Graph, node: &Node) -> Result<Value> {
    let (theta, image) = (node.input(0)?, sizes(&node.list(1, "size")?, "the size")?);
    let axes = image.len().saturating_sub(2);
    let fits = axes > 0 && g.shape(theta)[..] == [image[0], axes, axes + 1];
    ensure!(fits, "theta {} does not fit images of {image}", g.shape(theta));
    let shape = Shape::from([&image[..1], &image[2..], &[axes]].concat());
    let wide = g.as_float(theta)?;
    let column = |g: &mut Graph, index| {
        let column = g.narrow(wide, 2, index..index + 1)?;
        g.reshape(column, [&image[..1], &vec![1; axes], &[axes]].concat())
    };
    let mut grid = column(g, axes)?;
    for axis in 1..=axes {
        let last = shape[axis] as f64 - 1.0;
        // The distance from the middle to the coordinate 1, in half pixels.
        let (middle, reach) = match node.get_or("align_corners", false)? {
            true => (last.max(1.0), last.max(1.0)),
            false => (last, last + 1.0),
        };
        let pixels = g.positions(&shape, axis)?;
        let pixels = g.cast(pixels, DType::F64)?;
        let centred = g.scale_and_shift(pixels, 2.0, -middle)?;
        let coordinates = g.with_scalar(BinaryOp::Div, centred, reach)?;
        let (coordinates, factors) = (g.cast(coordinates, g.dtype(wide))?, column(g, axes - axis)?);
        let term = g.mul(coordinates, factors)?;
        grid = g.add(grid, term)?;
    }
    g.cast(grid, g.dtype(theta))
}

pub fn grid_sample(g: &mut Graph, node: &Node) -> Result<Value> {
    let (linear, cubic) = (Some(Kernel::Linear), Some(Kernel::Cubic(-0.75)));
    let modes =
        [("linear", linear), ("bilinear", linear), ("cubic", cubic), ("bicubic", cubic), ("nearest", None)];
    let (kernel, about_centres) = (node.choice("mode", &modes)?, node.get_or("align_corners", false)?);
    let paddings = [
        ("zeros", Outside::Zeros),
        ("border", Outside::Border),
        ("reflection", Outside::Reflection { about_centres }),
    ];
    g.channels_last(node.input(0)?, |g, x| {
        let (shape, grid) = (g.shape(x).clone(), g.as_float(node.input(1)?)?);
        let (axes, points) = (shape.len() - 2, g.shape(grid).clone());
        let fits = points.len() == shape.len() && points[0] == shape[0] && points[axes + 1] == axes;
        ensure!(fits, "the grid {points} does not fit {} images with {axes} axes", shape[0]);
        let position = |axis: usize| {
            let coordinate = g.narrow(grid, axes + 1, axes - axis..axes - axis + 1)?;
            let coordinate = g.squeeze(coordinate, &[axes + 1])?;
            let (from_start, size) = (g.with_scalar(BinaryOp::Add, coordinate, 1)?, shape[axis] as f64);
            let (span, start) = if about_centres { (size - 1.0, 0.0) } else { (size, -0.5) };
            g.scale_and_shift(from_start, span / 2.0, start)
        };
        let positions: Vec<_> = (1..=axes).map(position).collect::<Result<_>>()?;
        let image = if kernel.is_some() { g.as_float(x)? } else { x };
        let y = sample(g, image, &positions, kernel, node.choice("padding_mode", &paddings)?)?;
        g.cast(y, g.dtype(x))
    })
}
