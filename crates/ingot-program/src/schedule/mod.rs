//! The part of scheduling that devices share: where each value lies.
//!
//! Each value becomes a strided view of a buffer. Transposes, slices, broadcasts and most reshapes only change
//! the view; a copy is made where a kernel needs an order that the view does not have. A device takes the nodes
//! that compute from [`Schedule::next_node`], emits commands for them, and defines their values.

mod labels;
mod movement;

use std::hash::Hash;

use ingot_graph::{Constant, Graph, Key, Op, Origin, Result, Value};
use ingot_tensor::{DType, TensorType};
pub use movement::{matrix_shape, rows_of};
use rustc_hash::FxHashMap;

use crate::{Command, Operand, Program, ProgramBuilder, Region};

/// What a [`Schedule`] must know of a device's kernels.
pub trait Target: Sized {
    /// A constant, and the form that a kernel needs it in. A plain constant is dense, as it is.
    type Derivation: Hash + From<Constant>;

    /// The kernel that copies `from` to `to`, which have one shape. It may give both another.
    fn copy(from: &mut Operand, to: &mut Operand) -> Self;
}

/// A graph on its way to a program of kernels `K`.
pub struct Schedule<'g, K: Target> {
    /// What is scheduled.
    pub graph: &'g Graph,
    /// The origin of the commands that are being made.
    pub origin: Origin,
    builder: ProgramBuilder<K>,
    derivations: Vec<K::Derivation>,
    /// The buffer of each derivation, by its key.
    constants: FxHashMap<Key, Operand>,
    /// The dense copies that have been made of views.
    copies: FxHashMap<Operand, Operand>,
    /// Where each value lies, once it is computed.
    views: Vec<Option<Operand>>,
    /// Whether a node is needed and no command has taken it yet.
    pending: Vec<bool>,
    sole_users: Vec<Option<Value>>,
    halved: Vec<bool>,
    joins: movement::Joins,
    labels: labels::Labels,
    ahead: std::vec::IntoIter<Value>,
}

impl<'g, K: Target> Schedule<'g, K> {
    /// Starts on a graph. `halved` marks, by [`Value::index`], the float32 values to store in float16; it may be
    /// empty.
    pub fn new(graph: &'g Graph, halved: Vec<bool>) -> Self {
        let uses = graph.use_counts();
        let needed: Vec<_> =
            graph.nodes().map(|(value, _)| value).filter(|value| uses[value.index()] > 0).collect();
        let mut sole_users = vec![None; uses.len()];
        for &value in &needed {
            for operand in graph[value].operands.iter().filter(|operand| uses[operand.index()] == 1) {
                sole_users[operand.index()] = Some(value);
            }
        }
        let mut schedule = Self {
            graph,
            origin: Origin::default(),
            builder: ProgramBuilder::default(),
            derivations: Vec::new(),
            constants: FxHashMap::default(),
            copies: FxHashMap::default(),
            views: vec![None; uses.len()],
            pending: uses.iter().map(|&uses| uses > 0).collect(),
            sole_users,
            halved,
            joins: movement::Joins::new(graph, &uses),
            labels: labels::Labels::new(graph),
            ahead: needed.into_iter(),
        };
        for (index, &input) in graph.inputs().iter().enumerate() {
            let buffer = schedule.builder.buffer(Region::Input(index), graph.ty(input));
            schedule.define(input, buffer);
        }
        schedule
    }

    /// The next node that needs a kernel of the device. Its operands are ready, and its result has elements.
    pub fn next_node(&mut self) -> Option<Value> {
        loop {
            self.labels.settle(self.graph, self.builder.last_mut());
            let value = self.ahead.next()?;
            if !self.pending[value.index()] {
                continue;
            }
            let node = &self.graph[value];
            self.origin = node.origin.clone();
            match &node.op {
                _ if node.ty.shape.contains(&0) => {
                    let nothing = self.scratch(&node.ty);
                    self.define(value, nothing);
                }
                Op::Constant(_) => {}
                op if op.is_view() => self.rearrange(value),
                Op::Concat(axis) => self.concat(value, *axis),
                Op::Pad(mode, pads) if self.pad(value, *mode, pads) => {}
                _ => return Some(value),
            }
        }
    }

    /// The program, and the constants that it reads.
    pub fn finish(mut self) -> Result<(Program<K>, Vec<K::Derivation>)> {
        let graph = self.graph;
        for (index, &output) in graph.outputs().iter().enumerate() {
            self.origin = graph[output].origin.clone();
            let view = self.view(output);
            let usable = !view.layout.shape.contains(&0) && view.dtype == graph.dtype(output);
            if !(usable && self.builder.make_output(&view, index)) {
                let buffer = self.builder.buffer(Region::Output(index), graph.ty(output));
                self.copy(view, buffer);
            }
        }
        Ok((self.builder.finish()?, self.derivations))
    }

    /// The node that uses a value, if it has that one use and is no output.
    pub fn sole_user(&self, value: Value) -> Option<Value> {
        self.sole_users[value.index()]
    }

    /// Lets the command that computes `value` go on to compute its sole user, so that `value` is never stored.
    pub fn absorb(&mut self, value: Value, user: Value) {
        self.origin.merge(&self.graph[user].origin);
        self.pending[value.index()] = false;
    }

    /// Says where a value lies.
    pub fn define(&mut self, value: Value, view: Operand) {
        debug_assert_eq!(view.layout.shape, *self.graph.shape(value));
        self.labels.define(value, &view);
        self.views[value.index()] = Some(view);
        self.pending[value.index()] = false;
    }

    /// Where a value lies that is constant or has been computed.
    pub fn view(&mut self, value: Value) -> Operand {
        match self.graph.as_constant(value) {
            Some(constant) => self.plain(constant.clone()),
            None => self.views[value.index()].clone().expect("operands are scheduled before their users"),
        }
    }

    /// Where an operand of a node lies.
    pub fn operand(&mut self, node: Value, index: usize) -> Operand {
        self.view(self.graph[node].operands[index])
    }

    /// Where a value lies, if it is computed already or is a few views of one that is.
    pub fn view_now(&mut self, value: Value) -> Option<Operand> {
        const MOST_VIEWS: usize = 4;
        self.view_within(value, MOST_VIEWS)
    }

    fn view_within(&mut self, value: Value, depth: usize) -> Option<Operand> {
        let node = &self.graph[value];
        match &node.op {
            Op::Constant(_) => {}
            _ if self.views[value.index()].is_some() => {}
            op if op.is_view() => {
                self.view_within(node.operands[0], depth.checked_sub(1)?)?;
                self.rearrange(value);
            }
            _ => return None,
        }
        Some(self.view(value))
    }

    /// A constant, as it is.
    pub fn plain(&mut self, constant: Constant) -> Operand {
        let ty = constant.ty().clone();
        self.derived(constant.into(), &ty)
    }

    /// A constant in another form, which has the type `ty`.
    pub fn derived(&mut self, derivation: K::Derivation, ty: &TensorType) -> Operand {
        let buffer = self.constants.entry(Key::of(&derivation)).or_insert_with(|| {
            self.derivations.push(derivation);
            self.builder.buffer(Region::Constant(self.derivations.len() - 1), ty)
        });
        buffer.clone()
    }

    /// Whether a view is of a constant.
    pub fn is_constant(&self, view: &Operand) -> bool {
        matches!(self.builder.region(view.buffer), Region::Constant(_))
    }

    /// The element type that a value is stored in.
    pub fn stored_dtype(&self, value: Value) -> DType {
        if self.halved.get(value.index()) == Some(&true) { DType::F16 } else { self.graph.dtype(value) }
    }

    /// A new buffer in the arena.
    pub fn scratch(&mut self, ty: &TensorType) -> Operand {
        self.builder.buffer(Region::Arena, ty)
    }

    /// Appends a command, and returns it for further changes.
    pub fn push(&mut self, kernel: K, reads: Vec<Operand>, write: Operand) -> &mut Command<K> {
        let origin = self.origin.clone();
        self.builder.push(Command {
            kernel,
            reads,
            write,
            may_overwrite: false,
            origin,
            multiply_adds: 0,
            labelled: Vec::new(),
        })
    }
}
