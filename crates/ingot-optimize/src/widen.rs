//! Moves arithmetic on 16-bit floats to float32.
//!
//! A value is then rounded only where it must be stored in 16 bits: at an output, or at a cast that the model asks
//! for. Data that is only moved, such as a key-value cache or an embedding table, stays narrow.

use ingot_graph::{Graph, Node, Op, Result, Value};
use ingot_tensor::DType;

pub(crate) const NAME: &str = "widen-halves";

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

pub(crate) fn widen(old: Graph) -> Result<Graph> {
    if !old.nodes().any(|(_, node)| is_half(node.ty.dtype)) {
        return Ok(old);
    }
    let mut new = Widened {
        old: &old,
        graph: Graph::new(),
        copies: Vec::new(),
        converted: vec![None; old.nodes().len()],
    };
    for (_, node) in old.nodes() {
        new.graph.set_origin(node.origin.clone());
        let copy = new.copy(node)?;
        new.copies.push(copy);
    }
    let outputs = old.outputs().iter().map(|&output| {
        new.graph.set_origin(old[output].origin.clone());
        new.operand(output, false)
    });
    let outputs: Vec<_> = outputs.collect::<Result<_>>()?;
    new.graph.set_outputs(outputs);
    new.graph.inherit_labels(&old, |value| Some(new.copies[value.index()]));
    Ok(new.graph)
}

struct Widened<'a> {
    old: &'a Graph,
    graph: Graph,
    /// Each old value as it was computed, and in its other width once that is needed.
    copies: Vec<Value>,
    converted: Vec<Option<Value>>,
}

impl Widened<'_> {
    fn copy(&mut self, node: &Node) -> Result<Value> {
        let any_wide =
            node.operands.iter().any(|&x| self.graph.dtype(self.copies[x.index()]) != self.old.dtype(x));
        let wide = match node.op {
            // A front end that computes an operator in float32 rounds its result; the model did not ask for that.
            Op::Cast(dtype) if is_half(dtype) && self.is_inner_result(node) => {
                return Ok(self.copies[node.operands[0].index()]);
            }
            Op::Cast(_)
            | Op::Select
            | Op::Reshape(_)
            | Op::Transpose(_)
            | Op::Slice(_)
            | Op::Broadcast(_)
            | Op::Concat(_)
            | Op::Pad(..)
            | Op::Gather(_)
            | Op::GatherElements(_)
            | Op::ScatterElements(..) => any_wide,
            Op::Unary(_)
            | Op::Binary(_)
            | Op::Compare(_)
            | Op::Reduce(..)
            | Op::CumSum(_)
            | Op::MatMul
            | Op::Conv { .. }
            | Op::ConvTranspose { .. }
            | Op::Pool(..)
            | Op::Resize(..)
            | Op::Softmax(_)
            | Op::Normalize { .. }
            | Op::Attention { .. } => true,
            _ => false,
        };
        let operands: Vec<_> = node.operands.iter().map(|&x| self.operand(x, wide)).collect::<Result<_>>()?;
        self.graph.apply(node.op.clone(), &operands)
    }

    /// Whether a node reads float32 that its own source node computed.
    fn is_inner_result(&self, node: &Node) -> bool {
        let operand = &self.old[node.operands[0]];
        let computed = !operand.operands.is_empty() && !matches!(operand.op, Op::Cast(_));
        operand.ty.dtype == DType::F32
            && computed
            && !node.origin.sources().is_empty()
            && operand.origin == node.origin
    }

    /// An old value in its own type, or in float32 if that is a 16-bit float and `wide` is set.
    fn operand(&mut self, old: Value, wide: bool) -> Result<Value> {
        let dtype = if wide && is_half(self.old.dtype(old)) { DType::F32 } else { self.old.dtype(old) };
        let copy = self.copies[old.index()];
        match self.converted[old.index()] {
            _ if self.graph.dtype(copy) == dtype => Ok(copy),
            Some(converted) => Ok(converted),
            None => Ok(*self.converted[old.index()].insert(self.graph.cast(copy, dtype)?)),
        }
    }
}
