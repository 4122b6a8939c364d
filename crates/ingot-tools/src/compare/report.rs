//! What a comparison finds.

use serde::Serialize;

use super::Difference;
use crate::data::InputOrigin;
use crate::profile::Node;

/// The result of [`compare`](super::compare).
#[derive(Clone, Debug, Serialize)]
pub struct CompareReport {
    /// Whether there are no `problems`, and every output and layer passed.
    pub passed: bool,
    /// What was checked, such as `model.onnx on cpu`.
    pub actual: String,
    /// What it was checked against.
    pub expected: String,
    /// How many samples were compared.
    pub samples: usize,
    /// The numbers of those in which an output failed.
    pub failed_samples: Vec<usize>,
    /// The inputs of the first sample that failed, or else of the first.
    pub inputs: Vec<InputOrigin>,
    /// What fails the comparison whatever the values are, such as an output that only one side has.
    pub problems: Vec<String>,
    /// What a reader should know, such as that tolerances were widened.
    pub notes: Vec<String>,
    /// The outputs that both sides have, in the model's order.
    pub outputs: Vec<OutputReport>,
    /// The error layer by layer in the sample of `inputs`, if it was asked for.
    pub layers: Option<LayerReport>,
}

/// One output, in the sample where it was worst.
#[derive(Clone, Debug, Serialize)]
pub struct OutputReport {
    /// Its name.
    pub name: String,
    /// The number of that sample.
    pub sample: usize,
    /// In how many samples it failed.
    pub failures: usize,
    /// How it differs there. What `would_pass` covers all samples.
    #[serde(flatten)]
    pub difference: Difference,
}

/// Where in a model the error arises.
#[derive(Clone, Debug, Serialize)]
pub struct LayerReport {
    /// In the order in which they ran.
    pub layers: Vec<Layer>,
    /// The source of the error, if a layer or an output failed.
    pub culprit: Option<Culprit>,
}

/// A tensor that the running program held, and the work since the ones before it.
#[derive(Clone, Debug, Serialize)]
pub struct Layer {
    /// The tensor's name in the model.
    pub tensor: String,
    /// The nodes that lead to it from earlier layers, in order.
    pub nodes: Vec<Node>,
    /// The kernel that wrote it, unless it was only seen as an input or an output of a program.
    pub kernel: Option<String>,
    /// Its element type, as numpy names it.
    pub dtype: &'static str,
    /// The size of each axis, in the model's layout.
    pub shape: Vec<usize>,
    /// Whether its own error is within tolerance.
    pub passed: bool,
    /// How far it is from the expected tensor.
    pub total: LayerError,
    /// The error that these nodes make when both sides give them the same inputs.
    pub own: LayerError,
    /// The error that the error in their inputs causes.
    pub inherited: LayerError,
}

/// How far apart two versions of a tensor are. The errors are infinite where the two cannot be compared.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LayerError {
    /// The largest absolute error.
    pub absolute: f64,
    /// That, as a part of the largest finite expected magnitude.
    pub scaled: f64,
    /// Whether it is within tolerance.
    pub passed: bool,
}

impl LayerError {
    /// One that fails is worse than any that passes.
    pub(super) fn is_worse_than(self, other: Self) -> bool {
        (!self.passed, self.scaled) > (!other.passed, other.scaled)
    }
}

/// The node where results first diverge.
#[derive(Clone, Debug, Serialize)]
pub struct Culprit {
    /// The place of its layer in [`LayerReport::layers`].
    pub layer: usize,
    /// The node.
    pub node: Node,
    /// Why it is named.
    pub cause: Cause,
    /// For a fusion or a group, its nodes, of which `node` is the last.
    pub nodes: Vec<Node>,
    /// The rewrites of which leaving out any one makes the layer pass.
    pub rewrites: Vec<String>,
    /// The tensor in which the node's own error shows.
    pub tensor: String,
    /// That error.
    pub difference: Difference,
}

/// Why a [`Culprit`] is named.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// It gives a wrong result from the right inputs.
    Node,
    /// It is right on its own, and wrong when fused with others.
    Fusion,
    /// It is the last of several that are wrong together. The sides have no tensor between them in common.
    Group,
    /// No layer fails by itself, but their errors add up, and this one's is the largest.
    Accumulation,
}
