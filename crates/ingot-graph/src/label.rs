//! Which of the user's tensors a graph's values are, through any rewrites.
//!
//! A graph has labels only if a run of it is to be watched. They never change what is made of it.

use std::sync::Arc;

use ingot_tensor::DType;

use crate::{Graph, Op, Value};

/// A tensor that lies under more views than this goes without a label, so that labelling takes linear time.
const MAX_VIEWS: usize = 16;

/// A tensor of the source model, as a view of a value that is computed.
///
/// Views come and go as layouts change, while the value beneath them stays for as long as its work is not fused.
#[derive(Clone, Debug)]
pub struct Label {
    /// The tensor's name.
    pub name: Arc<str>,
    /// Its element type. The value may be computed, or stored, in another width.
    pub dtype: DType,
    /// The value.
    pub value: Value,
    /// The operators that make the tensor of the value, the last first.
    pub views: Vec<Op>,
}

impl Label {
    /// The same label on `value`, which is equal to its own, or on what that is a view of.
    pub(crate) fn moved(mut self, graph: &Graph, mut value: Value) -> Option<Self> {
        while graph[value].op.is_view() && self.views.len() <= MAX_VIEWS {
            self.views.push(graph[value].op.clone());
            value = graph[value].operands[0];
        }
        (self.views.len() <= MAX_VIEWS).then_some(Self { value, ..self })
    }
}
