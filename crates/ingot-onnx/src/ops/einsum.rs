//! Einstein summation, as matrix products from left to right.

use std::collections::BTreeMap;

use ingot_graph::{Axes, Error, Graph, Op, ReduceOp, Result, SliceAxis, Value, ensure};
use ingot_tensor::Shape;

use super::{Compose, Node};
use crate::MAX_RANK;

/// The name of an axis.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// An axis that `...` stands for, counted back from -1.
    Elided(isize),
    Letter(char),
}

/// A tensor with a label for each axis.
struct Term {
    value: Value,
    labels: Vec<Label>,
}

pub fn einsum(g: &mut Graph, node: &Node) -> Result<Value> {
    let equation = node.require::<&str>("equation")?.replace(' ', "");
    contract(g, &equation, &node.variadic()?)
        .map_err(|error| error.within(format_args!("equation {equation:?}")))
}

fn contract(g: &mut Graph, equation: &str, inputs: &[Value]) -> Result<Value> {
    let (left, right) =
        equation.split_once("->").map_or((equation, None), |(left, right)| (left, Some(right)));
    ensure!(left.split(',').count() == inputs.len(), "it does not have {} inputs", inputs.len());
    // How many axes still have each label. One is summed over when none is left.
    let mut uses = BTreeMap::<Label, usize>::new();
    let mut terms = Vec::new();
    for (text, &value) in left.split(',').zip(inputs) {
        let labels = parse(text, g.rank(value).saturating_sub(text.replace("...", "").len()))?;
        ensure!(labels.len() == g.rank(value), "{text:?} does not fit {}", g.shape(value));
        labels.iter().for_each(|&label| *uses.entry(label).or_default() += 1);
        terms.push(Term { value, labels });
    }
    let output = output_labels(right, &uses)?;

    let mut result: Option<Term> = None;
    for term in terms {
        term.labels.iter().for_each(|label| *uses.entry(*label).or_default() -= 1);
        let is_needed = |label: &Label| uses[label] > 0 || output.contains(label);
        let term = term.diagonals(g)?;
        result = Some(match result {
            None => term.sum(g, is_needed)?,
            Some(left) => {
                let right = term.sum(g, |label| is_needed(label) || left.labels.contains(label))?;
                left.multiply(g, right, is_needed)?
            }
        });
    }
    result.ok_or_else(|| Error::Invalid("it has no inputs".into()))?.arranged(g, &output)
}

/// The labels of one term, in which `...` stands for `elided` axes.
fn parse(text: &str, elided: usize) -> Result<Vec<Label>> {
    let (before, elided, after) = text.split_once("...").map_or((text, 0, ""), |(a, b)| (a, elided, b));
    let is_valid = before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic());
    ensure!(is_valid && before.len() + after.len() <= MAX_RANK, "{text:?} is not a list of axes");
    let middle = (-(elided as isize)..0).map(Label::Elided);
    Ok(before.chars().map(Label::Letter).chain(middle).chain(after.chars().map(Label::Letter)).collect())
}

fn output_labels(text: Option<&str>, uses: &BTreeMap<Label, usize>) -> Result<Vec<Label>> {
    let is_elided = |label: &&Label| matches!(label, Label::Elided(_));
    let Some(text) = text else {
        return Ok(uses.keys().filter(|label| is_elided(label) || uses[label] == 1).copied().collect());
    };
    let labels = parse(text, uses.keys().filter(is_elided).count())?;
    for (axis, label) in labels.iter().enumerate() {
        ensure!(uses.contains_key(label), "the output names an axis that no input has");
        ensure!(!labels[..axis].contains(label), "the output names an axis twice");
    }
    Ok(labels)
}

impl Term {
    fn axis(&self, label: &Label) -> Option<usize> {
        self.labels.iter().position(|other| other == label)
    }

    fn labels_where(&self, condition: impl Fn(&Label) -> bool) -> Vec<Label> {
        self.labels.iter().copied().filter(condition).collect()
    }

    /// The tensor with its axes in the order of `labels`, which are its own.
    fn arranged(&self, g: &mut Graph, labels: &[Label]) -> Result<Value> {
        g.transpose(self.value, &labels.iter().filter_map(|label| self.axis(label)).collect::<Axes>())
    }

    /// Takes the diagonal wherever a label repeats.
    fn diagonals(mut self, g: &mut Graph) -> Result<Self> {
        while let Some(second) =
            (0..self.labels.len()).find(|&axis| self.axis(&self.labels[axis]) != Some(axis))
        {
            let (label, rank) = (self.labels[second], self.labels.len());
            let pair = [self.axis(&label).unwrap_or(second), second];
            let [size, other] = pair.map(|axis| g.shape(self.value)[axis]);
            ensure!(size == other, "axes of sizes {size} and {other} have no diagonal");
            let order: Axes = pair.into_iter().chain((0..rank).filter(|axis| !pair.contains(axis))).collect();
            let x = g.transpose(self.value, &order)?;
            let x = g.merge_axes(x, 0..2)?;
            let diagonal = SliceAxis { start: 0, len: size, step: size as isize + 1 };
            let parts = [diagonal].into_iter().chain(g.shape(x)[1..].iter().map(|&size| (0..size).into()));
            let value = g.apply(Op::Slice(parts.collect()), &[x])?;
            self = Self { value, labels: order[1..].iter().map(|&axis| self.labels[axis]).collect() };
        }
        Ok(self)
    }

    /// Sums over the axes that are not kept.
    fn sum(self, g: &mut Graph, keep: impl Fn(&Label) -> bool) -> Result<Self> {
        let axes: Axes = (0..self.labels.len()).filter(|&axis| !keep(&self.labels[axis])).collect();
        let sum = g.reduce(ReduceOp::Sum, self.value, &axes)?;
        Ok(Self { value: g.squeeze(sum, &axes)?, labels: self.labels_where(keep) })
    }

    /// The product, summed over the shared axes that are not kept.
    fn multiply(self, g: &mut Graph, right: Self, keep: impl Fn(&Label) -> bool) -> Result<Self> {
        let batch = self.labels_where(|label| right.labels.contains(label) && keep(label));
        let inner = self.labels_where(|label| right.labels.contains(label) && !keep(label));
        let rows = self.labels_where(|label| !right.labels.contains(label));
        let columns = right.labels_where(|label| !self.labels.contains(label));
        let sizes = |term: &Self, labels: &[Label]| -> Shape {
            labels.iter().filter_map(|label| term.axis(label)).map(|axis| g.shape(term.value)[axis]).collect()
        };
        let (row_sizes, column_sizes) = (sizes(&self, &rows), sizes(&right, &columns));
        let (ours, theirs) = (sizes(&self, &inner), sizes(&right, &inner));
        let mismatch = || Error::Invalid(format!("the summed axes have sizes {ours} and {theirs}"));
        let inner_sizes = ours.broadcast(&theirs).ok_or_else(mismatch)?;

        let lead = batch.len();
        let mut matrix = |term: &Self, [first, second]: [&[Label]; 2], sizes: [&[usize]; 2]| {
            let x = term.arranged(g, &[&batch, first, second].concat())?;
            let x = g.broadcast(x, &[&g.shape(x)[..lead], sizes[0], sizes[1]].concat())?;
            let x = g.merge_axes(x, lead..lead + first.len())?;
            g.merge_axes(x, lead + 1..lead + 1 + second.len())
        };
        let a = matrix(&self, [&rows, &inner], [&row_sizes, &inner_sizes])?;
        let b = matrix(&right, [&inner, &columns], [&inner_sizes, &column_sizes])?;
        let product = g.matmul(a, b)?;
        let value = g.reshape(product, [&g.shape(product)[..lead], &row_sizes, &column_sizes].concat())?;
        Ok(Self { value, labels: [batch, rows, columns].concat() })
    }
}
