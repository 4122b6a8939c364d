use std::time::Duration;

use ingot_graph::{Label, SourceId};
use ingot_tensor::{DType, Layout, Shape, Tensor, TensorError, TensorType};

/// Watches a run, command by command, without changing it.
pub trait Observer {
    /// A command is about to read `operands`, which it may overwrite. Weights are in the device's own layout.
    fn before(&mut self, _step: &Step<'_>, _operands: &[StepTensor<'_>]) {}

    /// A command has written `result`.
    fn after(&mut self, step: &Step<'_>, result: StepTensor<'_>, elapsed: Duration);
}

/// A command, as an [`Observer`] sees it.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    /// The kind of work, such as `conv` or `copy`.
    pub kernel: &'a str,
    /// The user's nodes whose work it does.
    pub sources: &'a [SourceId],
    /// Its multiply-adds, if it is a matrix product, convolution or attention.
    pub multiply_adds: u64,
    /// The user's tensors that it completes, if the graph had labels.
    pub labelled: &'a [Labelled],
    /// The bytes of the arena that hold values while it runs.
    pub live_bytes: usize,
}

/// A value in the buffer that a command writes, and the user's tensors that are views of it.
#[derive(Clone, Debug)]
pub struct Labelled {
    /// Where its elements lie, in row-major order.
    pub layout: Layout,
    /// Its shape.
    pub shape: Shape,
    /// The tensors.
    pub labels: Vec<Label>,
}

/// A tensor where a running program keeps it.
#[derive(Clone, Copy)]
pub struct StepTensor<'a> {
    /// The element type.
    pub dtype: DType,
    /// Where the elements lie in `bytes`.
    pub layout: &'a Layout,
    /// The buffer that holds it.
    pub bytes: &'a [u8],
}

impl StepTensor<'_> {
    /// The element type and shape.
    pub fn ty(&self) -> TensorType {
        TensorType::new(self.dtype, self.layout.shape.clone())
    }

    /// Copies the elements.
    pub fn to_tensor(&self) -> Result<Tensor, TensorError> {
        let (mut tensor, size) = (Tensor::zeros(self.ty())?, self.dtype.size());
        for (element, offset) in tensor.bytes_mut().chunks_exact_mut(size).zip(self.layout.offsets()) {
            element.copy_from_slice(&self.bytes[offset * size..][..size]);
        }
        Ok(tensor)
    }
}
