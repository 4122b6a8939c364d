//! Inference on every sample of a data source.

use std::path::PathBuf;
use std::time::Instant;

use ingot::{Error, Result, Session, Tensor};
use serde::Serialize;

use crate::classify::{Class, Labels, top_classes};
use crate::data::{InputOrigin, Loader, Role, SavedWriter};
use crate::summary::TensorSummary;

/// What to make of a model's outputs.
#[derive(Clone, Debug, Default)]
pub struct RunOptions {
    /// Ranks this many classes of the first output that holds floats, or else of the first.
    pub top: Option<usize>,
    /// Names the ranked classes.
    pub labels: Option<Labels>,
    /// Where [`SavedWriter`] keeps the outputs.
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
    data: &Loader,
    options: &RunOptions,
    progress: &dyn Fn(usize) -> Result<()>,
) -> Result<RunReport> {
    let several = data.count() != Some(1);
    let create = |path| SavedWriter::create(path, Role::Outputs);
    let mut saved = options.save_outputs.as_deref().map(create).transpose()?;
    let mut samples = Vec::new();
    for (number, sample) in data.samples().enumerate() {
        let place =
            |error: Error| if several { error.within(format_args!("sample {number}")) } else { error };
        let sample = sample.map_err(place)?;
        let start = Instant::now();
        let outputs = session.run(&sample.views()).map_err(|error| place(sample.explain(error)))?;
        if let Some(saved) = &mut saved {
            let names = session.outputs().iter().map(|output| &*output.name);
            saved.add(names.zip(outputs.iter().map(Tensor::view)), start.elapsed())?;
        }
        let named = session.outputs().iter().zip(&outputs);
        samples.push(SampleReport {
            inputs: sample.origins,
            outputs: named.map(|(info, output)| TensorSummary::new(&info.name, output.view())).collect(),
            top: options.top.map(|count| classify(&outputs, count, options.labels.as_ref())).transpose()?,
        });
        progress(1)?;
    }
    saved.map_or(Ok(()), SavedWriter::finish)?;
    Ok(RunReport { samples })
}

fn classify(outputs: &[Tensor], count: usize, labels: Option<&Labels>) -> Result<Vec<Vec<Class>>> {
    match outputs.iter().find(|output| output.dtype().is_float()).or(outputs.first()) {
        Some(scores) => top_classes(scores.view(), count, labels),
        None => Err(Error::Argument("--top needs an output, and the model has none".into())),
    }
}
