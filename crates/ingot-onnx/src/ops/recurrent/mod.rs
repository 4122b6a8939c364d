//! Recurrent layers.
//!
//! Each direction is a loop over [`STEP`], between [`PREPARE`] and one [`FINISH`]. A reverse direction is a
//! forward one over the flipped input, and starts when it reaches the last element of a shorter sequence.

mod activations;

use activations::Activations;
use ingot_graph::{CompareOp, Error, Graph, Op, Result, Value, ensure};
use ingot_tensor::{DType, Tensor};

use super::index::checked_lengths;
use super::{ANY, Compose, Lowering, Node, Operator, row, working_type};

pub const OPERATORS: &[Operator] = &[
    row("GRU", 6, Lowering::Recurrent(Cell::Gru))
        .with("activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset")
        .since(7),
    row("LSTM", 8, Lowering::Recurrent(Cell::Lstm))
        .with("activation_alpha activation_beta activations clip direction hidden_size input_forget layout")
        .since(7),
    row("RNN", 6, Lowering::Recurrent(Cell::Plain))
        .with("activation_alpha activation_beta activations clip direction hidden_size layout")
        .since(7),
];

/// The node's inputs to the number of steps, the projected inputs `[steps, batch, gates × hidden]`, the recurrent
/// weights `[hidden, gates × hidden]`, where each sequence is valid `[steps, batch, 1]`, and the first state.
pub static PREPARE: Operator = row("RNN", 8, Lowering::Many(prepare));
/// The counter, those three tensors, the biases, the peepholes and the state to the next state and the output.
pub static STEP: Operator = row("RNN", 8, Lowering::Many(step));
/// The input, the sequence lengths, and each direction's outputs and last state to the node's outputs.
pub static FINISH: Operator = row("RNN", ANY, Lowering::Many(finish));

/// The attribute that tells these three the [`Cell`].
pub const GATES: &str = "gates";
/// The attribute that tells the first two which direction's weights to take.
pub const DIRECTION: &str = "direction index";

/// A kind of layer, by its number of gates.
#[derive(Clone, Copy, PartialEq)]
pub enum Cell {
    Plain = 1,
    Gru = 3,
    Lstm = 4,
}

impl Cell {
    fn of(node: &Node) -> Result<Self> {
        let gates: i64 = node.require(GATES)?;
        Ok([Self::Gru, Self::Lstm].into_iter().find(|&cell| cell as i64 == gates).unwrap_or(Self::Plain))
    }

    /// The tensors that pass from step to step.
    pub fn states(self) -> usize {
        if self == Self::Lstm { 2 } else { 1 }
    }
}

/// For each direction, whether it runs backwards.
fn reversals(node: &Node) -> Result<&'static [bool]> {
    match node.get_or("direction", "forward")? {
        "forward" => Ok(&[false]),
        "reverse" => Ok(&[true]),
        "bidirectional" => Ok(&[false, true]),
        other => Err(Error::Invalid(format!("there is no direction {other:?}"))),
    }
}

pub fn directions(node: &Node) -> Result<usize> {
    reversals(node).map(<[bool]>::len)
}

/// `x` in the type that the layer computes in.
fn widened(g: &mut Graph, x: Value) -> Result<Value> {
    g.cast(x, working_type(g.dtype(x)))
}

/// This direction's part of a tensor that has the directions along `axis`, and otherwise the given shape.
fn own(g: &mut Graph, node: &Node, name: &str, x: Value, axis: usize, shape: &[usize]) -> Result<Value> {
    let (mut whole, direction) = (shape.to_vec(), node.require::<i64>(DIRECTION)? as usize);
    whole.insert(axis, directions(node)?);
    ensure!(**g.shape(x) == whole, "{name} must have the shape {whole:?}, not {}", g.shape(x));
    let part = g.narrow(x, axis, direction..direction + 1)?;
    let part = g.reshape(part, shape)?;
    widened(g, part)
}

/// So many gates of `x`, along its last axis.
fn gates(g: &mut Graph, x: Value, hidden: usize, first: usize, count: usize) -> Result<Value> {
    g.narrow(x, g.rank(x) - 1, first * hidden..(first + count) * hidden)
}

fn prepare(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (cell, batch_first) = (Cell::of(node)?, node.get_or("layout", false)?);
    let (x, r) = (node.input(0)?, node.input(2)?);
    ensure!(
        g.rank(x) == 3 && g.rank(r) == 3,
        "X and R must have 3 axes, not {} and {}",
        g.shape(x),
        g.shape(r)
    );
    ensure!(g.dtype(x).is_float(), "X must hold floats, not {}", g.dtype(x));
    let x = if batch_first { g.transpose(x, &[1, 0, 2])? } else { x };
    let ([steps, batch, features], hidden) = ([0, 1, 2].map(|axis| g.shape(x)[axis]), g.shape(r)[2]);
    ensure!(
        node.get_or("hidden_size", hidden)? == hidden,
        "hidden_size does not fit R, which is {}",
        g.shape(r)
    );
    let width = cell as usize * hidden;
    let is_reverse = reversals(node)?[node.require::<i64>(DIRECTION)? as usize];
    let in_order = |g: &mut Graph, x| if is_reverse { g.flip(x, 0) } else { Ok(x) };

    let x = widened(g, x)?;
    let x = in_order(g, x)?;
    let w = own(g, node, "W", node.input(1)?, 0, &[width, features])?;
    let mut operands = vec![g.merge_axes(x, 0..2)?, g.transpose(w, &[1, 0])?];
    if let Some(b) = node.optional(3) {
        let b = own(g, node, "B", b, 0, &[2 * width])?;
        // A GRU that resets after its product must add the last recurrent bias in each step.
        let kept = if node.get_or("linear_before_reset", false)? { hidden } else { 0 };
        let (input, recurrent) = (g.narrow(b, 0, 0..width)?, g.narrow(b, 0, width..2 * width - kept)?);
        let recurrent = g.pad_zeros(recurrent, |_| [0, kept])?;
        operands.push(g.add(input, recurrent)?);
    }
    let projected = g.apply(Op::MatMul, &operands)?;
    let r = own(g, node, "R", r, 0, &[width, hidden])?;

    let valid = match node.optional(4) {
        Some(lengths) => {
            ensure!(
                **g.shape(lengths) == [batch],
                "sequence_lens must have the shape [{batch}], not {}",
                g.shape(lengths)
            );
            let lengths = checked_lengths(g, lengths, steps)?;
            let (times, lengths) = (g.positions(&[steps, 1, 1], 0)?, g.reshape(lengths, [batch, 1])?);
            let valid = g.compare(CompareOp::Less, times, lengths)?;
            in_order(g, valid)?
        }
        None => g.scalar(DType::Bool, 1.0),
    };
    let mut results = vec![
        g.literal(Tensor::scalar(steps as i64)),
        g.reshape(projected, [steps, batch, width])?,
        g.transpose(r, &[1, 0])?,
        valid,
    ];
    for (index, name) in (5..).zip(&["initial_h", "initial_c"][..cell.states()]) {
        results.push(match node.optional(index) {
            Some(state) => own(g, node, name, state, batch_first.into(), &[batch, hidden])?,
            None => g.filled(g.dtype(x), 0.0, &[batch, hidden])?,
        });
    }
    Ok(results)
}

fn step(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (cell, counter, r, h) = (Cell::of(node)?, node.input(0)?, node.input(2)?, node.input(6)?);
    let x = g.apply(Op::Gather(0), &[node.input(1)?, counter])?;
    let activations = Activations::read(node, cell)?;
    let mut state = match cell {
        Cell::Plain => {
            let sum = accumulate(g, x, h, r)?;
            vec![activations.gate(g, 0, sum)?]
        }
        Cell::Gru => vec![gru(g, node, &activations, x, h, r)?],
        Cell::Lstm => lstm(g, node, &activations, x, h, r)?.into(),
    };
    let mut output = state[0];
    if let Some(valid) = node.optional(3) {
        let (valid, zero) = (g.apply(Op::Gather(0), &[valid, counter])?, g.scalar_like(h, 0));
        output = g.select(valid, output, zero)?;
        for (index, next) in (6..).zip(&mut state) {
            *next = g.select(valid, *next, node.input(index)?)?;
        }
    }
    state.push(output);
    Ok(state)
}

/// `x + h·r`.
fn accumulate(g: &mut Graph, x: Value, h: Value, r: Value) -> Result<Value> {
    let product = g.matmul(h, r)?;
    g.add(product, x)
}

fn gru(g: &mut Graph, node: &Node, activations: &Activations, x: Value, h: Value, r: Value) -> Result<Value> {
    let hidden = g.shape(h)[1];
    let (x_gates, x_new) = (gates(g, x, hidden, 0, 2)?, gates(g, x, hidden, 2, 1)?);
    let whole = node.get_or("linear_before_reset", false)?.then(|| g.matmul(h, r)).transpose()?;
    let product = |g: &mut Graph, h, first, count| match whole {
        Some(whole) => gates(g, whole, hidden, first, count),
        None => gates(g, r, hidden, first, count).and_then(|r| g.matmul(h, r)),
    };
    let sum = product(g, h, 0, 2).and_then(|product| g.add(product, x_gates))?;
    let both = activations.gate(g, 0, sum)?;
    let (update, reset) = (gates(g, both, hidden, 0, 1)?, gates(g, both, hidden, 1, 1)?);
    let recalled = if whole.is_some() {
        let mut recalled = product(g, h, 2, 1)?;
        if let Some(b) = node.optional(4) {
            let b = own(g, node, "B", b, 0, &[6 * hidden])?;
            recalled = gates(g, b, hidden, 5, 1).and_then(|b| g.add(recalled, b))?;
        }
        g.mul(recalled, reset)?
    } else {
        g.mul(reset, h).and_then(|h| product(g, h, 2, 1))?
    };
    let new = g.add(recalled, x_new).and_then(|sum| activations.gate(g, 1, sum))?;
    let (taken, kept) = (complement(g, update).and_then(|share| g.mul(share, new))?, g.mul(update, h)?);
    g.add(taken, kept)
}

fn lstm(
    g: &mut Graph,
    node: &Node,
    activations: &Activations,
    x: Value,
    h: Value,
    r: Value,
) -> Result<[Value; 2]> {
    const INPUT: usize = 0;
    const OUTPUT: usize = 1;
    const FORGET: usize = 2;
    let (hidden, c, sum) = (g.shape(h)[1], node.input(7)?, accumulate(g, x, h, r)?);
    let peepholes = node.optional(5).map(|p| own(g, node, "P", p, 0, &[3 * hidden])).transpose()?;
    let together = gates(g, sum, hidden, 0, 3).and_then(|sum| activations.gate(g, 0, sum))?;
    let gate = |g: &mut Graph, index, c| {
        let Some(peepholes) = peepholes else { return gates(g, together, hidden, index, 1) };
        let seen = gates(g, peepholes, hidden, index, 1).and_then(|weights| g.mul(c, weights))?;
        let sum = gates(g, sum, hidden, index, 1).and_then(|sum| g.add(seen, sum))?;
        activations.gate(g, 0, sum)
    };
    let input = gate(g, INPUT, c)?;
    let forget =
        if node.get_or("input_forget", false)? { complement(g, input)? } else { gate(g, FORGET, c)? };
    let new = gates(g, sum, hidden, 3, 1).and_then(|sum| activations.gate(g, 1, sum))?;
    let (kept, taken) = (g.mul(forget, c)?, g.mul(new, input)?);
    let c = g.add(taken, kept)?;
    let (output, shown) = (gate(g, OUTPUT, c)?, activations.apply(g, 2, c)?);
    Ok([g.mul(shown, output)?, c])
}

/// `1 − x`.
fn complement(g: &mut Graph, x: Value) -> Result<Value> {
    let one = g.scalar_like(x, 1);
    g.sub(one, x)
}

fn finish(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (cell, batch_first, x) = (Cell::of(node)?, node.get_or("layout", false)?, node.input(0)?);
    let (steps, last) = (g.shape(x)[usize::from(batch_first)], node.input(3)?);
    let (batch, hidden) = (g.shape(last)[0], g.shape(last)[1]);
    let output = |index: usize| {
        let mut parts = Vec::new();
        for (direction, &is_reverse) in reversals(node)?.iter().enumerate() {
            // Nothing is collected for an output that the node does not list.
            let Some(mut y) = node.optional(2 + direction * (1 + cell.states()) + index) else {
                return Ok(x);
            };
            if index == 0 {
                y = g.cast(y, g.dtype(last))?;
                y = g.reshape(y, [steps, batch, hidden])?;
                y = if is_reverse { g.flip(y, 0)? } else { y };
                y = if batch_first { g.transpose(y, &[1, 0, 2])? } else { y };
            } else if let Some(lengths) = node.optional(1) {
                let (lengths, zero) = (g.reshape(lengths, [batch, 1])?, g.scalar_like(y, 0));
                y = g.select_equal(lengths, 0.0, zero, y)?;
            }
            let axis = usize::from(index == 0) + usize::from(batch_first);
            parts.push(g.merge_axes(y, axis..axis)?);
        }
        let joined = g.apply(Op::Concat(usize::from(index == 0) + usize::from(batch_first)), &parts)?;
        g.cast(joined, g.dtype(x))
    };
    (0..=cell.states()).map(output).collect()
}
