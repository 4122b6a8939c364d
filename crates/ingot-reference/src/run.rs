use std::sync::Arc;

use ingot_graph::{Error, Graph, Op, Result, Value};
use ingot_tensor::{Tensor, TensorView};

use crate::{constant, evaluate};

/// Computes a graph's outputs, node by node. Dead nodes are skipped, and each value is freed after its last use.
pub fn run(graph: &Graph, inputs: &[TensorView<'_>]) -> Result<Vec<Tensor>> {
    check_inputs(graph, inputs)?;
    let mut values =
        Values { graph, inputs, uses: graph.use_counts(), live: vec![None; graph.nodes().len()] };
    for (value, node) in graph.nodes() {
        values.live[value.index()] = match &node.op {
            _ if values.uses[value.index()] == 0 => continue,
            Op::Input { .. } => continue,
            Op::Constant(recipe) => Some(constant(recipe)?),
            op => {
                let operands: Vec<_> = node.operands.iter().map(|&operand| values.view(operand)).collect();
                let mut result = Tensor::zeros(node.ty.clone())?;
                evaluate(op, &operands, result.view_mut())?;
                Some(result.into())
            }
        };
        node.operands.iter().for_each(|&operand| drop(values.release(operand)));
    }
    let output = |&value: &Value| {
        values.release(value).map_or_else(|| values.view(value).to_tensor(), Arc::unwrap_or_clone)
    };
    Ok(graph.outputs().iter().map(output).collect())
}

struct Values<'a> {
    graph: &'a Graph,
    inputs: &'a [TensorView<'a>],
    uses: Vec<u32>,
    live: Vec<Option<Arc<Tensor>>>,
}

impl Values<'_> {
    fn view(&self, value: Value) -> TensorView<'_> {
        match self.graph[value].op {
            Op::Input { index, .. } => self.inputs[index],
            _ => self.live[value.index()].as_ref().expect("a value lives until its last use").view(),
        }
    }

    /// Counts one use of a value. After the last, hands over its tensor, unless that is the caller's.
    fn release(&mut self, value: Value) -> Option<Arc<Tensor>> {
        self.uses[value.index()] -= 1;
        self.live[value.index()].take_if(|_| self.uses[value.index()] == 0)
    }
}

fn check_inputs(graph: &Graph, inputs: &[TensorView<'_>]) -> Result<()> {
    let (expected, given) = (graph.inputs().len(), inputs.len());
    if expected != given {
        return Err(Error::Argument(format!("the graph takes {expected} inputs, not {given}")));
    }
    for (index, (&value, input)) in graph.inputs().iter().zip(inputs).enumerate() {
        let (expected, given) = (graph.ty(value), input.ty());
        if *expected != given {
            return Err(Error::Argument(format!("input {index} must be {expected}, not {given}")));
        }
    }
    Ok(())
}
