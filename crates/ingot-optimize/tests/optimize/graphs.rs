//! What holds of the optimiser as a whole.

use std::sync::Arc;

use ingot_graph::rewrite::{Rule, rewrite};
use ingot_graph::{BinaryOp, Constant, Error, Graph, Op, Result, SourceId, UnaryOp, WeightSource};
use ingot_optimize::{Options, optimize};
use ingot_tensor::{DType, TensorType};

use crate::support::{Shorthand, build, operators, optimized, without};

#[test]
fn an_unknown_rewrite_is_refused() {
    let Err(Error::Argument(message)) = optimize(Graph::new(), &without("gleu")) else {
        panic!("it was accepted")
    };
    assert!(
        message.starts_with("there is no rewrite named \"gleu\"") && message.contains("gelu,"),
        "{message}"
    );
}

#[test]
fn each_node_stands_for_exactly_the_work_that_it_does() {
    let graph = build([&[1, 3, 2, 2]], |g, [x]| {
        let mut sources = (0..).map(|id| SourceId(id).into());
        let mut next = |g: &mut Graph| g.set_origin(sources.next().unwrap());
        (0..2).try_fold(x, |x, _| {
            next(g);
            let y = g.conv_nchw(x, 5)?;
            next(g);
            let y = g.with(BinaryOp::Mul, y, 2.0).and_then(|y| g.with(BinaryOp::Add, y, 2.0))?;
            next(g);
            let gate = g.unary(UnaryOp::Sigmoid, y)?;
            next(g);
            g.mul(y, gate)
        })
    });
    let graph = optimized(&graph);
    let origins: Vec<_> = graph
        .nodes()
        .filter(|(_, node)| !node.operands.is_empty())
        .map(|(_, node)| (node.op.name(), node.origin.sources().iter().map(|id| id.0).collect::<Vec<_>>()))
        .map(|(name, sources)| format!("{name} {sources:?}"))
        .collect();
    let expected =
        ["transpose [0]", "conv [0, 1]", "silu [2, 3]", "conv [4, 5]", "silu [6, 7]", "transpose [7]"];
    assert_eq!(origins, expected);
}

#[test]
fn no_weight_is_read() {
    struct Forbidden;
    impl WeightSource for Forbidden {
        fn read(&self, _: usize, _: &mut [u8]) -> Result<()> {
            panic!("a weight was read")
        }
    }
    let graph = build([&[2, 3]], |g, [x]| {
        let [weights, scale, bias] = [(0, &[3, 3][..]), (1, &[3]), (2, &[3])].map(|(id, shape)| {
            g.constant(Constant::source(TensorType::new(DType::F32, shape), id, Arc::new(Forbidden)))
        });
        g.matmul(x, weights).and_then(|y| g.add(y, bias)).and_then(|y| g.mul(y, scale))
    });
    let graph = optimize(graph, &Options::default()).unwrap();
    assert_eq!(graph[graph.outputs()[0]].op, Op::MatMul);
}

#[test]
fn unused_inputs_and_trivial_outputs_stay() {
    let graph = build([&[2], &[3], &[0, 4]], |g, [_, x, empty]| {
        let (constant, flipped) = (g.weight(&[3]), g.transpose(empty, &[1, 0])?);
        let flat = g.reshape(flipped, [0])?;
        [x, constant, x, flat].into_iter().for_each(|output| g.expose(output));
        g.with(BinaryOp::Mul, x, 1.0)
    });
    assert_eq!(optimized(&graph).inputs().len(), 3);
}

#[test]
fn long_chains_overflow_neither_the_stack_nor_a_recipe() {
    let graph = build([&[1, 3, 2, 2]], |g, [x]| {
        let y = g.conv_nchw(x, 2)?;
        let y = (0..1000).try_fold(y, |y, _| g.with(BinaryOp::Mul, y, -1.0))?;
        (0..30_000).try_fold(y, |y, _| g.unary(UnaryOp::RELU, y))
    });
    let unfolded = 1000 - Constant::MAX_DEPTH + 1;
    assert_eq!(operators(&graph), format!("transpose conv {}clamp transpose", "mul ".repeat(unfolded)));
}

#[test]
fn a_faulty_rule_is_named() {
    let graph = build([&[2, 3]], |g, [x]| g.transpose(x, &[1, 0]));
    let failure = |apply| rewrite(&graph, &[Rule { name: "faulty", apply }]).unwrap_err().to_string();
    let wrong_type = failure(|graph, value| graph[value].operands.first().copied());
    assert!(wrong_type.ends_with("faulty failed: it made float32[2, 3] of float32[3, 2]"), "{wrong_type}");
    let invalid_node = failure(|graph, value| graph.apply(Op::Softmax(2), &[value]));
    assert!(invalid_node.ends_with("faulty failed: [2, 3] has no axis 2"), "{invalid_node}");
}
