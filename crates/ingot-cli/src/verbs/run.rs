use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::Args;
use ingot::{Model, Result, Session};
use ingot_tools::classify::{Class, Labels};
use ingot_tools::data::Loader;
use ingot_tools::run::{RunOptions, RunReport, run};
use ingot_tools::summary::TensorSummary;

use super::show_inputs;
use crate::Job;
use crate::flags::{DataFlags, EngineFlags, ModelFile};
use crate::text::{Page, number, progress, tensor_type};

/// The classes that are ranked where there are labels but no `--top`.
const DEFAULT_TOP: usize = 5;

/// Run a model, and show or save its outputs
#[derive(Args)]
#[command(override_usage = "ingot run <MODEL> [OPTIONS]")]
#[command(after_help = "Examples:
  ingot run resnet50.onnx -i photo.jpg --preprocess imagenet --top 5 --labels labels.txt
  ingot run bert.onnx -i input_ids:ids.npy,attention_mask:mask.npy --save-outputs outputs.npz
  ingot run model.onnx --shape batch=8 --json")]
pub(crate) struct Run {
    #[command(flatten)]
    model: ModelFile,
    /// Show the K best classes [default with --labels: 5]
    #[arg(long, value_name = "K")]
    top: Option<NonZeroUsize>,
    /// Name the classes from a text file with one label a line
    #[arg(long, value_name = "FILE")]
    labels: Option<PathBuf>,
    /// Write the outputs to a .npz file
    #[arg(long, value_name = "FILE")]
    save_outputs: Option<PathBuf>,
    #[command(flatten)]
    data: DataFlags,
    #[command(flatten)]
    engine: EngineFlags,
}

impl Job for Run {
    type Report = RunReport;

    fn work(&self) -> Result<RunReport> {
        let model = Model::open(self.model.path()?)?;
        let options = RunOptions {
            top: self.top.map(NonZeroUsize::get).or(self.labels.is_some().then_some(DEFAULT_TOP)),
            labels: self.labels.as_deref().map(Labels::read).transpose()?,
            save_outputs: self.save_outputs.clone(),
        };
        let (engine, data) = (self.engine.options()?, self.data.options());
        let session = Session::new(&model, &engine)?;
        let data = Loader::new(model.inputs(), &data, engine.max_memory)?;
        let bar = progress(data.count());
        run(&session, &data, &options, &|samples| {
            bar.inc(samples as u64);
            Ok(())
        })
    }

    fn show(&self, report: &RunReport, page: &mut Page) {
        for (index, sample) in report.samples.iter().enumerate() {
            let of_sample =
                if report.samples.len() > 1 { format!(" of sample {index}") } else { String::new() };
            page.heading(&format!("Inputs{of_sample}"));
            show_inputs(&sample.inputs, page);
            match &sample.top {
                Some(rows) => show_classes(rows, page),
                None => show_outputs(&sample.outputs, page),
            }
        }
        for (what, path) in [("inputs", &self.data.save_inputs), ("outputs", &self.save_outputs)] {
            if let Some(path) = path {
                page.heading(&format!("Saved the {what} to {}", path.display()));
            }
        }
    }
}

fn show_classes(rows: &[Vec<Class>], page: &mut Page) {
    for (index, classes) in rows.iter().enumerate() {
        let of_row = if rows.len() > 1 { format!(" of row {index}") } else { String::new() };
        page.heading(&format!("Top {}{of_row}", classes.len()));
        let row = |class: &Class| {
            [format!("class {}", class.index), number(class.score), class.label.clone().unwrap_or_default()]
        };
        page.table("<><", classes.iter().map(row));
    }
}

fn show_outputs(outputs: &[TensorSummary], page: &mut Page) {
    page.heading("Outputs");
    for output in outputs {
        let statistics = [("min", output.min), ("mean", output.mean), ("max", output.max)];
        let statistics =
            statistics.iter().filter_map(|&(name, value)| Some(format!("{name} {}", number(value?))));
        let faults = [(output.nan, "NaN"), (output.infinite, "infinite")];
        let faults =
            faults.iter().filter(|(count, _)| *count > 0).map(|(count, name)| format!("{count} {name}"));
        let facts: Vec<_> = statistics.chain(faults).collect();
        page.line(&format!(
            "  {}  {}  {}",
            output.name,
            tensor_type(output.dtype, &output.shape),
            facts.join(", ")
        ));

        let mut first: Vec<_> = output.first.iter().map(ToString::to_string).collect();
        if first.len() < output.shape.iter().product() {
            first.push("...".into());
        }
        page.line(&format!("    [{}]", first.join(", ")));
    }
}
