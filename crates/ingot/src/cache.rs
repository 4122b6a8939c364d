use std::sync::Arc;

use ingot_graph::Key;
use rustc_hash::FxHashMap;

/// Keeps the most recently used values, within a budget of bytes and of entries.
pub(crate) struct Cache<T> {
    entries: FxHashMap<Key, Entry<T>>,
    budget: usize,
    most: usize,
    bytes: usize,
    clock: u64,
}

struct Entry<T> {
    value: Arc<T>,
    bytes: usize,
    used: u64,
}

impl<T> Cache<T> {
    pub(crate) fn new(budget: usize, most: usize) -> Self {
        Self { entries: FxHashMap::default(), budget, most, bytes: 0, clock: 0 }
    }

    /// Makes the budget at least this large.
    pub(crate) fn reserve(&mut self, budget: usize) {
        self.budget = self.budget.max(budget);
    }

    /// The entries and their bytes.
    pub(crate) fn size(&self) -> (usize, usize) {
        (self.entries.len(), self.bytes)
    }

    pub(crate) fn get(&mut self, key: Key) -> Option<Arc<T>> {
        let entry = self.entries.get_mut(&key)?;
        self.clock += 1;
        entry.used = self.clock;
        Some(entry.value.clone())
    }

    /// Adds a value that is not there yet. It stays even if it alone is over the budget.
    pub(crate) fn insert(&mut self, key: Key, value: Arc<T>, bytes: usize) {
        self.bytes += bytes;
        while (self.bytes > self.budget || self.entries.len() >= self.most)
            && let Some((&oldest, entry)) = self.entries.iter().min_by_key(|(_, entry)| entry.used)
        {
            self.bytes -= entry.bytes;
            self.entries.remove(&oldest);
        }
        self.clock += 1;
        self.entries.insert(key, Entry { value, bytes, used: self.clock });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_least_recently_used_go_first() {
        let mut cache = Cache::new(30, 9);
        let held = |cache: &Cache<()>| {
            (0..5).filter(|n| cache.entries.contains_key(&Key::of(n))).collect::<Vec<_>>()
        };
        (0..3).for_each(|n| cache.insert(Key::of(n), Arc::new(()), 10));
        cache.get(Key::of(0));
        cache.insert(Key::of(3), Arc::new(()), 10);
        assert_eq!(held(&cache), [0, 2, 3]);
        cache.insert(Key::of(4), Arc::new(()), 99);
        assert_eq!(held(&cache), [4]);
    }
}
