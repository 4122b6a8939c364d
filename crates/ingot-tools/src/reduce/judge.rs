//! Tells whether a piece of a model fails, and in what way.

use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use ingot::{Error, Model, Result, WeightPlace};
use rustc_hash::FxHashSet;

use super::command::Command;
use crate::compare::Check;
use crate::data::{Role, SavedWriter};
use crate::file::temporary_folder;
use crate::piece::{Piece, Runner};

pub(super) struct Judge {
    pub(super) subject: Runner,
    /// What computes the values at a cut, and the expected results.
    pub(super) yardstick: Runner,
    pub(super) test: Test,
}

pub(super) enum Test {
    Compare(Box<Check>),
    Command(Command),
}

pub(super) enum Verdict {
    Passes,
    Fails(Failure),
    /// The other side cannot run the piece.
    Unknown(Error),
}

#[derive(Clone)]
pub(super) struct Failure {
    pub(super) symptom: Symptom,
    pub(super) description: String,
}

/// A smaller piece must fail in the same way, or the search would drift to another fault.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Symptom {
    Mismatch,
    Error,
    Exit(ExitStatus),
}

impl Judge {
    pub(super) fn judge(&self, piece: &Piece) -> Result<Verdict> {
        let failure = match &self.test {
            Test::Compare(check) => {
                // A model that is written must run on the inputs that are written.
                let written: FxHashSet<_> = piece.reach(&self.subject.model).inputs.into_iter().collect();
                if let Some(input) =
                    piece.reach(&self.yardstick.model).inputs.iter().find(|input| !written.contains(*input))
                {
                    return Ok(Verdict::Unknown(Error::Argument(format!(
                        "only the second model needs {input:?}"
                    ))));
                }
                let expected = match self.yardstick.run(piece) {
                    Ok(expected) => expected,
                    Err(error) => return Ok(Verdict::Unknown(error.within(self.yardstick.describe()))),
                };
                match self.subject.run(piece) {
                    Ok(actual) => check
                        .first_failure(&piece.outputs, &actual, &expected)
                        .map(|cause| (Symptom::Mismatch, cause)),
                    Err(error) => Some((Symptom::Error, error.to_string())),
                }
            }
            Test::Command(command) => {
                let folder = temporary_folder()?;
                let (model, inputs) = (folder.path().join("model.onnx"), folder.path().join("inputs.npz"));
                self.save(piece, &model, SavedWriter::create(&inputs, Role::Inputs)?)?;
                let failed = command.run(&model, &inputs)?;
                failed.map(|failed| (Symptom::Exit(failed.status), failed.to_string()))
            }
        };
        Ok(failure.map_or(Verdict::Passes, |(symptom, description)| {
            Verdict::Fails(Failure { symptom, description })
        }))
    }

    /// Writes a piece of the model that is being reduced, and its inputs. Returns that piece.
    pub(super) fn save(&self, piece: &Piece, path: &Path, mut inputs: SavedWriter) -> Result<Model> {
        let model = save_piece(&self.subject.model, piece, [&self.subject, &self.yardstick], path)?;
        let given = model.inputs().iter().map(|input| (input.name.as_str(), piece.given[&input.name].view()));
        inputs.add(given, Duration::ZERO)?;
        inputs.finish().map(|()| model)
    }
}

/// Writes a piece of `model`, whose outputs get their types from the first of `runners` that can run it.
pub(super) fn save_piece<const N: usize>(
    model: &Model,
    piece: &Piece,
    runners: [&Runner; N],
    path: &Path,
) -> Result<Model> {
    let results = runners.into_iter().find_map(|runner| runner.run(piece).ok());
    let model = piece.cut(model, &results.unwrap_or_default())?;
    model.save(path, WeightPlace::Inside).map(|()| model)
}
