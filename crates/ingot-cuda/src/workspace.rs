//! The memory that a run borrows. All programs of a model share it, so it grows with the runs that are under way
//! at once and not with the shapes that have been met.

use std::sync::Mutex;

use ingot_graph::Result;

use crate::runtime::lock;
use crate::{Gpu, Memory, Pinned};

pub(crate) struct Workspace {
    pub(crate) arena: Memory,
    /// An `i64` for each command that checks indices: 0, or an index that was out of range.
    pub(crate) faults: Pinned,
}

#[derive(Default)]
pub(crate) struct Workspaces(Mutex<Vec<Workspace>>);

impl Workspaces {
    /// One with at least so many bytes in its arena, and room for so many faults.
    pub(crate) fn take(&self, gpu: &Gpu, arena_bytes: usize, faults: usize) -> Result<Workspace> {
        let spare = lock(&self.0).pop();
        let (arena, pinned) = spare.map(|spare| (spare.arena, spare.faults)).unzip();
        let fault_bytes = faults * size_of::<i64>();
        // What is too small is freed first. Sizes are rounded up, as a growing sequence would otherwise do this in
        // every run.
        let arena = arena.filter(|arena| arena.bytes() >= arena_bytes);
        let pinned = pinned.filter(|pinned| pinned.len() >= fault_bytes);
        Ok(Workspace {
            arena: arena.map_or_else(|| gpu.allocate(arena_bytes.next_multiple_of(2 << 20)), Ok)?,
            faults: pinned.map_or_else(|| gpu.allocate_pinned(fault_bytes.next_multiple_of(4096)), Ok)?,
        })
    }

    pub(crate) fn put(&self, workspace: Workspace) {
        lock(&self.0).push(workspace);
    }
}
