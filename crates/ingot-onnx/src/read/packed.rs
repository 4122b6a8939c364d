//! Types of fewer than 8 bits, which ONNX packs into one stream, lowest bit first.

use std::sync::Arc;

use ingot_graph::{Result, WeightSource};
use ingot_tensor::TensorType;

/// The bytes that a tensor takes in a file.
pub fn stored_bytes(ty: &TensorType) -> usize {
    match ty.dtype.bits() {
        bits @ ..8 => (ty.shape.elements() as u128 * bits as u128).div_ceil(8) as usize,
        _ => ty.bytes(),
    }
}

/// A source of a tensor's elements, given one of its [`stored_bytes`].
pub fn unpacked(ty: &TensorType, stored: Arc<dyn WeightSource>) -> Arc<dyn WeightSource> {
    match ty.dtype.bits() {
        bits @ ..8 => Arc::new(Packed { stored, bits }),
        _ => stored,
    }
}

struct Packed {
    stored: Arc<dyn WeightSource>,
    bits: usize,
}

impl WeightSource for Packed {
    fn read(&self, start: usize, bytes: &mut [u8]) -> Result<()> {
        let stored = (bytes.len() * self.bits).div_ceil(8);
        self.stored.read(start * self.bits / 8, &mut bytes[..stored])?;
        // Going backwards, no element overwrites bits that are yet to be read.
        for index in (0..bytes.len()).rev() {
            let (first, last) = (index * self.bits, (index + 1) * self.bits - 1);
            let pair = u16::from_le_bytes([bytes[first / 8], bytes[last / 8]]);
            bytes[index] = (pair >> (first % 8)) as u8 & ((1 << self.bits) - 1);
        }
        Ok(())
    }
}
