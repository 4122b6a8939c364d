//! Queries, keys and values, split in heads.

use ingot_graph::{Error, Float, Graph, Op, Result, Value, ensure};
use ingot_tensor::DType;

use crate::ops::Compose;

/// The sizes of a tensor that must have rank `N`.
pub fn dimensions<const N: usize>(g: &Graph, x: Value, name: &str) -> Result<[usize; N]> {
    let shape = g.shape(x);
    shape[..].try_into().map_err(|_| Error::Invalid(format!("{name} must have {N} axes, not {shape}")))
}

/// From `[batch, tokens, heads × size]` to `[batch, heads, tokens, size]`.
pub fn split_heads(g: &mut Graph, x: Value, heads: usize) -> Result<Value> {
    let [batch, tokens, width] = dimensions(g, x, "a sequence of packed heads")?;
    ensure!(width.is_multiple_of(heads), "a width of {width} does not split in {heads} heads");
    let x = g.reshape(x, [batch, tokens, heads, width / heads])?;
    g.transpose(x, &[0, 2, 1, 3])
}

/// The inverse of [`split_heads`].
pub fn merge_heads(g: &mut Graph, x: Value) -> Result<Value> {
    let x = g.transpose(x, &[0, 2, 1, 3])?;
    g.merge_axes(x, 2..4)
}

/// Three tensors of `[batch, heads, tokens, size]`. Neighbouring heads of `q` may share one of `k` and `v`.
#[derive(Clone, Copy)]
pub struct Heads {
    pub q: Value,
    pub k: Value,
    pub v: Value,
}

impl Heads {
    /// With the keys and values of earlier tokens put first.
    pub fn after(self, g: &mut Graph, past: [Option<Value>; 2]) -> Result<Self> {
        match past {
            [None, None] => Ok(self),
            [Some(k), Some(v)] => Ok(Self {
                k: g.apply(Op::Concat(2), &[k, self.k])?,
                v: g.apply(Op::Concat(2), &[v, self.v])?,
                ..self
            }),
            _ => Err(Error::Invalid("past keys and past values must be given together".into())),
        }
    }

    pub fn cast(self, g: &mut Graph, dtype: DType) -> Result<Self> {
        Ok(Self { q: g.cast(self.q, dtype)?, k: g.cast(self.k, dtype)?, v: g.cast(self.v, dtype)? })
    }

    /// The shape of the scores: `[batch, heads, queries, keys]`. The other methods rely on its checks.
    pub fn scores_shape(self, g: &Graph) -> Result<[usize; 4]> {
        let [batch, heads, queries, size] = dimensions(g, self.q, "the queries")?;
        let (k, v) = (dimensions::<4>(g, self.k, "the keys")?, dimensions::<4>(g, self.v, "the values")?);
        let fits =
            [k[0], k[3]] == [batch, size] && k[..3] == v[..3] && k[1] > 0 && heads.is_multiple_of(k[1]);
        ensure!(fits, "keys {k:?} and values {v:?} do not fit queries {}", g.shape(self.q));
        Ok([batch, heads, queries, k[2]])
    }

    /// The usual factor for the scores.
    pub fn default_scale(self, g: &Graph) -> f32 {
        (g.shape(self.q)[3] as f32).sqrt().recip()
    }

    /// `softmax(scale × q·kᵀ + bias)·v` in one step, where `bias` has rank 4.
    pub fn attend(self, g: &mut Graph, scale: f32, bias: Option<Value>) -> Result<Value> {
        let operands: Vec<_> = [self.q, self.k, self.v].into_iter().chain(bias).collect();
        self.in_groups(g, Op::Attention { scale: Float(scale), zero_nan_weights: false }, &operands)
    }

    /// `q·kᵀ`.
    pub fn scores(self, g: &mut Graph) -> Result<Value> {
        let keys = g.transpose(self.k, &[0, 1, 3, 2])?;
        self.in_groups(g, Op::MatMul, &[self.q, keys])
    }

    /// `weights·v`.
    pub fn mix(self, g: &mut Graph, weights: Value) -> Result<Value> {
        self.in_groups(g, Op::MatMul, &[weights, self.v])
    }

    /// Applies an operator with an axis for the heads that share keys, so that the keys stretch and are not copied.
    fn in_groups(self, g: &mut Graph, op: Op, operands: &[Value]) -> Result<Value> {
        let groups = g.shape(self.k)[1];
        if groups == g.shape(self.q)[1] {
            return g.apply(op, operands);
        }
        let split = |&x: &Value| {
            let [batch, heads, rows, columns] = dimensions(g, x, "an operand")?;
            let groups = if heads == 1 { 1 } else { groups };
            g.reshape(x, [batch, groups, heads / groups, rows, columns])
        };
        let operands: Vec<_> = operands.iter().map(split).collect::<Result<_>>()?;
        let y = g.apply(op, &operands)?;
        g.merge_axes(y, 1..3)
    }
}
