//! Products, fused with a transposition, an activation or quantisation.

use ingot_graph::{Axes, Graph, Result, Value};

use super::plus;
use crate::ops::conv::conv;
use crate::ops::matrix::{gemm, matmul, transposed_if};
use crate::ops::quantize::{integer_matmul, per_column, quantize_dynamically};
use crate::ops::{Compose, Node, Operator, unsupported};
use crate::plan::Attribute;

/// The operators that can follow a product, with their attributes in the order of `activation_params`.
const ACTIVATIONS: &[(&str, &[&str])] = &[
    ("Clip", &["min", "max"]),
    ("Elu", &["alpha"]),
    ("HardSigmoid", &["alpha", "beta"]),
    ("HardSwish", &[]),
    ("LeakyRelu", &["alpha"]),
    ("Relu", &[]),
    ("Selu", &["alpha", "gamma"]),
    ("Sigmoid", &[]),
    ("Softplus", &[]),
    ("Softsign", &[]),
    ("Tanh", &[]),
    ("ThresholdedRelu", &["alpha"]),
];

/// Applies the node's `activation`. `parameter` finds an attribute of it, by its place and its name.
fn activate(
    g: &mut Graph,
    node: &Node,
    x: Value,
    parameter: impl Fn(usize, &str) -> Result<Option<f32>>,
) -> Result<Value> {
    let Some(name) = node.get::<&str>("activation")?.filter(|name| !name.is_empty()) else { return Ok(x) };
    let found = ACTIVATIONS.iter().find(|(other, _)| *other == name).zip(Operator::named(name));
    let Some(((_, names), operator)) = found else { return unsupported(format_args!("activation {name:?}")) };
    let mut attributes = Vec::new();
    for (place, &name) in names.iter().enumerate() {
        attributes.extend(parameter(place, name)?.map(|value| (name, Attribute::Float(value))));
    }
    Ok(operator.lower(g, Node { inputs: &[Some(x)], attributes: &attributes, ..*node })?[0])
}

pub fn fused_conv(g: &mut Graph, node: &Node) -> Result<Value> {
    let (y, parameters) = (conv(g, node)?, node.get_or::<&[f32]>("activation_params", &[])?);
    let y = plus(g, y, node.optional(3))?;
    activate(g, node, y, |place, _| Ok(parameters.get(place).copied()))
}

pub fn fused_gemm(g: &mut Graph, node: &Node) -> Result<Value> {
    let y = gemm(g, node)?;
    activate(g, node, y, |_, name| node.get(&format!("activation_{name}")))
}

pub fn fused_matmul(g: &mut Graph, node: &Node) -> Result<Value> {
    let mut operand = |index, transposed, batch_transposed| {
        let x = node.input(index)?;
        let mut order: Axes = (0..g.rank(x)).collect();
        if let (true, [leading @ .., _]) = (node.get_or(batch_transposed, false)?, &mut order[..]) {
            leading.rotate_left(leading.len().min(1));
        }
        let x = g.transpose(x, &order)?;
        transposed_if(g, node, x, transposed)
    };
    let (a, b) = (operand(0, "transA", "transBatchA")?, operand(1, "transB", "transBatchB")?);
    let product = matmul(g, a, b)?;
    g.scale(product, node.get_or("alpha", 1_f32)?)
}

/// A matrix of codes.
#[derive(Clone, Copy)]
pub struct Quantized {
    codes: Value,
    scale: Value,
    zero: Option<Value>,
}

impl Quantized {
    pub fn from_inputs(node: &Node, [codes, scale, zero]: [usize; 3]) -> Result<Self> {
        Ok(Self { codes: node.input(codes)?, scale: node.input(scale)?, zero: node.optional(zero) })
    }

    /// The real product, whose sums are exact.
    pub fn times(self, g: &mut Graph, right: Self, bias: Option<Value>) -> Result<Value> {
        if [self.scale].into_iter().chain(self.zero).any(|x| g.shape(x).elements() != 1) {
            return unsupported("more than one scale or zero point for the left matrix");
        }
        let sums = integer_matmul(g, (self.codes, self.zero), (right.codes, right.zero))?;
        let (left_scale, right_scale) = (g.reshape(self.scale, [])?, per_column(g, right.scale)?);
        let (sums, scale) = (g.cast(sums, g.dtype(self.scale))?, g.mul(left_scale, right_scale)?);
        g.check_stretches(scale, g.shape(sums))?;
        let y = g.mul(sums, scale)?;
        plus(g, y, bias)
    }
}

pub fn matmul_integer_to_float(g: &mut Graph, node: &Node) -> Result<Value> {
    let (a, b) = (Quantized::from_inputs(node, [0, 2, 4])?, Quantized::from_inputs(node, [1, 3, 5])?);
    a.times(g, b, node.optional(6))
}

pub fn dynamic_quantize_matmul(g: &mut Graph, node: &Node) -> Result<Value> {
    let [codes, scale, zero] = quantize_dynamically(g, node.input(0)?)?;
    let a = Quantized { codes, scale, zero: Some(zero) };
    a.times(g, Quantized::from_inputs(node, [1, 2, 3])?, node.optional(4))
}
