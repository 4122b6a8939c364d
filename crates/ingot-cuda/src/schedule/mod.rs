//! Picks a kernel for each node that computes.

mod attention;
mod fusion;
mod halves;
mod lanes;
mod library;
mod products;
mod sampling;
mod tiles;

use std::ops::{Deref, DerefMut};

use ingot_graph::{Constant, Error, Graph, Op, Result, Value};
use ingot_program::{Command, Operand, Precision, Program, Schedule, Target};
use ingot_tensor::DType;
use rustc_hash::FxHashMap;

pub use tiles::Sizes;
#[cfg(test)]
pub(crate) use tiles::catalogue;

use crate::constants::Derivation;
use crate::kernels::tail::is_computable;
use crate::kernels::{Kernel, Launch, Work, map};
use crate::{Chip, Tile};

/// Kernels index with 32 bits, and may look a tile past the end.
const MAX_ELEMENTS: usize = (1 << 31) - (1 << 20);

/// Choices that the scheduler otherwise makes from shapes. They are for tests and for tuning.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overrides {
    /// The tile of every generated product.
    pub tile: Option<Tile>,
    /// Whether cuBLASLt and cuDNN take all the products that they can, or none.
    pub libraries: Option<bool>,
}

/// A program, and the constants that it reads.
pub(crate) type Scheduled = (Program<Kernel>, Vec<Derivation>);

pub(crate) fn schedule(
    graph: &Graph,
    chip: &Chip,
    precision: Precision,
    overrides: Overrides,
) -> Result<Scheduled> {
    let expanded = attention::expand_unsupported(graph, precision)?;
    let graph = expanded.as_ref().unwrap_or(graph);
    let uses = graph.use_counts();
    let too_large = |&(value, node): &(Value, &ingot_graph::Node)| {
        uses[value.index()] > 0 && node.ty.shape.elements() > MAX_ELEMENTS
    };
    if let Some((_, node)) = graph.nodes().find(too_large) {
        return Err(Error::Unsupported(format!(
            "a tensor of {} has more than the {MAX_ELEMENTS} elements that a GPU's kernels index; use a smaller \
             batch or the CPU",
            node.ty
        )));
    }
    let (halved, element) = match precision {
        Precision::Bits32 => (Vec::new(), DType::F32),
        Precision::Bits16 => (halves::choose(graph), DType::F16),
    };
    let siblings = products::siblings(graph, &uses);
    let mut scheduler =
        Scheduler { schedule: Schedule::new(graph, halved), chip, precision, element, overrides, siblings };
    while let Some(value) = scheduler.next_node() {
        if !scheduler.node(value)? {
            scheduler.leave_to_host(value);
        }
    }
    scheduler.schedule.finish()
}

struct Scheduler<'g> {
    schedule: Schedule<'g, Kernel>,
    chip: &'g Chip,
    precision: Precision,
    /// The type that products multiply.
    element: DType,
    overrides: Overrides,
    /// The matrix products with constant weights that each value is the left side of.
    siblings: FxHashMap<Value, Vec<Value>>,
}

impl<'g> Deref for Scheduler<'g> {
    type Target = Schedule<'g, Kernel>;

    fn deref(&self) -> &Self::Target {
        &self.schedule
    }
}

impl DerefMut for Scheduler<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.schedule
    }
}

impl Scheduler<'_> {
    /// Schedules a node on the GPU, if there is a kernel for it.
    fn node(&mut self, value: Value) -> Result<bool> {
        let (graph, node) = (self.graph, &self.graph[value]);
        if node.operands.iter().any(|&operand| graph.shape(operand).contains(&0)) {
            return Ok(false);
        }
        let dtype = node.operands.first().map_or(node.ty.dtype, |&first| graph.dtype(first));
        Ok(match &node.op {
            Op::Iota(_) => {
                let view = self.plain(Constant::derived(node.op.clone(), Vec::new())?);
                self.define(value, view);
                true
            }
            op if op.is_elementwise() => self.elementwise(value),
            Op::BitCast(to) => self.bit_cast(value, *to),
            Op::Gather(axis) => self.gather(value, *axis),
            Op::GatherElements(axis) => self.gather_elements(value, *axis),
            _ if !is_computable(dtype) => false,
            Op::Reduce(op, axes) => self.reduce(value, *op, axes),
            Op::ArgReduce(extreme, axis) => self.arg_reduce(value, *extreme, *axis),
            Op::CumSum(axis) => self.cumulative_sum(value, *axis),
            _ if dtype != DType::F32 => false,
            Op::MatMul => self.matmul(value)?,
            Op::Conv { window, groups } => self.conv(value, window, *groups)?,
            Op::ConvTranspose { window, groups, .. } => self.conv_transpose(value, window, *groups)?,
            Op::Attention { scale, zero_nan_weights } => self.attention(value, scale.0, *zero_nan_weights),
            Op::Pool(op, window) => self.pool(value, *op, window)?,
            Op::Resize(interpolation, axes) => self.resize(value, *interpolation, axes)?,
            Op::Softmax(axis) => self.softmax(value, *axis),
            Op::Normalize { axes, epsilon, centre } => self.normalize(value, axes, epsilon.0, *centre),
            _ => false,
        })
    }

    fn leave_to_host(&mut self, value: Value) {
        let (graph, node) = (self.graph, &self.graph[value]);
        let in_own_type = |&operand: &Value| match (self.view(operand), graph.dtype(operand)) {
            (view, dtype) if view.dtype == dtype => self.dense(view),
            (view, dtype) => self.dense_copy(view, dtype),
        };
        let reads = node.operands.iter().map(in_own_type).collect();
        let result = self.scratch(&node.ty);
        self.push(Kernel::Host(node.op.clone()), reads, result.clone()).multiply_adds =
            graph.multiply_adds(value);
        self.define(value, result);
    }

    fn emit(&mut self, launch: Launch, work: Work) -> &mut Command<Kernel> {
        self.push(Kernel::Generated(launch), work.reads, work.write)
    }
}

impl Target for Kernel {
    type Derivation = Derivation;

    fn copy(from: &mut Operand, to: &mut Operand) -> Self {
        Self::Generated(map::elementwise(&Work::new(vec![from.clone()], to.clone())))
    }
}
