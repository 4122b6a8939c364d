//! What [`bench()`](super::bench) finds. Times are in milliseconds.

use std::fmt;
use std::path::Path;
use std::time::Instant;

use ingot::{DeviceKind, Options};
use serde::{Deserialize, Serialize};

use super::timing::Run;
use super::{Gate, Latency, Memory};
use crate::data::InputOrigin;
use crate::engine::Backend;
use crate::profile::Profile;

/// The result of [`bench()`](super::bench).
#[derive(Clone, Debug, Serialize)]
pub struct BenchReport {
    /// By model, then by shape, then by engine.
    pub results: Vec<Measurement>,
    /// How they compare with the baseline, if there is one.
    pub gate: Option<Gate>,
}

/// What was timed.
#[derive(Clone, Debug, Serialize)]
pub struct Subject {
    /// The model's path, as it was given.
    pub model: String,
    /// What it ran on.
    pub engine: EngineInfo,
    /// How many threads ran it at once.
    pub streams: usize,
    /// The inputs of the first sample.
    pub inputs: Vec<InputOrigin>,
    /// How many samples took turns.
    pub samples: usize,
}

/// The figures of one model, at one shape, on one engine.
#[derive(Clone, Debug, Serialize)]
pub struct Measurement {
    /// Which those are.
    #[serde(flatten)]
    pub subject: Subject,
    /// The time from the file to the first result.
    pub first_result_ms: FirstResult,
    /// How many runs were timed, on all streams together.
    pub runs: usize,
    /// The time of one run, from inputs to outputs in the host's memory.
    pub latency_ms: Latency,
    /// The part of it that copies the inputs to the device.
    pub to_device_ms: Latency,
    /// The part that computes.
    pub compute_ms: Latency,
    /// The part that copies the outputs back.
    pub from_device_ms: Latency,
    /// The runs that all streams together finish in a second.
    pub runs_per_second: f64,
    /// The same for items of a batch, which is the first axis of the first input if that has two or more.
    pub items_per_second: f64,
    /// The most memory that it takes.
    pub memory: Memory,
    /// The time of each command, if that was asked for and the engine shows its commands.
    pub profile: Option<Profile>,
    #[serde(skip)]
    pub(crate) timed: Vec<Run>,
}

/// An engine and its options, with the defaults filled in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EngineInfo {
    /// The device's name, or `onnxruntime[:PROVIDER]`.
    pub device: String,
    /// The threads that share one run.
    pub threads: usize,
    /// The bits of its floating-point arithmetic.
    pub precision: u32,
    /// The kernels' instruction set, if the device has a choice.
    pub instruction_set: Option<String>,
}

/// The parts of the time to the first result. Making the input data is not among them.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct FirstResult {
    /// Reading the file. onnxruntime does that while it prepares.
    pub read: f64,
    /// Creating the session, which compiles a model whose shapes are fixed.
    pub prepare: f64,
    /// The first run, which compiles any other. The later shapes of a sweep have only this part.
    pub run: f64,
    /// Their sum.
    pub total: f64,
    #[serde(skip)]
    pub(super) start: Instant,
}

impl BenchReport {
    /// False if a result has fallen behind the baseline.
    pub fn passed(&self) -> bool {
        self.gate.as_ref().is_none_or(|gate| gate.passed)
    }

    /// The median latency of result `index` as a multiple of another's: that of the main engine on the same model
    /// and shape if there are several engines, or else that of the first result.
    pub fn relative(&self, index: usize) -> f64 {
        let is_main = |result: &&Measurement| result.subject.engine == self.results[0].subject.engine;
        let main = self.results[..=index].iter().rfind(is_main);
        let unit =
            main.filter(|_| !self.results.iter().all(|result| is_main(&result))).unwrap_or(&self.results[0]);
        self.results[index].latency_ms.median / unit.latency_ms.median
    }

    /// A name for each result, made of whatever sets it apart from the others.
    pub fn labels(&self) -> Vec<String> {
        let paths = || self.results.iter().map(|result| Path::new(&result.subject.model));
        let mut folders = paths().take(1).flat_map(Path::ancestors).skip(1);
        let common =
            folders.find(|folder| paths().all(|path| path.starts_with(folder))).unwrap_or(Path::new(""));
        let parts = |(Measurement { subject, .. }, path): (&Measurement, &Path)| {
            [
                path.strip_prefix(common).unwrap_or(path).display().to_string(),
                subject.shapes(),
                subject.engine.device.clone(),
            ]
        };
        let all: Vec<_> = self.results.iter().zip(paths()).map(parts).collect();
        let varies = |part: usize| all.iter().any(|parts| parts[part] != all[0][part]);
        let swept = all.windows(2).any(|pair| pair[0][0] == pair[1][0] && pair[0][1] != pair[1][1]);
        let shown = [varies(0) || !(swept || varies(2)), swept, varies(2)];
        let label = |parts: &[String; 3]| {
            let parts = parts.iter().zip(shown).filter_map(|(part, shown)| shown.then_some(&**part));
            parts.collect::<Vec<_>>().join(" ")
        };
        all.iter().map(label).collect()
    }
}

impl Subject {
    /// The shapes of the inputs, as in `[1, 8] [1, 16]`. One that repeats is given once.
    pub fn shapes(&self) -> String {
        let mut shapes: Vec<_> = self.inputs.iter().map(|input| format!("{:?}", input.shape)).collect();
        shapes.dedup();
        shapes.join(" ")
    }
}

impl Measurement {
    /// Whether any time went into copies.
    pub fn copies(&self) -> bool {
        self.to_device_ms.max + self.from_device_ms.max > 0.0
    }
}

impl EngineInfo {
    pub(super) fn of(backend: Backend, options: &Options) -> Self {
        // onnxruntime is given the threads that Ingot's CPU would have.
        let kind = if let Backend::Ingot(kind) = backend { kind } else { DeviceKind::Cpu };
        let device = ingot::devices().into_iter().find(|device| device.kind == kind);
        let threads = options.threads.filter(|_| kind == DeviceKind::Cpu);
        let widest = device.as_ref().and_then(|device| device.instruction_sets.first());
        let widest = widest.filter(|_| matches!(backend, Backend::Ingot(_)));
        Self {
            device: backend.to_string(),
            threads: threads.or(device.as_ref().map(|device| device.threads)).unwrap_or(1),
            precision: options.precision.bits(),
            instruction_set: widest.map(|&widest| options.instruction_set.unwrap_or(widest).to_string()),
        }
    }
}

/// As in `cpu (avx2), 2 threads`.
impl fmt::Display for EngineInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, threads, precision, instruction_set } = self;
        let kernels = instruction_set.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let plural = if *threads == 1 { "" } else { "s" };
        let bits = if *precision == 32 { String::new() } else { format!(", {precision} bits") };
        write!(f, "{device}{kernels}, {threads} thread{plural}{bits}")
    }
}
