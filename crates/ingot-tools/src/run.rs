//! Inference on every sample of a data source.

use std::path::{Path, PathBuf};

use ingot::{Error, Result, Session, Tensor, ValueInfo};
use serde::Serialize;

use crate::classify::{Class, Labels, top_classes};
use crate::data::{InputOrigin, Loader, NpzWriter};
use crate::summary::TensorSummary;

/// What to make of a model's outputs.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// Ranks this many classes of the first output that holds floats, or else of the first.
    pub top: Option<usize>,
    /// Names the ranked classes.
    pub labels: Option<Labels>,
    /// A `.npz` file for the inputs. With several samples, arrays are named `0/name`, `1/name` and so on.
    pub save_inputs: Option<PathBuf>,
    /// A `.npz` file for the outputs, with names like those of the inputs.
    pub save_outputs: Option<PathBuf>,
}

/// The result of [`run`].
#[derive(Clone, Debug, Serialize)]
pub struct RunReport {
    /// One for each sample, in order.
    pub samples: Vec<SampleReport>,
}

/// What went into one run, and what came out.
#[derive(Clone, Debug, Serialize)]
pub struct SampleReport {
    /// In the model's order.
    pub inputs: Vec<InputOrigin>,
    /// In the model's order.
    pub outputs: Vec<TensorSummary>,
    /// The best classes of each row of the batch, if they were asked for.
    pub top: Option<Vec<Vec<Class>>>,
}

/// Runs every sample, calling `progress` after each. Files are written only if all of them succeed.
pub fn run(
    session: &Session,
    data: &Loader<'_>,
    options: &RunOptions,
    progress: &dyn Fn(),
) -> Result<RunReport> {
    if options.save_inputs.is_some() && options.save_inputs == options.save_outputs {
        return Err(Error::Argument("inputs and outputs cannot be saved to the same file".into()));
    }
    let several = data.samples().len() > 1;
    let mut saved_inputs = Saved::create(options.save_inputs.as_deref(), session.inputs())?;
    let mut saved_outputs = Saved::create(options.save_outputs.as_deref(), session.outputs())?;
    let mut samples = Vec::new();
    for (number, sample) in data.samples().enumerate() {
        let place =
            |error: Error| if several { error.within(format_args!("sample {number}")) } else { error };
        let sample = sample.map_err(place)?;
        let outputs = session.run(&sample.views()).map_err(|error| place(sample.explain(error)))?;
        let prefix = if several { format!("{number}/") } else { String::new() };
        saved_inputs.add(&prefix, &sample.tensors)?;
        saved_outputs.add(&prefix, &outputs)?;
        let named = session.outputs().iter().zip(&outputs);
        samples.push(SampleReport {
            inputs: sample.origins,
            outputs: named.map(|(info, output)| TensorSummary::new(&info.name, output.view())).collect(),
            top: options.top.map(|count| classify(&outputs, count, options.labels.as_ref())).transpose()?,
        });
        progress();
    }
    saved_inputs.finish()?;
    saved_outputs.finish()?;
    Ok(RunReport { samples })
}

fn classify(outputs: &[Tensor], count: usize, labels: Option<&Labels>) -> Result<Vec<Vec<Class>>> {
    match outputs.iter().find(|output| output.dtype().is_float()).or(outputs.first()) {
        Some(scores) => top_classes(scores.view(), count, labels),
        None => Err(Error::Argument("--top needs an output, and the model has none".into())),
    }
}

/// The file, if one was asked for, that keeps a model's inputs or its outputs.
struct Saved<'a> {
    file: Option<NpzWriter>,
    declared: &'a [ValueInfo],
}

impl<'a> Saved<'a> {
    fn create(path: Option<&Path>, declared: &'a [ValueInfo]) -> Result<Self> {
        Ok(Self { file: path.map(NpzWriter::create).transpose()?, declared })
    }

    fn add(&mut self, prefix: &str, tensors: &[Tensor]) -> Result<()> {
        let Some(file) = &mut self.file else { return Ok(()) };
        // A model may list one value twice among its outputs.
        let mut seen = rustc_hash::FxHashSet::default();
        let mut distinct = self.declared.iter().zip(tensors).filter(|(info, _)| seen.insert(&info.name));
        distinct.try_for_each(|(info, tensor)| file.add(&format!("{prefix}{}", info.name), tensor.view()))
    }

    fn finish(self) -> Result<()> {
        self.file.map_or(Ok(()), NpzWriter::finish)
    }
}
