//! Control flow, and the steps around the bodies of `Scan` and `SequenceMap`.

use ingot_graph::{Axes, Datum, Error, Graph, Op, Result, Value, ensure};
use ingot_tensor::Tensor;

use super::node::axis;
use super::{ANY, Call, Compose, Lowering, Node, Operator, host, op, row};

pub const OPERATORS: &[Operator] = &[
    row("If", 1, Lowering::If).with("else_branch then_branch").decided_by(&[0]),
    row("Loop", ANY, Lowering::Loop).with("body"),
    row("Scan", ANY, Lowering::Scan)
        .with("body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions")
        .refusing("`sequence_lens` of opset 8"),
    row("SequenceMap", ANY, Lowering::Map).with("body"),
];

/// The scanned inputs to the number of passes, and each input with its elements in order along the first axis.
pub static INPUTS: Operator = row("Scan", ANY, Lowering::Many(inputs));
/// Such an input and the counter to one element.
pub static ELEMENT: Operator = op("Scan", 2, |g, node| g.apply(Op::Gather(0), &node.variadic()?));
/// The stacked items to the scan outputs.
pub static OUTPUTS: Operator = row("Scan", ANY, Lowering::Many(outputs));
/// The inputs of a `SequenceMap` to the number of passes.
pub static MAP_LENGTH: Operator = host("SequenceMap", ANY, map_length);
/// The counter and those inputs to the inputs of the body.
pub static MAP_ELEMENTS: Operator = host("SequenceMap", ANY, map_elements);

/// What a list attribute says of the `index`th scanned input or output. The default is 0.
fn setting(node: &Node, name: &str, index: usize) -> Result<i64> {
    let Some(list) = node.get::<&[i64]>(name)? else { return Ok(0) };
    ensure!(list.len() == node.inputs.len(), "{name} has {} entries, not {}", list.len(), node.inputs.len());
    Ok(list[index])
}

fn inputs(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let directions = if node.opset < 9 { "directions" } else { "scan_input_directions" };
    let mut results = Vec::new();
    for (index, x) in node.variadic()?.into_iter().enumerate() {
        let mut order: Axes = (0..g.rank(x)).collect();
        order[..=axis(setting(node, "scan_input_axes", index)?, g.rank(x))?].rotate_right(1);
        let x = g.transpose(x, &order)?;
        results.push(if setting(node, directions, index)? == 0 { x } else { g.flip(x, 0)? });
    }
    let lengths: Vec<_> = results.iter().map(|&x| g.shape(x)[0]).collect();
    ensure!(
        lengths.iter().all(|&length| length == lengths[0]),
        "the scanned inputs differ in length: {lengths:?}"
    );
    results.insert(0, g.literal(Tensor::scalar(lengths[0] as i64)));
    Ok(results)
}

fn outputs(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let output = |index| {
        let y = node.input(index)?;
        let y = if setting(node, "scan_output_directions", index)? == 0 { y } else { g.flip(y, 0)? };
        let mut order: Axes = (0..g.rank(y)).collect();
        order[..=axis(setting(node, "scan_output_axes", index)?, g.rank(y))?].rotate_left(1);
        g.transpose(y, &order)
    };
    (0..node.inputs.len()).map(output).collect()
}

fn map_length(call: &Call) -> Result<Vec<Datum>> {
    let length = call.sequence(0)?.len();
    for other in call.arguments.iter().flatten().filter_map(|argument| argument.sequence().ok()) {
        ensure!(other.len() == length, "the sequences differ in length: {length} and {}", other.len());
    }
    Ok(vec![Tensor::scalar(length as i64).into()])
}

fn map_elements(call: &Call) -> Result<Vec<Datum>> {
    let pass = call.integer(0)? as usize;
    let element = |argument: &Datum| match argument {
        Datum::Sequence(sequence) => {
            sequence.get(pass).cloned().ok_or_else(|| Error::Internal("a sequence ended early".into()))
        }
        whole => Ok(whole.clone()),
    };
    call.arguments[1..].iter().flatten().map(element).collect()
}
