//! Comparisons, and logic on booleans and bits.

use ingot_graph::{BinaryOp, CompareOp, Graph, Result, UnaryOp, Value};
use ingot_tensor::DType;

use super::math::{binary, unary};
use super::strings::{interpreted, moved_from};
use super::{Compose, Node, Operator, op};

pub const OPERATORS: &[Operator] = &[
    op("And", 2, |g, node| binary(g, node, BinaryOp::And)),
    op("BitShift", 2, bit_shift).with("direction"),
    op("BitwiseAnd", 2, |g, node| binary(g, node, BinaryOp::And)),
    op("BitwiseNot", 1, |g, node| unary(g, node, UnaryOp::Not)),
    op("BitwiseOr", 2, |g, node| binary(g, node, BinaryOp::Or)),
    op("BitwiseXor", 2, |g, node| binary(g, node, BinaryOp::Xor)),
    op("Equal", 2, |g, node| g.compare(CompareOp::Equal, node.input(0)?, node.input(1)?))
        .or_on_host(interpreted),
    op("Greater", 2, |g, node| g.compare(CompareOp::Less, node.input(1)?, node.input(0)?)),
    op("GreaterOrEqual", 2, |g, node| g.compare(CompareOp::LessOrEqual, node.input(1)?, node.input(0)?)),
    op("IsInf", 1, is_inf).with("detect_negative detect_positive"),
    op("IsNaN", 1, is_nan),
    op("Less", 2, |g, node| g.compare(CompareOp::Less, node.input(0)?, node.input(1)?)),
    op("LessOrEqual", 2, |g, node| g.compare(CompareOp::LessOrEqual, node.input(0)?, node.input(1)?)),
    op("Not", 1, |g, node| unary(g, node, UnaryOp::Not)),
    op("Or", 2, |g, node| binary(g, node, BinaryOp::Or)),
    op("Where", 3, |g, node| g.select(node.input(0)?, node.input(1)?, node.input(2)?))
        .or_on_host(|call| moved_from(call, 1)),
    op("Xor", 2, |g, node| binary(g, node, BinaryOp::Xor)),
];

fn bit_shift(g: &mut Graph, node: &Node) -> Result<Value> {
    node.require::<&str>("direction")?;
    let op = node.choice("direction", &[("LEFT", BinaryOp::ShiftLeft), ("RIGHT", BinaryOp::ShiftRight)])?;
    binary(g, node, op)
}

fn is_nan(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let is_number = g.compare(CompareOp::Equal, x, x)?;
    g.unary(UnaryOp::Not, is_number)
}

fn is_inf(g: &mut Graph, node: &Node) -> Result<Value> {
    let x = node.input(0)?;
    let (x, target) = match (node.get_or("detect_negative", true)?, node.get_or("detect_positive", true)?) {
        (true, true) => (g.unary(UnaryOp::Abs, x)?, f64::INFINITY),
        (true, false) => (x, f64::NEG_INFINITY),
        (false, true) => (x, f64::INFINITY),
        (false, false) => return g.filled(DType::Bool, 0.0, &g.shape(x).clone()),
    };
    let target = g.scalar_like(x, target);
    g.compare(CompareOp::Equal, x, target)
}
