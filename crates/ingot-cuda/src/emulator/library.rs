//! What cuBLASLt and cuDNN would compute, by the interpreter.

use std::slice;

use ingot_graph::{Graph, Op, Result};
use ingot_program::Command;
use ingot_tensor::{DType, TensorType, TensorView};

use super::pointer;
use crate::kernels::{Kernel, LibraryCall};
use crate::runtime::Address;

/// A graph from the command's reads to its result.
pub(super) fn graph(call: &LibraryCall, command: &Command<Kernel>) -> Result<Graph> {
    let (mut graph, mut operands) = (Graph::new(), Vec::new());
    for read in &command.reads {
        let input = graph.input(TensorType::new(read.dtype, read.layout.shape.clone()))?;
        operands.push(graph.cast(input, DType::F32)?);
    }
    let op = match &call.window {
        Some(window) => Op::Conv { window: window.clone(), groups: 1 },
        None => {
            operands[1] = graph.transpose(operands[1], &[1, 0])?;
            Op::MatMul
        }
    };
    let mut result = graph.apply(op, &operands[..3])?;
    if let Some(&residual) = operands.get(3) {
        result = graph.add(result, residual)?;
    }
    if let Some(activation) = call.activation {
        result = graph.unary(activation, result)?;
    }
    let result = graph.cast(result, command.write.dtype)?;
    graph.set_outputs([result]);
    Ok(graph)
}

/// # Safety
/// The addresses are those of the graph's command.
pub(super) unsafe fn run(graph: &Graph, addresses: &[Address]) -> Result<()> {
    let mut inputs = Vec::new();
    for (ty, &address) in graph.types(graph.inputs()).into_iter().zip(addresses) {
        // SAFETY: the read is dense and has this type.
        let bytes = unsafe { slice::from_raw_parts(pointer(address), ty.bytes()) };
        inputs.push(TensorView::from_bytes(ty.dtype, &ty.shape, bytes)?);
    }
    let results = ingot_reference::run(graph, &inputs)?;
    let result = results[0].bytes();
    // SAFETY: so is the write.
    unsafe { pointer(addresses[inputs.len()]).copy_from_nonoverlapping(result.as_ptr(), result.len()) };
    Ok(())
}
