//! Reductions, softmax and normalisation.

use ingot_graph::{ReduceOp, Value, inverse};
use ingot_program::rows_of;
use ingot_tensor::{DType, Layout, Shape, TensorType};

use super::Scheduler;
use crate::kernels::chain::Chain;
use crate::kernels::reduce::Reduce;
use crate::kernels::rowwise::{RowFunction, Rowwise};

/// The most rows to fold in one step. An image with more is folded line by line first, which threads can share.
const MAX_MERGED_ROWS: usize = 256;

impl Scheduler<'_> {
    /// Folds one run of neighbouring axes at a time, from the innermost.
    pub(super) fn reduce(&mut self, value: Value, op: ReduceOp, mut axes: &[usize]) -> bool {
        let mut x = self.operand(value, 0);
        while let [rest @ .., last] = axes {
            let mut shape = x.layout.shape.clone();
            let inner: usize = shape[last + 1..].iter().product();
            let (mut first, mut len) = (*last, shape[*last]);
            axes = rest;
            while let [rest @ .., axis] = axes
                && axis + 1 == first
                && (inner == 1 || len * shape[*axis] <= MAX_MERGED_ROWS)
            {
                (first, len, axes) = (*axis, len * shape[*axis], rest);
            }
            let outer = shape[..first].iter().product();
            let read = self.adapt(x, |layout| match inner {
                1 => rows_of(layout, &[outer, len])?.reshape(&[outer, len, 1]),
                _ => rows_of(layout, &[outer, len, inner]),
            });
            shape[first..=*last].fill(1);
            x = self.scratch(&TensorType::new(DType::F32, shape));
            self.emit(Reduce(op), vec![read], x.clone());
        }
        self.define(value, x);
        true
    }

    pub(super) fn softmax(&mut self, value: Value, axis: usize) -> bool {
        self.rowwise(value, &[axis], RowFunction::Softmax)
    }

    pub(super) fn normalize(&mut self, value: Value, axes: &[usize], epsilon: f32, centre: bool) -> bool {
        self.rowwise(value, axes, RowFunction::Normalize { epsilon, centre })
    }

    /// Applies a function to the rows that `axes` form.
    fn rowwise(&mut self, value: Value, axes: &[usize], function: RowFunction) -> bool {
        let shape = self.graph.shape(value);
        let order: Vec<_> =
            (0..shape.len()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
        let len: usize = axes.iter().map(|&axis| shape[axis]).product();
        let frame = [shape.elements() / len, len];
        let x = self.operand(value, 0);
        let mut reads = vec![self.adapt(x.with(x.layout.permute(&order)), |layout| rows_of(layout, &frame))];
        let mut tail = Chain::new();
        let write = if order.is_sorted() {
            self.fuse(value, &frame, &mut tail, &mut reads)
        } else {
            let moved: Shape = order.iter().map(|&axis| shape[axis]).collect();
            let stored = self.scratch(&TensorType::new(DType::F32, moved));
            self.define(value, stored.with(stored.layout.permute(&inverse(&order))));
            stored.with(Layout::dense(&frame))
        };
        self.emit(Rowwise { function, tail }, reads, write).may_overwrite = true;
        true
    }
}
