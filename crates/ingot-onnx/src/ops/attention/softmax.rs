//! The `Attention` operator.

use ingot_graph::{BinaryOp, Graph, Op, PadMode, ReduceOp, Result, UnaryOp, Value, ensure};
use ingot_tensor::DType;

use super::{Heads, Mask, merge_heads, split_heads};
use crate::ops::{Compose, Node};

pub fn attention(g: &mut Graph, node: &Node) -> Result<Vec<Value>> {
    let (dtype, is_packed) = (g.dtype(node.input(0)?), g.rank(node.input(0)?) == 3);
    let mut split = |index, heads| {
        if is_packed { split_heads(g, node.input(index)?, node.require(heads)?) } else { node.input(index) }
    };
    let new =
        Heads { q: split(0, "q_num_heads")?, k: split(1, "kv_num_heads")?, v: split(2, "kv_num_heads")? };
    let present = new.after(g, [node.optional(4), node.optional(5)])?;
    let shape = present.scores_shape(g)?;

    ensure!(dtype.is_float(), "the queries must be floats, not {dtype}");
    let is_double = dtype == DType::F64 || node.dtype("softmax_precision")? == Some(DType::F64);
    let wide = if is_double { DType::F64 } else { DType::F32 };
    let heads = present.cast(g, wide)?;
    let scale = node.get_or("scale", heads.default_scale(g))?;
    let (bias, can_blind) = bias(g, node, shape, wide)?;
    // A query that sees no key gives zeros. Going by the bias, and not by NaN weights, hides no NaN in the inputs.
    let best = bias.filter(|_| can_blind).map(|bias| g.reduce(ReduceOp::Max, bias, &[3])).transpose()?;
    let unless_blind = |g: &mut Graph, x| {
        let zero = g.scalar(wide, 0.0);
        best.map_or(Ok(x), |best| g.select_equal(best, f64::NEG_INFINITY, zero, x))
    };

    let softcap = node.get_or("softcap", 0_f32)?;
    let (y, shown) = if softcap <= 0.0 && node.outputs < 4 {
        let y = heads.attend(g, scale, bias)?;
        (unless_blind(g, y)?, None)
    } else {
        let scores = heads.scores(g)?;
        let scores = g.scale(scores, scale)?;
        let capped = if softcap > 0.0 { cap(g, scores, softcap)? } else { scores };
        let biased = bias.map_or(Ok(capped), |bias| g.add(capped, bias))?;
        let weights = g.apply(Op::Softmax(3), &[biased])?;
        let weights = unless_blind(g, weights)?;
        let mode = node.get_or("qk_matmul_output_mode", 0_i64)?;
        ensure!((0..4).contains(&mode), "qk_matmul_output_mode must be 0 to 3, not {mode}");
        (heads.mix(g, weights)?, Some(g.cast([scores, capped, biased, weights][mode as usize], dtype)?))
    };
    let y = if is_packed { merge_heads(g, y)? } else { y };
    Ok([g.cast(y, dtype)?, present.k, present.v].into_iter().chain(shown).collect())
}

fn cap(g: &mut Graph, x: Value, limit: f32) -> Result<Value> {
    let x = g.with_scalar(BinaryOp::Div, x, limit)?;
    let x = g.unary(UnaryOp::Tanh, x)?;
    g.scale(x, limit)
}

/// The sum of every mask, and whether it may leave a query with no key to see.
fn bias(g: &mut Graph, node: &Node, shape: [usize; 4], dtype: DType) -> Result<(Option<Value>, bool)> {
    let ([_, _, queries, keys], mut mask) = (shape, Mask::new(shape, dtype));
    if let Some(given) = node.optional(3) {
        let given = g.with_rank(given, 4)?;
        let is_boolean = g.dtype(given) == DType::Bool;
        let given = if is_boolean { given } else { g.cast(given, dtype)? };
        // From opset 24 on, a mask that is too short hides the keys past its end, even if it could stretch to them.
        let missing = if node.opset < 24 { 0 } else { keys.saturating_sub(g.shape(given)[3]) };
        let last = g.rank(given) - 1;
        let pads = (0..=last).map(|axis| [0, if axis == last { missing } else { 0 }]).collect();
        let hidden = g.scalar_like(given, if is_boolean { 0.0 } else { f64::NEG_INFINITY });
        let given = g.apply(Op::Pad(PadMode::Constant, pads), &[given, hidden])?;
        if is_boolean { mask.allow(g, given, f64::NEG_INFINITY)? } else { mask.add(g, given)? }
    }

    let past = node.optional(4).map_or(0, |past| g.shape(past)[2]);
    let mut start = g.scalar(DType::I64, past as f64);
    if let Some(lengths) = node.optional(6) {
        ensure!(node.optional(4).is_none(), "nonpad_kv_seqlen cannot be combined with past keys");
        let lengths = mask.per_item(g, lengths)?;
        let allowed = mask.keys_before(g, lengths)?;
        mask.allow(g, allowed, f64::NEG_INFINITY)?;
        start = g.with_scalar(BinaryOp::Sub, lengths, queries as f64)?;
    }

    let reach = |name| {
        let size = node.get_or(name, -1_i64)?;
        ensure!(size >= -1, "{name} must be at least -1, not {size}");
        Ok(usize::try_from(size).ok())
    };
    let (before, after) = (reach("left_window_size")?, reach("right_window_size")?);
    let after = if node.get_or("is_causal", false)? { Some(0) } else { after };
    let can_blind = mask.bias.is_some() || before.is_some();
    // While decoding, no key comes after the one query.
    mask.window(g, start, [before, after.filter(|_| can_blind || past + 1 < keys)])?;
    Ok((mask.bias, can_blind))
}
