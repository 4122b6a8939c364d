//! Hugging Face's `.safetensors` files.

use std::fs;
use std::path::Path;

use ingot::{DType, Result, Tensor, TensorType};
use safetensors::{Dtype, SafeTensors};

use super::Named;
use crate::file::cannot_read;

/// Reads every tensor, in the order of their names.
pub(super) fn read(path: &Path) -> Result<Named> {
    let bytes = fs::read(path).map_err(|error| cannot_read(path, error))?;
    let file = SafeTensors::deserialize(&bytes).map_err(|error| cannot_read(path, error))?;
    let mut views = file.tensors();
    views.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
    let tensor = |(name, view): (String, safetensors::tensor::TensorView<'_>)| {
        let unknown =
            || cannot_read(path, format!("{name:?} has the type {:?}, which Ingot lacks", view.dtype()));
        let ty = TensorType::new(element_type(view.dtype()).ok_or_else(unknown)?, view.shape());
        Ok((name, Tensor::from_bytes(ty, view.data())?))
    };
    views.into_iter().map(tensor).collect()
}

fn element_type(dtype: Dtype) -> Option<DType> {
    Some(match dtype {
        Dtype::BOOL => DType::Bool,
        Dtype::U8 => DType::U8,
        Dtype::U16 => DType::U16,
        Dtype::U32 => DType::U32,
        Dtype::U64 => DType::U64,
        Dtype::I8 => DType::I8,
        Dtype::I16 => DType::I16,
        Dtype::I32 => DType::I32,
        Dtype::I64 => DType::I64,
        Dtype::F8_E4M3 => DType::F8E4M3Fn,
        Dtype::F8_E5M2 => DType::F8E5M2,
        Dtype::F16 => DType::F16,
        Dtype::BF16 => DType::BF16,
        Dtype::F32 => DType::F32,
        Dtype::F64 => DType::F64,
        _ => return None,
    })
}
