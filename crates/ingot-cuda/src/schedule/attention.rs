//! Attention: fused where tensor cores can take it, and otherwise as two products and a softmax.

use ingot_graph::rewrite::{Rewriter, Rule, rewrite};
use ingot_graph::{BinaryOp, CompareOp, Constant, Graph, Op, Result, Value};
use ingot_program::Precision;
use ingot_tensor::{DType, Tensor};

use super::Scheduler;
use crate::kernels::Work;
use crate::kernels::attention::{MAX_FEATURES, attention};
use crate::kernels::matrix::Matrices;

/// The graph without the attention that has no kernel at this precision, if it has any attention.
pub(super) fn expand_unsupported(graph: &Graph, precision: Precision) -> Result<Option<Graph>> {
    let apply = match precision {
        Precision::Bits32 => expand,
        Precision::Bits16 => expand_wide,
    };
    let attends = graph.nodes().any(|(_, node)| matches!(node.op, Op::Attention { .. }));
    attends.then(|| rewrite(graph, &[Rule { name: "expand-attention", apply }])).transpose()
}

fn expand_wide(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let is_wide = |&operand: &Value| graph.shape(operand).last() > Some(&MAX_FEATURES);
    graph[value].operands.iter().take(3).any(is_wide).then(|| expand(graph, value))?
}

fn expand(graph: &mut Rewriter<'_>, value: Value) -> Option<Value> {
    let node = graph[value].clone();
    let (Op::Attention { scale, zero_nan_weights }, DType::F32) = (node.op, node.ty.dtype) else {
        return None;
    };
    let last = node.ty.shape.len() - 1;
    let number = |graph: &mut Rewriter<'_>, number: f32| {
        let tensor = Tensor::new(vec![1; last + 1], &[number]).ok()?;
        graph.apply(Op::Constant(Constant::literal(tensor)), &[])
    };
    let keys =
        graph.apply(Op::Transpose((0..last - 1).chain([last, last - 1]).collect()), &node.operands[1..2])?;
    let products = graph.apply(Op::MatMul, &[node.operands[0], keys])?;
    let scale = number(graph, scale.0)?;
    let mut scores = graph.apply(Op::Binary(BinaryOp::Mul), &[products, scale])?;
    if let Some(&mask) = node.operands.get(3) {
        scores = graph.apply(Op::Binary(BinaryOp::Add), &[scores, mask])?;
    }
    let mut weights = graph.apply(Op::Softmax(last), &[scores])?;
    if zero_nan_weights {
        let (is_number, zero) =
            (graph.apply(Op::Compare(CompareOp::Equal), &[weights, weights])?, number(graph, 0.0)?);
        weights = graph.apply(Op::Select, &[is_number, weights, zero])?;
    }
    graph.apply(Op::MatMul, &[weights, node.operands[2]])
}

impl Scheduler<'_> {
    pub(super) fn attention(&mut self, value: Value, scale: f32, zero_nan_weights: bool) -> bool {
        let (graph, shape) = (self.graph, self.graph.shape(value));
        let batch = &shape[..shape.len() - 2];
        let operands = [0, 1, 2].map(|index| {
            let view = self.operand(value, index);
            self.matrices(view, |view| Matrices::stretched(view, batch))
        });
        let mut reads: Vec<_> = operands.iter().map(|matrices| matrices.operand.clone()).collect();
        if graph[value].operands.len() > 3 {
            let mask = self.operand(value, 3);
            reads
                .push(mask.with(mask.layout.broadcast(&shape.with_dim(batch.len() + 1, operands[1].rows()))));
        }
        let write = self.define_for_transpose(value);
        let work = Work::new(reads, write);
        self.emit(attention(&work, &operands, scale, zero_nan_weights), work).multiply_adds =
            graph.multiply_adds(value);
        true
    }
}
