//! Names, order, and what Ingot lacks.

use ingot_graph::{Error, SourceNode};

use super::*;
use crate::proto::tensor_proto::DataType;

fn from_x(nodes: impl Into<Vec<NodeProto>>) -> GraphProto {
    graph(&[("x", DType::F32)], nodes, "y")
}

fn run_on_two(graph: GraphProto) -> Result<Vec<Tensor>> {
    Ok(run(&graph.load()?, &[Tensor::vector(&[2f32])])?.outputs)
}

#[test]
fn broken_graphs_are_refused_by_name() {
    let cases = [
        (vec![node("y = Add x z")], "node \"y\" (Add): input \"z\" is not defined"),
        (vec![node("z = Neg x")], "output \"y\" is not defined"),
        (vec![node("y = Neg x"), node("y = Abs x")], "(Abs): the value \"y\" is defined twice"),
        (vec![node("a = Neg y"), node("y = Add x a")], "node \"a\" (Neg): it is part of a cycle"),
        (vec![node("y = Neg y")], "cycle"),
        (vec![node("y = Neg x x")], "it has 2 inputs, but takes at most 1"),
        (vec![node("y = If x")], "\"then_branch\" is missing"),
    ];
    for (nodes, expected) in cases {
        assert_fails(from_x(nodes).load(), expected);
    }
}

#[test]
fn errors_in_lowering_name_the_node() {
    let named = NodeProto { name: Some("layer 1".into()), ..node("y = Softmax x").with_int("axis", 3) };
    assert_fails(run_on_two(from_x([named])), "node \"layer 1\" (Softmax): a tensor of rank 1 has no axis 3");
    assert_fails(run_on_two(from_x([node("y = Add x")])), "(Add): input 1 is missing");
    assert_fails(run_on_two(from_x([node("y = Elu x").with_int("alpha", 1)])), "\"alpha\" must be a float");
    let unknown = run_on_two(from_x([node("y = Gelu x").with_text("approximate", "fast")]));
    assert_eq!(
        unknown,
        Err(Error::Unsupported("node \"y\" (Gelu): approximate \"fast\" is not supported".into()))
    );
}

#[test]
fn a_long_chain_in_reverse_order_is_sorted() {
    let mut nodes = vec![node("v0 = Neg x")];
    nodes.extend((1..20_001).map(|index| node(&format!("v{index} = Neg v{}", index - 1))));
    nodes.push(node("y = Identity v20000"));
    nodes.reverse();
    assert_eq!(run_on_two(from_x(nodes)), Ok(vec![Tensor::vector(&[-2f32])]));
}

#[test]
fn a_node_follows_what_its_branches_capture() {
    let branches =
        node("y = If flag").with_branches(graph(&[], [node("t = Abs late")], "t"), graph(&[], [], "x"));
    let flag = stored("flag", &Tensor::scalar(ingot_tensor::Bool(1)));
    assert_eq!(
        run_on_two(from_x([branches, node("late = Mul x x")]).storing(flag)),
        Ok(vec![Tensor::vector(&[4f32])])
    );
}

#[test]
fn graphs_nested_without_end_are_refused() {
    let nest = |inner| from_x([node("y = If x").with_branches(inner, graph(&[], [], "x"))]);
    assert_fails((0..50).fold(graph(&[], [], "x"), |inner, _| nest(inner)).load(), "nested too deeply");
}

#[test]
fn everything_that_is_lacking_is_listed() {
    let foreign = NodeProto { domain: Some("com.example".into()), ..node("b = Relu a") };
    let branches =
        node("y = If d").with_branches(graph(&[], [node("inner = Mystery x")], "inner"), graph(&[], [], "x"));
    let mut graph = from_x([
        node("a = Mystery x"),
        foreign,
        node("c = Add a b").with_int("broadcast", 1),
        node("d = Neg c"),
        branches,
    ]);
    graph.input.push(declare("roots", DataType::Complex64.into()));
    let model = graph.load().unwrap();
    let expected = "the model uses what Ingot does not support:
  Add with attribute \"broadcast\": node \"c\"
  Mystery: node \"a\", node \"inner\"
  com.example.Relu: node \"b\"
  type complex64: input \"roots\"";
    assert_eq!(model.check_supported(), Err(Error::Unsupported(expected.into())));
    assert_fails(run(&model, &[]), expected);

    let summary = model.summary();
    assert_eq!(summary.unsupported.len(), 4);
    assert_eq!(summary.unsupported[0], SourceNode { name: "a".into(), operator: "Mystery".into() });
    assert_eq!(summary.operators[..2], [("Mystery".into(), 2), ("Add".into(), 1)]);
    assert_eq!((&*summary.format, summary.opsets), ("ONNX, IR 8", vec![("ai.onnx".into(), 18)]));
}

#[test]
fn opsets_with_other_meanings_are_refused() {
    let check = |text, opset| Model::from_bytes(from_x([node(text)]).file(opset)).unwrap().check_supported();
    assert_eq!(check("y = Relu x", 6), Ok(()));
    assert_fails(check("y = PRelu x x", 6), "PRelu before opset 7");
    assert_fails(check("y = Relu x", 1000), "the model has opset 1000");
}

#[test]
fn every_core_node_knows_its_source() {
    let model = from_x([node("a = Neg x"), node("y = Softsign a")]).load().unwrap();
    let input = StageInput { ty: Some(Tensor::vector(&[1f32]).ty().clone()), value: None };
    let graph = model.entry().lower(&[input]).unwrap().graph;
    let mut names: Vec<_> =
        graph.nodes().skip(1).map(|(_, node)| model.node(node.origin.sources()[0]).name).collect();
    names.dedup();
    assert_eq!(names, ["a", "y"]);
}
