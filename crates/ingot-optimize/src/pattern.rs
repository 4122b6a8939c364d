//! Taking values apart, for rules to match on.

use ingot_graph::{BinaryOp, Constant, Float, Graph, Op, Recipe, UnaryOp, Value};
use ingot_tensor::DType;

/// Each method gives the parts of a value, if the value has the form that the method names.
pub trait Pattern {
    /// `op(x)`.
    fn as_unary(&self, op: UnaryOp, value: Value) -> Option<Value>;

    /// `op(a, b)`.
    fn as_binary(&self, op: BinaryOp, value: Value) -> Option<(Value, Value)>;

    /// `x` with its axes in another order.
    fn as_transpose(&self, value: Value) -> Option<(Value, &[usize])>;

    /// `x` under another shape.
    fn as_reshape(&self, value: Value) -> Option<Value>;

    /// A constant that is one number, under any shape.
    fn as_scalar(&self, value: Value) -> Option<f64>;

    /// A small constant whose elements are all equal. Unlike [`Self::as_scalar`], this computes them.
    fn as_uniform(&self, value: Value) -> Option<f64>;

    /// `op(a, b)`, and then swapped if the operator allows it.
    fn operand_orders(&self, op: BinaryOp, value: Value) -> impl Iterator<Item = (Value, Value)> + use<Self> {
        let written = self.as_binary(op, value);
        written.into_iter().chain(written.filter(|_| op.is_commutative()).map(|(a, b)| (b, a)))
    }

    /// `op(x, scalar)`, where the scalar does not stretch `x`.
    fn with_scalar(&self, op: BinaryOp, value: Value) -> Option<(Value, f64)>;

    /// `x × factor`, written as a product or as a quotient.
    fn as_scaled(&self, value: Value) -> Option<(Value, f64)> {
        let quotient = || self.with_scalar(BinaryOp::Div, value).map(|(x, divisor)| (x, divisor.recip()));
        self.with_scalar(BinaryOp::Mul, value).or_else(quotient)
    }
}

impl Pattern for Graph {
    fn as_unary(&self, op: UnaryOp, value: Value) -> Option<Value> {
        matches!(self[value].op, Op::Unary(found) if found == op).then(|| self[value].operands[0])
    }

    fn as_binary(&self, op: BinaryOp, value: Value) -> Option<(Value, Value)> {
        let node = &self[value];
        matches!(node.op, Op::Binary(found) if found == op).then(|| (node.operands[0], node.operands[1]))
    }

    fn as_transpose(&self, value: Value) -> Option<(Value, &[usize])> {
        let Op::Transpose(order) = &self[value].op else { return None };
        Some((self[value].operands[0], order))
    }

    fn as_reshape(&self, value: Value) -> Option<Value> {
        matches!(self[value].op, Op::Reshape(_)).then(|| self[value].operands[0])
    }

    fn as_scalar(&self, value: Value) -> Option<f64> {
        let mut constant = self.as_constant(value)?;
        while let Recipe::Derived(Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast(_), operands) =
            constant.recipe()
        {
            constant = &operands[0];
        }
        if constant.ty().shape.elements() == 1 { uniform(constant) } else { None }
    }

    fn as_uniform(&self, value: Value) -> Option<f64> {
        uniform(self.as_constant(value).filter(|constant| constant.is_small())?)
    }

    fn with_scalar(&self, op: BinaryOp, value: Value) -> Option<(Value, f64)> {
        self.operand_orders(op, value).find_map(|(x, other)| {
            self.as_scalar(other).filter(|_| self.shape(x) == self.shape(value)).map(|scalar| (x, scalar))
        })
    }
}

/// NaN equals nothing, so it is never the result. A constant that fails is left for the device to report.
fn uniform(constant: &Constant) -> Option<f64> {
    let tensor = ingot_reference::constant(constant).ok()?;
    let first = tensor.view().to_f64().next()?;
    tensor.view().to_f64().all(|element| element == first).then_some(first)
}

/// Whether a number is `ideal`, but for the rounding that writing it down in `dtype` brings.
pub fn is_about(number: f64, ideal: f64, dtype: DType) -> bool {
    let precision = match dtype {
        DType::F16 => ingot_tensor::f16::EPSILON.into(),
        DType::BF16 => ingot_tensor::bf16::EPSILON.into(),
        // Exporters also round to seven decimal digits, as in 0.1666667.
        DType::F32 => 2.0 * f64::from(f32::EPSILON),
        _ => 2.0 * f64::EPSILON,
    };
    (number - ideal).abs() <= precision * ideal.abs()
}

/// A number as the parameter of an operator on floats of `dtype`, unless that would lose precision that they have.
pub fn parameter(number: f64, dtype: DType) -> Option<Float> {
    let narrow = f64::from(number as f32);
    (dtype.is_float() && (narrow == number || is_about(narrow, number, dtype)))
        .then_some(Float(number as f32))
}
