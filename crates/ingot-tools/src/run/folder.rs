//! A file for each output of each sample, and a summary beside their folder, as ais_bench writes them.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use ingot::{Error, Options, Result, Tensor, TensorView};
use rustc_hash::FxHashMap;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use crate::bench::{Latency, milliseconds};
use crate::data::{Loader, Member, Sample, encode_npy};
use crate::file::{cannot_write, write_whole};
use crate::stopwatch::Timing;
use crate::summary::Number;

/// How an output is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OutputFormat {
    /// With its type and shape, for numpy.
    Npy,
    /// The bare elements.
    #[default]
    Bin,
    /// As numbers, with a line for each run along the last axis.
    Txt,
}

impl OutputFormat {
    fn extension(self) -> &'static str {
        match self {
            Self::Npy => "npy",
            Self::Bin => "bin",
            Self::Txt => "txt",
        }
    }

    fn write(self, file: &mut impl Write, tensor: TensorView<'_>) -> io::Result<()> {
        match self {
            Self::Npy => encode_npy(file, tensor),
            Self::Bin => file.write_all(tensor.bytes()),
            Self::Txt => {
                let width = tensor.shape().last().copied().unwrap_or(1);
                let after = |place: usize| if (place + 1).is_multiple_of(width) { '\n' } else { ' ' };
                (0..tensor.to_f64().len())
                    .try_for_each(|place| write!(file, "{}{}", Number::at(tensor, place), after(place)))
            }
        }
    }
}

/// Reads an extension, in either case.
impl FromStr for OutputFormat {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let format = [Self::Npy, Self::Bin, Self::Txt]
            .into_iter()
            .find(|format| name.eq_ignore_ascii_case(format.extension()));
        format.ok_or_else(|| Error::Argument(format!("{name:?} is no output format; use npy, bin or txt")))
    }
}

/// Where and how each sample's outputs are written.
#[derive(Clone, Debug)]
pub struct FolderOptions {
    path: PathBuf,
    format: OutputFormat,
    /// What the summary records of the job's arguments, beside the engine's.
    arguments: Value,
}

impl FolderOptions {
    /// The meaning of `--output`, `--output_dirname` and `--outfmt`. The summary records the `model`'s path.
    pub fn new(
        output: Option<&Path>,
        subfolder: Option<&Path>,
        format: Option<OutputFormat>,
        model: Option<&Path>,
    ) -> Result<Option<Self>> {
        let Some(output) = output else {
            return match subfolder.is_some() || format.is_some() {
                true => Err(Error::Argument("--outfmt and --output_dirname need --output DIR".into())),
                false => Ok(None),
            };
        };
        let (format, text) =
            (format.unwrap_or_default(), |path: Option<&Path>| path.map(|path| path.display().to_string()));
        let arguments = json!({
            "model": text(model),
            "output": text(Some(output)),
            "output_dirname": text(subfolder),
            "outfmt": format.extension().to_uppercase(),
        });
        Ok(Some(Self {
            path: subfolder.map_or(output.into(), |subfolder| output.join(subfolder)),
            format,
            arguments,
        }))
    }

    fn file(&self, sample: &str, output: usize) -> PathBuf {
        self.path.join(format!("{sample}_{output}.{}", self.format.extension()))
    }
}

/// A folder that is being filled.
pub(super) struct ResultFolder<'a> {
    options: &'a FolderOptions,
    /// `--input`, for the summary.
    inputs: Vec<String>,
    outputs: usize,
    /// The number, name and files of each sample so far.
    written: Vec<(usize, String, Vec<PathBuf>)>,
    timings: Vec<Timing>,
    rows: usize,
}

impl<'a> ResultFolder<'a> {
    /// Fails if two samples would have the same files, or if one of them is an input.
    pub(super) fn new(options: &'a FolderOptions, data: &Loader, outputs: usize) -> Result<Self> {
        let mut owners = FxHashMap::default();
        for (name, files) in data.listing() {
            let file = options.file(&name, 0);
            if let Some(earlier) = owners.insert(name, files.first().cloned().unwrap_or_default()) {
                return Err(Error::Argument(format!(
                    "the results of {} and {} would collide as {}; rename one, or run them apart",
                    earlier.display(),
                    files.first().map_or(Path::new(""), |file| file).display(),
                    file.display(),
                )));
            }
        }
        let files = owners.keys().flat_map(|name| (0..outputs).map(|output| options.file(name, output)));
        data.check_destinations([], files)?;
        fs::create_dir_all(&options.path).map_err(|error| cannot_write(&options.path, error))?;
        let inputs = data.options().inputs.clone();
        Ok(Self { options, inputs, outputs, written: Vec::new(), timings: Vec::new(), rows: 0 })
    }

    pub(super) fn time(&mut self, sample: &Sample, timing: Timing) {
        self.timings.push(timing);
        self.rows += sample.rows() + sample.padding;
    }

    pub(super) fn add(&mut self, member: &Member, outputs: &[Tensor]) -> Result<()> {
        for (index, output) in outputs.iter().enumerate() {
            write_whole(&self.options.file(&member.name, index), |file| {
                self.options.format.write(file, output.view())
            })?;
        }
        self.written.push((member.number, member.name.clone(), member.files.clone()));
        Ok(())
    }

    /// Writes the summary, and returns its path.
    pub(super) fn finish(self, engine: &Options, streams: usize) -> Result<PathBuf> {
        let (folder, batch) = (&self.options.path, self.rows as f64 / self.timings.len() as f64);
        let named = if folder.file_name().is_some() {
            Ok(folder.components().collect())
        } else {
            folder.canonicalize()
        };
        let mut path = named.map_err(|error| cannot_write(folder, error))?.into_os_string();
        path.push("_summary.json");

        let mut args = self.options.arguments.clone();
        args["input"] = self.inputs.join(",").into();
        args["device"] = engine.device.to_string().into();
        args["threads"] = engine.threads.into();
        args["streams"] = streams.into();
        let times = |step: fn(&Timing) -> Duration| {
            Times::of(self.timings.iter().map(step).map(milliseconds).collect())
        };
        let compute = times(|timing| timing.compute);
        let summary = Summary {
            filesinfo: Files(&self),
            args,
            throughput: 1e3 * batch / compute.mean,
            compute,
            to_device: times(|timing| timing.to_device),
            to_host: times(|timing| timing.from_device),
        };
        write_whole(path.as_ref(), |file| Ok(serde_json::to_writer_pretty(file, &summary)?))?;
        Ok(path.into())
    }
}

#[derive(Serialize)]
struct Summary<'a> {
    filesinfo: Files<'a>,
    args: Value,
    throughput: f64,
    #[serde(rename = "NPU_compute_time")]
    compute: Times,
    #[serde(rename = "H2D_latency")]
    to_device: Times,
    #[serde(rename = "D2H_latency")]
    to_host: Times,
}

/// In milliseconds.
#[derive(Serialize)]
struct Times {
    min: f64,
    max: f64,
    mean: f64,
    median: f64,
    #[serde(rename = "percentile(99%)")]
    p99: f64,
}

impl Times {
    fn of(milliseconds: Vec<f64>) -> Self {
        let Latency { min, max, mean, median, p99, .. } = Latency::of(milliseconds);
        Self { min, max, mean, median, p99 }
    }
}

/// Serialises a sample at a time, as a map from its number to its files.
struct Files<'a>(&'a ResultFolder<'a>);

impl Serialize for Files<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let ResultFolder { options, outputs, written, .. } = self.0;
        serializer.collect_map(written.iter().map(|(number, name, files)| {
            let infiles: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
            let outfiles: Vec<_> =
                (0..*outputs).map(|output| options.file(name, output).display().to_string()).collect();
            (number.to_string(), json!({ "infiles": infiles, "outfiles": outfiles }))
        }))
    }
}
