//! How long a session's runs and copies have taken.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ingot_graph::Result;

/// The times of a session's three steps. Only steps that succeed are counted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timings {
    /// Bindings' copies of their inputs.
    pub to_device: Times,
    /// Runs. One that is not bound, or that goes through the host, includes the copies that it makes on the
    /// way.
    pub compute: Times,
    /// Bindings' copies of their outputs.
    pub from_device: Times,
}

/// The times of one step.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Times {
    /// How often it has been taken.
    pub count: u64,
    /// The sum of all those times.
    pub total: Duration,
    /// The last [`Self::RECENT`] of them at most, oldest first.
    pub recent: Vec<Duration>,
}

impl Times {
    /// How many single times are kept.
    pub const RECENT: usize = 1024;
}

#[derive(Default)]
pub(crate) struct Clocks {
    pub(crate) to_device: Clock,
    pub(crate) compute: Clock,
    pub(crate) from_device: Clock,
}

impl Clocks {
    pub(crate) fn read(&self) -> Timings {
        Timings {
            to_device: self.to_device.read(),
            compute: self.compute.read(),
            from_device: self.from_device.read(),
        }
    }

    pub(crate) fn reset(&self) {
        for clock in [&self.to_device, &self.compute, &self.from_device] {
            clock.count.store(0, Relaxed);
            clock.total.store(0, Relaxed);
        }
    }
}

/// Nanoseconds, kept without a lock. A reading may be off by the steps that end while it is taken.
pub(crate) struct Clock {
    count: AtomicU64,
    total: AtomicU64,
    ring: [AtomicU64; Times::RECENT],
}

impl Default for Clock {
    fn default() -> Self {
        Self { count: 0.into(), total: 0.into(), ring: [const { AtomicU64::new(0) }; _] }
    }
}

impl Clock {
    pub(crate) fn time<T>(&self, step: impl FnOnce() -> Result<T>) -> Result<T> {
        let start = Instant::now();
        let value = step()?;
        let nanoseconds = start.elapsed().as_nanos() as u64;
        self.slot(self.count.fetch_add(1, Relaxed)).store(nanoseconds, Relaxed);
        self.total.fetch_add(nanoseconds, Relaxed);
        Ok(value)
    }

    fn read(&self) -> Times {
        let (count, time) =
            (self.count.load(Relaxed), |time: &AtomicU64| Duration::from_nanos(time.load(Relaxed)));
        let recent = (count.saturating_sub(Times::RECENT as u64)..count).map(|index| time(self.slot(index)));
        Times { count, total: time(&self.total), recent: recent.collect() }
    }

    fn slot(&self, index: u64) -> &AtomicU64 {
        &self.ring[index as usize % Times::RECENT]
    }
}
