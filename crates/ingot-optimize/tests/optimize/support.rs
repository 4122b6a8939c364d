use std::fmt::Display;

use ingot_graph::{BinaryOp, Graph, Op, Result, SourceId, Value, Window, WindowAxis};
use ingot_optimize::{Options, optimize};
use ingot_tensor::{DType, Tensor, TensorType};
use ingot_testing::{assert_close, random_tensor};

/// A graph with float32 inputs of these shapes and one output.
pub fn build<const N: usize>(
    shapes: [&[usize]; N],
    body: impl FnOnce(&mut Graph, [Value; N]) -> Result<Value>,
) -> Graph {
    let mut graph = Graph::new();
    let inputs = shapes.map(|shape| graph.input(TensorType::new(DType::F32, shape)).unwrap());
    let output = body(&mut graph, inputs).unwrap();
    graph.expose(output);
    graph.without_dead_nodes()
}

/// Shorthands for writing test graphs.
pub trait Shorthand {
    /// Makes a value an output too.
    fn expose(&mut self, x: Value);
    /// `op(x, number)`.
    fn with(&mut self, op: BinaryOp, x: Value, number: f64) -> Result<Value>;
    fn weight(&mut self, shape: &[usize]) -> Value;
    /// A channels-last convolution with a kernel of 1 along each axis.
    fn conv(&mut self, x: Value, outputs: usize) -> Result<Value>;
    /// The same, of a channels-first image.
    fn conv_nchw(&mut self, x: Value, outputs: usize) -> Result<Value>;
}

impl Shorthand for Graph {
    fn expose(&mut self, x: Value) {
        self.set_outputs([self.outputs(), &[x]].concat());
    }

    fn with(&mut self, op: BinaryOp, x: Value, number: f64) -> Result<Value> {
        let scalar = self.scalar(self.dtype(x), number);
        self.binary(op, x, scalar)
    }

    fn weight(&mut self, shape: &[usize]) -> Value {
        let seed = self.nodes().len() as u64;
        self.literal(random_tensor(seed, shape))
    }

    fn conv(&mut self, x: Value, outputs: usize) -> Result<Value> {
        let shape = self.shape(x).clone();
        let window = Window::from_elem(WindowAxis::POINT, shape.len() - 2);
        let weights =
            self.weight(&[&[outputs], &vec![1; window.len()][..], &shape[shape.len() - 1..]].concat());
        self.apply(Op::Conv { window, groups: 1 }, &[x, weights])
    }

    fn conv_nchw(&mut self, x: Value, outputs: usize) -> Result<Value> {
        let x = self.transpose(x, &[0, 2, 3, 1])?;
        let y = self.conv(x, outputs)?;
        self.transpose(y, &[0, 3, 1, 2])
    }
}

pub fn without(rewrite: &str) -> Options {
    Options { disabled: vec![rewrite.into()] }
}

/// The same graph, with each node's index as its origin.
pub fn numbered(graph: &Graph) -> Graph {
    let mut numbered = graph.clone();
    graph.nodes().for_each(|(value, _)| numbered.credit(value, &SourceId(value.index() as u32).into()));
    numbered
}

#[track_caller]
pub fn assert_same_results(optimized: &Graph, graph: &Graph, inputs: &[Tensor], context: &dyn Display) {
    let context = format_args!("{context}\n{graph}\n\n{optimized}");
    optimized.verify().unwrap();
    let inputs: Vec<_> = inputs.iter().map(Tensor::view).collect();
    let [got, expected] = [optimized, graph].map(|graph| ingot_reference::run(graph, &inputs).unwrap());
    assert_eq!(got.len(), expected.len(), "{context}");
    got.iter().zip(&expected).for_each(|(got, expected)| assert_close(got, expected, 2e-5, &context));
}

/// The optimised graph, once it has given the same results.
#[track_caller]
pub fn optimized(graph: &Graph) -> Graph {
    let optimized = optimize(graph.clone(), &Options::default()).unwrap();
    let inputs =
        graph.inputs().iter().zip(100..).map(|(&input, seed)| random_tensor(seed, graph.shape(input)));
    assert_same_results(&optimized, graph, &inputs.collect::<Vec<_>>(), &"the results differ");
    optimized
}

/// The operators that are left to run, in order.
#[track_caller]
pub fn operators(graph: &Graph) -> String {
    let optimized = optimized(graph);
    let working = optimized.nodes().filter(|(_, node)| !node.operands.is_empty());
    working.map(|(_, node)| node.op.name()).collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn applies(rewrite: &str, graph: &Graph) -> bool {
    optimized(graph).to_string() != optimize(graph.clone(), &without(rewrite)).unwrap().to_string()
}

/// The text of a graph before and after optimising, in which `rewrite` must have a part.
#[track_caller]
pub fn hit(rewrite: &str, graph: Graph) -> String {
    assert!(applies(rewrite, &graph), "{rewrite} does not apply to\n{graph}");
    format!("{graph}\n=>\n{}", optimized(&graph))
}

#[track_caller]
pub fn miss(rewrite: &str, graph: Graph) {
    assert!(!applies(rewrite, &graph), "{rewrite} applies to\n{graph}");
}
