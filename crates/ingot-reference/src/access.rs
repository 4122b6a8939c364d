//! Reading and writing the elements of tensors of any type as [`Number`]s.

use ingot_graph::Result;
use ingot_tensor::{OutOfMemory, TensorView, TensorViewMut, allowance};

use crate::number::{Load, Number, Store};

#[derive(Clone, Copy)]
pub struct Reader<'a, N> {
    bytes: &'a [u8],
    load: Load<N>,
}

impl<'a, N: Number> Reader<'a, N> {
    pub fn new(tensor: TensorView<'a>) -> Self {
        Self { bytes: tensor.bytes(), load: N::load(tensor.dtype()) }
    }

    #[inline]
    pub fn get(self, index: usize) -> N {
        (self.load)(self.bytes, index)
    }
}

pub struct Writer<'a, N> {
    bytes: &'a mut [u8],
    load: Load<N>,
    store: Store<N>,
}

impl<'a, N: Number> Writer<'a, N> {
    pub fn new(tensor: &'a mut TensorViewMut<'_>) -> Self {
        Self { load: N::load(tensor.dtype()), store: N::store(tensor.dtype()), bytes: tensor.bytes_mut() }
    }

    pub fn get(&self, index: usize) -> N {
        (self.load)(self.bytes, index)
    }

    #[inline]
    pub fn set(&mut self, index: usize, value: N) {
        (self.store)(self.bytes, index, value);
    }
}

/// Every element at once, for operators that read each many times.
pub fn widen<N: Number>(tensor: TensorView<'_>) -> Result<Vec<N>> {
    let reader = Reader::new(tensor);
    try_collect((0..elements(tensor.shape())).map(|index| reader.get(index)))
}

/// The optional bias of `channels` elements; zeros if it is absent.
pub fn bias<N: Number>(bias: Option<&TensorView<'_>>, channels: usize) -> Result<Vec<N>> {
    bias.map_or_else(|| try_collect((0..channels).map(|_| N::ZERO)), |&bias| widen(bias))
}

/// Collects as many items as a tensor has elements, which may be more than fit in memory.
pub fn try_collect<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let mut collected = Vec::new();
    let bytes = items.len().saturating_mul(size_of::<T>());
    allowance::draw(bytes)?;
    collected.try_reserve_exact(items.len()).map_err(|_| OutOfMemory { bytes })?;
    collected.extend(items);
    Ok(collected)
}

pub fn elements(shape: &[usize]) -> usize {
    shape.iter().product()
}
