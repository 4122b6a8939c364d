//! What a host function reads: a node's attributes, and the values of its inputs while the model runs.

use std::ops::Deref;

use ingot_graph::{Datum, Result, Sequence, Strings};
use ingot_tensor::Tensor;

use super::node::missing;
use super::{Node, Operator};

/// An operator that runs outside the core, between two segments. It returns the node's outputs, in order.
pub type Host = fn(&Call) -> Result<Vec<Datum>>;

/// A node that is being run on the host.
///
/// As a [`Node`] it has its attributes, and every input that is a tensor of numbers counts as a deciding one.
pub struct Call<'a> {
    pub operator: &'a Operator,
    pub node: Node<'a>,
    pub arguments: &'a [Option<Datum>],
    /// How often this run has called the node before, as in a loop.
    pub repeat: u64,
}

impl<'a> Deref for Call<'a> {
    type Target = Node<'a>;

    fn deref(&self) -> &Node<'a> {
        &self.node
    }
}

impl<'a> Call<'a> {
    /// An input that may be left out.
    pub fn given(&self, index: usize) -> Option<&'a Datum> {
        self.arguments.get(index)?.as_ref()
    }

    /// An input of any kind.
    pub fn datum(&self, index: usize) -> Result<&'a Datum> {
        self.given(index).ok_or_else(|| missing(index))
    }

    /// An input that is a tensor of numbers.
    pub fn numbers(&self, index: usize) -> Result<&'a Tensor> {
        self.read(index, Datum::tensor)
    }

    pub fn strings(&self, index: usize) -> Result<&'a Strings> {
        self.read(index, Datum::strings)
    }

    pub fn sequence(&self, index: usize) -> Result<&'a Sequence> {
        self.read(index, Datum::sequence)
    }

    fn read<T>(&self, index: usize, kind: fn(&'a Datum) -> Result<&'a T>) -> Result<&'a T> {
        kind(self.datum(index)?).map_err(|error| error.within(format_args!("input {index}")))
    }
}
