//! Shortening chains of transposes and reshapes.

use std::cmp::Reverse;

use ingot_graph::rewrite::Rewriter;
use ingot_graph::{Axes, Op, SliceAxis, Value, inverse};
use ingot_tensor::{Layout, Shape};
use smallvec::SmallVec;

use crate::pattern::Pattern;

/// `transpose(transpose(x))` is one transpose, or none.
pub fn merge_transposes(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let (inner, second) = graph.as_transpose(value)?;
    let (x, first) = graph.as_transpose(inner)?;
    let order = second.iter().map(|&axis| first[axis]).collect();
    graph.apply(Op::Transpose(order), &[x])
}

/// `reshape(reshape(x))` is one reshape, or none.
pub fn merge_reshapes(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let x = graph.as_reshape(graph.as_reshape(value)?)?;
    graph.apply(graph[value].op.clone(), &[x])
}

/// `reshape(transpose(x))` is `transpose(reshape(x))`, unless it joins axes that lie apart in `x`.
///
/// Reshapes thus gather at the start of a chain and transposes at its end, where each kind merges.
pub fn reshape_before_transpose(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let (x, order) = graph.as_transpose(graph.as_reshape(value)?)?;
    let shape = graph.shape(value);
    if shape.contains(&0) {
        return None;
    }
    let view = Layout::dense(graph.shape(x)).permute(order).reshape(shape)?;
    let (units, mut others): (Axes, Axes) = (0..shape.len()).partition(|&axis| shape[axis] == 1);
    others.sort_by_key(|&axis| Reverse(view.strides[axis]));

    // Axes of size 1 can go anywhere. Where `x` first had them, the reshape may come to nothing.
    let original = graph.shape(graph.as_reshape(x).unwrap_or(x));
    let same_axes = original.iter().filter(|&&size| size != 1).eq(others.iter().map(|&axis| &shape[axis]));
    let template = if same_axes && original.len() == shape.len() { original } else { shape };
    let (mut units, mut others) = (units.into_iter(), others.into_iter());
    let stored: Axes = template
        .iter()
        .map(|&size| if size == 1 { units.next() } else { others.next() })
        .collect::<Option<_>>()?;

    let stored_shape = stored.iter().map(|&axis| shape[axis]).collect();
    let reshaped = graph.apply(Op::Reshape(stored_shape), &[x])?;
    graph.apply(Op::Transpose(inverse(&stored)), &[reshaped])
}

/// `transpose(reshape(transpose(x)))` is `reshape(transpose(x))` if the reshape only joins axes, as it does in a
/// channel or pixel shuffle.
pub fn merge_shuffle(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let (joined, order) = graph.as_transpose(value)?;
    let split = graph.as_reshape(joined)?;
    graph.as_transpose(split)?;
    let parts = graph.shape(split);
    let mut groups = SmallVec::<[_; 6]>::new();
    let mut next = 0;
    for &size in graph.shape(joined).iter() {
        let (start, mut product) = (next, 1);
        while product < size {
            product *= parts.get(next)?;
            next += 1;
        }
        groups.push((product == size).then_some(start..next)?);
    }
    let order = order.iter().flat_map(|&axis| groups[axis].clone()).chain(next..parts.len()).collect();
    let transposed = graph.apply(Op::Transpose(order), &[split])?;
    graph.apply(Op::Reshape(graph.shape(value).clone()), &[transposed])
}

/// A transpose that only moves axes of size 1 is a reshape.
pub fn transpose_to_reshape(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let (x, order) = graph.as_transpose(value)?;
    if !significant(order, graph.shape(value)).is_sorted() {
        return None;
    }
    graph.apply(Op::Reshape(graph.shape(value).clone()), &[graph.as_reshape(x).unwrap_or(x)])
}

/// Gathering one known index, as `x[i]` is exported, is a slice, which copies nothing.
pub fn gather_to_slice(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let (&Op::Gather(axis), &[x, indices]) = (&graph[value].op, &graph[value].operands[..]) else {
        return None;
    };
    // A slice of a table would be derived from all of it.
    if graph.as_constant(x).is_some() || graph.shape(indices).elements() != 1 {
        return None;
    }
    let (index, size) = (graph.as_scalar(indices)?, graph.shape(x)[axis] as f64);
    let start = (-size..size).contains(&index).then(|| index.rem_euclid(size) as usize)?;
    let mut parts: SmallVec<_> = graph.shape(x).iter().map(|&size| SliceAxis::from(0..size)).collect();
    parts[axis] = (start..start + 1).into();
    let slice = graph.apply(Op::Slice(parts), &[x])?;
    graph.apply(Op::Reshape(graph.shape(value).clone()), &[slice])
}

/// The part of a transpose's order that moves data: that of the result's axes whose size is not 1.
pub fn significant<'a>(order: &'a [usize], result: &'a Shape) -> impl Iterator<Item = usize> + 'a {
    order.iter().zip(result.iter()).filter(|&(_, &size)| size != 1).map(|(&axis, _)| axis)
}
