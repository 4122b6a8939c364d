//! Turns a graph into commands.
//!
//! Each value becomes a strided view of a buffer. Transposes, slices, broadcasts and most reshapes only change
//! the view; a copy is made where a kernel needs an order that the view does not have.

mod fusion;
mod movement;
mod products;
mod reductions;
mod sampling;

use ingot_graph::{Constant, Graph, Key, Op, Origin, Result, Value};
use ingot_program::{Command, Operand, ProgramBuilder, Region};
use ingot_tensor::{DType, TensorType};
use rustc_hash::FxHashMap;

use crate::Cpu;
use crate::call::{Commands, Kernel};
use crate::derive::Derivation;
use crate::kernels::fallback::Fallback;

/// The program for a graph, and the constants that it reads.
pub(crate) fn schedule(graph: &Graph, cpu: Cpu) -> Result<(Commands, Vec<Derivation>)> {
    let uses = graph.use_counts();
    let mut scheduler = Scheduler {
        graph,
        cpu,
        builder: ProgramBuilder::default(),
        derivations: Vec::new(),
        constants: FxHashMap::default(),
        copies: FxHashMap::default(),
        views: vec![None; uses.len()],
        pending: uses.iter().map(|&uses| uses > 0).collect(),
        sole_users: fusion::sole_users(graph, &uses),
        joins: movement::Joins::new(graph, &uses),
        origin: Origin::default(),
    };
    for (index, &input) in graph.inputs().iter().enumerate() {
        let buffer = scheduler.builder.buffer(Region::Input(index), graph.ty(input));
        scheduler.define(input, buffer);
    }
    for (value, node) in graph.nodes() {
        if scheduler.pending[value.index()] {
            scheduler.origin = node.origin.clone();
            scheduler.node(value)?;
        }
    }
    for (index, &output) in graph.outputs().iter().enumerate() {
        scheduler.origin = graph[output].origin.clone();
        let view = scheduler.view(output);
        if view.layout.shape.contains(&0) || !scheduler.builder.make_output(&view, index) {
            let buffer = scheduler.builder.buffer(Region::Output(index), graph.ty(output));
            scheduler.copy(view, buffer);
        }
    }
    Ok((scheduler.builder.finish()?, scheduler.derivations))
}

struct Scheduler<'g> {
    graph: &'g Graph,
    cpu: Cpu,
    builder: ProgramBuilder<Box<dyn Kernel>>,
    derivations: Vec<Derivation>,
    /// The buffer of each derivation, by its key.
    constants: FxHashMap<Key, Operand>,
    /// The dense copies that have been made of views.
    copies: FxHashMap<Operand, Operand>,
    /// Where each value lies, once it is computed.
    views: Vec<Option<Operand>>,
    /// Whether a node is needed and no command has taken it yet.
    pending: Vec<bool>,
    sole_users: Vec<Option<Value>>,
    joins: movement::Joins,
    /// The origin of the commands that are being made.
    origin: Origin,
}

impl Scheduler<'_> {
    fn node(&mut self, value: Value) -> Result<()> {
        let (graph, node) = (self.graph, &self.graph[value]);
        let is_empty = |value: &Value| graph.shape(*value).contains(&0);
        if is_empty(&value) {
            let nothing = self.scratch(&node.ty);
            self.define(value, nothing);
            return Ok(());
        }
        // Arithmetic kernels take float32, and at least one element of every operand.
        let computable = node.ty.dtype == DType::F32 && !node.operands.iter().any(is_empty);
        let taken = match &node.op {
            Op::Constant(_) => true,
            Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Broadcast(_) => self.rearrange(value),
            Op::Concat(axis) => self.concat(value, *axis),
            Op::Pad(mode, pads) => self.pad(value, *mode, pads),
            op if op.is_elementwise() => computable && self.elementwise(value) || self.scalar(value),
            _ if !computable => false,
            Op::MatMul => self.matmul(value),
            Op::Conv { window, groups } => self.conv(value, window, *groups)?,
            Op::ConvTranspose { window, groups, .. } => self.conv_transpose(value, window, *groups)?,
            Op::Attention { scale, zero_nan_weights } => self.attention(value, scale.0, *zero_nan_weights),
            Op::Pool(op, window) => self.pool(value, *op, window),
            Op::Resize(interpolation, axes) => self.resize(value, *interpolation, axes),
            Op::Reduce(op, axes) => self.reduce(value, *op, axes),
            Op::Softmax(axis) => self.softmax(value, *axis),
            Op::Normalize { axes, epsilon, centre } => self.normalize(value, axes, epsilon.0, *centre),
            _ => false,
        };
        if !taken {
            let views: Vec<_> = node.operands.iter().map(|&operand| self.view(operand)).collect();
            let reads = views.into_iter().map(|view| self.dense(view)).collect();
            let result = self.scratch(&node.ty);
            self.emit(Fallback(node.op.clone()), reads, result.clone()).multiply_adds =
                graph.multiply_adds(value);
            self.define(value, result);
        }
        Ok(())
    }

    fn define(&mut self, value: Value, view: Operand) {
        debug_assert_eq!(view.layout.shape, *self.graph.shape(value));
        self.views[value.index()] = Some(view);
        self.pending[value.index()] = false;
    }

    /// Where a value lies that is constant or has been computed.
    fn view(&mut self, value: Value) -> Operand {
        match self.graph.as_constant(value) {
            Some(constant) => self.plain(constant.clone()),
            None => self.views[value.index()].clone().expect("operands are scheduled before their users"),
        }
    }

    fn plain(&mut self, constant: Constant) -> Operand {
        let ty = constant.ty().clone();
        self.derived(Derivation::Plain(constant), &ty)
    }

    fn derived(&mut self, derivation: Derivation, ty: &TensorType) -> Operand {
        let buffer = self.constants.entry(Key::of(&derivation)).or_insert_with(|| {
            self.derivations.push(derivation);
            self.builder.buffer(Region::Constant(self.derivations.len() - 1), ty)
        });
        buffer.clone()
    }

    fn scratch(&mut self, ty: &TensorType) -> Operand {
        self.builder.buffer(Region::Arena, ty)
    }

    fn emit(
        &mut self,
        kernel: impl Kernel + 'static,
        reads: Vec<Operand>,
        write: Operand,
    ) -> &mut Command<Box<dyn Kernel>> {
        let (kernel, origin) = (Box::new(kernel), self.origin.clone());
        self.builder.push(Command { kernel, reads, write, may_overwrite: false, origin, multiply_adds: 0 })
    }
}
