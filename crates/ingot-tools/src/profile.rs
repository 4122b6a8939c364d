//! Where a run's time goes, in the names of the user's nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use ingot::{
    Error, Observer, Result, Session, SourceId, SourceNode, Step, StepTensor, TensorType, TensorView,
};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::bench::{Latency, milliseconds};

/// The median time of each step of a run. Operators that run on the host are not commands, and are left out.
#[derive(Clone, Debug, Serialize)]
pub struct Profile {
    /// In the order that they first run in.
    pub steps: Vec<StepProfile>,
    /// The totals of each kind of kernel, the slowest first.
    pub kernels: Vec<KernelProfile>,
    /// The total of all commands.
    pub total: Cost,
}

/// The commands that have the same kernel, nodes and type of result, such as one in a loop.
#[derive(Clone, Debug, Serialize)]
pub struct StepProfile {
    /// The kind of work.
    pub kernel: String,
    /// The user's nodes whose work it does.
    pub nodes: Vec<Node>,
    /// The element type of its result.
    pub dtype: &'static str,
    /// The shape of its result, in the device's layout.
    pub shape: Vec<usize>,
    /// How many of them a run has.
    pub commands: usize,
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

/// Times each command over several runs on the same inputs.
pub fn profile(session: &Session, inputs: &[TensorView<'_>], runs: usize) -> Result<Profile> {
    let mut recorder = Recorder { places: FxHashMap::default(), steps: Vec::new(), run: 0, runs };
    for run in 0..runs {
        recorder.run = run;
        session.run_observed(inputs, &mut recorder)?;
    }
    if recorder.steps.is_empty() {
        return Err(Error::Argument("this device ran no commands, so there is nothing to profile".into()));
    }
    let describe = |Recorded { work, commands, multiply_adds, times }| StepProfile {
        kernel: work.kernel,
        nodes: work.sources.iter().map(|&source| session.model().node(source).into()).collect(),
        dtype: work.result.dtype.name(),
        shape: work.result.shape.to_vec(),
        commands: commands.div_ceil(runs),
        cost: Cost::new(Latency::of(times).median, multiply_adds / runs as u64),
    };
    let steps: Vec<_> = recorder.steps.into_iter().map(describe).collect();
    Ok(Profile { kernels: by_kernel(&steps), total: Cost::sum(steps.iter().map(|step| step.cost)), steps })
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

/// What the commands of one step have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Work {
    kernel: String,
    sources: Vec<SourceId>,
    result: TensorType,
}

/// One step, with its counts over all runs and its time in each.
struct Recorded {
    work: Work,
    commands: usize,
    multiply_adds: u64,
    times: Vec<f64>,
}

struct Recorder {
    places: FxHashMap<Work, usize>,
    steps: Vec<Recorded>,
    run: usize,
    runs: usize,
}

impl Observer for Recorder {
    fn after(&mut self, step: &Step<'_>, result: StepTensor<'_>, elapsed: Duration) {
        let work = Work { kernel: step.kernel.into(), sources: step.sources.into(), result: result.ty() };
        let place = *self.places.entry(work).or_insert_with_key(|work| {
            let times = vec![0.0; self.runs];
            self.steps.push(Recorded { work: work.clone(), commands: 0, multiply_adds: 0, times });
            self.steps.len() - 1
        });
        let recorded = &mut self.steps[place];
        recorded.commands += 1;
        recorded.multiply_adds = recorded.multiply_adds.saturating_add(step.multiply_adds);
        recorded.times[self.run] += milliseconds(elapsed);
    }
}
