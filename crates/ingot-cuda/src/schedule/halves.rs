//! Which float32 values are stored in float16 at precision 16.
//!
//! Those are what products read, and the activations that come from products. Masks, positions, statistics, squares,
//! exponentials and outputs keep their range.

use ingot_graph::{BinaryOp, Graph, Node, Op, UnaryOp};
use ingot_tensor::DType;

/// How many of an operator's first operands are multiplied in float16.
fn factors(op: &Op) -> usize {
    match op {
        Op::MatMul | Op::Conv { .. } | Op::ConvTranspose { .. } => 2,
        Op::Attention { .. } => 3,
        _ => 0,
    }
}

fn only_moves(op: &Op) -> bool {
    op.is_view() || matches!(op, Op::Concat(_) | Op::Pad(..))
}

/// Whether activations that pass through a node stay of their size.
fn keeps_scale(node: &Node) -> bool {
    use UnaryOp::{Abs, Clamp, Gelu, GeluTanh, HardSwish, LeakyRelu, Neg, Silu};
    match node.op {
        Op::Unary(op) => {
            matches!(op, Abs | Neg | Clamp(..) | LeakyRelu(_) | Silu | Gelu | GeluTanh | HardSwish)
        }
        Op::Binary(BinaryOp::Mul) => node.operands[0] != node.operands[1],
        Op::Binary(op) => matches!(op, BinaryOp::Add | BinaryOp::Sub | BinaryOp::Max | BinaryOp::Min),
        Op::Pool(..) | Op::Resize(..) | Op::Normalize { .. } => true,
        ref op => only_moves(op),
    }
}

/// By [`Value::index`](ingot_graph::Value::index).
pub(super) fn choose(graph: &Graph) -> Vec<bool> {
    let count = graph.nodes().len();
    let (mut multiplied, mut needs_range, mut activation) =
        (vec![false; count], vec![false; count], vec![false; count]);
    graph.outputs().iter().for_each(|output| needs_range[output.index()] = true);
    for (value, node) in graph.nodes().rev() {
        let moves = only_moves(&node.op);
        let wide_user =
            matches!(node.op, Op::Softmax(_) | Op::BitCast(_) | Op::ArgSort(..) | Op::ArgReduce(..));
        for (place, operand) in node.operands.iter().enumerate() {
            let is_mask = matches!(node.op, Op::Attention { .. }) && place == 3;
            multiplied[operand.index()] |= place < factors(&node.op) || moves && multiplied[value.index()];
            needs_range[operand.index()] |= wide_user || is_mask || moves && needs_range[value.index()];
        }
    }
    let halved = |(value, node): (ingot_graph::Value, &Node)| {
        let (index, of_activations) =
            (value.index(), node.operands.iter().any(|operand| activation[operand.index()]));
        activation[index] = factors(&node.op) > 0 || of_activations && keeps_scale(node);
        node.ty.dtype == DType::F32 && (multiplied[index] || activation[index]) && !needs_range[index]
    };
    graph.nodes().map(halved).collect()
}
