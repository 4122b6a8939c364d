//! The operator table. Each family of operators has a file that holds its rows and their lowerings.

mod activation;
mod compose;
mod conv;
mod einsum;
mod generate;
mod index;
mod logic;
#[cfg(test)]
mod manual;
mod math;
mod matrix;
mod movement;
mod node;
mod norm;
mod pool;
mod reduce;
mod resize;
mod shape;
mod window;

use std::sync::LazyLock;

pub use compose::Compose;
use ingot_graph::{Error, Graph, Result, Value};
use ingot_tensor::DType;
pub use node::Node;
use rustc_hash::FxHashMap;
use smallvec::{SmallVec, smallvec};

/// The last opset whose definitions the table has been checked against.
pub const NEWEST_OPSET: i64 = 29;

/// As many inputs as the node likes.
const ANY: usize = usize::MAX;

const FAMILIES: &[(&str, &[Operator])] = &[
    ("Arithmetic", math::OPERATORS),
    ("Logic and comparison", logic::OPERATORS),
    ("Activations", activation::OPERATORS),
    ("Reductions", reduce::OPERATORS),
    ("Matrix products", matrix::OPERATORS),
    ("Convolution", conv::OPERATORS),
    ("Pooling", pool::OPERATORS),
    ("Resizing", resize::OPERATORS),
    ("Normalisation", norm::OPERATORS),
    ("Shapes", shape::OPERATORS),
    ("Data movement", movement::OPERATORS),
    ("Indexing", index::OPERATORS),
    ("Generated tensors", generate::OPERATORS),
    ("Control flow", &[row("If", 1, Lowering::If).with("else_branch then_branch").decided_by(&[0])]),
];

/// A row of the table: an operator of the default domain.
pub struct Operator {
    pub name: &'static str,
    /// The most inputs that it takes.
    pub inputs: usize,
    pub lowering: Lowering,
    /// The attributes that the lowering accounts for, between spaces. A node with any other is refused.
    attributes: &'static str,
    /// The inputs whose values the lowering needs. Where one is not constant, a segment ends.
    pub deciding: &'static [usize],
    /// The first opset that the lowering is right for.
    pub since: i64,
    widened: bool,
    /// What is refused, for the manual.
    #[cfg_attr(not(test), expect(dead_code))]
    refused: &'static str,
}

/// How an operator becomes core nodes.
#[derive(Clone, Copy)]
pub enum Lowering {
    One(fn(&mut Graph, &Node) -> Result<Value>),
    Many(fn(&mut Graph, &Node) -> Result<Vec<Value>>),
    /// It is resolved when the model loads.
    Constant,
    /// It is laid out as jumps when the model loads.
    If,
}

const fn row(name: &'static str, inputs: usize, lowering: Lowering) -> Operator {
    Operator { name, inputs, lowering, attributes: "", deciding: &[], since: 1, widened: false, refused: "" }
}

/// A row for an operator with one output.
const fn op(name: &'static str, inputs: usize, lower: fn(&mut Graph, &Node) -> Result<Value>) -> Operator {
    row(name, inputs, Lowering::One(lower))
}

impl Operator {
    const fn with(self, attributes: &'static str) -> Self {
        Self { attributes, ..self }
    }

    const fn decided_by(self, deciding: &'static [usize]) -> Self {
        Self { deciding, ..self }
    }

    const fn since(self, since: i64) -> Self {
        Self { since, ..self }
    }

    /// The lowering sees 16-bit floats as float32, so that only its first result is rounded, and only once.
    const fn widened(self) -> Self {
        Self { widened: true, ..self }
    }

    const fn refusing(self, refused: &'static str) -> Self {
        Self { refused, ..self }
    }

    pub fn all() -> impl Iterator<Item = &'static Self> {
        FAMILIES.iter().flat_map(|(_, rows)| *rows)
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        static TABLE: LazyLock<FxHashMap<&str, &Operator>> =
            LazyLock::new(|| Operator::all().map(|row| (row.name, row)).collect());
        TABLE.get(name).copied()
    }

    pub fn attributes(&self) -> impl Iterator<Item = &'static str> {
        self.attributes.split_ascii_whitespace()
    }

    pub fn lower(&self, g: &mut Graph, node: Node) -> Result<SmallVec<[Value; 2]>> {
        let is_narrow = |dtype| matches!(dtype, DType::F16 | DType::BF16);
        let first = node.optional(0).map(|x| g.dtype(x));
        let Some(narrow) = first.filter(|&dtype| self.widened && is_narrow(dtype)) else {
            return match self.lowering {
                Lowering::One(lower) => Ok(smallvec![lower(g, &node)?]),
                Lowering::Many(lower) => Ok(lower(g, &node)?.into()),
                Lowering::Constant | Lowering::If => Err(Error::Internal("it was not resolved".into())),
            };
        };
        let mut inputs = node.inputs.to_vec();
        for x in inputs.iter_mut().flatten() {
            if is_narrow(g.dtype(*x)) {
                *x = g.cast(*x, DType::F32)?;
            }
        }
        let mut results = self.lower(g, Node { inputs: &inputs, ..node })?;
        results[0] = g.cast(results[0], narrow)?;
        Ok(results)
    }
}

/// The error for a part of an operator that Ingot lacks.
fn unsupported<T>(what: impl std::fmt::Display) -> Result<T> {
    Err(Error::Unsupported(format!("{what} is not supported")))
}
