//! Where segments end, and what passes between them.

use ingot_tensor::{Bool, TensorType};

use super::*;

const X: (&str, DType) = ("x", DType::F32);
const SHAPE: (&str, DType) = ("shape", DType::I64);

fn floats<const N: usize>(shape: [usize; N], values: &[f32]) -> Tensor {
    Tensor::new(shape, values).unwrap()
}

fn flag(value: bool) -> Tensor {
    Tensor::scalar(Bool::from(value))
}

fn types(tensors: &[Tensor]) -> Vec<StageInput<'static>> {
    tensors.iter().map(|tensor| StageInput { ty: Some(tensor.ty().clone()), value: None }).collect()
}

#[test]
fn arithmetic_on_shapes_needs_no_second_segment() {
    let nodes = [node("s = Shape x"), node("twice = Add s s"), node("y = ConstantOfShape twice")];
    let run = run(&graph(&[X], nodes, "y").load().unwrap(), &[floats([1, 2], &[1.0, 2.0])]).unwrap();
    assert_eq!((run.outputs, run.stages.len()), (vec![floats([2, 4], &[0.0; 8])], 1));
}

#[test]
fn a_shape_fed_as_an_input_is_handed_on_without_work() {
    let model = graph(&[X, SHAPE], [node("y = Reshape x shape")], "y").load().unwrap();
    let inputs = [floats([2], &[1.0, 2.0]), Tensor::vector(&[-1i64, 1])];
    let first = model.entry().lower(&types(&inputs)).unwrap();
    assert!(first.graph.outputs().is_empty());
    assert_eq!(first.results, [Carry::Input(0), Carry::Input(1)]);
    assert_eq!(first.next.unwrap().deciding_inputs(), [1]);
    assert_eq!(run(&model, &inputs).unwrap().outputs, [floats([2, 1], &[1.0, 2.0])]);
}

#[test]
fn only_live_values_cross_and_one_break_serves_a_whole_node() {
    let nodes =
        [node("a = Neg x"), node("b = Add a a"), node("pads = Neg shape"), node("y = Pad b pads zero axes")];
    let model = graph(&[X, SHAPE, ("axes", DType::I64)], nodes, "y")
        .storing(stored("zero", &Tensor::scalar(0f32)))
        .load()
        .unwrap();
    let inputs = [floats([3], &[1.0, 2.0, 3.0]), Tensor::vector(&[1i64, 0]), Tensor::vector(&[0i64])];
    let first = model.entry().lower(&types(&inputs)).unwrap();
    assert_eq!(first.results, [Carry::Input(2), Carry::Output(0), Carry::Output(1)]);
    assert_eq!(first.next.unwrap().deciding_inputs(), [0, 2]);
    let run = run(&model, &inputs).unwrap();
    assert_eq!((run.outputs, run.stages.len()), (vec![floats([2], &[-4.0, -6.0])], 2));
}

#[test]
fn live_constants_are_part_of_the_next_key() {
    let nodes = [node("size = Size x"), node("y = Expand size shape")];
    let model = graph(&[X, SHAPE], nodes, "y").load().unwrap();
    let with = |x: &[f32]| run(&model, &[Tensor::vector(x), Tensor::vector(&[2i64])]).unwrap();
    let (one, other, three) = (with(&[1.0]), with(&[5.0]), with(&[1.0; 3]));
    assert_eq!(one.stages, other.stages);
    assert_ne!(one.stages[1], three.stages[1]);
    assert_eq!(three.outputs, [Tensor::vector(&[3i64, 3])]);
}

#[test]
fn an_if_on_an_input_lowers_only_the_branch_that_is_taken() {
    // The second branch cannot be lowered for a vector.
    let failing = graph(&[], [node("e = Softmax x").with_int("axis", 1)], "e e");
    let branches = node("a b = If c").with_branches(graph(&[], [node("t = Neg x")], "t x"), failing);
    let model = graph(&[X, ("c", DType::Bool)], [branches, node("y = Sub a b")], "y c").load().unwrap();
    let taken = run(&model, &[floats([1], &[3.0]), flag(true)]).unwrap();
    assert_eq!((taken.outputs, taken.stages.len()), (vec![floats([1], &[-6.0]), flag(true)], 2));
    assert_fails(run(&model, &[floats([1], &[3.0]), flag(false)]), "node \"e\" (Softmax)");
}

#[test]
fn segments_end_inside_nested_branches() {
    let reshaped = graph(&[], [node("u = Add t t"), node("v = Reshape u shape"), node("w = Neg v")], "w");
    let own_weight = graph(&[], [node("u = Add t k")], "u").storing(stored("k", &Tensor::scalar(100f32)));
    let inner = node("i = If q").with_branches(reshaped, own_weight);
    let outer = graph(&[], [node("t = Mul x x"), inner, node("o = Add i x")], "o");
    let nodes = [
        node("early = Neg x"),
        node("r = If p").with_branches(outer, graph(&[], [], "x")),
        node("y = Mul r early"),
    ];
    let model = graph(&[X, SHAPE, ("p", DType::Bool), ("q", DType::Bool)], nodes, "y").load().unwrap();
    let cases = [
        (true, true, floats([1, 1], &[45.0]), 4),
        (true, false, floats([1], &[-336.0]), 3),
        (false, true, floats([1], &[-9.0]), 2),
    ];
    for (p, q, expected, stages) in cases {
        let run = run(&model, &[floats([1], &[3.0]), Tensor::vector(&[1i64, 1]), flag(p), flag(q)]).unwrap();
        assert_eq!((run.outputs, run.stages.len()), (vec![expected], stages));
    }
}

#[test]
fn a_large_value_cannot_decide() {
    let model = graph(&[X, SHAPE], [node("y = Reshape x shape")], "y").load().unwrap();
    let shape = Tensor::zeros(TensorType::new(DType::I64, [100_000])).unwrap();
    assert_fails(run(&model, &[floats([1], &[1.0]), shape]), "input 1 is int64[100000], too large to decide");
}
