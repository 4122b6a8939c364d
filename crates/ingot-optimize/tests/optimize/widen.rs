use ingot_graph::{Graph, Op, SourceId, UnaryOp, Value};
use ingot_optimize::{Options, optimize};
use ingot_tensor::{DType, Tensor, TensorType, f16};
use insta::assert_snapshot;

use crate::support::{build, miss, without};

fn with_half_input() -> (Graph, Value) {
    let mut graph = Graph::new();
    let x = graph.input(TensorType::new(DType::F16, [2])).unwrap();
    (graph, x)
}

#[test]
fn arithmetic_widens_and_movement_does_not() {
    let (mut graph, x) = with_half_input();
    let joined = graph.apply(Op::Concat(0), &[x, x]).unwrap();
    let square = graph.mul(joined, joined).unwrap();
    let root = graph.unary(UnaryOp::Sqrt, square).unwrap();
    graph.set_outputs([joined, root]);
    let widened = optimize(graph.clone(), &Options::default()).unwrap();
    assert_snapshot!(widened, @"
    %0 = input 0 : float16[2]
    %1 = concat<0> %0, %0 : float16[4]
    %2 = cast %1 : float32[4]
    %3 = mul %2, %2 : float32[4]
    %4 = sqrt %3 : float32[4]
    %5 = cast %4 : float16[4]
    return %1, %5
    ");
    assert_eq!(optimize(graph.clone(), &without("widen-halves")).unwrap().to_string(), graph.to_string());

    // The square of 300 is past float16's range.
    let input = Tensor::vector(&[f16::from_f32(300.0), f16::ONE]);
    let outputs = ingot_reference::run(&widened, &[input.view()]).unwrap();
    assert_eq!(outputs[1], outputs[0]);
}

#[test]
fn only_a_front_ends_own_rounding_is_dropped() {
    let casts = |rounding_source| {
        let (mut graph, x) = with_half_input();
        graph.set_origin(SourceId(0).into());
        let wide = graph.cast(x, DType::F32).unwrap();
        let exp = graph.unary(UnaryOp::Exp, wide).unwrap();
        graph.set_origin(SourceId(rounding_source).into());
        let rounded = graph.cast(exp, DType::F16).unwrap();
        graph.set_origin(SourceId(2).into());
        let y = graph.unary(UnaryOp::Neg, rounded).unwrap();
        graph.set_outputs([y]);
        optimize(graph, &Options::default()).unwrap().to_string().matches("cast").count()
    };
    assert_eq!((casts(0), casts(1)), (2, 4));
    miss("widen-halves", build([&[3]], |g, [x]| g.cast(x, DType::F16).and_then(|x| g.cast(x, DType::F32))));
}
