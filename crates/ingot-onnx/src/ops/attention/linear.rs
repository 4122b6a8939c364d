//! Linear attention: a matrix of state for each head, which every token decays, writes to and reads.

use ingot_graph::{Error, Graph, Op, Result, UnaryOp, Value, ensure};
use ingot_tensor::{DType, Shape};

use super::{dimensions, merge_heads, split_heads};
use crate::ops::{Compose, Node, unsupported};

/// Each token adds a dozen nodes to the graph.
const MAX_TOKENS: usize = 1 << 14;

/// The inputs in float32, as `[batch, state heads, tokens, …]`.
struct Tokens {
    /// With the queries that read one state side by side.
    q: Value,
    k: Value,
    v: Value,
    /// What the rows of the state are multiplied by.
    retention: Option<Value>,
    rate: Option<Value>,
}

pub fn linear_attention(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let tokens = Tokens::of(g, node)?;
    let ([batch, heads, len, key_size], value_size) =
        (dimensions(g, tokens.k, "the keys")?, g.shape(tokens.v)[3]);
    if len > MAX_TOKENS {
        return unsupported(format_args!("more than {MAX_TOKENS} tokens in one call"));
    }
    let (dtype, readers) = (g.dtype(node.input(0)?), g.shape(tokens.q)[3] / key_size);
    let shape = Shape::from([batch, heads, key_size, value_size]);
    let past = node.optional(3).map_or_else(|| g.filled(dtype, 0.0, &shape), Ok)?;
    ensure!(*g.shape(past) == shape, "the past state must be {shape}, not {}", g.shape(past));

    // Both lists start with an empty part, which gives the results their shapes when there are no tokens.
    let mut outputs = vec![g.filled(DType::F32, 0.0, &[batch, heads * readers, 0, value_size])?];
    let mut states = vec![g.filled(DType::F32, 0.0, &[batch, 0, heads, key_size, value_size])?];
    let mut state = g.cast(past, DType::F32)?;
    for index in 0..len {
        state = tokens.update(g, state, index)?;
        let queries = token(g, tokens.q, index)?;
        let queries = g.reshape(queries, [batch, heads, readers, key_size])?;
        let output = g.matmul(queries, state)?;
        outputs.push(g.reshape(output, [batch, heads * readers, 1, value_size])?);
        states.push(g.merge_axes(state, 1..1)?);
    }
    let scale = node.get::<f32>("scale")?.filter(|&scale| scale != 0.0);
    let (y, states) = (g.apply(Op::Concat(2), &outputs)?, g.apply(Op::Concat(1), &states)?);
    let y = g.scale(y, scale.unwrap_or((key_size as f32).sqrt().recip()))?;
    let y = merge_heads(g, y)?;
    Ok(vec![g.cast(y, dtype)?, g.cast(state, g.dtype(past))?, g.cast(states, g.dtype(past))?])
}

impl Tokens {
    fn of(g: &mut Graph, node: &Node) -> Result<Self> {
        let (query_heads, key_heads): (usize, usize) =
            (node.require("q_num_heads")?, node.require("kv_num_heads")?);
        let own_values = node.get_or("v_num_heads", 0_i64)? != 0;
        let heads: usize = if own_values { node.require("v_num_heads")? } else { key_heads };
        let fits = heads.is_multiple_of(key_heads)
            && if own_values { query_heads == key_heads } else { query_heads.is_multiple_of(key_heads) };
        ensure!(fits, "{query_heads} query, {key_heads} key and {heads} value heads do not share out");

        let rules = [
            ("gated_delta", [true, true]),
            ("gated", [true, false]),
            ("delta", [false, true]),
            ("linear", [false, false]),
        ];
        let given = [4, 5].map(|index| node.optional(index).is_some());
        ensure!(node.choice("update_rule", &rules)? == given, "decay and beta must fit the update_rule");

        let [batch, len, _] = dimensions(g, node.input(0)?, "the queries")?;
        let input = |g: &mut Graph, index, heads| {
            let x = g.cast(node.input(index)?, DType::F32)?;
            let x = split_heads(g, x, heads)?;
            let [items, _, tokens, size] = dimensions(g, x, "an input")?;
            ensure!([items, tokens] == [batch, len] && size > 0, "input {index} does not fit the queries");
            Ok::<_, Error>(x)
        };
        let (q, k, v) = (input(g, 0, key_heads)?, input(g, 1, key_heads)?, input(g, 2, heads)?);
        let key_size = g.shape(k)[3];
        let width = key_size.saturating_mul(query_heads / key_heads);
        ensure!(g.shape(q)[3] == width, "queries and keys differ in size");
        let decay = node.optional(4).map(|_| input(g, 4, heads)).transpose()?;
        let retention = decay.map(|decay| g.unary(UnaryOp::Exp, decay)).transpose()?;
        let rate_heads = node.optional(5).map(|rate| g.shape(rate).last().copied().unwrap_or(1).max(1));
        let rate = rate_heads.map(|rate_heads| input(g, 5, rate_heads)).transpose()?;
        Ok(Self { q: repeat_heads(g, q, heads)?, k: repeat_heads(g, k, heads)?, v, retention, rate })
    }

    /// The state after a token.
    fn update(&self, g: &mut Graph, mut state: Value, index: usize) -> Result<Value> {
        const COLUMN: &[usize] = &[0, 1, 3, 2];
        if let Some(retention) = self.retention {
            let retention = token(g, retention, index)?;
            let retention = g.transpose(retention, COLUMN)?;
            g.check_stretches(retention, g.shape(state))?;
            state = g.mul(state, retention)?;
        }
        let (key, mut value) = (token(g, self.k, index)?, token(g, self.v, index)?);
        if let Some(rate) = self.rate {
            let (rate, stored) = (token(g, rate, index)?, g.matmul(key, state)?);
            let error = g.sub(value, stored)?;
            g.check_stretches(rate, g.shape(error))?;
            value = g.mul(error, rate)?;
        }
        let key = g.transpose(key, COLUMN)?;
        let written = g.mul(key, value)?;
        g.add(state, written)
    }
}

fn token(g: &mut Graph, x: Value, index: usize) -> Result<Value> {
    g.narrow(x, 2, index..index + 1)
}

/// `x` with each head repeated in place, up to `heads` in all.
fn repeat_heads(g: &mut Graph, x: Value, heads: usize) -> Result<Value> {
    let x = g.merge_axes(x, 2..2)?;
    let x = g.broadcast(x, &g.shape(x).with_dim(2, heads / g.shape(x)[1]))?;
    g.merge_axes(x, 1..3)
}
