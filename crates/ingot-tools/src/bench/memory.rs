//! The memory that a model takes: as Ingot plans it, and as the system sees it.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use ingot::{Result, Session, Tensor, TensorType};
use serde::Serialize;

/// How often the process's size is read while a model starts.
const PERIOD: Duration = Duration::from_millis(1);

/// Peak memory, in bytes.
#[derive(Clone, Debug, Serialize)]
pub struct Memory {
    /// What Ingot's plan says, if it covers the whole model.
    pub planned: Option<PlannedMemory>,
    /// The most that the process grew by from opening the model to the end of the warm-up. The later shapes of
    /// a sweep have none, since they find the model open.
    pub resident_bytes: Option<usize>,
}

/// The memory of all streams together, for the first sample.
#[derive(Clone, Debug, Serialize)]
pub struct PlannedMemory {
    /// The weights, in the form that the device keeps them in. Streams share them.
    pub constant_bytes: usize,
    /// The working memory.
    pub arena_bytes: usize,
    /// The inputs and outputs.
    pub io_bytes: usize,
    /// The sum of the three.
    pub peak_bytes: usize,
}

impl PlannedMemory {
    /// None if the plan stops short, or if the device plans nothing.
    pub(super) fn of(session: &Session, inputs: &[Tensor], streams: usize) -> Result<Option<Self>> {
        let types: Vec<_> = inputs.iter().map(|input| input.ty().clone()).collect();
        let plan = session.plan(&types)?;
        let io_bytes = streams * types.iter().chain(&plan.outputs).map(TensorType::bytes).sum::<usize>();
        let (constant_bytes, arena_bytes) = (plan.constant_bytes, streams * plan.arena_bytes);
        let peak_bytes = constant_bytes + arena_bytes + io_bytes;
        let planned = Self { constant_bytes, arena_bytes, io_bytes, peak_bytes };
        Ok((plan.complete && plan.commands > 0).then_some(planned))
    }
}

/// Does `work`, and says by how much the resident memory rose at its highest, if the system tells.
///
/// The system's own high-water mark will not do: it cannot be taken for one model among several without resetting
/// it for the whole process.
pub(super) fn growth<T>(work: impl FnOnce() -> T) -> (T, Option<usize>) {
    let resident = || memory_stats::memory_stats().map(|memory| memory.physical_mem);
    let (working, ended) = mpsc::channel::<()>();
    let before = resident();
    thread::scope(|scope| {
        let watcher = scope.spawn(move || {
            let mut peak = None;
            while ended.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(resident());
            }
            peak.max(resident())
        });
        let result = work();
        drop(working);
        let peak = watcher.join().ok().flatten();
        (result, peak.zip(before).map(|(peak, before)| peak.saturating_sub(before)))
    })
}
