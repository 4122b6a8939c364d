//! A way through a model from tensor to tensor, on which each is kept only until its last use.

use ingot::{Model, SourceId};
use rustc_hash::FxHashMap;

use crate::piece::{Oracle, Values};

/// The stretch that leads to one tensor from the earlier ones.
pub(super) struct Leg<'a> {
    pub(super) tensor: &'a str,
    /// The nodes of the first model.
    pub(super) nodes: Vec<SourceId>,
    /// The values that either model starts from.
    inputs: Vec<&'a str>,
    /// The tensors that no later leg needs.
    spent: Vec<&'a str>,
}

impl Leg<'_> {
    /// The values that it starts from.
    pub(super) fn inputs(&self, values: &Values) -> Values {
        self.inputs.iter().filter_map(|&name| Some((name.into(), values.get(name)?.clone()))).collect()
    }

    /// Drops the values that are no longer needed once it is done.
    pub(super) fn release(&self, values: &mut Values) {
        self.spent.iter().for_each(|&name| drop(values.remove(name)));
    }
}

/// The legs that visit `tensors` in order, starting from what is `given`.
pub(super) fn route<'a>(
    model: &'a Model,
    oracle: Oracle<'a>,
    given: &Values,
    tensors: &'a [String],
) -> Vec<Leg<'a>> {
    let mut last_uses = FxHashMap::<&str, usize>::default();
    let mut legs = Vec::new();
    for (index, tensor) in tensors.iter().enumerate() {
        let reach = |model: &'a Model| {
            model
                .outline()
                .reach([tensor.as_str()], |name| given.contains_key(name) || last_uses.contains_key(name))
        };
        let mut own = reach(model);
        if let Oracle::Runner(other) = oracle {
            own.inputs.extend(reach(&other.model).inputs);
        }
        last_uses.extend(own.inputs.iter().chain([&tensor.as_str()]).map(|&name| (name, index)));
        legs.push(Leg { tensor, nodes: own.nodes, inputs: own.inputs, spent: Vec::new() });
    }
    last_uses.into_iter().for_each(|(name, index)| legs[index].spent.push(name));
    legs
}

/// Some exporters write every weight as a node, which only lengthens a list of names.
pub(super) fn without_constants(model: &Model, nodes: &[SourceId]) -> impl Iterator<Item = SourceId> {
    nodes.iter().copied().filter(|&node| model.node(node).operator != "Constant")
}
