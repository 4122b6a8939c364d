//! Tells each command which of the user's tensors it completes.

use ingot_graph::{Graph, Label, Op, Value};
use rustc_hash::FxHashMap;

use crate::{Command, Labelled, Operand};

/// Empty for a graph without labels.
#[derive(Default)]
pub(super) struct Labels {
    unplaced: FxHashMap<Value, Vec<Label>>,
    /// The values that have been defined since the last node was done.
    defined: Vec<(Value, Operand)>,
}

impl Labels {
    pub(super) fn new(graph: &Graph) -> Self {
        let mut labels = Self::default();
        for label in graph.labels() {
            labels.unplaced.entry(label.value).or_default().push(label.clone());
        }
        labels
    }

    pub(super) fn define(&mut self, value: Value, view: &Operand) {
        if !self.unplaced.is_empty() {
            self.defined.push((value, view.clone()));
        }
    }

    /// Ends a node. What it defined is whole once the last command so far has run.
    pub(super) fn settle<K>(&mut self, graph: &Graph, last: Option<&mut Command<K>>) {
        let defined = self.defined.drain(..);
        let Some(last) = last else { return };
        for (mut value, view) in defined.filter(|(_, view)| view.buffer == last.write.buffer) {
            // A command may take the reshapes after it along.
            while let Op::Reshape(_) = graph[value].op {
                value = graph[value].operands[0];
            }
            let place = |labels| Labelled { layout: view.layout, shape: graph.shape(value).clone(), labels };
            last.labelled.extend(self.unplaced.remove(&value).map(place));
        }
    }
}
