//! Turns stored tensors into constants.

use std::sync::Arc;

use ingot_graph::{Constant, Error, Result, WeightSource, ensure};
use ingot_tensor::{DType, Shape, Tensor, TensorError, TensorType};

use super::packed::{stored_bytes, unpacked};
use super::storage::InMemory;
use super::{Storage, dtype};
use crate::MAX_RANK;
use crate::proto::TensorProto;
use crate::proto::tensor_proto::DataLocation;

const _: () = assert!(cfg!(target_endian = "little"), "ONNX data is little-endian, and is read as it is");

/// Tensors of at most this many bytes are read at once, as they tend to be shapes, axes and scalars.
const LITERAL_BYTES: usize = 1024;

/// How much a model stores.
#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub elements: u64,
    pub bytes: u64,
}

/// Reads the tensors of one model.
pub struct Weights<'a> {
    storage: &'a mut Storage,
    next_id: u64,
    pub totals: Totals,
}

impl<'a> Weights<'a> {
    pub fn new(storage: &'a mut Storage) -> Self {
        Self { storage, next_id: 0, totals: Totals::default() }
    }

    /// Checks that a tensor's data is all there, and reads it if it is tiny.
    pub fn constant(&mut self, proto: &TensorProto) -> Result<Constant> {
        let ty = tensor_type(proto)?;
        let source = match &proto.raw_data {
            _ if proto.data_location() == DataLocation::External => {
                unpacked(&ty, external(self.storage, proto)?.0)
            }
            Some(raw) if !raw.is_empty() => {
                check_size(&ty, stored_bytes(&ty), raw.len())?;
                unpacked(&ty, self.storage.embedded(raw))
            }
            _ => {
                // In a list of numbers, only 6-bit types are not packed.
                let (bytes, is_packed) = (typed_data(proto, ty.dtype), ty.dtype.bits() != 6);
                check_size(&ty, if is_packed { stored_bytes(&ty) } else { ty.bytes() }, bytes.len())?;
                let source = Arc::new(InMemory(bytes.into()));
                if is_packed { unpacked(&ty, source) } else { source }
            }
        };
        self.totals.elements = self.totals.elements.saturating_add(ty.shape.elements() as u64);
        self.totals.bytes = self.totals.bytes.saturating_add(stored_bytes(&ty) as u64);
        if ty.bytes() > LITERAL_BYTES {
            self.next_id += 1;
            return Ok(Constant::source(ty, self.next_id, source));
        }
        let mut tensor = Tensor::zeros(ty)?;
        source.read(0, tensor.bytes_mut())?;
        Ok(Constant::literal(tensor))
    }
}

/// A value from the description of a tensor's external data.
pub fn external_field<'a>(proto: &'a TensorProto, key: &str) -> Option<&'a str> {
    proto.external_data.iter().find(|entry| entry.key() == key).map(|entry| entry.value())
}

/// A tensor's external data as its file has it, and the number of its bytes.
pub fn external(storage: &mut Storage, proto: &TensorProto) -> Result<(Arc<dyn WeightSource>, usize)> {
    let number = |key| {
        let fault = |text| Error::Invalid(format!("the {key} of its external data is {text:?}"));
        external_field(proto, key).map(|text| text.parse::<usize>().map_err(|_| fault(text))).transpose()
    };
    let location = external_field(proto, "location").unwrap_or_default();
    ensure!(!location.is_empty(), "its external data has no location");
    let bytes = match (tensor_type(proto), number("length")?) {
        (Ok(ty), Some(length)) => check_size(&ty, stored_bytes(&ty), length).map(|()| length)?,
        // A type that Ingot lacks can still be copied.
        (Err(Error::Unsupported(_)), Some(length)) => length,
        (ty, _) => stored_bytes(&ty?),
    };
    Ok((storage.external(location, number("offset")?.unwrap_or(0) as u64, bytes as u64)?, bytes))
}

fn tensor_type(proto: &TensorProto) -> Result<TensorType> {
    if proto.segment.is_some() {
        return Err(Error::Unsupported("tensors stored in segments".into()));
    }
    let dims = &proto.dims;
    ensure!(dims.len() <= MAX_RANK, "it has {} axes, and the limit is {MAX_RANK}", dims.len());
    ensure!(dims.iter().all(|&size| size >= 0), "its shape {dims:?} has a negative size");
    let shape: Shape = dims.iter().map(|&size| size as usize).collect();
    let ty = TensorType::new(dtype(proto.data_type().into())?, shape);
    ensure!(ty.is_addressable(), "{}", TensorError::TooLarge(ty));
    Ok(ty)
}

fn check_size(ty: &TensorType, expected: usize, bytes: usize) -> Result<()> {
    ensure!(bytes == expected, "{ty} takes {expected} bytes, but the data has {bytes}");
    Ok(())
}

/// The bytes of a tensor that is stored as a list of numbers. A narrow type fills the low bytes of each.
fn typed_data(proto: &TensorProto, dtype: DType) -> Vec<u8> {
    let (bytes, width): (&[u8], _) = match dtype {
        DType::F32 => (bytemuck::cast_slice(&proto.float_data), 4),
        DType::F64 => (bytemuck::cast_slice(&proto.double_data), 8),
        DType::I64 => (bytemuck::cast_slice(&proto.int64_data), 8),
        DType::U32 | DType::U64 => (bytemuck::cast_slice(&proto.uint64_data), 8),
        _ => (bytemuck::cast_slice(&proto.int32_data), 4),
    };
    match dtype.size() {
        size if size == width => bytes.to_vec(),
        size => bytes.chunks_exact(width).flat_map(|number| &number[..size]).copied().collect(),
    }
}
