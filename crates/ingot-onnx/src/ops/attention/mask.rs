//! Which keys a query may see, as a bias on its scores.

use ingot_graph::{CompareOp, Graph, Result, Value, ensure};
use ingot_tensor::DType;

use crate::ops::Compose;

/// A sum of biases that stretch to the scores, `[batch, heads, queries, keys]`.
pub struct Mask {
    shape: [usize; 4],
    dtype: DType,
    /// Of rank 4.
    pub bias: Option<Value>,
}

impl Mask {
    pub fn new(shape: [usize; 4], dtype: DType) -> Self {
        Self { shape, dtype, bias: None }
    }

    pub fn add(&mut self, g: &mut Graph, bias: Value) -> Result<()> {
        g.check_stretches(bias, &self.shape.into())?;
        let bias = g.cast(bias, self.dtype)?;
        let bias = g.with_rank(bias, 4)?;
        self.bias = Some(self.bias.map_or(Ok(bias), |sum| g.add(sum, bias))?);
        Ok(())
    }

    /// Adds `penalty` wherever `allowed` is false.
    pub fn allow(&mut self, g: &mut Graph, allowed: Value, penalty: f64) -> Result<()> {
        let (zero, penalty) = (g.scalar(self.dtype, 0.0), g.scalar(self.dtype, penalty));
        let bias = g.select(allowed, zero, penalty)?;
        self.add(g, bias)
    }

    /// A vector with a position for each item of the batch, as int64 that stretches to the scores.
    pub fn per_item(&self, g: &mut Graph, positions: Value) -> Result<Value> {
        let (batch, ty) = (self.shape[0], g.ty(positions));
        let fits = ty.dtype.is_integer() && ty.shape[..] == [batch];
        ensure!(fits, "the lengths must be {batch} integers, not {ty}");
        let positions = g.cast(positions, DType::I64)?;
        g.reshape(positions, [batch, 1, 1, 1])
    }

    /// Where a key comes before position `end`.
    pub fn keys_before(&self, g: &mut Graph, end: Value) -> Result<Value> {
        let keys = g.positions(&self.shape, 3)?;
        g.compare(CompareOp::Less, keys, end)
    }

    /// Hides the keys that are more than so far before or after a query. The first query is at position `start`.
    pub fn window(&mut self, g: &mut Graph, start: Value, reach: [Option<usize>; 2]) -> Result<()> {
        if reach == [None, None] {
            return Ok(());
        }
        let (queries, keys) = (g.positions(&self.shape, 2)?, g.positions(&self.shape, 3)?);
        let queries = g.add(queries, start)?;
        for (reach, [early, late]) in reach.into_iter().zip([[keys, queries], [queries, keys]]) {
            // A longer reach hides nothing, and could overflow.
            let Some(reach) = reach.filter(|&reach| reach < self.shape[2] + self.shape[3]) else { continue };
            let reach = g.scalar(DType::I64, reach as f64);
            let limit = g.add(early, reach)?;
            let allowed = g.compare(CompareOp::LessOrEqual, late, limit)?;
            self.allow(g, allowed, f64::NEG_INFINITY)?;
        }
        Ok(())
    }
}
