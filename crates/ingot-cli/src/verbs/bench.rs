use std::iter::once;
use std::num::NonZeroUsize;

use clap::Args;
use ingot::Result;
use ingot_tools::bench::{BenchOptions, BenchReport, Engine, FirstResult, Latency, bench};
use ingot_tools::profile::{Cost, KernelProfile, Node, Profile, StepProfile};

use super::show_inputs;
use crate::Job;
use crate::flags::{DataFlags, EngineFlags, ModelFile};
use crate::text::{Page, number, progress, tensor_type};

/// A step lists this many of its nodes; JSON has them all.
const SHOWN_NODES: usize = 4;

/// Time a model: latency, throughput and time to the first result
#[derive(Args)]
#[command(override_usage = "ingot bench <MODEL> [OPTIONS]")]
#[command(after_help = "Examples:
  ingot bench resnet50.onnx --threads 2
  ingot bench bert.onnx --shape batch=1 sequence=128 --loop 200 --profile")]
pub(crate) struct Bench {
    #[command(flatten)]
    model: ModelFile,
    /// Runs to time [default: a second's worth, and at least 10]
    #[arg(long = "loop", value_name = "N")]
    runs: Option<NonZeroUsize>,
    /// Runs of each sample before the timing starts
    #[arg(long, value_name = "N", default_value_t = 3, alias = "warmup_count")]
    warmup: usize,
    /// Also time each command, by the names of the model's nodes
    #[arg(long)]
    profile: bool,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    engine: EngineFlags,
}

impl Job for Bench {
    type Report = BenchReport;

    fn work(&self) -> Result<BenchReport> {
        let options = BenchOptions { runs: self.runs, warmup: self.warmup, profile: self.profile };
        let bar = progress(self.runs.map(NonZeroUsize::get));
        bench(self.model.path()?, &self.engine.options()?, &self.data.options(), &options, &|| bar.inc(1))
    }

    fn show(&self, report: &BenchReport, page: &mut Page) {
        page.heading(&match report.samples {
            1 => "Inputs".into(),
            samples => format!("Inputs of the first of {samples} samples"),
        });
        show_inputs(&report.inputs, page);
        if let Some(profile) = &report.profile {
            show_profile(profile, page);
        }

        let Engine { device, threads, instruction_set } = &report.engine;
        let kernels = instruction_set.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let plural = if *threads == 1 { "" } else { "s" };
        page.heading(&format!(
            "Timing of {} runs on {device}{kernels}, {threads} thread{plural}",
            report.runs
        ));
        let Latency { min, median, mean, p90, p99, max } = report.latency_ms;
        let FirstResult { read, prepare, run, total } = report.first_result_ms;
        let list = |times: &[(&str, f64)]| {
            times.iter().map(|&(name, ms)| format!("{name} {}", number(ms))).collect::<Vec<_>>().join(", ")
        };
        let rows = [
            [
                "latency".into(),
                format!("{} ms", number(median)),
                format!(
                    "median; {}",
                    list(&[("min", min), ("mean", mean), ("p90", p90), ("p99", p99), ("max", max)])
                ),
            ],
            [
                "throughput".into(),
                format!("{} /s", number(report.items_per_second)),
                format!("items; {} runs a second", number(report.runs_per_second)),
            ],
            [
                "first result".into(),
                format!("{} ms", number(total)),
                list(&[("read", read), ("prepare", prepare), ("run", run)]),
            ],
        ];
        page.table("<><", rows);
    }
}

fn show_profile(profile: &Profile, page: &mut Page) {
    let figures = |cost: &Cost| {
        let rate = cost.multiply_adds_per_second.map(|rate| format!("{:.1}", rate / 1e9)).unwrap_or_default();
        [format!("{:.4}", cost.ms), format!("{:.1}%", 100.0 * cost.ms / profile.total.ms), rate]
    };

    page.heading("Commands, in order");
    let step_row = |step: &StepProfile| {
        let [ms, share, rate] = figures(&step.cost);
        let kernel = match step.commands {
            1 => step.kernel.clone(),
            commands => format!("{} x{commands}", step.kernel),
        };
        [ms, share, rate, kernel, tensor_type(step.dtype, &step.shape), node_names(&step.nodes)]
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

fn node_names(nodes: &[Node]) -> String {
    let shown: Vec<_> = nodes.iter().take(SHOWN_NODES).map(|node| &*node.name).collect();
    match nodes.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
