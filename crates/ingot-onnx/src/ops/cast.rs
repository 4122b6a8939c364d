//! Conversion between element types.

use ingot_graph::{BinaryOp, CompareOp, Error, Float, Graph, Op, Result, UnaryOp, Value};
use ingot_tensor::DType;

use super::{Compose, Node, Operator, op, strings};

pub const OPERATORS: &[Operator] = &[
    op("BitCast", 1, |g, node| g.apply(Op::BitCast(target(node)?), &[node.input(0)?])).with("to"),
    op("Cast", 1, |g, node| convert(g, node, node.input(0)?, target(node)?))
        .with("round_mode saturate to")
        .on_host_if(strings::is_cast_to_strings, strings::cast),
    op("CastLike", 2, |g, node| convert(g, node, node.input(0)?, g.dtype(node.input(1)?)))
        .with("round_mode saturate")
        .or_on_host(strings::cast_like),
];

fn target(node: &Node) -> Result<DType> {
    node.dtype("to")?.ok_or_else(|| Error::Invalid("attribute \"to\" is missing".into()))
}

/// `x` in another type, under the node's `saturate` and `round_mode`, which concern only 8-bit floats.
pub fn convert(g: &mut Graph, node: &Node, x: Value, to: DType) -> Result<Value> {
    let from = g.dtype(x);
    let x = match to {
        DType::F8E8M0 => power_of_two(g, node, x)?,
        _ if to.is_small_float() && node.get_or("saturate", true)? => {
            let x =
                g.cast(x, if from.size() <= 2 || from == DType::F32 { DType::F32 } else { DType::F64 })?;
            clamp_to(g, x, to)?
        }
        _ if to.is_integer() && to.bits() < 8 && from.is_float() => zero_unless_fitting(g, x, to)?,
        _ => x,
    };
    g.cast(x, to)
}

/// The float `x`, held to the finite values of a type whose range float32 holds exactly.
fn clamp_to(g: &mut Graph, x: Value, dtype: DType) -> Result<Value> {
    let [low, high] = dtype.range().map(|end| Float(end as f32));
    g.unary(UnaryOp::Clamp(low, high), x)
}

/// `x` truncated, or 0 where that leaves a type's range. ONNX does not define this; `ml_dtypes` does.
fn zero_unless_fitting(g: &mut Graph, x: Value, dtype: DType) -> Result<Value> {
    let (whole, saturated) = (g.cast(x, DType::I8)?, g.cast(x, dtype)?);
    let (saturated, zero) = (g.cast(saturated, DType::I8)?, g.scalar_like(whole, 0));
    let fits = g.compare(CompareOp::Equal, whole, saturated)?;
    g.select(fits, whole, zero)
}

/// `|x|` rounded to a value of float8e8m0.
fn power_of_two(g: &mut Graph, node: &Node, x: Value) -> Result<Value> {
    let x = g.cast(x, DType::F64)?;
    let magnitude = g.unary(UnaryOp::Abs, x)?;
    let clamped = clamp_to(g, magnitude, DType::F8E8M0)?;
    let nearest = g.cast(clamped, DType::F8E8M0)?;
    let nearest = g.cast(nearest, DType::F64)?;
    let corrections =
        [("up", Some((nearest, clamped, 2.0))), ("down", Some((clamped, nearest, 0.5))), ("nearest", None)];
    let mut rounded = nearest;
    if let Some((low, high, step)) = node.choice("round_mode", &corrections)? {
        let (wrong_way, neighbour) = (g.compare(CompareOp::Less, low, high)?, g.scale(nearest, step)?);
        rounded = g.select(wrong_way, neighbour, nearest)?;
    }
    if node.get_or("saturate", true)? {
        return Ok(rounded);
    }
    let (excess, nan) = (g.binary(BinaryOp::Sub, magnitude, clamped)?, g.scalar_like(x, f64::NAN));
    g.select_equal(excess, 0.0, rounded, nan)
}
