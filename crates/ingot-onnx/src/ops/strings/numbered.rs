//! Strings as numbers, so that the operators that only move or compare elements need no second version.

use std::sync::Arc;

use ingot_graph::{Datum, Error, Graph, Result, Strings};
use ingot_tensor::Tensor;

use crate::ops::{Call, Node, Operator};

/// The distinct strings of a call's inputs, in order. Number 0 is the empty string, which is what padding adds.
///
/// The numbers are uint64, so that strings are refused as indices and beside int64 data.
pub struct Numbered<'a>(Vec<&'a str>);

impl<'a> Numbered<'a> {
    pub fn new(call: &Call<'a>) -> Self {
        let strings = call.arguments.iter().flatten().filter_map(|datum| datum.strings().ok());
        let mut table: Vec<_> = strings.flat_map(Strings::values).map(String::as_str).chain([""]).collect();
        table.sort_unstable();
        table.dedup();
        Self(table)
    }

    /// An input as a tensor of numbers.
    pub fn numbers(&self, input: &Datum) -> Result<Arc<Tensor>> {
        if let Datum::Tensor(tensor) = input {
            return Ok(tensor.clone());
        }
        let strings = input.strings()?;
        let number = |text: &String| self.0.partition_point(|other| *other < text.as_str()) as u64;
        let numbers: Vec<_> = strings.values().iter().map(number).collect();
        Ok(Tensor::new(strings.shape().clone(), &numbers)?.into())
    }

    /// A result in the kind of the input that its elements came from.
    pub fn like(&self, source: &Datum, result: Tensor) -> Result<Datum> {
        if source.strings().is_err() {
            return Ok(result.into());
        }
        let texts =
            result.as_slice::<u64>()?.iter().filter_map(|&number| self.0.get(number as usize).copied());
        Ok(Strings::collect(result.shape().clone(), texts)?.into())
    }
}

/// Runs an operator that only moves the elements of its first input, and of others like it.
pub fn moved(call: &Call, name: &str) -> Result<Vec<Datum>> {
    lowered(call, name, Some(0))
}

/// Runs an operator's usual lowering on numbered strings. Its results come from the input `source`, if any.
pub fn lowered(call: &Call, name: &str, source: Option<usize>) -> Result<Vec<Datum>> {
    let (table, mut g) = (Numbered::new(call), Graph::new());
    let (mut tensors, mut inputs) = (Vec::new(), Vec::new());
    for argument in call.arguments {
        let tensor = argument.as_ref().map(|datum| table.numbers(datum)).transpose()?;
        inputs.push(tensor.as_ref().map(|tensor| g.input(tensor.ty().clone())).transpose()?);
        tensors.extend(tensor);
    }
    let operator = Operator::named(name).ok_or_else(|| Error::Internal(format!("{name} has no row")))?;
    let outputs = operator.lower(&mut g, Node { inputs: &inputs, ..call.node })?;
    g.set_outputs(outputs);
    let results = ingot_reference::run(&g, &tensors.iter().map(|tensor| tensor.view()).collect::<Vec<_>>())?;
    let restore = |result: Tensor| match source {
        Some(source) => table.like(call.datum(source)?, result),
        None => Ok(result.into()),
    };
    results.into_iter().map(restore).collect()
}
