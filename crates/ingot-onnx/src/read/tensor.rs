//! A tensor in a file of its own, as in ONNX's test data.

use ingot_graph::{Error, Recipe, Result};
use ingot_tensor::Tensor;
use prost::Message;

use super::{Storage, Weights};
use crate::proto::TensorProto;

/// Parses a `TensorProto` into its name, which may be empty, and its values.
pub fn decode_tensor(bytes: Vec<u8>) -> Result<(String, Tensor)> {
    let mut storage = Storage::in_memory(bytes);
    let proto = TensorProto::decode(storage.bytes().clone()).ok().filter(|proto| proto.data_type.is_some());
    let proto = proto.ok_or_else(|| Error::File("it is not an ONNX tensor".into()))?;
    let constant = Weights::new(&mut storage).constant(&proto)?;
    let tensor = match constant.recipe() {
        Recipe::Literal(tensor) => Tensor::clone(tensor),
        Recipe::Source(source) => {
            let mut tensor = Tensor::zeros(constant.ty().clone())?;
            source.read(0, tensor.bytes_mut())?;
            tensor
        }
        Recipe::Derived(..) => return Err(Error::Internal("a file's tensor is derived".into())),
    };
    Ok((proto.name().into(), tensor))
}
