//! The one way from what a user names to the tensors that a model takes.

mod convert;
mod image;
mod loader;
mod npy;
mod random;
mod shapes;
mod spec;

use ingot::{DType, Error, Result, Tensor, TensorView, ValueInfo};
use serde::Serialize;

pub use self::image::{ImageOptions, Resize};
pub use self::loader::Loader;
pub use self::npy::{NpzWriter, read_npy, read_npz};
pub use self::random::{Generator, ValueRange};
pub(crate) use self::shapes::{Shapes, blame_assumed_sizes};

/// What data to give a model. Texts have the syntax of the flags that they are named after.
#[derive(Clone, Debug, Default)]
pub struct DataOptions {
    /// `--input`: a sample each, as `[name:]SOURCE` joined by `;` or `,`. With none, data is generated.
    pub inputs: Vec<String>,
    /// `--shape`: `name:1,3,224,224` or `batch=8`.
    pub shapes: Vec<String>,
    /// `--val-range`: `[name:][low,high]`, the bounds of generated values. By default 0 and 1.
    pub ranges: Vec<String>,
    /// Seeds the first sample's generated values; each further sample adds one. By default 1.
    pub seed: Option<u32>,
    /// How many samples to generate where there are no `inputs`. By default 1.
    pub iterations: Option<usize>,
    /// How pictures become tensors.
    pub images: ImageOptions,
}

/// The inputs of one run, in the model's order.
#[derive(Clone, Debug)]
pub struct Sample {
    /// The values.
    pub tensors: Vec<Tensor>,
    /// Where each came from.
    pub origins: Vec<InputOrigin>,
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

    /// Adds to the error of a run what about this sample may have caused it.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let assumed = self.origins.iter().any(|origin| !origin.assumed.is_empty());
        match error {
            Error::Invalid(message) if assumed => Error::Invalid(blame_assumed_sizes(&message)),
            error => error,
        }
    }
}

/// The type that data is made in for an input.
pub(crate) fn element_type(input: &ValueInfo) -> Result<DType> {
    if input.form.strings || input.form.sequence {
        return Err(Error::Unsupported(format!(
            "it takes {input}, which can be given only from Python or Rust"
        )));
    }
    input
        .dtype
        .ok_or_else(|| Error::Unsupported("its type is open, so its data must be a .npy or .npz file".into()))
}

/// Says which input an error is about.
pub(crate) fn about(input: &ValueInfo) -> impl Fn(Error) -> Error {
    |error| error.within(format_args!("input {:?}", input.name))
}

/// The items of a list such as `[1, 2]`, `(1,2)` or `1,2`.
fn items(list: &str) -> impl Iterator<Item = &str> {
    list.trim()
        .trim_start_matches(['[', '('])
        .trim_end_matches([']', ')'])
        .split_terminator(',')
        .map(str::trim)
}
