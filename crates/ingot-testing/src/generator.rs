//! Growing a graph step by step, and computing it on the way to keep its values in range.

use fastrand::Rng;
use ingot_graph::{BinaryOp, Graph, Op, UnaryOp, Value};
use ingot_tensor::{DType, Shape, Tensor};

use crate::{images, magnitude, operators, patterns, random_tensor};

/// Builds a float32 value from another, unless that does not suit it.
pub type Step = fn(&mut Generator, Value) -> Option<Value>;

/// The most elements of a value that is built on.
const MAX_ELEMENTS: usize = 6000;

pub struct Generator {
    pub rng: Rng,
    /// Whether images are channels-first, so that each operator on them needs transposes around it.
    pub channels_first: bool,
    graph: Graph,
    /// The value of every node.
    tensors: Vec<Tensor>,
    /// The values that steps may start from.
    pool: Vec<Value>,
    outputs: Vec<Value>,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let channels_first = rng.bool();
        Self { rng, channels_first, graph: Graph::new(), tensors: vec![], pool: vec![], outputs: vec![] }
    }

    pub fn generate(mut self) -> (Graph, Vec<Tensor>) {
        let mut shape = vec![self.rng.usize(1..=2), self.rng.usize(1..=9), self.rng.usize(1..=9)];
        shape.truncate(self.pick(&[1, 2, 3, 3]));
        let channels = self.channels();
        shape.insert(if self.channels_first { 1 } else { shape.len() }, channels);
        let mut last = self.input(&shape);
        self.pool.push(last);
        for _ in 0..self.rng.usize(2..=12) {
            let x = if self.one_in(6) { self.rng.choice(&self.pool).copied().unwrap_or(last) } else { last };
            let family = self.pick(&[operators::STEPS, images::STEPS, patterns::STEPS]);
            if let Some(y) = self.pick(family)(&mut self, x).filter(|&y| self.is_tame(y)) {
                if x != last {
                    self.outputs.push(last);
                }
                self.pool.push(y);
                last = y;
            }
        }
        self.graph.set_outputs(self.outputs.into_iter().chain([last]));
        let inputs = self.graph.inputs().iter().map(|input| self.tensors[input.index()].clone()).collect();
        (self.graph.without_dead_nodes(), inputs)
    }

    /// Whether a value is not so large as to amplify rounding errors, nor so small as to consist of them.
    fn is_tame(&self, value: Value) -> bool {
        let tensor = &self.tensors[value.index()];
        tensor.dtype() == DType::F32
            && self.graph.as_constant(value).is_none()
            && tensor.shape().elements() <= MAX_ELEMENTS
            && tensor.view().to_f64().all(f64::is_finite)
            && (0.2..10.0).contains(&magnitude(tensor))
    }

    pub fn one_in(&mut self, cases: usize) -> bool {
        self.rng.usize(..cases) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    /// A size below, at or just past the width of some vector.
    pub fn channels(&mut self) -> usize {
        self.pick(&[1, 2, 3, 4, 5, 6, 8, 9, 16, 17, 35])
    }

    pub fn shape(&self, value: Value) -> Shape {
        self.graph.shape(value).clone()
    }

    pub fn axis(&mut self, value: Value) -> usize {
        let rank = self.shape(value).len();
        if self.one_in(2) { rank - 1 } else { self.rng.usize(..rank) }
    }

    pub fn input(&mut self, shape: &[usize]) -> Value {
        let tensor = random_tensor(self.rng.u64(..), shape);
        let value = self.graph.input(tensor.ty().clone()).expect("the shape is small");
        self.tensors.push(tensor);
        value
    }

    pub fn literal(&mut self, tensor: Tensor) -> Value {
        self.tensors.push(tensor.clone());
        self.graph.literal(tensor)
    }

    /// A random constant, whose elements are drawn from [−1, 1] and then changed by `adjust`.
    pub fn constant(&mut self, shape: &[usize], adjust: impl Fn(f32) -> f32) -> Value {
        let mut tensor = random_tensor(self.rng.u64(..), shape);
        tensor.as_mut_slice().expect("it is float32").iter_mut().for_each(|value| *value = adjust(*value));
        self.literal(tensor)
    }

    /// Weights that keep the size of the values that they sum `fan_in` of.
    pub fn weights(&mut self, shape: &[usize], fan_in: usize) -> Value {
        self.constant(shape, |weight| weight * (3.0 / fan_in as f32).sqrt())
    }

    /// An earlier value of the same shape, or a new input.
    pub fn peer(&mut self, x: Value) -> Value {
        let shape = self.shape(x);
        let peers: Vec<_> = self.pool.iter().copied().filter(|&y| y != x && self.shape(y) == shape).collect();
        self.rng.choice(peers).unwrap_or_else(|| self.input(&shape))
    }

    /// Applies an operator, if the operands fit it. Now and then the result is also made an output, or shared.
    pub fn apply(&mut self, op: Op, operands: &[Value]) -> Option<Value> {
        let value = self.graph.apply(op, operands).ok()?;
        if value.index() == self.tensors.len() {
            let node = &self.graph[value];
            let operands: Vec<_> = node.operands.iter().map(|x| self.tensors[x.index()].view()).collect();
            let mut result = Tensor::zeros(node.ty.clone()).expect("the value is small");
            ingot_reference::evaluate(&node.op, &operands, result.view_mut()).expect("the node is valid");
            self.tensors.push(result);
        }
        match self.rng.usize(..50) {
            0 if self.is_tame(value) => self.outputs.push(value),
            1 | 2 if self.is_tame(value) => self.pool.push(value),
            _ => {}
        }
        Some(value)
    }

    pub fn unary(&mut self, op: UnaryOp, x: Value) -> Option<Value> {
        self.apply(Op::Unary(op), &[x])
    }

    /// `op(a, b)`, written either way round where that is the same.
    pub fn binary(&mut self, op: BinaryOp, a: Value, b: Value) -> Option<Value> {
        let swap = op.is_commutative() && self.one_in(2);
        self.apply(Op::Binary(op), &if swap { [b, a] } else { [a, b] })
    }

    /// A scalar with the rank of `x`.
    pub fn scalar(&mut self, x: Value, number: f32) -> Option<Value> {
        let scalar = self.literal(Tensor::scalar(number));
        self.reshape(scalar, &vec![1; self.shape(x).len()])
    }

    pub fn with_scalar(&mut self, op: BinaryOp, x: Value, number: f32) -> Option<Value> {
        let scalar = self.scalar(x, number)?;
        self.binary(op, x, scalar)
    }

    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Option<Value> {
        self.apply(Op::Reshape(shape.into()), &[x])
    }

    pub fn transpose(&mut self, x: Value, order: &[usize]) -> Option<Value> {
        self.apply(Op::Transpose(order.into()), &[x])
    }
}
