//! Writes iterations of named tensors, as [`Saved`](super::Saved) and Polygraphy read them.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use ingot::{Error, Result, TensorView};
use rustc_hash::FxHashSet;
use tempfile::TempDir;

use super::format::Format;
use super::npy::NpzWriter;
use super::{Named, polygraphy};
use crate::file::{cannot_write, draft, parent, publish};

/// Which side of a model tensors are on. Polygraphy saves the two differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// What a model is given.
    Inputs,
    /// What it returns.
    Outputs,
}

/// A `.npz` file, a Polygraphy `.json` file, or Polygraphy's folder if the path has no extension. Nothing appears
/// until it is [finished](Self::finish).
pub struct SavedWriter {
    path: PathBuf,
    role: Role,
    count: usize,
    target: Target,
}

enum Target {
    /// The first iteration waits, since its names get a prefix only if a second one follows.
    Npz(Box<NpzWriter>, Named),
    Json(BufWriter<File>),
    Folder(TempDir),
}

impl SavedWriter {
    /// Starts a file, or a folder that must not yet hold anything.
    pub fn create(path: &Path, role: Role) -> Result<Self> {
        let target = match Format::of(path) {
            Some(Format::Npz) => Ok(Target::Npz(NpzWriter::create(path)?.into(), Vec::new())),
            Some(Format::Json) => draft(path).map(BufWriter::new).map(Target::Json),
            _ if path.extension().is_some() => {
                let path = path.display();
                return Err(Error::Argument(format!(
                    "{path}: arrays are saved as .npz or .json; name it so"
                )));
            }
            _ if path.is_file() || fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some()) => {
                Err(io::Error::other("it exists already; name a new folder, or a .npz or .json file"))
            }
            _ => TempDir::new_in(parent(path)).map(Target::Folder),
        };
        Ok(Self {
            path: path.into(),
            role,
            count: 0,
            target: target.map_err(|error| cannot_write(path, error))?,
        })
    }

    /// Adds an iteration. Of tensors with one name, the first is kept. Polygraphy's outputs record the `runtime`.
    pub fn add<'a>(
        &mut self,
        tensors: impl IntoIterator<Item = (&'a str, TensorView<'a>)>,
        runtime: Duration,
    ) -> Result<()> {
        // A model may list one value twice among its outputs.
        let mut seen = FxHashSet::default();
        let tensors: Vec<_> = tensors.into_iter().filter(|&(name, _)| seen.insert(name)).collect();
        let (role, number) = (self.role, self.count);
        self.count += 1;
        let [open, close] = polygraphy::brackets(role);
        let write = |file: &mut BufWriter<File>, before: &str| {
            file.write_all(before.as_bytes())?;
            polygraphy::write(file, role, &tensors, runtime)
        };
        let written = match &mut self.target {
            Target::Npz(_, first) if number == 0 => {
                *first = tensors.iter().map(|&(name, tensor)| (name.into(), tensor.to_tensor())).collect();
                Ok(())
            }
            Target::Npz(file, first) => {
                first
                    .drain(..)
                    .try_for_each(|(name, tensor)| file.add(&format!("0/{name}"), tensor.view()))?;
                return tensors
                    .iter()
                    .try_for_each(|&(name, tensor)| file.add(&format!("{number}/{name}"), tensor));
            }
            Target::Json(file) => write(file, if number == 0 { &open } else { "," }),
            Target::Folder(folder) => File::create(folder.path().join(format!("{number:010}.json")))
                .and_then(|file| {
                    let (open, close) = if role == Role::Outputs { (&*open, &*close) } else { ("", "\n") };
                    let mut file = BufWriter::new(file);
                    write(&mut file, open)?;
                    file.write_all(close.as_bytes())?;
                    file.flush()
                }),
        };
        written.map_err(|error| cannot_write(&self.path, error))
    }

    /// Puts the file or folder in its place.
    pub fn finish(self) -> Result<()> {
        let written = match self.target {
            _ if self.count == 0 => Err(io::Error::other("there is nothing to save")),
            Target::Npz(mut file, first) => {
                first.iter().try_for_each(|(name, tensor)| file.add(name, tensor.view()))?;
                return file.finish();
            }
            Target::Json(mut file) => {
                let [_, close] = polygraphy::brackets(self.role);
                file.write_all(close.as_bytes()).and_then(|()| publish(file.into_inner()?, &self.path))
            }
            Target::Folder(folder) => fs::rename(folder.path(), &self.path),
        };
        written.map_err(|error| cannot_write(&self.path, error))
    }
}
