//! Where a run's time goes, in the names of the user's nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use ingot::{
    Error, Observer, Result, Session, SourceId, SourceNode, Step, StepTensor, TensorType, TensorView,
};
use serde::Serialize;

use crate::bench::{Latency, milliseconds};

/// The median time of each command of a run.
#[derive(Clone, Debug, Serialize)]
pub struct Profile {
    /// In the order that they run in.
    pub steps: Vec<StepProfile>,
    /// The totals of each kind of kernel, the slowest first.
    pub kernels: Vec<KernelProfile>,
    /// The total of all commands.
    pub total: Cost,
}

/// One command.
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
    /// What it takes.
    #[serde(flatten)]
    pub cost: Cost,
}

/// All commands of one kind.
#[derive(Clone, Debug, Serialize)]
pub struct KernelProfile {
    /// The kind of work.
    pub kernel: String,
    /// How many there are.
    pub steps: usize,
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
    let mut recorder = Recorder::default();
    for _ in 0..runs {
        recorder.next = 0;
        session.run_observed(inputs, &mut recorder)?;
    }
    if recorder.steps.is_empty() {
        return Err(Error::Argument("this device ran no commands, so there is nothing to profile".into()));
    }
    let describe = |step: Recorded| StepProfile {
        kernel: step.kernel,
        nodes: step.sources.iter().map(|&source| session.model().node(source).into()).collect(),
        dtype: step.result.dtype.name(),
        shape: step.result.shape.to_vec(),
        cost: Cost::new(Latency::of(step.times).median, step.multiply_adds),
    };
    let steps: Vec<_> = recorder.steps.into_iter().map(describe).collect();
    Ok(Profile { kernels: by_kernel(&steps), total: Cost::sum(steps.iter().map(|step| step.cost)), steps })
}

fn by_kernel(steps: &[StepProfile]) -> Vec<KernelProfile> {
    let mut costs = BTreeMap::<&str, Vec<Cost>>::new();
    for step in steps {
        costs.entry(&step.kernel).or_default().push(step.cost);
    }
    let total = |(kernel, costs): (&str, Vec<Cost>)| KernelProfile {
        kernel: kernel.into(),
        steps: costs.len(),
        cost: Cost::sum(costs.into_iter()),
    };
    let mut kernels: Vec<_> = costs.into_iter().map(total).collect();
    kernels.sort_by(|a, b| b.cost.ms.total_cmp(&a.cost.ms));
    kernels
}

/// Equal inputs run equal commands, so a command is known by its place in the run.
#[derive(Default)]
struct Recorder {
    steps: Vec<Recorded>,
    next: usize,
}

struct Recorded {
    kernel: String,
    sources: Vec<SourceId>,
    result: TensorType,
    multiply_adds: u64,
    times: Vec<f64>,
}

impl Observer for Recorder {
    fn after(&mut self, step: &Step<'_>, result: StepTensor<'_>, elapsed: Duration) {
        if self.next == self.steps.len() {
            self.steps.push(Recorded {
                kernel: step.kernel.into(),
                sources: step.sources.into(),
                result: result.ty(),
                multiply_adds: step.multiply_adds,
                times: Vec::new(),
            });
        }
        self.steps[self.next].times.push(milliseconds(elapsed));
        self.next += 1;
    }
}
