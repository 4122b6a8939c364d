use std::ops::Index;
use std::sync::Arc;

use ingot_tensor::{DType, Shape, TensorType};
use smallvec::SmallVec;

use crate::{Constant, Error, Label, Op, Result, SourceId};

/// How many times larger a derived constant may be than the largest stored one behind it. Joining a value to itself
/// again and again would otherwise make a recipe whose parts no memory limit counts.
const MAX_GROWTH: usize = 256;

/// The result of a node, which also names the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Value(u32);

impl Value {
    /// The node's place in its graph, for tables on the side.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The source nodes that something came from, in ascending order.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Origin(SmallVec<[SourceId; 4]>);

impl Clone for Origin {
    #[inline]
    fn clone(&self) -> Self {
        match self.0[..] {
            [source] => source.into(),
            _ => Self(SmallVec::from_slice(&self.0)),
        }
    }
}

impl Origin {
    /// The source nodes.
    pub fn sources(&self) -> &[SourceId] {
        &self.0
    }

    /// Adds the sources of `other`.
    pub fn merge(&mut self, other: &Self) {
        for source in &other.0 {
            if let Err(place) = self.0.binary_search(source) {
                self.0.insert(place, *source);
            }
        }
    }
}

impl From<SourceId> for Origin {
    fn from(source: SourceId) -> Self {
        Self(SmallVec::from_slice(&[source]))
    }
}

/// An operator applied to earlier values.
#[derive(Clone, Debug)]
pub struct Node {
    /// What is computed.
    pub op: Op,
    /// What it is computed from.
    pub operands: SmallVec<[Value; 4]>,
    /// The type of the result.
    pub ty: TensorType,
    /// The user's nodes that this one stands for.
    pub origin: Origin,
}

/// Nodes in an order that they can run in. Every node is checked as it is added.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    nodes: Vec<Node>,
    inputs: Vec<Value>,
    outputs: Vec<Value>,
    origin: Origin,
    labels: Vec<Label>,
}

impl Graph {
    /// An empty graph.
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty graph with room for so many nodes.
    pub fn with_capacity(nodes: usize) -> Self {
        Self { nodes: Vec::with_capacity(nodes), ..Self::default() }
    }

    /// Sets the origin of the nodes that are added from now on.
    pub fn set_origin(&mut self, origin: Origin) {
        self.origin = origin;
    }

    /// Adds to the origin of a node.
    pub fn credit(&mut self, value: Value, origin: &Origin) {
        self.nodes[value.index()].origin.merge(origin);
    }

    /// Says that a value is the source model's tensor of this name.
    pub fn label(&mut self, value: Value, name: Arc<str>) {
        self.labels
            .extend(Label { name, dtype: self.dtype(value), value, views: Vec::new() }.moved(self, value));
    }

    /// Takes over the labels of a graph that this one replaces. `copy` gives the value that is equal to an old one.
    pub fn inherit_labels(&mut self, old: &Self, copy: impl Fn(Value) -> Option<Value>) {
        self.labels =
            old.labels.iter().filter_map(|label| label.clone().moved(self, copy(label.value)?)).collect();
    }

    /// The source model's tensors, as far as they were labelled and are still computed.
    pub fn labels(&self) -> &[Label] {
        &self.labels
    }

    /// Adds the next input.
    pub fn input(&mut self, ty: TensorType) -> Result<Value> {
        self.add_node(Op::Input { index: self.inputs.len(), ty }, &[])
    }

    /// Adds a constant.
    pub fn constant(&mut self, constant: Constant) -> Value {
        let ty = constant.ty().clone();
        self.push(Op::Constant(constant), &[], ty)
    }

    /// Applies an operator.
    ///
    /// An operator that would change nothing returns its operand. One whose operands are all constant becomes a
    /// derived constant, unless that would store more than it saves, or read a large table for a few rows.
    pub fn apply(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        let ty = op.infer(&self.types(operands))?;
        Ok(self.apply_as(op, operands, ty))
    }

    /// As [`Self::apply`], where the result's type is known.
    pub(crate) fn apply_as(&mut self, op: Op, operands: &[Value], ty: TensorType) -> Value {
        if operands.first().is_some_and(|&first| keeps_operand(&op, operands.len()) && *self.ty(first) == ty)
        {
            return operands[0];
        }
        match self.foldable(&op, operands, &ty) {
            Some(constants) => self.constant(Constant::derived_as(op, constants, ty)),
            None => self.push(op, operands, ty),
        }
    }

    /// Adds a node exactly as given.
    pub fn add_node(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        let ty = op.infer(&self.types(operands))?;
        Ok(self.push(op, operands, ty))
    }

    fn push(&mut self, op: Op, operands: &[Value], ty: TensorType) -> Value {
        let value = Value(self.nodes.len() as u32);
        if matches!(op, Op::Input { .. }) {
            self.inputs.push(value);
        }
        self.nodes.push(Node {
            op,
            operands: SmallVec::from_slice(operands),
            ty,
            origin: self.origin.clone(),
        });
        value
    }

    fn foldable(&self, op: &Op, operands: &[Value], result: &TensorType) -> Option<Vec<Constant>> {
        if matches!(op, Op::Input { .. } | Op::Constant(_))
            || operands.iter().any(|&operand| self.as_constant(operand).is_none())
        {
            return None;
        }
        let constants: Vec<_> =
            operands.iter().filter_map(|&operand| self.as_constant(operand).cloned()).collect();
        let read: usize = constants.iter().map(|constant| constant.ty().shape.elements()).sum();
        let stored = constants.iter().map(Constant::largest_stored).fold(Constant::SMALL_BYTES, usize::max);
        let compact = result.bytes() <= Constant::SMALL_BYTES
            || result.shape.elements() <= read.min(stored.saturating_mul(MAX_GROWTH));
        let table_lookup =
            matches!(op, Op::Gather(_)) && !constants[0].is_small() && result.shape.elements() * 2 < read;
        let shallow = constants.iter().all(|constant| constant.depth() < Constant::MAX_DEPTH);
        (compact && shallow && !table_lookup && !constants.iter().any(Constant::is_table))
            .then_some(constants)
    }

    /// Names the graph's results. A value may be named twice, and may be an input or a constant.
    pub fn set_outputs(&mut self, outputs: impl IntoIterator<Item = Value>) {
        self.outputs = outputs.into_iter().collect();
    }

    /// The inputs, in order.
    pub fn inputs(&self) -> &[Value] {
        &self.inputs
    }

    /// The results, in order.
    pub fn outputs(&self) -> &[Value] {
        &self.outputs
    }

    /// Every node, each after its operands.
    pub fn nodes(&self) -> impl DoubleEndedIterator<Item = (Value, &Node)> + ExactSizeIterator {
        self.nodes.iter().enumerate().map(|(index, node)| (Value(index as u32), node))
    }

    /// A value's type.
    pub fn ty(&self, value: Value) -> &TensorType {
        &self[value].ty
    }

    /// The types of several values.
    pub fn types(&self, values: &[Value]) -> SmallVec<[&TensorType; 4]> {
        let mut types = SmallVec::new();
        values.iter().for_each(|&value| types.push(self.ty(value)));
        types
    }

    /// A value's shape.
    pub fn shape(&self, value: Value) -> &Shape {
        &self[value].ty.shape
    }

    /// A value's element type.
    pub fn dtype(&self, value: Value) -> DType {
        self[value].ty.dtype
    }

    /// The constant that a value is, if it is one.
    pub fn as_constant(&self, value: Value) -> Option<&Constant> {
        match &self[value].op {
            Op::Constant(constant) => Some(constant),
            _ => None,
        }
    }

    /// A node's multiply-adds, as [`Op::multiply_adds`] counts them.
    pub fn multiply_adds(&self, value: Value) -> u64 {
        let node = &self[value];
        node.op.multiply_adds(&self.types(&node.operands), &node.ty)
    }

    /// How often each value is an output, or an operand of a node that an output needs; by [`Value::index`].
    pub fn use_counts(&self) -> Vec<u32> {
        let mut uses = vec![0; self.nodes.len()];
        self.outputs.iter().for_each(|output| uses[output.index()] += 1);
        for (value, node) in self.nodes().rev() {
            if uses[value.index()] > 0 {
                node.operands.iter().for_each(|operand| uses[operand.index()] += 1);
            }
        }
        uses
    }

    /// Drops the nodes that no output needs. Inputs stay.
    #[must_use]
    pub fn without_dead_nodes(mut self) -> Self {
        let (uses, mut kept) = (self.use_counts(), 0);
        let mut renamed = Vec::with_capacity(uses.len());
        self.nodes.retain_mut(|node| {
            let needed = uses[renamed.len()] > 0 || matches!(node.op, Op::Input { .. });
            node.operands.iter_mut().for_each(|operand| *operand = renamed[operand.index()]);
            renamed.push(Value(kept));
            kept += u32::from(needed);
            needed
        });
        self.labels.retain(|label| uses[label.value.index()] > 0);
        let labelled = self.labels.iter_mut().map(|label| &mut label.value);
        for value in self.inputs.iter_mut().chain(&mut self.outputs).chain(labelled) {
            *value = renamed[value.index()];
        }
        self
    }

    /// Checks the order of the nodes, their types, and the lists of inputs and outputs.
    pub fn verify(&self) -> Result<()> {
        for (value, node) in self.nodes() {
            let fault = |what: &str| Err(Error::Internal(format!("{value} = {}: {what}", node.op)));
            if node.operands.iter().any(|&operand| operand >= value) {
                return fault("an operand does not come before it");
            }
            if matches!(node.op, Op::Input { index, .. } if self.inputs.get(index) != Some(&value)) {
                return fault("it is not that input");
            }
            match node.op.infer(&self.types(&node.operands)) {
                Ok(ty) if ty == node.ty => {}
                Ok(ty) => return fault(&format!("it gives {ty}, not {}", node.ty)),
                Err(error) => return fault(&error.to_string()),
            }
        }
        match self.outputs.iter().find(|output| output.index() >= self.nodes.len()) {
            Some(output) => Err(Error::Internal(format!("output {output} is not in the graph"))),
            None => Ok(()),
        }
    }
}

/// Whether an operator returns its first operand unchanged, given that the result has its type.
fn keeps_operand(op: &Op, operands: usize) -> bool {
    match op {
        Op::Reshape(_) | Op::Broadcast(_) | Op::Pad(..) | Op::Reduce(..) => true,
        Op::Cast(_) | Op::BitCast(_) => true,
        Op::Concat(_) => operands == 1,
        Op::Transpose(order) => order.is_sorted(),
        Op::Slice(parts) => parts.iter().all(|part| part.step == 1 || part.len <= 1),
        _ => false,
    }
}

impl Index<Value> for Graph {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.index()]
    }
}

#[cfg(test)]
mod tests {
    use ingot_tensor::Tensor;

    use super::*;
    use crate::UnaryOp;

    fn negated() -> (Graph, Value, Value) {
        let mut graph = Graph::new();
        let x = graph.input(TensorType::new(DType::F32, [2, 3])).unwrap();
        let y = graph.unary(UnaryOp::Neg, x).unwrap();
        graph.set_outputs([y]);
        (graph, x, y)
    }

    #[test]
    fn the_verifier_finds_each_kind_of_damage() {
        let damaged = |damage: &dyn Fn(&mut Graph)| {
            let (mut graph, ..) = negated();
            graph.verify().unwrap();
            damage(&mut graph);
            graph.verify().unwrap_err().to_string()
        };
        assert!(damaged(&|graph| graph.nodes[1].operands[0] = Value(1)).contains("does not come before"));
        assert!(damaged(&|graph| graph.nodes[1].ty.dtype = DType::I8).contains("gives float32[2, 3]"));
        assert!(damaged(&|graph| graph.nodes[1].op = Op::Softmax(2)).contains("has no axis 2"));
        assert!(damaged(&|graph| graph.inputs.clear()).contains("not that input"));
        assert!(damaged(&|graph| graph.outputs.push(Value(9))).contains("%9 is not in the graph"));
    }

    #[test]
    fn constants_fold_unless_they_would_swell() {
        let mut graph = Graph::new();
        let row = graph.literal(Tensor::new([1, 3], &[1f32, 2.0, 3.0]).unwrap());
        let few = graph.broadcast(row, &[4, 3]).unwrap();
        let many = graph.broadcast(row, &[40_000, 3]).unwrap();
        assert!(graph.as_constant(few).is_some() && graph.as_constant(many).is_none());
        let again = graph.broadcast(row, &[4, 3]).unwrap();
        assert_eq!(graph.as_constant(few), graph.as_constant(again));
    }

    #[test]
    fn doubling_a_constant_does_not_fold_for_ever() {
        let mut graph = Graph::new();
        let mut x = graph.literal(Tensor::vector(&[1f32]));
        for doublings in 1..=32 {
            let negated = graph.unary(UnaryOp::Neg, x).unwrap();
            x = graph.apply(Op::Concat(0), &[x, negated]).unwrap();
            assert_eq!(graph.as_constant(x).is_some(), doublings <= 22);
        }
    }

    #[test]
    fn the_text_form_shows_live_nodes_with_their_recipes() {
        let (mut graph, x, y) = negated();
        graph.unary(UnaryOp::Abs, x).unwrap();
        let scale = graph.literal(Tensor::vector(&[1f32, 2.0, 3.0]));
        let z = graph.mul(y, scale).unwrap();
        graph.set_outputs([z, x]);
        insta::assert_snapshot!(graph.without_dead_nodes(), @"
        %0 = input 0 : float32[2, 3]
        %1 = neg %0 : float32[2, 3]
        %2 = const reshape([1, 2, 3]) : float32[1, 3]
        %3 = mul %1, %2 : float32[2, 3]
        return %3, %0
        ");
    }
}
