//! Reductions, softmax, normalisation and running sums.

use ingot_graph::{Extreme, ReduceOp, Value, inverse};
use ingot_program::Operand;
use ingot_tensor::{DType, Shape, TensorType};

use super::Scheduler;
use crate::kernels::Work;
use crate::kernels::reduce::Reduction;
use crate::kernels::rowwise::{RowFunction, rowwise, scan};

/// With more terms for a result, the innermost axis is folded first, which more blocks can share.
const MAX_TERMS_AT_ONCE: usize = 4096;

/// The axes of a rank that are not among `axes`.
fn others(rank: usize, axes: &[usize]) -> Vec<usize> {
    (0..rank).filter(|axis| !axes.contains(axis)).collect()
}

impl Scheduler<'_> {
    pub(super) fn reduce(&mut self, value: Value, op: ReduceOp, mut axes: &[usize]) -> bool {
        let (mut x, dtype) = (self.operand(value, 0), self.graph.dtype(value));
        if op == ReduceOp::Mean && !dtype.is_float() {
            return false;
        }
        let terms =
            |x: &Operand, axes: &[usize]| axes.iter().map(|&axis| x.layout.shape[axis]).product::<usize>();
        while let [rest @ .., last] = axes
            && terms(&x, rest) > 1
            && terms(&x, axes) > MAX_TERMS_AT_ONCE
        {
            let wide = if dtype.is_float() && dtype.size() < 4 { DType::F32 } else { dtype };
            let partial = self.scratch(&TensorType::new(wide, x.layout.shape.with_dim(*last, 1)));
            self.fold(x, &[*last], op, false, |_, reads| Work::new(reads, partial.clone()));
            (x, axes) = (partial, rest);
        }
        self.fold(x, axes, op, false, |this, reads| this.fuse(value, reads));
        true
    }

    pub(super) fn arg_reduce(&mut self, value: Value, extreme: Extreme, axis: usize) -> bool {
        let (x, op) =
            (self.operand(value, 0), if extreme == Extreme::Max { ReduceOp::Max } else { ReduceOp::Min });
        self.fold(x, &[axis], op, true, |this, reads| this.fuse(value, reads));
        true
    }

    fn fold(
        &mut self,
        x: Operand,
        axes: &[usize],
        op: ReduceOp,
        finds_index: bool,
        work: impl FnOnce(&mut Self, Vec<Operand>) -> Work,
    ) {
        let kept = others(x.layout.shape.len(), axes);
        let nearest = |axes: &[usize]| {
            let steps = x.layout.permute(axes);
            steps
                .axes()
                .filter(|axis| axis.0 > 1)
                .map(|axis| axis.1.unsigned_abs())
                .min()
                .unwrap_or(usize::MAX)
        };
        let terms_are_near = nearest(axes) < nearest(&kept);
        let order = if terms_are_near { [&kept, axes] } else { [axes, &kept] }.concat();
        let work = work(self, vec![x.with(x.layout.permute(&order))]);
        let launch = Reduction { op, finds_index, terms_are_near }.launch(&work, self.chip);
        self.emit(launch, work);
    }

    pub(super) fn softmax(&mut self, value: Value, axis: usize) -> bool {
        let (work, columns) = self.rows_along(value, &[axis], true);
        let launch = rowwise(&work, columns, RowFunction::Softmax, self.chip);
        self.emit(launch, work);
        true
    }

    pub(super) fn normalize(&mut self, value: Value, axes: &[usize], epsilon: f32, centre: bool) -> bool {
        let (work, columns) = self.rows_along(value, axes, true);
        let launch = rowwise(&work, columns, RowFunction::Normalize { epsilon, centre }, self.chip);
        self.emit(launch, work);
        true
    }

    pub(super) fn cumulative_sum(&mut self, value: Value, axis: usize) -> bool {
        let (work, columns) = self.rows_along(value, &[axis], false);
        self.emit(scan(&work, columns), work);
        true
    }

    /// A node's work with `axes` innermost, and how many elements those have.
    fn rows_along(&mut self, value: Value, axes: &[usize], fused: bool) -> (Work, usize) {
        let (shape, x) = (self.graph.shape(value), self.operand(value, 0));
        let order = [&others(shape.len(), axes), axes].concat();
        let reads = vec![x.with(x.layout.permute(&order))];
        let work = if fused && order.is_sorted() {
            self.fuse(value, reads)
        } else {
            let moved: Shape = order.iter().map(|&axis| shape[axis]).collect();
            let ty = TensorType::new(self.stored_dtype(value), moved);
            let stored = self.scratch(&ty);
            self.define(value, stored.with(stored.layout.permute(&inverse(&order))));
            Work::new(reads, stored)
        };
        (work, axes.iter().map(|&axis| shape[axis]).product())
    }
}
