//! Recognises shape arithmetic that a walk has done before.
//!
//! Exporters write the same few steps from `Shape` to `Concat` for every layer, which can be half of a model.

use ingot_graph::{Graph, Key};
use smallvec::SmallVec;

use crate::ops::{Node, Operator};
use crate::plan::Attribute;

/// Equal for steps with the same result, if this one has a single result that only small constants, a shape and
/// integer attributes go into.
pub fn fingerprint(graph: &Graph, operator: &Operator, node: &Node) -> Option<Key> {
    let mut operands = SmallVec::<[_; 4]>::new();
    for input in node.inputs {
        operands.push(match graph.as_constant((*input)?) {
            Some(constant) if constant.is_small() => constant.key(),
            _ if operator.name == "Shape" => Key::of(graph.shape((*input)?)),
            _ => return None,
        });
    }
    let mut attributes = SmallVec::<[_; 2]>::new();
    for (name, value) in node.attributes {
        attributes.push(match value {
            Attribute::Int(value) => (name, std::slice::from_ref(value)),
            Attribute::Ints(values) => (name, &values[..]),
            _ => return None,
        });
    }
    (node.outputs == 1).then(|| Key::of((operator.name, node.opset, &operands[..], &attributes[..])))
}
