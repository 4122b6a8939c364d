//! No node, however wrong, makes lowering panic or build a graph that fails its verifier.

mod running;

use ingot_graph::Error;
use ingot_tensor::{Element, TensorType, with_element};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;
use crate::ops::Operator;

/// An input of a node.
#[derive(Clone, Debug)]
enum Operand {
    Absent,
    Fed(TensorType),
    Stored(Tensor),
}

fn integer() -> impl Strategy<Value = i64> {
    prop_oneof![6 => 0..3i64, 2 => -3..6i64, 1 => select(&[i64::MIN, i64::MAX, (1 << 31) - 1, 1 << 40][..])]
}

fn float() -> impl Strategy<Value = f32> {
    select(&[0.0, 0.5, 1.0, 2.0, -1.0, 1e30, f32::INFINITY, f32::NAN][..])
}

fn fed(dtype: DType, rank: usize) -> impl Strategy<Value = Operand> {
    let size = prop_oneof![8 => 1..3usize, 1 => select(&[0, 4, 1 << 10][..])];
    let shape = prop_oneof![3 => vec(size.clone(), rank), 1 => vec(size, 0..5)];
    shape.prop_map(move |shape| Operand::Fed(TensorType::new(dtype, shape)))
}

fn operand(dtype: DType, rank: usize, decides: bool) -> BoxedStrategy<Operand> {
    let integers = vec(integer(), length(rank)).prop_map(|values| Tensor::vector(&values));
    let floats = vec(float(), length(rank)).prop_map(|values| Tensor::vector(&values));
    let scalar =
        float().prop_map(move |value| with_element!(dtype, T => Tensor::scalar(T::narrow(value.into()))));
    let stored = prop_oneof![3 => integers, 1 => floats, 1 => scalar].prop_map(Operand::Stored);
    match decides {
        true => prop_oneof![4 => stored, 1 => Just(Operand::Absent)].boxed(),
        false => prop_oneof![8 => fed(dtype, rank), 2 => fed(DType::I64, rank), 1 => stored, 1 => Just(Operand::Absent)].boxed(),
    }
}

fn length(rank: usize) -> std::ops::RangeInclusive<usize> {
    0..=rank.max(1)
}

/// Every field is filled, so that the type can follow the attribute's name.
fn attribute(name: &'static str, rank: usize) -> impl Strategy<Value = AttributeProto> {
    let (kind, texts): (_, &[&str]) = match name {
        "equation" => (
            AttributeType::String,
            &["ii->i", "...a,a...", "ab,bc->ac", "a...,...->", "é.", "aab,ba", "->", ""],
        ),
        "auto_pad" => (AttributeType::String, &["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]),
        "approximate" | "direction" | "reduction" | "keep_aspect_ratio_policy" | "mode" => {
            (AttributeType::String, &["nearest", "linear", "reflect", "CRD", "LEFT", "add", "not_larger"])
        }
        "alpha"
        | "beta"
        | "bias"
        | "epsilon"
        | "extrapolation_value"
        | "cubic_coeff_a"
        | "momentum"
        | "gamma"
        | "lambd"
        | "max"
        | "min"
        | "value" => (AttributeType::Float, &[""]),
        "coordinate_transformation_mode" => (AttributeType::String, &["tf_crop_and_resize", "align_corners"]),
        "padding_mode" => (AttributeType::String, &["zeros", "border", "reflection"]),
        "scales" => (AttributeType::Floats, &[""]),
        "axes" | "dilations" | "ends" | "kernel_shape" | "output_padding" | "output_shape" | "pads"
        | "perm" | "shape" | "split" | "starts" | "strides" => (AttributeType::Ints, &[""]),
        _ => (AttributeType::Int, &[""]),
    };
    let spatial = rank.saturating_sub(2) * if name == "pads" { 2 } else { 1 };
    let ints = prop_oneof![vec(integer(), spatial), vec(integer(), length(rank))];
    (integer(), ints, float(), vec(float(), rank), select(texts)).prop_map(
        move |(i, ints, f, floats, text)| {
            let (name, r#type) = (Some(name.into()), Some(kind.into()));
            AttributeProto {
                name,
                r#type,
                i: Some(i),
                ints,
                f: Some(f),
                floats,
                s: Some(text.into()),
                ..Default::default()
            }
        },
    )
}

fn case(operator: &'static Operator) -> impl Strategy<Value = (Vec<Operand>, Vec<Option<AttributeProto>>)> {
    let dtype = prop_oneof![3 => Just(DType::F32), 1 => select(DType::ALL)];
    (dtype, 0..5usize, 0..=operator.inputs.min(5)).prop_flat_map(move |(dtype, rank, dropped)| {
        let count = operator.inputs.min(5) - dropped / 2;
        let operands: Vec<_> =
            (0..count).map(|index| operand(dtype, rank, operator.deciding.contains(&index))).collect();
        let attributes =
            operator.attributes().map(|name| proptest::option::weighted(0.4, attribute(name, rank)));
        (operands, attributes.collect::<Vec<_>>())
    })
}

fn lower(mut node: NodeProto, operands: Vec<Operand>, opset: i64) -> Result<()> {
    let (mut graph, mut inputs) = (graph(&[], [], "y"), Vec::new());
    for (index, operand) in operands.into_iter().enumerate() {
        let name = if matches!(operand, Operand::Absent) { String::new() } else { format!("x{index}") };
        match operand {
            Operand::Absent => {}
            Operand::Stored(tensor) => graph.initializer.push(stored(&name, &tensor)),
            Operand::Fed(ty) => {
                graph.input.push(declare(&name, code(ty.dtype)));
                inputs.push(StageInput { ty: Some(ty), value: None });
            }
        }
        node.input.push(name);
    }
    graph.node.push(node);
    Model::from_bytes(graph.file(opset))?.entry().lower(&inputs)?.graph.verify()
}

#[test]
fn any_node_is_lowered_or_refused() {
    for operator in Operator::all() {
        let config = Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        let config = Config { cases: config.cases / 4, ..config };
        let cases = (case(operator), select(&[9, 11, 18, 23][..]), select(&["y", "y", "y z"][..]));
        let outcome = TestRunner::new(config).run(&cases, |((operands, attributes), opset, outputs)| {
            let attribute = attributes.into_iter().flatten().collect();
            let node = NodeProto { attribute, ..node(&format!("{outputs} = {}", operator.name)) };
            let result = lower(node, operands, opset);
            prop_assert!(!matches!(result, Err(Error::Internal(_))), "{result:?}");
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{}: {failure}", operator.name));
    }
}
