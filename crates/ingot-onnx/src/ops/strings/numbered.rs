//! Strings as numbers, so that the operators that only move or compare elements need no second version.

use std::sync::Arc;

use ingot_graph::{Datum, Graph, Result, Strings};
use ingot_tensor::Tensor;

use crate::ops::{Call, Node};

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
pub fn moved(call: &Call) -> Result<Vec<Datum>> {
    moved_from(call, 0)
}

/// As [`moved`], for the elements of input `source`.
pub fn moved_from(call: &Call, source: usize) -> Result<Vec<Datum>> {
    let table = Numbered::new(call);
    interpret(call, &table)?.into_iter().map(|result| table.like(call.datum(source)?, result)).collect()
}

/// Runs an operator whose results are numbers, whatever its inputs are.
pub fn interpreted(call: &Call) -> Result<Vec<Datum>> {
    Ok(interpret(call, &Numbered::new(call))?.into_iter().map(Datum::from).collect())
}

/// Runs the operator's usual lowering on the reference, with numbers for strings.
fn interpret(call: &Call, table: &Numbered) -> Result<Vec<Tensor>> {
    let mut g = Graph::new();
    let (mut tensors, mut inputs) = (Vec::new(), Vec::new());
    for argument in call.arguments {
        let tensor = argument.as_ref().map(|datum| table.numbers(datum)).transpose()?;
        inputs.push(tensor.as_ref().map(|tensor| g.input(tensor.ty().clone())).transpose()?);
        tensors.extend(tensor);
    }
    let outputs = call.operator.lower(&mut g, Node { inputs: &inputs, ..call.node })?;
    g.set_outputs(outputs);
    ingot_reference::run(&g, &tensors.iter().map(|tensor| tensor.view()).collect::<Vec<_>>())
}
