//! Times the three steps of a run: the copy to the device, the computing, and the copy back.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use ingot::{Binding, Datum, Input, Result, Session, Tensor, TensorType, TensorView, Times};
use serde::Serialize;

use crate::bench::{Latency, milliseconds};

/// The three steps of a run, which follow each other from `start`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    pub(crate) start: Instant,
    pub(crate) to_device: Duration,
    pub(crate) compute: Duration,
    pub(crate) from_device: Duration,
}

impl Timing {
    /// Times a run that has no copies to tell apart.
    pub(crate) fn of<T>(run: impl FnOnce() -> Result<T>) -> Result<(T, Self)> {
        let (start, none) = (Instant::now(), Duration::ZERO);
        Ok((run()?, Self { start, to_device: none, compute: start.elapsed(), from_device: none }))
    }

    pub(crate) fn total(&self) -> Duration {
        self.to_device + self.compute + self.from_device
    }
}

/// Times the runs of one session, on any number of threads.
pub(crate) struct Stopwatch {
    /// The bindings that no run is using, each after the types of its inputs. The most recently used is last.
    idle: Mutex<Vec<(Vec<TensorType>, Binding)>>,
    shapes: usize,
}

impl Stopwatch {
    /// It keeps a GPU's buffers for this many sets of input shapes.
    pub(crate) fn new(shapes: usize) -> Self {
        Self { idle: Mutex::default(), shapes: shapes.max(1) }
    }

    /// Runs from inputs in the host's memory to outputs there. The CPU uses both in place, and copies
    /// nothing.
    pub(crate) fn run(&self, session: &Session, views: &[TensorView<'_>]) -> Result<(Vec<Tensor>, Timing)> {
        if !session.device().is_gpu() {
            return Timing::of(|| session.run(views));
        }
        let (types, inputs): (Vec<_>, Vec<Input<'_>>) =
            views.iter().map(|&view| (view.ty(), view.into())).unzip();
        let start = Instant::now();
        // Compiling for a new shape counts as computing, as it does on the CPU.
        let binding = self.take(&types).map_or_else(|| session.bind(&inputs), Ok)?;
        let ((), up) = Timing::of(|| binding.set_inputs(&inputs))?;
        binding.execute()?;
        let compute = start.elapsed() - up.total();
        let (outputs, down) = Timing::of(|| binding.fetch())?;
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).push((types, binding));
        let timing = Timing { start, to_device: up.total(), compute, from_device: down.total() };
        Ok((outputs.into_iter().map(Datum::into_tensor).collect::<Result<_>>()?, timing))
    }

    /// An idle binding for these types. If there is none, it makes room for a new one.
    fn take(&self, types: &[TensorType]) -> Option<Binding> {
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let found = idle.iter().rposition(|(bound, _)| bound == types).map(|index| idle.remove(index).1);
        if found.is_none() && idle.len() >= self.shapes {
            idle.remove(0);
        }
        found
    }
}

/// The result of [`summary`]. A step that has never been taken has nothing.
#[derive(Clone, Debug, Serialize)]
pub struct TimeSummary {
    /// Bindings' copies of their inputs.
    pub to_device_ms: Option<StepSummary>,
    /// Runs.
    pub compute_ms: Option<StepSummary>,
    /// Bindings' copies of their outputs.
    pub from_device_ms: Option<StepSummary>,
}

/// The times of one step.
#[derive(Clone, Debug, Serialize)]
pub struct StepSummary {
    /// How often it has been taken.
    pub count: u64,
    /// The sum of all those times.
    pub total: f64,
    /// The distribution of the recent ones.
    #[serde(flatten)]
    pub latency: Latency,
    /// The last [`Times::RECENT`] at most, oldest first.
    pub recent: Vec<f64>,
}

/// How long a session's runs and copies have taken so far.
pub fn summary(session: &Session) -> TimeSummary {
    let step = |Times { count, total, recent, .. }| {
        let recent: Vec<_> = recent.into_iter().map(milliseconds).collect();
        (count > 0).then(|| StepSummary {
            count,
            total: milliseconds(total),
            latency: Latency::of(recent.clone()),
            recent,
        })
    };
    let timings = session.timings();
    TimeSummary {
        to_device_ms: step(timings.to_device),
        compute_ms: step(timings.compute),
        from_device_ms: step(timings.from_device),
    }
}
