//! Holds a run to [`Options::max_memory`](crate::Options::max_memory).

use ingot_graph::{Error, Key, Result};
use rustc_hash::FxHashMap;

use crate::compiler::Cost;

/// The memory of one run so far.
pub(crate) struct Budget {
    limit: usize,
    /// The constants of each stage that the run has been through. Those stay while it goes on.
    constants: FxHashMap<Key, usize>,
    weights: usize,
    arena: usize,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, constants: FxHashMap::default(), weights: 0, arena: 0 }
    }

    /// Adds a segment, ahead of which the run holds `carried` bytes of values. Adding it again changes nothing.
    pub(crate) fn admit(&mut self, stage: Key, cost: Cost, carried: usize) -> Result<()> {
        let constants = cost.footprint.constant_bytes;
        self.weights = self.weights - self.constants.insert(stage, constants).unwrap_or(0) + constants;
        self.arena = self.arena.max(cost.footprint.arena_bytes);
        let values = carried.saturating_add(cost.output_bytes);
        let needed = self.weights.saturating_add(self.arena).saturating_add(values);
        if needed <= self.limit {
            return Ok(());
        }
        let [total, limit, weights, arena, values] =
            [needed, self.limit, self.weights, self.arena, values].map(size);
        Err(Error::Memory(format!(
            "the run needs at least {total} ({needed} bytes), but the memory limit is {limit}: \
             {weights} of weights, {arena} of working memory and {values} of results"
        )))
    }
}

fn size(bytes: usize) -> String {
    bytesize::ByteSize(bytes as u64).to_string()
}
