//! Operators that read a shape, or give the same elements another.

use ingot_graph::{Axes, Error, Graph, Result, Value, ensure};
use ingot_tensor::{Shape, Tensor};

use super::node::{Ints, ascending, axes, sizes};
use super::strings::{interpreted, moved};
use super::{Compose, Node, Operator, op};

pub const OPERATORS: &[Operator] = &[
    op("Expand", 2, expand).decided_by(&[1]).or_on_host(moved),
    op("Flatten", 1, flatten).with("axis").or_on_host(moved),
    op("Identity", 1, |_, node| node.input(0)),
    op("Reshape", 2, reshape).with("allowzero shape").decided_by(&[1]).or_on_host(moved),
    op("Shape", 1, shape).with("end start").or_on_host(interpreted),
    op("Size", 1, |g, node| Ok(g.literal(Tensor::scalar(g.shape(node.input(0)?).elements() as i64))))
        .or_on_host(interpreted),
    op("Squeeze", 2, squeeze).with("axes").decided_by(&[1]).or_on_host(moved),
    op("Unsqueeze", 2, unsqueeze).with("axes").decided_by(&[1]).or_on_host(moved),
];

fn shape(g: &mut Graph, node: &Node) -> Result<Value> {
    let shape = g.shape(node.input(0)?);
    let rank = shape.len() as i64;
    let clamp = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let (start, end) = (clamp(node.get_or("start", 0)?), clamp(node.get_or("end", rank)?));
    let sizes: Ints = shape[start..end.max(start)].iter().map(|&size| size as i64).collect();
    Ok(g.literal(Tensor::vector(&sizes)))
}

fn reshape(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, wanted) = (node.input(0)?, node.list(1, "shape")?);
    let (from, zero_copies) = (g.shape(x), !node.get_or("allowzero", false)?);
    let mismatch = || Error::Invalid(format!("cannot reshape {from} to {:?}", &wanted[..]));
    let open = wanted.iter().position(|&size| size == -1);
    let size = |(axis, &size): (usize, &i64)| match size {
        0 if zero_copies => from.get(axis).copied(),
        _ if open == Some(axis) => Some(1),
        _ => usize::try_from(size).ok(),
    };
    let mut to: Shape = wanted.iter().enumerate().map(size).collect::<Option<_>>().ok_or_else(mismatch)?;
    if let Some(open) = open {
        let rest = to.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        let rest =
            rest.filter(|&rest| rest > 0 && from.elements().is_multiple_of(rest)).ok_or_else(mismatch)?;
        to[open] = from.elements() / rest;
    }
    g.reshape(x, to)
}

fn flatten(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let shape = g.shape(x);
    let at_end = node.get_or("axis", 1)? == shape.len() as i64;
    let (rows, columns) = shape.split_at(if at_end { shape.len() } else { node.axis(1, shape.len())? });
    g.reshape(x, [rows.iter().product(), columns.iter().product()])
}

fn squeeze(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let shape = g.shape(x);
    let axes: Axes = match node.optional_list(1, "axes")?.filter(|listed| !listed.is_empty()) {
        Some(listed) => axes(&listed, shape.len())?,
        None => (0..shape.len()).filter(|&axis| shape[axis] == 1).collect(),
    };
    ensure!(
        axes.iter().all(|&axis| shape[axis] == 1),
        "the axes {:?} of {shape} must have size 1",
        &axes[..]
    );
    g.squeeze(x, &axes)
}

fn unsqueeze(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, listed) = (node.input(0)?, node.list(1, "axes")?);
    let rank = g.rank(x) + listed.len();
    let mut added = ascending(axes(&listed, rank)?).into_iter().peekable();
    let mut kept = g.shape(x).iter().copied();
    let shape = (0..rank).filter_map(|axis| added.next_if_eq(&axis).map(|_| 1).or_else(|| kept.next()));
    g.reshape(x, shape.collect::<Shape>())
}

fn expand(g: &mut Graph, node: &Node) -> Result<Value> {
    let (x, wanted) = (node.input(0)?, sizes(&node.list(1, "shape")?, "the shape")?);
    let mismatch = || Error::Invalid(format!("cannot expand {} to {wanted}", g.shape(x)));
    let shape = g.shape(x).broadcast(&wanted).ok_or_else(mismatch)?;
    g.broadcast(x, &shape)
}
