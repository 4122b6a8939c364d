//! Sequences and optionals.

use std::ops::Range;

use ingot_graph::{Datum, Error, Result, Sequence, ensure};
use ingot_tensor::{Bool, DType, Shape, Tensor, TensorType, allowance};

use super::node::{axis, sizes};
use super::{ANY, Call, Operator, host, op};

pub const OPERATORS: &[Operator] = &[
    host("ConcatFromSequence", 1, concat).with("axis new_axis"),
    op("Optional", 1, |_, node| node.input(0)).with("type").on_host_if(
        |_, node| Ok(node.optional(0).is_none()),
        |call| one(call.given(0).cloned().unwrap_or(Datum::Nothing)),
    ),
    op("OptionalGetElement", 1, |_, node| node.input(0)).or_on_host(get_element),
    op("OptionalHasElement", 1, |g, node| Ok(g.scalar(DType::Bool, node.optional(0).is_some().into())))
        .or_on_host(|call| one(Tensor::scalar(Bool::from(*call.datum(0)? != Datum::Nothing)))),
    host("SequenceAt", 2, at),
    host("SequenceConstruct", ANY, construct),
    host("SequenceEmpty", 0, |_| one(Sequence::default())).with("dtype"),
    host("SequenceErase", 2, erase),
    host("SequenceInsert", 3, insert),
    host("SequenceLength", 1, |call| one(Tensor::scalar(call.sequence(0)?.len() as i64))),
    host("SplitToSequence", 2, split).with("axis keepdims").refusing("strings"),
];

fn one(result: impl Into<Datum>) -> Result<Vec<Datum>> {
    Ok(vec![result.into()])
}

fn get_element(call: &Call) -> Result<Vec<Datum>> {
    ensure!(*call.datum(0)? != Datum::Nothing, "the optional is empty");
    one(call.datum(0)?.clone())
}

/// The place that input `index` names in the sequence, which has `spare` places past its end. By default, the last.
fn place(call: &Call, index: usize, spare: usize) -> Result<usize> {
    let length = call.sequence(0)?.len();
    let given = if call.given(index).is_some() { call.integer(index)? } else { (length + spare) as i64 - 1 };
    let place = usize::try_from(if given < 0 { given + length as i64 } else { given }).ok();
    let place = place.filter(|&place| place < length + spare);
    place.ok_or_else(|| Error::Invalid(format!("a sequence of {length} has no position {given}")))
}

fn at(call: &Call) -> Result<Vec<Datum>> {
    call.datum(1)?;
    Ok(call.sequence(0)?.get(place(call, 1, 0)?).cloned().into_iter().collect())
}

/// Input `index`, which must be a tensor with the element type of `peer`.
fn element(call: &Call, index: usize, peer: Option<&Datum>) -> Result<Datum> {
    let (element, dtype) = (call.datum(index)?, |datum: &Datum| datum.tensor().ok().map(Tensor::dtype));
    ensure!(element.shape().is_some(), "a sequence holds tensors, not {element}");
    if let Some(peer) = peer {
        ensure!(dtype(peer) == dtype(element), "a sequence cannot hold both {peer} and {element}");
    }
    Ok(element.clone())
}

fn construct(call: &Call) -> Result<Vec<Datum>> {
    one((0..call.arguments.len())
        .map(|index| element(call, index, call.given(0)))
        .collect::<Result<Sequence>>()?)
}

fn insert(call: &Call) -> Result<Vec<Datum>> {
    let (sequence, place) = (call.sequence(0)?, place(call, 2, 1)?);
    one(spliced(sequence, place..place, Some(element(call, 1, sequence.get(0))?)))
}

fn erase(call: &Call) -> Result<Vec<Datum>> {
    let place = place(call, 1, 0)?;
    one(spliced(call.sequence(0)?, place..place + 1, None))
}

/// `sequence` with `inserted` in place of `removed`, in time for what follows that.
fn spliced(sequence: &Sequence, removed: Range<usize>, inserted: Option<Datum>) -> Sequence {
    let mut result = sequence.clone();
    (removed.start..sequence.len()).for_each(|_| result.drop_last());
    let rest = (removed.end..sequence.len()).filter_map(|index| sequence.get(index).cloned());
    inserted.into_iter().chain(rest).for_each(|element| result.push(element));
    result
}

/// The bytes of `tensor` in runs that span `axis` and the axes after it.
fn runs(tensor: &Tensor, axis: usize) -> std::slice::ChunksExact<'_, u8> {
    let run = tensor.shape()[axis..].iter().product::<usize>() * tensor.dtype().size();
    tensor.bytes().chunks_exact(run.max(1))
}

fn concat(call: &Call) -> Result<Vec<Datum>> {
    let parts: Vec<_> = call.sequence(0)?.iter().map(Datum::tensor).collect::<Result<_>>()?;
    let first = parts.first().ok_or_else(|| Error::Invalid("the sequence is empty".into()))?;
    let is_new = call.get_or("new_axis", false)?;
    let axis = axis(call.require("axis")?, first.shape().len() + usize::from(is_new))?;
    let others = |part: &Tensor| {
        let sizes = part.shape().iter().enumerate().filter(|&(other, _)| is_new || other != axis);
        (part.dtype(), part.shape().len(), sizes.map(|(_, &size)| size).collect::<Shape>())
    };
    let (expected, mut length) = (others(first), 0usize);
    for part in &parts {
        ensure!(others(part) == expected, "cannot join {} and {} along axis {axis}", first.ty(), part.ty());
        length = length.saturating_add(if is_new { 1 } else { part.shape()[axis] });
    }
    let mut shape = expected.2.to_vec();
    shape.insert(axis, length);
    let mut joined = Tensor::zeros(TensorType::new(first.dtype(), shape))?;
    let (stride, mut start) = (runs(&joined, axis).next().map_or(0, <[u8]>::len), 0);
    for part in parts {
        for (row, run) in runs(part, axis).enumerate() {
            joined.bytes_mut()[row * stride + start..][..run.len()].copy_from_slice(run);
        }
        start += runs(part, axis).next().map_or(0, <[u8]>::len);
    }
    one(joined)
}

fn split(call: &Call) -> Result<Vec<Datum>> {
    /// An empty tensor can have a long axis at no cost, but its parts have one.
    const MAX_EMPTY_PARTS: usize = 1 << 20;

    let x = call.numbers(0)?;
    let axis = call.axis(0, x.shape().len())?;
    let size = x.shape()[axis];
    ensure!(size <= x.shape().elements().max(MAX_EMPTY_PARTS), "{} has too many parts", x.ty());
    let listed = call.optional_list(1, "")?.map(|listed| sizes(&listed, "the split")).transpose()?;
    let lengths: Vec<_> = match &listed {
        Some(listed) if !call.numbers(1)?.shape().is_empty() => listed.to_vec(),
        _ => {
            let each = listed.as_ref().map_or(1, |listed| listed[0]);
            ensure!(each > 0, "the split must be positive");
            (0..size).step_by(each).map(|start| each.min(size - start)).collect()
        }
    };
    let total = lengths.iter().try_fold(0usize, |total, &length| total.checked_add(length));
    ensure!(total == Some(size), "the split {lengths:?} does not add up to {size}");
    allowance::draw(lengths.len() * Sequence::ELEMENT_BYTES)?;
    let keeps_axis = listed.is_some() || call.get_or("keepdims", true)?;
    let (unit, mut start) = (x.shape()[axis + 1..].iter().product::<usize>() * x.dtype().size(), 0);
    let part = |length: usize| {
        let mut shape = x.shape().to_vec();
        shape.splice(axis..=axis, keeps_axis.then_some(length));
        let mut part = Tensor::zeros(TensorType::new(x.dtype(), shape))?;
        for (to, from) in part.bytes_mut().chunks_exact_mut((length * unit).max(1)).zip(runs(x, axis)) {
            to.copy_from_slice(&from[start * unit..][..length * unit]);
        }
        start += length;
        Ok(Datum::from(part))
    };
    one(lengths.into_iter().map(part).collect::<Result<Sequence>>()?)
}
