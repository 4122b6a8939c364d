//! Where a run's time goes, in the names of the user's nodes.

use std::collections::BTreeMap;
use std::mem;
use std::time::{Duration, Instant};

use ingot::{Observer, Result, Session, SourceId, SourceNode, Step, StepTensor, TensorType, TensorView};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::bench::{Latency, milliseconds};

const SHOWN_NODES: usize = 4;
/// A timeline keeps this many commands. A loop can have any number.
const LONGEST_TIMELINE: usize = 200_000;

/// The median time of each step of a run. Operators that run on the host are not commands, and are left out.
#[derive(Clone, Debug, Serialize)]
pub struct Profile {
    /// In the order that they first run in.
    pub steps: Vec<StepProfile>,
    /// The totals of each kind of kernel, the slowest first.
    pub kernels: Vec<KernelProfile>,
    /// The total of all commands.
    pub total: Cost,
    /// The commands of the quickest run, which is the least disturbed.
    #[serde(skip)]
    pub(crate) timeline: Vec<TimedCommand>,
}

/// One command of one run.
#[derive(Clone, Debug)]
pub(crate) struct TimedCommand {
    /// Its place in [`Profile::steps`].
    pub(crate) step: usize,
    pub(crate) start: Instant,
    pub(crate) time: Duration,
    pub(crate) result: TensorType,
    pub(crate) multiply_adds: u64,
    pub(crate) live_bytes: usize,
}

/// The commands that have the same kernel and nodes, such as one in a loop.
#[derive(Clone, Debug, Serialize)]
pub struct StepProfile {
    /// The kind of work.
    pub kernel: String,
    /// The user's nodes whose work it does.
    pub nodes: Vec<Node>,
    /// The element type of their largest result.
    pub dtype: &'static str,
    /// Its shape, in the device's layout.
    pub shape: Vec<usize>,
    /// How many of them a run has.
    pub commands: usize,
    /// The most of the arena that holds values while one of them runs.
    pub live_bytes: usize,
    /// What they take together.
    #[serde(flatten)]
    pub cost: Cost,
}

/// All commands of one kind.
#[derive(Clone, Debug, Serialize)]
pub struct KernelProfile {
    /// The kind of work.
    pub kernel: String,
    /// How many there are.
    pub commands: usize,
    /// What they take together.
    #[serde(flatten)]
    pub cost: Cost,
}

/// Time, and the work done in it.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Cost {
    /// Milliseconds.
    pub ms: f64,
    /// Those of matrix products, convolutions and attention.
    pub multiply_adds: u64,
    /// Their rate, where there are any.
    pub multiply_adds_per_second: Option<f64>,
}

/// A node of the user's model.
#[derive(Clone, Debug, Serialize)]
pub struct Node {
    /// Its name, or that of its first output if it has none.
    pub name: String,
    /// Its operator, as the format spells it.
    pub operator: String,
}

impl From<SourceNode> for Node {
    fn from(SourceNode { name, operator }: SourceNode) -> Self {
        Self { name, operator }
    }
}

impl StepProfile {
    /// The kernel, and how often it runs if that is more than once, as in `matmul x100`.
    pub fn work(&self) -> String {
        match self.commands {
            1 => self.kernel.clone(),
            commands => format!("{} x{commands}", self.kernel),
        }
    }
}

/// The first few names, as in `a, b, c, d and 2 more`.
pub fn node_names(nodes: &[Node]) -> String {
    let shown: Vec<_> = nodes.iter().take(SHOWN_NODES).map(|node| &*node.name).collect();
    match nodes.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

impl Cost {
    fn new(ms: f64, multiply_adds: u64) -> Self {
        let rate = (multiply_adds > 0 && ms > 0.0).then(|| multiply_adds as f64 / ms * 1e3);
        Self { ms, multiply_adds, multiply_adds_per_second: rate }
    }

    fn sum(costs: impl Iterator<Item = Self>) -> Self {
        costs.fold(Self::new(0.0, 0), |a, b| {
            Self::new(a.ms + b.ms, a.multiply_adds.saturating_add(b.multiply_adds))
        })
    }
}

/// Times each command over several runs on the same inputs. None if the device shows no commands.
///
/// `progress` is told the share of the runs that are done, and its error ends the work.
pub fn profile(
    session: &Session,
    inputs: &[TensorView<'_>],
    runs: usize,
    progress: &dyn Fn(f64) -> Result<()>,
) -> Result<Option<Profile>> {
    let mut recorder = Recorder { runs, ..Recorder::default() };
    let (mut timeline, mut quickest) = (Vec::new(), Duration::MAX);
    for run in 0..runs {
        progress(run as f64 / runs as f64)?;
        recorder.run = run;
        recorder.timeline.clear();
        let start = Instant::now();
        session.run_observed(inputs, &mut recorder)?;
        let time = start.elapsed();
        if recorder.steps.is_empty() {
            return Ok(None);
        }
        if time < quickest {
            quickest = time;
            mem::swap(&mut timeline, &mut recorder.timeline);
        }
    }
    let describe = |Recorded { work, result, commands, multiply_adds, live_bytes, times }| StepProfile {
        kernel: work.kernel,
        nodes: work.sources.iter().map(|&source| session.model().node(source).into()).collect(),
        dtype: result.dtype.name(),
        shape: result.shape.to_vec(),
        commands: commands.div_ceil(runs),
        live_bytes,
        cost: Cost::new(Latency::of(times).median, multiply_adds / runs as u64),
    };
    let steps: Vec<_> = recorder.steps.into_iter().map(describe).collect();
    let total = Cost::sum(steps.iter().map(|step| step.cost));
    Ok(Some(Profile { kernels: by_kernel(&steps), total, steps, timeline }))
}

fn by_kernel(steps: &[StepProfile]) -> Vec<KernelProfile> {
    let mut groups = BTreeMap::<&str, Vec<&StepProfile>>::new();
    for step in steps {
        groups.entry(&step.kernel).or_default().push(step);
    }
    let total = |(kernel, steps): (&str, Vec<&StepProfile>)| KernelProfile {
        kernel: kernel.into(),
        commands: steps.iter().map(|step| step.commands).sum(),
        cost: Cost::sum(steps.iter().map(|step| step.cost)),
    };
    let mut kernels: Vec<_> = groups.into_iter().map(total).collect();
    kernels.sort_by(|a, b| b.cost.ms.total_cmp(&a.cost.ms));
    kernels
}

/// What the commands of one step have in common. Their shapes may depend on data, and so change from run to run.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Work {
    kernel: String,
    sources: Vec<SourceId>,
}

/// One step, with its counts over all runs and its time in each.
struct Recorded {
    work: Work,
    result: TensorType,
    commands: usize,
    multiply_adds: u64,
    live_bytes: usize,
    times: Vec<f64>,
}

#[derive(Default)]
struct Recorder {
    places: FxHashMap<Work, usize>,
    steps: Vec<Recorded>,
    /// Of this run.
    timeline: Vec<TimedCommand>,
    run: usize,
    runs: usize,
}

impl Observer for Recorder {
    fn after(&mut self, step: &Step<'_>, result: StepTensor<'_>, elapsed: Duration) {
        let start = Instant::now() - elapsed;
        let (result, &Step { multiply_adds, live_bytes, .. }) = (result.ty(), step);
        let work = Work { kernel: step.kernel.into(), sources: step.sources.into() };
        let place = *self.places.entry(work).or_insert_with_key(|work| {
            let (work, result, times) = (work.clone(), result.clone(), vec![0.0; self.runs]);
            self.steps.push(Recorded { work, result, commands: 0, multiply_adds: 0, live_bytes: 0, times });
            self.steps.len() - 1
        });
        let recorded = &mut self.steps[place];
        if result.bytes() > recorded.result.bytes() {
            recorded.result = result.clone();
        }
        recorded.commands += 1;
        recorded.multiply_adds = recorded.multiply_adds.saturating_add(multiply_adds);
        recorded.live_bytes = recorded.live_bytes.max(live_bytes);
        recorded.times[self.run] += milliseconds(elapsed);
        if self.timeline.len() < LONGEST_TIMELINE {
            self.timeline.push(TimedCommand {
                step: place,
                start,
                time: elapsed,
                result,
                multiply_adds,
                live_bytes,
            });
        }
    }
}
