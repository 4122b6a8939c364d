//! Elementwise nodes, alone and as the tails of other kernels.

use ingot_graph::{Op, Value};
use ingot_program::Operand;
use ingot_tensor::{DType, Layout};

use super::Scheduler;
use crate::kernels::tail::Link;
use crate::kernels::{Work, map};

/// Keeps a kernel's arguments and its time to compile small.
const MAX_LINKS: usize = 24;

impl Scheduler<'_> {
    /// The work of a kernel that computes `value` from `reads`, and then all the elementwise nodes that it can.
    pub(super) fn fuse(&mut self, value: Value, reads: Vec<Operand>) -> Work {
        self.fuse_after(value, reads, Vec::new())
    }

    fn fuse_after(&mut self, mut value: Value, mut reads: Vec<Operand>, mut tail: Vec<Link>) -> Work {
        let graph = self.graph;
        while let Some(user) = self.sole_user(value).filter(|_| tail.len() < MAX_LINKS) {
            if !matches!(graph[user].op, Op::Reshape(_)) {
                let same_shape = graph.shape(user) == graph.shape(value);
                let link = same_shape.then(|| self.link(user, Some(value), &mut reads)).flatten();
                let Some(link) = link else { break };
                tail.push(link);
            }
            self.absorb(value, user);
            value = user;
        }
        let write = self.place(value, |_| true);
        self.define(value, write.clone());
        Work { reads, tail, write }
    }

    /// A node as a link, if it can be one and its operands but `running` are ready. Adds those to `reads`.
    fn link(&mut self, value: Value, running: Option<Value>, reads: &mut Vec<Operand>) -> Option<Link> {
        let (graph, node) = (self.graph, &self.graph[value]);
        Link::can(&node.op, graph.dtype(*node.operands.last()?)).then_some(())?;
        let view = |&operand: &Value| {
            if Some(operand) == running { Some(None) } else { self.view_now(operand).map(Some) }
        };
        let views: Vec<_> = node.operands.iter().map(view).collect::<Option<_>>()?;
        let mut read = |view: Operand| {
            reads.push(view.with(view.layout.broadcast(&node.ty.shape)));
            reads.len() - 1
        };
        Some(Link {
            op: node.op.clone(),
            operands: views.into_iter().map(|view| view.map(&mut read)).collect(),
        })
    }

    /// As [`Self::fuse`], for a node whose third operand, if it has one, is a bias.
    pub(super) fn fuse_with_bias(&mut self, value: Value, reads: Vec<Operand>) -> Work {
        let mut work = self.fuse(value, reads);
        if self.graph[value].operands.len() > 2 {
            let bias = self.operand(value, 2);
            work.add_bias(bias);
        }
        work
    }

    pub(super) fn elementwise(&mut self, value: Value) -> bool {
        let mut reads = Vec::new();
        let Some(mut link) = self.link(value, None, &mut reads) else { return false };
        link.operands[0] = None;
        let work = self.fuse_after(value, reads, vec![link]);
        self.emit(map::elementwise(&work), work).may_overwrite = true;
        true
    }

    pub(super) fn bit_cast(&mut self, value: Value, dtype: DType) -> bool {
        let (graph, mut view) = (self.graph, self.operand(value, 0));
        let own = graph.dtype(graph[value].operands[0]);
        if view.dtype != own {
            view = self.dense_copy(view, own);
        }
        self.define(value, Operand { dtype, ..view });
        true
    }

    pub(super) fn gather(&mut self, value: Value, axis: usize) -> bool {
        let (shape, table, indices) =
            (self.graph.shape(value), self.operand(value, 0), self.operand(value, 1));
        let named = axis..axis + indices.layout.shape.len();
        let (mut origins, mut stretched) = (table.layout.clone(), indices.layout.clone());
        origins.strides.remove(axis);
        origins.strides.insert_many(axis, named.clone().map(|_| 0));
        stretched.strides.insert_many(0, (0..named.start).map(|_| 0));
        stretched.strides.resize(shape.len(), 0);
        (origins.shape, stretched.shape) = (shape.clone(), shape.clone());
        self.emit_gather(value, [table, indices.with(stretched)], axis, &origins)
    }

    pub(super) fn gather_elements(&mut self, value: Value, axis: usize) -> bool {
        let (table, indices) = (self.operand(value, 0), self.operand(value, 1));
        let mut origins = Layout { shape: indices.layout.shape.clone(), ..table.layout.clone() };
        origins.strides[axis] = 0;
        self.emit_gather(value, [table, indices], axis, &origins)
    }

    fn emit_gather(&mut self, value: Value, reads: [Operand; 2], axis: usize, origins: &Layout) -> bool {
        let work = self.fuse(value, reads.into());
        self.emit(map::gather(&work, axis, origins), work);
        true
    }
}
