//! How fast models start and run.

mod case;
mod gate;
mod latency;
mod memory;
mod result;
mod source;
mod sweep;
mod timing;
mod trace;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use ingot::{Error, Model, Options, Result};

use self::case::Case;
use self::gate::Baseline;
pub use self::gate::{Check, Gate, Metric, Percentage};
pub use self::latency::Latency;
pub(crate) use self::latency::milliseconds;
pub use self::memory::{Memory, PlannedMemory};
pub use self::result::{BenchReport, EngineInfo, FirstResult, Measurement, Subject};
pub use self::source::ModelFile;
use self::timing::{Quota, Turn};
use crate::data::DataOptions;
use crate::engine::Backend;
use crate::output::Output;

/// Without a count, each case is timed for this long,
const DEFAULT_TIME: Duration = Duration::from_secs(1);
/// and at least this often.
const FEWEST_RUNS: usize = 10;
/// Several cases take this many turns each, so that a change in the machine's speed meets them all alike.
const ROUNDS: usize = 10;
/// A run that takes this long gains nothing from finding the caches warm.
const LONG_RUN: Duration = Duration::from_millis(200);
const MOST_STREAMS: usize = 1024;

/// What to measure. Texts have the syntax of the flags that they are named after.
#[derive(Clone, Debug)]
pub struct BenchOptions {
    /// How many runs are timed, for each stream. By default, a second's worth, and at least ten.
    pub runs: Option<NonZeroUsize>,
    /// The untimed runs of each stream, after the one that gives the first result.
    pub warmup: usize,
    /// How many threads run one session at once.
    pub streams: NonZeroUsize,
    /// Further engines to time on the same inputs.
    pub against: Vec<Backend>,
    /// `--dymShape_range`: the shapes to time, such as `x:1,3,224-300,64~128~32` or `batch=1~8`.
    pub shape_ranges: Vec<String>,
    /// Whether to time each command as well, in further runs of the first sample.
    pub profile: bool,
    /// Where to write a trace for Perfetto.
    pub trace: Option<PathBuf>,
    /// Where to write a page of HTML.
    pub report: Option<PathBuf>,
    /// An earlier result as JSON, which this one must keep up with.
    pub baseline: Option<PathBuf>,
    /// How much slower than `baseline` it may be. By default 5%.
    pub max_regression: Option<Percentage>,
}

impl Default for BenchOptions {
    fn default() -> Self {
        Self {
            runs: None,
            warmup: 3,
            streams: NonZeroUsize::MIN,
            against: Vec::new(),
            shape_ranges: Vec::new(),
            profile: false,
            trace: None,
            report: None,
            baseline: None,
            max_regression: None,
        }
    }
}

/// How far [`bench()`] has come.
#[derive(Clone, Copy, Debug)]
pub struct Progress {
    /// What it is doing: `starting`, `timing` or `profiling`.
    pub stage: &'static str,
    /// How much of that is done, from 0 to 1.
    pub done: f64,
}

/// Times each model, at each shape, on each engine, in turns.
///
/// `progress` is called between runs, on the caller's thread, and its error ends the work.
pub fn bench(
    models: &[ModelFile],
    session: &Options,
    data: &DataOptions,
    options: &BenchOptions,
    progress: &dyn Fn(Progress) -> Result<()>,
) -> Result<BenchReport> {
    // Whatever can be refused is refused before anything is timed.
    options.check(models, session, data)?;
    let baseline = options.baseline.as_deref().map(Baseline::read).transpose()?;
    let trace = options.trace.as_deref().map(Output::new).transpose()?;
    let page = options.report.as_deref().map(Output::new).transpose()?;

    let began = Instant::now();
    let mut cases = Vec::new();
    for (number, file) in models.iter().enumerate() {
        let tell = |done| progress(Progress { stage: "starting", done: part(number, models.len(), done) });
        let name = |error: Error| if models.len() > 1 { error.within(&file.name) } else { error };
        cases.extend(
            case::start(&Model::open(&file.path)?, file, session, data, options, &tell).map_err(name)?,
        );
    }
    let find = |baseline: &Baseline| -> Result<Vec<_>> {
        let own = cases.iter().enumerate().filter(|(_, case)| !case.is_rival);
        own.map(|(index, case)| Ok((index, baseline.find(&case.subject)?))).collect()
    };
    let earlier = baseline.as_ref().map(find).transpose()?;

    let turns = take_turns(&cases, options, &|done| progress(Progress { stage: "timing", done }))?;
    let count = cases.len();
    let finish = |(number, (case, turns)): (usize, (Case, _))| {
        let tell = |done| progress(Progress { stage: "profiling", done: part(number, count, done) });
        case.finish(turns, options, &tell)
    };
    let results: Vec<_> = cases.into_iter().zip(turns).enumerate().map(finish).collect::<Result<_>>()?;
    let gate =
        earlier.map(|earlier| Gate::new(&results, &earlier, options.max_regression.unwrap_or_default()));

    let report = BenchReport { results, gate };
    if let Some(trace) = trace {
        trace.write(|file| trace::write(&report, began, file))?;
    }
    if let Some(page) = page {
        page.write(|file| file.write_all(crate::report::bench_page(&report).as_bytes()))?;
    }
    Ok(report)
}

impl BenchOptions {
    fn check(&self, models: &[ModelFile], session: &Options, data: &DataOptions) -> Result<()> {
        let own = Backend::Ingot(session.device);
        let repeated = |&(index, backend): &(usize, &Backend)| {
            *backend == own || self.against[..index].contains(backend)
        };
        let fault = if models.is_empty() {
            "no model was given; put its path right after the verb".into()
        } else if self.streams.get() > MOST_STREAMS {
            format!("--streams can be at most {MOST_STREAMS}")
        } else if let Some((_, backend)) = self.against.iter().enumerate().find(repeated) {
            format!("--against {backend} would have no effect: that engine is timed already")
        } else if self.max_regression.is_some() && self.baseline.is_none() {
            "--max-regression would have no effect: give --baseline too".into()
        } else if data.save.is_some() && (models.len() > 1 || !self.shape_ranges.is_empty()) {
            "--save-inputs takes the inputs of one model at one shape".into()
        } else {
            return Ok(());
        };
        Err(Error::Argument(fault))
    }
}

/// The timed turns of each case.
fn take_turns(
    cases: &[Case],
    options: &BenchOptions,
    progress: &dyn Fn(f64) -> Result<()>,
) -> Result<Vec<Vec<Turn>>> {
    let (runs, time) = options.runs.map_or((FEWEST_RUNS, DEFAULT_TIME), |runs| (runs.get(), Duration::ZERO));
    let rounds = if cases.len() == 1 { 1 } else { ROUNDS.min(runs) };
    let mut turns: Vec<Vec<Turn>> = vec![Vec::new(); cases.len()];
    for round in 0..rounds {
        let quota =
            Quota { runs: runs / rounds + usize::from(round < runs % rounds), time: time / rounds as u32 };
        for (number, (case, turns)) in cases.iter().zip(&mut turns).enumerate() {
            let tell = |done| progress(part(round, rounds, part(number, cases.len(), done)));
            // The other cases have had the caches since this one's warm-up.
            let is_long = turns.last().is_some_and(|turn| turn.runs[0].timing.total() >= LONG_RUN);
            if cases.len() > 1 && options.warmup > 0 && !is_long {
                case.turn(0, Quota { runs: 1, time: Duration::ZERO }, &|_| tell(0.0))?;
            }
            let done = turns.iter().map(|turn| turn.runs.len()).sum();
            turns.push(case.turn(done, quota, &tell)?);
            case.settle();
        }
    }
    Ok(turns)
}

/// How much is done of `count` equal parts, when `done` of part `number` is.
fn part(number: usize, count: usize, done: f64) -> f64 {
    (number as f64 + done) / count as f64
}
