//! Tests through the public interface. They live here to build their models from the private schema types.
//!
//! What each operator computes is tested from Python, against the `onnx` package.

mod files;
mod hostile;
mod saving;
mod segments;
mod structure;

use ingot_graph::{Carry, Datum, Key, Result, SourceModel, StageInput};
use ingot_tensor::{DType, Tensor};
use prost::Message;

use crate::Model;
use crate::proto::attribute_proto::AttributeType;
use crate::proto::{
    AttributeProto, GraphProto, ModelProto, NodeProto, OperatorSetIdProto, TensorProto, TypeProto,
    ValueInfoProto, type_proto,
};

/// A node from its text, such as `y = Add a b`.
fn node(text: &str) -> NodeProto {
    let words = |text: &str| text.split_whitespace().map(String::from).collect::<Vec<_>>();
    let (output, mut input) = text.split_once('=').map(|(left, right)| (words(left), words(right))).unwrap();
    NodeProto { op_type: Some(input.remove(0)), input, output, ..Default::default() }
}

impl NodeProto {
    fn with(mut self, name: &str, kind: AttributeType, value: AttributeProto) -> Self {
        self.attribute.push(AttributeProto { name: Some(name.into()), r#type: Some(kind.into()), ..value });
        self
    }

    fn with_int(self, name: &str, value: i64) -> Self {
        self.with(name, AttributeType::Int, AttributeProto { i: Some(value), ..Default::default() })
    }

    fn with_text(self, name: &str, text: &str) -> Self {
        self.with(name, AttributeType::String, AttributeProto { s: Some(text.into()), ..Default::default() })
    }

    fn with_branches(self, then: GraphProto, otherwise: GraphProto) -> Self {
        let attribute = |graph: GraphProto| AttributeProto { g: Some(graph.into()), ..Default::default() };
        let node = self.with("then_branch", AttributeType::Graph, attribute(then));
        node.with("else_branch", AttributeType::Graph, attribute(otherwise))
    }
}

fn code(dtype: DType) -> i32 {
    (1..).find(|&code| crate::read::dtype(code.into()) == Ok(dtype)).unwrap()
}

/// A value of any shape.
fn declare(name: &str, elem_type: i32) -> ValueInfoProto {
    let tensor = type_proto::Tensor { elem_type: Some(elem_type), shape: None };
    let ty = TypeProto { value: Some(type_proto::Value::TensorType(tensor)), denotation: None };
    ValueInfoProto { name: Some(name.into()), r#type: Some(ty), ..Default::default() }
}

fn graph(inputs: &[(&str, DType)], nodes: impl Into<Vec<NodeProto>>, outputs: &str) -> GraphProto {
    GraphProto {
        input: inputs.iter().map(|&(name, dtype)| declare(name, code(dtype))).collect(),
        node: nodes.into(),
        output: outputs.split_whitespace().map(|name| declare(name, 0)).collect(),
        ..Default::default()
    }
}

fn stored(name: &str, tensor: &Tensor) -> TensorProto {
    TensorProto {
        name: Some(name.into()),
        dims: tensor.shape().iter().map(|&size| size as i64).collect(),
        data_type: Some(code(tensor.dtype())),
        raw_data: Some(tensor.bytes().to_vec().into()),
        ..Default::default()
    }
}

impl GraphProto {
    fn storing(mut self, tensor: TensorProto) -> Self {
        self.initializer.push(tensor);
        self
    }

    fn file(self, opset: i64) -> Vec<u8> {
        let opset_import = vec![OperatorSetIdProto { domain: None, version: Some(opset) }];
        ModelProto { ir_version: Some(8), opset_import, graph: Some(self), ..Default::default() }
            .encode_to_vec()
    }

    fn load(self) -> Result<Model> {
        Model::from_bytes(self.file(18))
    }
}

/// A finished run on the reference interpreter.
#[derive(Debug)]
struct Run {
    outputs: Vec<Tensor>,
    /// The key of each stage that it went through.
    stages: Vec<Key>,
}

fn run(model: &Model, inputs: &[Tensor]) -> Result<Run> {
    let (mut next, mut values, mut stages) = (Some(model.entry()), inputs.to_vec(), Vec::new());
    while let Some(stage) = next {
        let known: Vec<_> = (values.iter().enumerate())
            .map(|(index, value)| StageInput {
                ty: Some(value.ty().clone()),
                value: stage.deciding_inputs().contains(&index).then(|| value.view()),
            })
            .collect();
        let segment = stage.lower(&known)?;
        segment.graph.verify()?;
        let outputs =
            ingot_reference::run(&segment.graph, &values.iter().map(Tensor::view).collect::<Vec<_>>())?;
        let mut returned = Vec::new();
        let find = |carry: &Carry, returned: &[Datum]| match carry {
            Carry::Input(index) => values[*index].clone().into(),
            Carry::Output(index) => outputs[*index].clone().into(),
            Carry::Host(index) => returned[*index].clone(),
            Carry::Fixed(datum) => datum.clone(),
        };
        if let Some(host) = segment.host {
            let mut arguments: Vec<_> =
                host.arguments.iter().map(|carry| Some(find(carry.as_ref()?, &[]))).collect();
            returned = (host.function)(&mut arguments, 0)?;
        }
        values = segment
            .results
            .iter()
            .map(|carry| find(carry, &returned).into_tensor())
            .collect::<Result<_>>()?;
        stages.push(stage.key());
        next = segment.next;
    }
    Ok(Run { outputs: values, stages })
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, expected: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(expected), "{message:?} does not mention {expected:?}");
}
