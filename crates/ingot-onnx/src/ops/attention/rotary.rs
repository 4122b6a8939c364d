//! Rotary position embedding.

use ingot_graph::{Graph, Op, Result, Value, ensure};

use super::{dimensions, merge_heads, split_heads};
use crate::ops::{Compose, Node};

pub fn rotary_embedding(g: &mut Graph, node: &Node) -> Result<Value> {
    let input = node.input(0)?;
    let is_packed = g.rank(input) == 3;
    let x = if is_packed { split_heads(g, input, node.require("num_heads")?)? } else { input };
    let [batch, heads, tokens, size] = dimensions(g, x, "the input")?;
    let turned = match node.get_or("rotary_embedding_dim", 0_i64)? {
        0 => size,
        _ => node.require("rotary_embedding_dim")?,
    };
    ensure!(turned <= size && turned.is_multiple_of(2), "cannot rotate {turned} of {size} elements in pairs");

    // The two elements of each pair get an axis.
    let pairs = turned / 2;
    let (axis, split) = if node.get_or("interleaved", false)? { (4, [pairs, 2]) } else { (3, [2, pairs]) };
    let paired = g.narrow(x, 3, 0..turned)?;
    let paired = g.reshape(paired, [batch, heads, tokens, split[0], split[1]])?;
    let (real, imaginary) = (g.narrow(paired, axis, 0..1)?, g.narrow(paired, axis, 1..2)?);
    let mut factors = |index| {
        let table = node.input(index)?;
        let rows = node.optional(3).map_or(Ok(table), |ids| g.apply(Op::Gather(0), &[table, ids]))?;
        let [items, positions, angles] = dimensions(g, rows, "the cosines and sines of the tokens")?;
        ensure!(angles == pairs, "{pairs} pairs need as many angles, not {angles}");
        let rows = g.reshape(rows, [items, 1, positions, pairs])?;
        let rows = g.merge_axes(rows, axis..axis)?;
        g.check_stretches(rows, g.shape(real)).map(|()| rows)
    };
    let (cos, sin) = (factors(1)?, factors(2)?);

    let (real_cos, real_sin) = (g.mul(real, cos)?, g.mul(real, sin)?);
    let (imaginary_cos, imaginary_sin) = (g.mul(imaginary, cos)?, g.mul(imaginary, sin)?);
    let parts = [g.sub(real_cos, imaginary_sin)?, g.add(real_sin, imaginary_cos)?];
    let y = g.apply(Op::Concat(axis), &parts)?;
    let mut y = g.merge_axes(y, 3..5)?;
    if turned < size {
        let rest = g.narrow(x, 3, turned..size)?;
        y = g.apply(Op::Concat(3), &[y, rest])?;
    }
    if is_packed { merge_heads(g, y) } else { Ok(y) }
}
