//! The inputs of one run, and where they came from.

use std::ops::Range;
use std::path::PathBuf;

use ingot::{Error, Result, Tensor, TensorType, TensorView, ValueInfo};
use serde::Serialize;

use super::blame_assumed_sizes;

/// The inputs of one run, in the model's order. In a batch, several of the user's samples share it.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The values.
    pub tensors: Vec<Tensor>,
    /// Where each came from.
    pub origins: Vec<InputOrigin>,
    /// The user's samples in it, in order. There is at least one.
    pub members: Vec<Member>,
    /// The rows after the last member's that only fill a fixed batch. [`Self::unpad`] takes them out of results.
    pub padding: usize,
}

/// One of the user's samples, as a part of a batch.
#[derive(Clone, Debug)]
pub struct Member {
    /// Its place among all of them.
    pub number: usize,
    /// What its results are named after: as a rule, the stem of its first file.
    pub name: String,
    /// Its rows along the batch axis.
    pub rows: Range<usize>,
    /// Where each of its inputs came from.
    pub origins: Vec<InputOrigin>,
    /// The files that it was read from.
    pub files: Vec<PathBuf>,
}

/// Where an input of a [`Sample`] came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct InputOrigin {
    /// The input's name.
    pub name: String,
    /// Its element type, as numpy names it.
    pub dtype: &'static str,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// The file's path, or how the values were generated.
    pub source: String,
    /// The open axes that nothing gave a size, and that were therefore set to 1.
    pub assumed: Vec<String>,
}

impl Sample {
    /// The tensors, as a session takes them.
    pub fn views(&self) -> Vec<TensorView<'_>> {
        self.tensors.iter().map(Tensor::view).collect()
    }

    /// The size of the batch without its padding: how many items a run really processes.
    pub fn rows(&self) -> usize {
        self.members.last().map_or(0, |member| member.rows.end)
    }

    /// A run's outputs, `declared` in the same order, without the rows that padding produced.
    pub fn unpad(&self, declared: &[ValueInfo], outputs: Vec<Tensor>) -> Result<Vec<Tensor>> {
        if self.padding == 0 {
            return Ok(outputs);
        }
        let unpad = |(info, output): (&ValueInfo, Tensor)| {
            self.slice(&output, 0..self.rows())?.ok_or_else(|| {
                Error::Argument(format!(
                    "the batch of {} was padded, but output {:?} is {}, with no such first axis to cut the padding \
                     from; give enough samples to fill the batch",
                    self.rows() + self.padding,
                    info.name,
                    output.ty(),
                ))
            })
        };
        declared.iter().zip(outputs).map(unpad).collect()
    }

    /// Some rows of a tensor, if its first axis is the batch, with or without the padding.
    pub fn slice(&self, tensor: &Tensor, rows: Range<usize>) -> Result<Option<Tensor>> {
        let sizes = [self.rows(), self.rows() + self.padding];
        let Some(&batch) = tensor.shape().first().filter(|size| sizes.contains(size)) else {
            return Ok(None);
        };
        let row = tensor.bytes().len() / batch.max(1);
        let ty = TensorType::new(tensor.dtype(), tensor.shape().with_dim(0, rows.len()));
        Ok(Some(Tensor::from_bytes(ty, &tensor.bytes()[rows.start * row..rows.end * row])?))
    }

    /// Adds to the error of a run what about this sample may have caused it.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let assumed = self.origins.iter().any(|origin| !origin.assumed.is_empty());
        match error {
            Error::Invalid(message) if assumed => Error::Invalid(blame_assumed_sizes(&message)),
            error => error,
        }
    }
}
