//! What a data file holds, for `inspect`.

use std::path::{Path, PathBuf};

use ingot::{Result, Tensor};
use serde::Serialize;

use super::decode::decode;
use super::format::Format;
use super::{Named, Saved, folder, proto, read_npy};
use crate::file::cannot_read;
use crate::summary::TensorSummary;

/// The files of a folder that are opened.
const SHOWN_FILES: usize = 10;

/// The result of [`describe`].
#[derive(Clone, Debug, Serialize)]
pub struct Description {
    /// The kind of file, or "folder".
    pub format: &'static str,
    /// The number of data files.
    pub files: usize,
    /// Those of the file, or of a folder's first ten.
    pub iterations: Vec<Iteration>,
}

/// The tensors of one iteration.
#[derive(Clone, Debug, Serialize)]
pub struct Iteration {
    /// The file that holds it.
    pub file: String,
    /// The Polygraphy runner whose outputs these are.
    pub runner: Option<String>,
    /// A picture is RGB, and a raw file is its bytes.
    pub tensors: Vec<TensorSummary>,
}

/// Whether a path is a folder, or has the extension of a data file.
pub fn is_data(path: &Path) -> bool {
    path.is_dir() || Format::of(path).is_some()
}

/// Summarises the tensors in a data file or a folder of them.
pub fn describe(path: &Path) -> Result<Description> {
    let (format, files) = match Format::of(path) {
        Some(format) if !path.is_dir() => (format.name(), vec![PathBuf::from(path)]),
        _ => ("folder", folder::list(path, |_| true)?),
    };
    let mut iterations = Vec::new();
    for file in files.iter().take(SHOWN_FILES) {
        read(file, &mut |runner, tensors| {
            let tensors =
                tensors.iter().map(|(name, tensor)| TensorSummary::new(name, tensor.view())).collect();
            iterations.push(Iteration { file: file.display().to_string(), runner, tensors });
        })?;
    }
    Ok(Description { format, files: files.len(), iterations })
}

fn read(path: &Path, each: &mut dyn FnMut(Option<String>, Named)) -> Result<()> {
    let tensor = match Format::of(path) {
        Some(Format::Npy) => (String::new(), read_npy(path)?),
        Some(Format::Proto) => proto::read(path)?,
        Some(Format::Raw) => {
            (String::new(), Tensor::vector(&std::fs::read(path).map_err(|error| cannot_read(path, error))?))
        }
        Some(Format::Picture) => {
            let picture = decode(path)?.into_rgb8();
            (String::new(), Tensor::new([picture.height() as usize, picture.width() as usize, 3], &picture)?)
        }
        _ => {
            let mut saved = Saved::open(path)?;
            for runner in 0..saved.runners().len().max(1) {
                saved.select_runner(runner);
                for tensors in saved.iterations() {
                    each(saved.runners().get(runner).cloned(), tensors?);
                }
            }
            return Ok(());
        }
    };
    each(None, vec![tensor]);
    Ok(())
}
