//! Holds a run to [`Options::max_memory`](crate::Options::max_memory).

use ingot_graph::{Error, Key, Result};
use ingot_tensor::allowance::{self, Overdrawn};
use rustc_hash::FxHashMap;

use crate::compiler::Cost;

/// The memory of one run so far.
pub(crate) struct Budget {
    limit: usize,
    /// The constants of each stage that the run has been through. Those stay while it goes on.
    constants: FxHashMap<Key, usize>,
    weights: usize,
    arena: usize,
    /// The inputs and outputs of the latest segment.
    values: usize,
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { limit, constants: FxHashMap::default(), weights: 0, arena: 0, values: 0 }
    }

    /// Adds a segment, ahead of which the run holds `carried` bytes of values. Adding it again changes nothing.
    pub(crate) fn admit(&mut self, stage: Key, cost: Cost, carried: usize) -> Result<()> {
        let constants = cost.footprint.constant_bytes;
        self.weights = self.weights - self.constants.insert(stage, constants).unwrap_or(0) + constants;
        self.arena = self.arena.max(cost.footprint.arena_bytes);
        self.values = carried.saturating_add(cost.output_bytes);
        if self.used() <= self.limit { Ok(()) } else { Err(self.refusal()) }
    }

    /// Runs the host call that ends the latest segment, in the memory that is left.
    pub(crate) fn confine<T>(&mut self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        allowance::within(self.limit.saturating_sub(self.used()), call).unwrap_or_else(
            |Overdrawn { needed }| {
                self.values = self.values.saturating_add(needed);
                Err(self.refusal())
            },
        )
    }

    fn used(&self) -> usize {
        self.weights.saturating_add(self.arena).saturating_add(self.values)
    }

    fn refusal(&self) -> Error {
        let needed = self.used();
        let [total, limit, weights, arena, values] =
            [needed, self.limit, self.weights, self.arena, self.values].map(size);
        Error::Memory(format!(
            "the run needs at least {total} ({needed} bytes), but the memory limit is {limit}: \
             {weights} of weights, {arena} of working memory and {values} of results"
        ))
    }
}

fn size(bytes: usize) -> String {
    bytesize::ByteSize(bytes as u64).to_string()
}
