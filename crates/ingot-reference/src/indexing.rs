//! Operators that take positions from a tensor of indices.

use ingot_graph::{BinaryOp, Result, ensure};
use ingot_tensor::{DType, Layout, TensorView, TensorViewMut};

use crate::access::{Reader, Writer, elements};
use crate::number::Number;
use crate::walk::positions;

/// Indices into one axis of a tensor, all of them in range.
#[derive(Clone, Copy)]
pub struct Indices<'a> {
    tensor: TensorView<'a>,
    axis: usize,
    size: usize,
}

impl<'a> Indices<'a> {
    pub fn check(tensor: TensorView<'a>, x: TensorView<'_>, axis: usize) -> Result<Self> {
        let size = x.shape()[axis];
        let indices = Self { tensor, axis, size };
        for index in (0..elements(tensor.shape())).map(|at| indices.written(at)) {
            let inside = (-(size as i64)..size as i64).contains(&index);
            ensure!(inside, "index {index} is out of range for an axis of size {size}");
        }
        Ok(indices)
    }

    #[inline]
    fn written(self, at: usize) -> i64 {
        match self.tensor.dtype() {
            DType::I32 => i32::from_ne_bytes(self.tensor.bytes().as_chunks().0[at]).into(),
            _ => i64::from_ne_bytes(self.tensor.bytes().as_chunks().0[at]),
        }
    }

    #[inline]
    fn get(self, at: usize) -> usize {
        let index = self.written(at);
        (if index < 0 { index + self.size as i64 } else { index }) as usize
    }

    /// Visits each index's own position, and the position that it names in a tensor of `shape`.
    fn for_each_element(self, shape: &[usize], mut visit: impl FnMut(usize, usize)) {
        let mut target = Layout { shape: self.tensor.shape().into(), ..Layout::dense(shape) };
        let stride = std::mem::take(&mut target.strides[self.axis]) as usize;
        let layouts = [Layout::dense(self.tensor.shape()), target];
        positions(layouts, |[at, base]| visit(at, base + self.get(at) * stride));
    }
}

pub fn gather<const SIZE: usize>(x: TensorView<'_>, indices: Indices<'_>, mut result: TensorViewMut<'_>) {
    let (count, block) = (elements(indices.tensor.shape()), elements(&x.shape()[indices.axis + 1..]));
    if result.shape().contains(&0) {
        return;
    }
    let tables = x.bytes().as_chunks::<SIZE>().0.chunks(indices.size * block);
    for (table, picked) in tables.zip(result.bytes_mut().as_chunks_mut().0.chunks_mut(count * block)) {
        if block == 1 {
            picked.iter_mut().enumerate().for_each(|(at, element)| *element = table[indices.get(at)]);
        } else {
            for (at, row) in picked.chunks_mut(block).enumerate() {
                row.copy_from_slice(&table[indices.get(at) * block..][..block]);
            }
        }
    }
}

pub fn gather_elements<const SIZE: usize>(
    x: TensorView<'_>,
    indices: Indices<'_>,
    mut result: TensorViewMut<'_>,
) {
    let (table, result) = (x.bytes().as_chunks::<SIZE>().0, result.bytes_mut().as_chunks_mut().0);
    indices.for_each_element(x.shape(), |at, named| result[at] = table[named]);
}

pub fn scatter_elements<N: Number>(
    combine: Option<BinaryOp>,
    x: TensorView<'_>,
    indices: Indices<'_>,
    updates: TensorView<'_>,
    mut result: TensorViewMut<'_>,
) {
    result.bytes_mut().copy_from_slice(x.bytes());
    let (updates, mut result) = (Reader::<N>::new(updates), Writer::<N>::new(&mut result));
    indices.for_each_element(x.shape(), |at, named| {
        let update = updates.get(at);
        result.set(named, combine.map_or(update, |op| result.get(named).binary(op, update)));
    });
}
