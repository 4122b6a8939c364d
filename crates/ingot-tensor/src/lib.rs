//! Element types, shapes, strided layouts and host tensors.

#![forbid(unsafe_code)]

pub mod allowance;
mod buffer;
mod dtype;
mod layout;
pub mod narrow;
mod shape;
mod tensor;

pub use buffer::{ALIGNMENT, Buffer, OutOfMemory};
pub use dtype::{Bool, DType, Element};
pub use half::{bf16, f16};
pub use layout::{Layout, Offsets, Strides, coalesce};
pub use shape::{Shape, TensorType};
pub use tensor::{Tensor, TensorError, TensorView, TensorViewMut};
