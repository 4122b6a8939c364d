//! How fast a model starts and runs.

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::{Duration, Instant};

use ingot::{DeviceKind, Model, Options, Result, Session};
use serde::Serialize;

use crate::data::{DataOptions, InputOrigin, Loader, Sample};
use crate::profile::{Profile, profile};

/// Without a count, runs are timed for this long,
const DEFAULT_TIME: Duration = Duration::from_secs(1);
/// and at least this often.
const FEWEST_RUNS: usize = 10;
/// A profile keeps the time of every step in every run, so it takes no more runs than this.
const MOST_PROFILED_RUNS: usize = 50;

/// What to measure.
#[derive(Clone, Debug)]
pub struct BenchOptions {
    /// How many runs are timed. By default, a second's worth, and at least ten.
    pub runs: Option<NonZeroUsize>,
    /// How often each sample runs before the timing starts, after the run that gives the first result.
    pub warmup: usize,
    /// Whether to time each command as well, in further runs of the first sample.
    pub profile: bool,
}

/// The result of [`bench()`]. Times are in milliseconds.
#[derive(Clone, Debug, Serialize)]
pub struct BenchReport {
    /// What the model ran on.
    pub engine: Engine,
    /// The inputs of the first sample.
    pub inputs: Vec<InputOrigin>,
    /// How many samples took turns.
    pub samples: usize,
    /// The time from the file to the first result.
    pub first_result_ms: FirstResult,
    /// How many runs were timed.
    pub runs: usize,
    /// The time of one run, from inputs to outputs.
    pub latency_ms: Latency,
    /// The runs in a second at the mean latency.
    pub runs_per_second: f64,
    /// The same for items of a batch, which is the first axis of the first input if that has two or more.
    pub items_per_second: f64,
    /// The time of each command, if it was asked for.
    pub profile: Option<Profile>,
}

/// A session's options, with the defaults filled in.
#[derive(Clone, Debug, Serialize)]
pub struct Engine {
    /// The device's name.
    pub device: &'static str,
    /// The threads that share one run.
    pub threads: usize,
    /// The kernels' instruction set, if the device has a choice.
    pub instruction_set: Option<String>,
}

/// The parts of the time to the first result. Making the input data is not among them.
#[derive(Clone, Debug, Serialize)]
pub struct FirstResult {
    /// Reading the file.
    pub read: f64,
    /// Creating the session, which compiles a model whose shapes are fixed.
    pub prepare: f64,
    /// The first run, which compiles any other.
    pub run: f64,
    /// Their sum.
    pub total: f64,
}

/// The distribution of a time. Percentiles are interpolated, as numpy's are.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Latency {
    /// The shortest.
    pub min: f64,
    /// The 50th percentile.
    pub median: f64,
    /// The arithmetic mean.
    pub mean: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The longest.
    pub max: f64,
}

impl Latency {
    /// `times` must not be empty.
    pub(crate) fn of(mut times: Vec<f64>) -> Self {
        times.sort_by(f64::total_cmp);
        let at = |share: f64| {
            let place = share * (times.len() - 1) as f64;
            let (below, above) = (times[place.floor() as usize], times[place.ceil() as usize]);
            below + (above - below) * place.fract()
        };
        let mean = times.iter().sum::<f64>() / times.len() as f64;
        Self { min: at(0.0), median: at(0.5), mean, p90: at(0.9), p99: at(0.99), max: at(1.0) }
    }
}

/// Reads, prepares and times a model, calling `progress` after each timed run. Samples take turns.
pub fn bench(
    path: &Path,
    session_options: &Options,
    data: &DataOptions,
    options: &BenchOptions,
    progress: &dyn Fn(),
) -> Result<BenchReport> {
    let (model, read) = timed(|| Model::open(path))?;
    let (session, prepare) = timed(|| Session::new(&model, session_options))?;
    let loader = Loader::new(model.inputs(), data, session_options.max_memory)?;
    let samples: Vec<Sample> = loader.samples().collect::<Result<_>>()?;
    let time = |sample: &Sample| {
        let inputs = sample.views();
        timed(|| session.run(&inputs)).map(|(_, time)| time).map_err(|error| sample.explain(error))
    };

    let run = time(&samples[0])?;
    for _ in 0..options.warmup {
        samples.iter().try_for_each(|sample| time(sample).map(drop))?;
    }
    let (start, mut times, mut items) = (Instant::now(), Vec::new(), 0.0);
    for sample in samples.iter().cycle() {
        times.push(time(sample)?);
        items += batch_size(sample) as f64;
        progress();
        let enough = || times.len() >= FEWEST_RUNS && start.elapsed() >= DEFAULT_TIME;
        if options.runs.map_or_else(enough, |runs| times.len() == runs.get()) {
            break;
        }
    }

    let runs = times.len();
    let latency_ms = Latency::of(times);
    let runs_per_second = 1e3 / latency_ms.mean;
    let profile =
        options.profile.then(|| profile(&session, &samples[0].views(), runs.min(MOST_PROFILED_RUNS)));
    Ok(BenchReport {
        engine: Engine::of(session_options),
        inputs: samples[0].origins.clone(),
        samples: samples.len(),
        first_result_ms: FirstResult { read, prepare, run, total: read + prepare + run },
        runs,
        latency_ms,
        runs_per_second,
        items_per_second: runs_per_second * items / runs as f64,
        profile: profile.transpose()?,
    })
}

impl Engine {
    fn of(options: &Options) -> Self {
        let device = ingot::devices().into_iter().find(|device| device.kind == options.device);
        let threads = options.threads.filter(|_| options.device == DeviceKind::Cpu);
        let widest = device.as_ref().and_then(|device| device.instruction_sets.first());
        Self {
            device: options.device.name(),
            threads: threads.or(device.as_ref().map(|device| device.threads)).unwrap_or(1),
            instruction_set: widest.map(|&widest| options.instruction_set.unwrap_or(widest).to_string()),
        }
    }
}

fn batch_size(sample: &Sample) -> usize {
    match sample.tensors.first().map(|tensor| &**tensor.shape()) {
        Some(&[batch, _, ..]) => batch,
        _ => 1,
    }
}

pub(crate) fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = Instant::now();
    Ok((work()?, milliseconds(start.elapsed())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_those_of_numpy() {
        // numpy.percentile([400, 100, 1100, 200, 0, 300], [0, 50, 90, 99, 100])
        let Latency { min, median, mean, p90, p99, max } =
            Latency::of(vec![400.0, 100.0, 1100.0, 200.0, 0.0, 300.0]);
        assert_eq!([min, median, p90, p99.round(), max, mean], [0.0, 250.0, 750.0, 1065.0, 1100.0, 350.0]);
        assert_eq!(Latency::of(vec![3.0]).p99, 3.0);
    }
}
