//! Rebuilding a graph through rules.
//!
//! [`rewrite`] copies a graph node by node, and offers each copy to the rules. Nothing is changed in place: a rule
//! builds a replacement beside the nodes that it matched, and those stay for as long as something else needs them.
//! So a rule is right whoever shares its intermediate values, and need not think of origins or dead nodes.
//!
//! ```
//! use ingot_graph::rewrite::{Rule, rewrite};
//! use ingot_graph::{Graph, Op, UnaryOp};
//! use ingot_tensor::{DType, TensorType};
//!
//! const DOUBLE_NEGATION: Rule = Rule {
//!     name: "double-negation",
//!     apply: |graph, value| {
//!         let negated = |value| (graph[value].op == Op::Unary(UnaryOp::Neg)).then(|| graph[value].operands[0]);
//!         negated(negated(value)?)
//!     },
//! };
//!
//! let mut graph = Graph::new();
//! let x = graph.input(TensorType::new(DType::F32, [3]))?;
//! let y = graph.unary(UnaryOp::Neg, x)?;
//! let z = graph.unary(UnaryOp::Neg, y)?;
//! graph.set_outputs([z]);
//! let graph = rewrite(&graph, &[DOUBLE_NEGATION])?;
//! assert_eq!(graph.outputs(), graph.inputs());
//! # Ok::<(), ingot_graph::Error>(())
//! ```

mod ledger;

use std::hash::BuildHasher;
use std::iter::successors;
use std::ops::Deref;

use ledger::{Ledger, is_view};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::{Error, Graph, Op, Result, Value};

/// How deep rules may set each other off. The limit ends any loop among them, and keeps the stack small.
const MAX_NESTING: usize = 12;

/// A way to improve one node.
#[derive(Clone, Copy, Debug)]
pub struct Rule {
    /// What users call it, to switch it off.
    pub name: &'static str,
    /// Gives a value of the same type to use instead, if the rule applies. The operands are already rewritten, and the node is no constant.
    pub apply: fn(&mut Rewriter<'_>, Value) -> Option<Value>,
}

/// Computes equal nodes once. It goes first among the rules, so that it sees every node.
pub const MERGE_DUPLICATES: Rule =
    Rule { name: "merge-duplicates", apply: |graph, value| graph.earlier_twin(value) };

/// Copies the live nodes of a graph through rules, in linear time. The first rule that applies to a node wins.
///
/// The result has the same inputs and outputs, and may have dead nodes. The origin of a node that was replaced goes
/// to its replacement, unless the node was a constant.
pub fn rewrite(old: &Graph, rules: &[Rule]) -> Result<Graph> {
    let uses = old.use_counts();
    let mut rewriter = Rewriter { rules, graph: Graph::with_capacity(2 * uses.len()), ..Rewriter::default() };
    rewriter.seen.reserve(uses.len());
    rewriter.rewritten.reserve(2 * uses.len());
    let mut copies: Vec<Value> = Vec::with_capacity(uses.len());
    let mut heirs = Vec::with_capacity(uses.len());
    for (value, node) in old.nodes() {
        if uses[value.index()] == 0 && !matches!(node.op, Op::Input { .. }) {
            // Only dead nodes could read this place, so any value will do.
            copies.push(value);
            continue;
        }
        let mut operands = SmallVec::<[Value; 4]>::from_slice(&node.operands);
        operands.iter_mut().for_each(|operand| *operand = copies[operand.index()]);
        rewriter.graph.set_origin(node.origin.clone());
        // Rules keep types, so the copy has the node's.
        let copy = rewriter.graph.apply_as(node.op.clone(), &operands, node.ty.clone());
        let copy = rewriter.settle(copy)?;
        let Rewriter { graph, ledger, .. } = &mut rewriter;
        let heir = if is_view(&node.op) { copy } else { beneath_views(graph, copy) };
        ledger.retain(graph, copy, uses[value.index()]);
        operands.iter().for_each(|&operand| ledger.release(graph, operand, heir));
        copies.push(copy);
        if !matches!(node.op, Op::Constant(_)) {
            heirs.push((node, heir));
        }
    }
    let Rewriter { mut graph, ledger, .. } = rewriter;
    ledger.credit_heirs(&mut graph, &heirs);
    graph.inherit_labels(old, |value| (uses[value.index()] > 0).then(|| copies[value.index()]));
    graph.set_outputs(old.outputs().iter().map(|output| copies[output.index()]));
    Ok(graph)
}

/// The node that does the work, under the few views that a rule may have put on top of it.
fn beneath_views(graph: &Graph, value: Value) -> Value {
    let beneath = |&value: &Value| is_view(&graph[value].op).then(|| graph[value].operands[0]);
    successors(Some(value), beneath).take(MAX_NESTING).last().unwrap_or(value)
}

/// The graph that is being built, as rules see it.
#[derive(Default)]
pub struct Rewriter<'a> {
    graph: Graph,
    rules: &'a [Rule],
    ledger: Ledger,
    /// A node for each hash of an operator with its operands.
    seen: FxHashMap<u64, Value>,
    /// What the rules made of each node, by [`Value::index`].
    rewritten: Vec<Value>,
    nesting: usize,
    /// Why the running rule could not build a node.
    failure: Option<Error>,
}

impl Rewriter<'_> {
    /// As [`Graph::apply`], and the new node goes through the rules too.
    ///
    /// Operands that do not fit give `None`, so that rules can use `?` throughout, and fail the whole rewrite.
    pub fn apply(&mut self, op: Op, operands: &[Value]) -> Option<Value> {
        self.graph
            .apply(op, operands)
            .and_then(|value| self.settle(value))
            .map_err(|error| self.failure = Some(error))
            .ok()
    }

    /// How often a value is an operand or an output, counting the old nodes that are yet to be copied.
    ///
    /// The nodes that rules are building count only once they have replaced an old node.
    pub fn uses(&self, value: Value) -> u32 {
        self.ledger.uses(value)
    }

    /// What the rules make of a node, if it is new.
    fn settle(&mut self, value: Value) -> Result<Value> {
        if value.index() < self.rewritten.len() {
            return Ok(value);
        }
        self.rewritten.push(value);
        if self.nesting < MAX_NESTING {
            self.nesting += 1;
            let rewritten = self.offer_to_rules(value);
            self.nesting -= 1;
            self.rewritten[value.index()] = rewritten?;
        }
        Ok(self.rewritten[value.index()])
    }

    fn offer_to_rules(&mut self, value: Value) -> Result<Value> {
        // Half of all nodes are constants, which only merging applies to.
        let is_constant = self.as_constant(value).is_some();
        for rule in self.rules.iter().take_while(|rule| !is_constant || rule.name == MERGE_DUPLICATES.name) {
            let fault = |what| Err(Error::Internal(format!("the rewrite {} failed: {what}", rule.name)));
            match ((rule.apply)(self, value), &self.failure) {
                (_, Some(error)) => return fault(error.to_string()),
                (Some(new), _) if self.ty(new) == self.ty(value) => return Ok(new),
                (Some(new), _) => return fault(format!("it made {} of {}", self.ty(new), self.ty(value))),
                (None, _) => {}
            }
        }
        Ok(value)
    }

    fn earlier_twin(&mut self, value: Value) -> Option<Value> {
        let identity = |value: Value| (&self.graph[value].op, &self.graph[value].operands);
        let first = *self.seen.entry(FxBuildHasher.hash_one(identity(value))).or_insert(value);
        (first != value && identity(first) == identity(value)).then(|| self.rewritten[first.index()])
    }
}

impl Deref for Rewriter<'_> {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}
