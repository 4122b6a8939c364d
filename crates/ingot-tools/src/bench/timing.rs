//! A turn of timed runs on several streams.

use std::panic::resume_unwind;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use ingot::{Error, Result, TensorView};

use crate::data::Sample;
use crate::stopwatch::Timing;

/// Progress is told no more often than this, so that the quickest models do not feel it.
const PROGRESS_PERIOD: Duration = Duration::from_millis(50);

/// A timed run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub(crate) stream: usize,
    pub(crate) sample: usize,
    pub(crate) timing: Timing,
}

/// A turn goes on until it has had both of these.
#[derive(Clone, Copy)]
pub(super) struct Quota {
    /// For each stream. They draw on the total, so that none is idle while another has runs left.
    pub(super) runs: usize,
    pub(super) time: Duration,
}

/// Runs that followed each other without a pause. Each stream has at least one.
#[derive(Clone, Debug)]
pub(super) struct Turn {
    pub(super) runs: Vec<Run>,
}

impl Turn {
    /// Runs `samples` in rotation, from number `first`. The caller's thread is the first stream.
    pub(super) fn take(
        time_run: &(dyn Fn(&[TensorView<'_>]) -> Result<Timing> + Sync),
        samples: &[Sample],
        first: usize,
        streams: usize,
        quota: Quota,
        progress: &dyn Fn(f64) -> Result<()>,
    ) -> Result<Self> {
        let (next, stopped, began) = (AtomicUsize::new(streams), AtomicBool::new(false), Instant::now());
        let total = quota.runs.saturating_mul(streams);
        let stream = |stream: usize, progress: &dyn Fn(f64) -> Result<()>| -> Result<Vec<Run>> {
            let inputs: Vec<_> = samples.iter().map(Sample::views).collect();
            let (mut runs, mut number, mut told) = (Vec::new(), stream, None);
            loop {
                let elapsed = began.elapsed();
                if stopped.load(Relaxed) || (number >= total && elapsed >= quota.time) && !runs.is_empty() {
                    return Ok(runs);
                }
                if told.is_none_or(|told| elapsed >= told + PROGRESS_PERIOD) {
                    progress((number as f64 / total as f64).min(elapsed.div_duration_f64(quota.time)))?;
                    told = Some(elapsed);
                }
                let sample = (first + number) % samples.len();
                let timing = time_run(&inputs[sample]).map_err(|error| samples[sample].explain(error))?;
                runs.push(Run { stream, sample, timing });
                number = next.fetch_add(1, Relaxed);
            }
        };
        let stop = |_: &Error| stopped.store(true, Relaxed);
        thread::scope(|scope| {
            let spawn = |number| {
                let work = move || stream(number, &|_| Ok(())).inspect_err(stop);
                thread::Builder::new().spawn_scoped(scope, work).map_err(|error| {
                    Error::Argument(format!("cannot start {streams} streams: {error}; ask for fewer"))
                })
            };
            let others: Vec<_> = (1..streams).map(spawn).collect::<Result<_>>().inspect_err(stop)?;
            let mut runs = stream(0, progress).inspect_err(stop)?;
            for other in others {
                runs.extend(other.join().unwrap_or_else(|panic| resume_unwind(panic))?);
            }
            Ok(Self { runs })
        })
    }

    /// The time during which any stream was running. For one stream, that is the sum of its runs.
    pub(super) fn busy(&self) -> Duration {
        let mut spans: Vec<_> = self.runs.iter().map(|run| (run.timing.start, run.timing.total())).collect();
        spans.sort_unstable();
        let (mut busy, mut covered) = (Duration::ZERO, spans[0].0);
        for (start, time) in spans {
            busy += (start + time).saturating_duration_since(start.max(covered));
            covered = covered.max(start + time);
        }
        busy
    }
}
