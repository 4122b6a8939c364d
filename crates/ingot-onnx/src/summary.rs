use std::cmp::Reverse;
use std::collections::BTreeMap;

use ingot_graph::SourceNode;

use crate::plan::{Plan, domain_name};
use crate::proto::ModelProto;

/// What a model is made of.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The file format and its version, such as `ONNX, IR 8`.
    pub format: String,
    /// The program that wrote the file, and its version.
    pub producer: String,
    /// Each operator domain with its version. The default domain is `ai.onnx`.
    pub opsets: Vec<(String, i64)>,
    /// The file's own keys and values.
    pub metadata: Vec<(String, String)>,
    /// How often each operator occurs, subgraphs included, most frequent first.
    pub operators: Vec<(String, usize)>,
    /// The elements of all tensors that the model stores.
    pub parameters: u64,
    /// The bytes that they take.
    pub weight_bytes: u64,
    /// The nodes that Ingot cannot run.
    pub unsupported: Vec<SourceNode>,
}

impl Summary {
    pub(crate) fn new(model: &ModelProto, plan: &Plan) -> Self {
        let mut counts = BTreeMap::<&str, usize>::new();
        for node in &plan.nodes {
            *counts.entry(&node.operator).or_default() += 1;
        }
        let mut operators: Vec<_> =
            counts.into_iter().map(|(name, count)| (name.to_owned(), count)).collect();
        operators.sort_by_key(|&(_, count)| Reverse(count));
        let (opsets, metadata) = (model.opset_import.iter(), model.metadata_props.iter());
        Self {
            format: format!("ONNX, IR {}", model.ir_version()),
            producer: format!("{} {}", model.producer_name(), model.producer_version()).trim().to_owned(),
            opsets: opsets.map(|opset| (domain_name(opset.domain()).to_owned(), opset.version())).collect(),
            metadata: metadata.map(|entry| (entry.key().to_owned(), entry.value().to_owned())).collect(),
            operators,
            parameters: plan.totals.elements,
            weight_bytes: plan.totals.bytes,
            unsupported: plan.gaps.iter().filter_map(|gap| Some(plan.node(gap.node?).clone())).collect(),
        }
    }
}
