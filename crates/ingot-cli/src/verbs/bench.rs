use std::iter::once;
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use indicatif::ProgressStyle;
use ingot::Result;
use ingot_tools::bench::{
    BenchOptions, BenchReport, Check, FirstResult, Gate, Latency, Measurement, Percentage, Progress, bench,
};
use ingot_tools::engine::Backend;
use ingot_tools::profile::{Cost, KernelProfile, Profile, StepProfile, node_names};

use super::show_inputs;
use crate::Job;
use crate::flags::{DataFlags, EngineFlags};
use crate::text::{Page, bytes, number, progress, tensor_type};

/// Time models: latency, throughput, time to the first result and memory
#[derive(Args)]
#[command(override_usage = "ingot bench <MODEL>... [OPTIONS]")]
#[command(after_help = "Examples:
  ingot bench resnet50.onnx --threads 2 --against onnxruntime
  ingot bench bert.onnx --shape batch=1 sequence=128 --profile --report bert.html
  ingot bench small.onnx large.onnx --dymShape_range batch=1-8-32 --streams 2
  ingot bench resnet50.onnx --baseline before.json --max-regression 5%")]
pub(crate) struct Bench {
    /// The model's file. Several are timed in turns
    #[arg(value_name = "MODEL")]
    models: Vec<PathBuf>,
    #[arg(long = "model", value_name = "MODEL", hide = true)]
    flagged_models: Vec<PathBuf>,
    /// Runs to time, for each stream [default: a second's worth, and at least 10]
    #[arg(long = "loop", value_name = "N")]
    runs: Option<NonZeroUsize>,
    /// Runs before the timing starts, for each stream
    #[arg(long, value_name = "N", default_value_t = BenchOptions::default().warmup, alias = "warmup_count")]
    warmup: usize,
    /// Threads that run one session at once
    #[arg(long, value_name = "N", default_value_t = BenchOptions::default().streams)]
    streams: NonZeroUsize,
    /// Also time `onnxruntime[:PROVIDER]` or another device
    #[arg(long, value_name = "ENGINE", value_delimiter = ',')]
    against: Vec<Backend>,
    /// Time several shapes: in name:1,3,224-300,64~128~32 or batch=1~8, `-` lists sizes and `~` gives a range
    /// and its step
    #[arg(long = "dymShape_range", visible_alias = "shape-range", value_name = "SWEEP", num_args = 1..)]
    shape_ranges: Vec<String>,
    /// Also time each command, by the names of the model's nodes
    #[arg(long)]
    profile: bool,
    /// Write a timeline of runs and commands, for ui.perfetto.dev
    #[arg(long, value_name = "FILE.json")]
    trace: Option<PathBuf>,
    /// Write a page with the latency distribution, time by layer and the arena over time
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
    /// Exit 1 if slower than this earlier output of `ingot bench --json`
    #[arg(long, value_name = "FILE.json")]
    baseline: Option<PathBuf>,
    /// How much slower than the baseline is allowed [default: 5%]
    #[arg(long, value_name = "PERCENT")]
    max_regression: Option<Percentage>,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    engine: EngineFlags,
}

impl Job for Bench {
    type Report = BenchReport;

    fn work(&self) -> Result<BenchReport> {
        let options = BenchOptions {
            runs: self.runs,
            warmup: self.warmup,
            streams: self.streams,
            against: self.against.clone(),
            shape_ranges: self.shape_ranges.clone(),
            profile: self.profile,
            trace: self.trace.clone(),
            report: self.report.clone(),
            baseline: self.baseline.clone(),
            max_regression: self.max_regression,
        };
        let style =
            ProgressStyle::with_template("{msg:9} {wide_bar} {percent:>3}%").expect("the template is valid");
        let bar = progress(Some(100)).with_style(style);
        let models: Vec<_> =
            self.models.iter().chain(&self.flagged_models).cloned().map(Into::into).collect();
        bench(
            &models,
            &self.engine.options()?,
            &self.data.options(),
            &options,
            &|Progress { stage, done }| {
                bar.set_position((100.0 * done) as u64);
                bar.set_message(stage);
                Ok(())
            },
        )
    }

    fn show(&self, report: &BenchReport, page: &mut Page) {
        let (results, labels) = (&report.results, report.labels());
        for model in results.chunk_by(|a, b| a.subject.model == b.subject.model) {
            let subject = &model[0].subject;
            let name = if results.len() > 1 { format!(" of {}", subject.model) } else { String::new() };
            page.heading(&match subject.samples {
                1 if model.iter().any(|result| result.subject.inputs != subject.inputs) => {
                    format!("Inputs{name}, at the first shape")
                }
                1 => format!("Inputs{name}"),
                samples => format!("Inputs{name}, in the first of {samples} samples"),
            });
            show_inputs(&subject.inputs, page);
        }
        for (result, label) in results.iter().zip(&labels).filter(|_| self.profile) {
            result.profile.iter().for_each(|profile| show_profile(profile, label, page));
        }
        match &results[..] {
            [only] => show_one(only, page),
            _ => show_several(report, &labels, page),
        }
        for (what, path) in [("trace", &self.trace), ("report", &self.report)] {
            path.iter().for_each(|path| page.heading(&format!("Saved the {what} to {}", path.display())));
        }
        report.gate.iter().for_each(|gate| show_gate(gate, &labels, page));
    }

    fn passed(report: &BenchReport) -> bool {
        report.passed()
    }
}

fn streams_note(result: &Measurement) -> String {
    match result.subject.streams {
        1 => String::new(),
        streams => format!(", {streams} streams"),
    }
}

fn show_one(result: &Measurement, page: &mut Page) {
    page.heading(&format!(
        "Timing of {} runs on {}{}",
        result.runs,
        result.subject.engine,
        streams_note(result)
    ));
    let Latency { min, median, mean, p90, p99, max } = result.latency_ms;
    let FirstResult { read, prepare, run, total, .. } = result.first_result_ms;
    let times = |name: &str, ms: f64, start: &str, parts: &[(&str, f64)]| {
        let parts: Vec<_> = parts.iter().map(|&(name, ms)| format!("{name} {}", number(ms))).collect();
        [name.into(), format!("{} ms", number(ms)), format!("{start}{}", parts.join(", "))]
    };

    let spread = [("min", min), ("mean", mean), ("p90", p90), ("p99", p99), ("max", max)];
    let mut rows = vec![times("latency", median, "median; ", &spread)];
    let (up, down) = (result.to_device_ms.median, result.from_device_ms.median);
    let copies = [("to the device", up), ("from it", down)];
    rows.extend(result.copies().then(|| times("copies", up + down, "of the latency; ", &copies)));
    rows.push([
        "throughput".into(),
        format!("{} /s", number(result.items_per_second)),
        format!("items; {} runs a second", number(result.runs_per_second)),
    ]);
    rows.push(times("first result", total, "", &[("read", read), ("prepare", prepare), ("run", run)]));
    rows.extend(result.memory.planned.as_ref().map(|plan| {
        let [total, weights, arena, io] =
            [plan.peak_bytes, plan.constant_bytes, plan.arena_bytes, plan.io_bytes].map(size);
        [
            "peak memory".into(),
            total,
            format!("planned; weights {weights}, arena {arena}, inputs and outputs {io}"),
        ]
    }));
    let resident = |grown| ["resident".into(), size(grown), "the most that the process grew by".into()];
    rows.extend(result.memory.resident_bytes.map(resident));
    page.table("<><", rows);
}

fn show_several(report: &BenchReport, labels: &[String], page: &mut Page) {
    let (results, first) = (&report.results, &report.results[0]);
    page.heading(&format!(
        "Timing in turns, in ms; the first is on {}{}",
        first.subject.engine,
        streams_note(first)
    ));
    let row = |(index, result): (usize, &Measurement)| {
        let (latency, memory) = (&result.latency_ms, &result.memory);
        let copies = result.copies().then_some(result.to_device_ms.median + result.from_device_ms.median);
        [
            labels[index].clone(),
            number(latency.median),
            format!("{:.2}x", report.relative(index)),
            number(latency.p90),
            number(latency.p99),
            copies.map_or("-".into(), number),
            number(result.items_per_second),
            number(result.first_result_ms.total),
            memory.planned.as_ref().map_or("-".into(), |plan| size(plan.peak_bytes)),
            memory.resident_bytes.map_or("-".into(), size),
        ]
    };
    let header =
        ["", "median", "relative", "p90", "p99", "copies", "items/s", "first result", "planned", "resident"];
    page.table("<>>>>>>>>>", once(header.map(String::from)).chain(results.iter().enumerate().map(row)));
}

fn show_gate(gate: &Gate, labels: &[String], page: &mut Page) {
    page.heading("Against the baseline");
    let row = |check: &Check| {
        [
            labels[check.result].clone(),
            check.metric.to_string(),
            number(check.baseline),
            number(check.measured),
            format!("{:+.1}%", 100.0 * check.regression),
            if check.passed { "ok" } else { "too slow" }.into(),
        ]
    };
    let header = ["", "figure", "baseline", "now", "regression", ""].map(String::from);
    page.table("<<>>><", once(header).chain(gate.checks.iter().map(row)));
    page.heading(&match gate.passed {
        true => format!("PASSED: no regression is above {}", gate.max_regression),
        false => format!("FAILED: a regression is above {}", gate.max_regression),
    });
}

fn show_profile(profile: &Profile, label: &str, page: &mut Page) {
    let figures = |cost: &Cost| {
        let rate = cost.multiply_adds_per_second.map(|rate| format!("{:.1}", rate / 1e9)).unwrap_or_default();
        [format!("{:.4}", cost.ms), format!("{:.1}%", 100.0 * cost.ms / profile.total.ms), rate]
    };

    page.heading(&format!("Commands of {label}, in order"));
    let step_row = |step: &StepProfile| {
        let [ms, share, rate] = figures(&step.cost);
        [ms, share, rate, step.work(), tensor_type(step.dtype, &step.shape), node_names(&step.nodes)]
    };
    let header = ["ms", "share", "GMAC/s", "kernel", "result", "nodes"].map(String::from);
    page.table(">>><<<", once(header).chain(profile.steps.iter().map(step_row)));

    page.heading("Totals by kernel");
    let kernel_row = |kernel: &KernelProfile| {
        let [ms, share, rate] = figures(&kernel.cost);
        [ms, share, rate, kernel.kernel.clone(), kernel.commands.to_string()]
    };
    let header = ["ms", "share", "GMAC/s", "kernel", "commands"].map(String::from);
    let commands = profile.kernels.iter().map(|kernel| kernel.commands).sum();
    let all = KernelProfile { kernel: "all".into(), commands, cost: profile.total };
    page.table(">>><>", once(header).chain(profile.kernels.iter().chain([&all]).map(kernel_row)));
}

fn size(count: usize) -> String {
    bytes(count as u64)
}
