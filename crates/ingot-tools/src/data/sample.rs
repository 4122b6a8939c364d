//! The inputs of one run, and where they came from.

use std::ops::Range;
use std::path::PathBuf;

use ingot::{Dim, Error, Result, Tensor, TensorType, TensorView, ValueInfo};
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
    /// The batch axis as the model declares it, if it has one.
    pub(crate) batch: Option<Dim>,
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
            self.slice(info, &output, 0..self.rows(), self.rows() + self.padding)?.ok_or_else(|| {
                Error::Argument(format!(
                    "the batch of {} was padded, but output {:?} is {}, with no such axis to cut the padding \
                     from; give enough samples to fill the batch",
                    self.rows() + self.padding,
                    info.name,
                    output.ty(),
                ))
            })
        };
        declared.iter().zip(outputs).map(unpad).collect()
    }

    /// A member's rows of an output that has no padding. One with no batch axis is every member's.
    pub fn share(&self, member: &Member, declared: &ValueInfo, output: &Tensor) -> Result<Tensor> {
        Ok(self.slice(declared, output, member.rows.clone(), self.rows())?.unwrap_or_else(|| output.clone()))
    }

    /// Some rows of an output, if it has a batch axis of `size`.
    fn slice(
        &self,
        declared: &ValueInfo,
        output: &Tensor,
        rows: Range<usize>,
        size: usize,
    ) -> Result<Option<Tensor>> {
        let shape = output.shape();
        let Some(axis) = self.batch_axis(declared, size).filter(|&axis| shape.get(axis) == Some(&size))
        else {
            return Ok(None);
        };
        let row = shape[axis + 1..].iter().product::<usize>() * output.dtype().size();
        let parts =
            output.bytes().chunks((size * row).max(1)).map(|all| &all[rows.start * row..rows.end * row]);
        let ty = TensorType::new(output.dtype(), shape.with_dim(axis, rows.len()));
        Ok(Some(Tensor::from_bytes(ty, &parts.collect::<Vec<_>>().concat())?))
    }

    /// The output's axis that has the batch's name. Failing that it is the first, unless that only happens to be
    /// as long as an open batch.
    fn batch_axis(&self, declared: &ValueInfo, size: usize) -> Option<usize> {
        let dims = declared.shape.as_deref().unwrap_or_default();
        let batch = self.batch.as_ref()?;
        let named = dims.iter().position(|dim| matches!(dim, Dim::Named(_)) && dim == batch);
        let is_chance = batch.size().is_none() && dims.first() == Some(&Dim::Fixed(size));
        named.or((!is_chance).then_some(0))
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
