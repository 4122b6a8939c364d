//! Attention.

use ingot_graph::Value;

use super::Scheduler;
use crate::kernels::attention::Attention;

/// So many queries repay a dense copy of the keys and values, whose rows may else crowd a few sets of the caches.
const MANY_QUERIES: usize = 384;

impl Scheduler<'_> {
    pub(super) fn attention(&mut self, value: Value, scale: f32, zero_nan_weights: bool) -> bool {
        let (graph, node) = (self.graph, &self.graph[value]);
        let (shape, last) = (&node.ty.shape, node.ty.shape.len() - 1);
        let mut reads = Vec::new();
        for (index, &operand) in node.operands[..3].iter().enumerate() {
            let own = graph.shape(operand);
            let mut rows = self.rows(operand, own);
            if index > 0 && shape[last - 1] >= MANY_QUERIES {
                rows = self.dense(rows);
            }
            reads.push(rows.with(rows.layout.broadcast(&[&shape[..last - 1], &own[last - 1..]].concat())));
        }
        let [keys, depth] = [last - 1, last].map(|axis| graph.shape(node.operands[1])[axis]);
        if let Some(&mask) = node.operands.get(3) {
            let mask = self.view(mask);
            reads.push(mask.with(mask.layout.broadcast(&shape.with_dim(last, keys))));
        }
        let (write, registers) = (self.define_for_transpose(value), self.cpu.level.registers());
        let kernel = Attention { depth, width: shape[last], scale, zero_nan_weights, registers };
        self.emit(kernel, reads, write).multiply_adds = graph.multiply_adds(value);
        true
    }
}
