use std::fmt;

use crate::{Buffer, DType, Element, OutOfMemory, Shape, TensorType, with_element};

/// Why a tensor could not be made or read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TensorError {
    /// The data does not fill the shape exactly.
    #[error("{ty} takes {} bytes, but the data has {bytes}", ty.bytes())]
    Size {
        /// The type that was asked for.
        ty: TensorType,
        /// The size of the data.
        bytes: usize,
    },
    /// The shape is past [`TensorType::MAX_BYTES`].
    #[error("{0} is too large to address")]
    TooLarge(TensorType),
    /// The data does not start at a multiple of the element size.
    #[error("the data is not aligned for {0}")]
    Misaligned(DType),
    /// The elements were read as another type.
    #[error("the tensor holds {actual}, not {requested}")]
    DType {
        /// What the tensor holds.
        actual: DType,
        /// What it was read as.
        requested: DType,
    },
    /// The allocation failed.
    #[error(transparent)]
    OutOfMemory(#[from] OutOfMemory),
}

fn addressable(ty: TensorType) -> Result<TensorType, TensorError> {
    if ty.is_addressable() { Ok(ty) } else { Err(TensorError::TooLarge(ty)) }
}

fn sized(ty: TensorType, bytes: usize) -> Result<TensorType, TensorError> {
    let ty = addressable(ty)?;
    if ty.bytes() == bytes { Ok(ty) } else { Err(TensorError::Size { ty, bytes }) }
}

fn check_borrowed(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<(), TensorError> {
    sized(TensorType::new(dtype, shape), bytes.len())?;
    let aligned = bytes.is_empty() || bytes.as_ptr().addr().is_multiple_of(dtype.size());
    if aligned { Ok(()) } else { Err(TensorError::Misaligned(dtype)) }
}

fn check_element<T: Element>(actual: DType) -> Result<(), TensorError> {
    if actual == T::DTYPE { Ok(()) } else { Err(TensorError::DType { actual, requested: T::DTYPE }) }
}

/// A dense, row-major array in host memory. Tensors are equal when their types and bits are.
#[derive(Clone)]
pub struct Tensor {
    ty: TensorType,
    data: Buffer,
}

impl Tensor {
    /// Copies `values` into a tensor of the given shape.
    pub fn new<T: Element>(shape: impl Into<Shape>, values: &[T]) -> Result<Self, TensorError> {
        Self::from_bytes(TensorType::new(T::DTYPE, shape), bytemuck::cast_slice(values))
    }

    /// Copies native-endian bytes, at any alignment.
    pub fn from_bytes(ty: TensorType, bytes: &[u8]) -> Result<Self, TensorError> {
        Ok(Self { ty: sized(ty, bytes.len())?, data: bytes.into() })
    }

    /// A tensor of zeros.
    pub fn zeros(ty: TensorType) -> Result<Self, TensorError> {
        let ty = addressable(ty)?;
        Ok(Self { data: Buffer::zeroed(ty.bytes())?, ty })
    }

    /// A tensor of rank 0.
    pub fn scalar<T: Element>(value: T) -> Self {
        Self { ty: TensorType::new(T::DTYPE, []), data: bytemuck::bytes_of(&value).into() }
    }

    /// A tensor of rank 1.
    pub fn vector<T: Element>(values: &[T]) -> Self {
        Self { ty: TensorType::new(T::DTYPE, [values.len()]), data: bytemuck::cast_slice(values).into() }
    }

    /// The same elements under another shape.
    pub fn reshape(self, shape: impl Into<Shape>) -> Result<Self, TensorError> {
        Ok(Self { ty: sized(TensorType::new(self.ty.dtype, shape), self.data.len())?, data: self.data })
    }

    /// Takes another type, allocating only to grow. The elements are unspecified.
    pub fn reuse(&mut self, ty: &TensorType) -> Result<(), TensorError> {
        let ty = addressable(ty.clone())?;
        self.data.reuse(ty.bytes())?;
        self.ty = ty;
        Ok(())
    }

    /// The element type and shape.
    pub fn ty(&self) -> &TensorType {
        &self.ty
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.ty.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &Shape {
        &self.ty.shape
    }

    /// The elements' bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.data
    }

    /// The elements' bytes, to write.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.data
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(&self) -> Result<&[T], TensorError> {
        self.view().as_slice()
    }

    /// The elements, to write, if they are of type `T`.
    pub fn as_mut_slice<T: Element>(&mut self) -> Result<&mut [T], TensorError> {
        self.view_mut().into_slice()
    }

    /// Borrows the tensor.
    pub fn view(&self) -> TensorView<'_> {
        TensorView { dtype: self.ty.dtype, shape: &self.ty.shape, bytes: &self.data }
    }

    /// Borrows the tensor to write.
    pub fn view_mut(&mut self) -> TensorViewMut<'_> {
        TensorViewMut { dtype: self.ty.dtype, shape: &self.ty.shape, bytes: &mut self.data }
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.ty == other.ty && self.bytes() == other.bytes()
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

/// A borrowed dense, row-major array.
#[derive(Clone, Copy)]
pub struct TensorView<'a> {
    dtype: DType,
    shape: &'a [usize],
    bytes: &'a [u8],
}

impl<'a> TensorView<'a> {
    /// Views `values` under a shape.
    pub fn new<T: Element>(shape: &'a [usize], values: &'a [T]) -> Result<Self, TensorError> {
        Self::from_bytes(T::DTYPE, shape, bytemuck::cast_slice(values))
    }

    /// Views native-endian bytes, which must be aligned for `dtype`.
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a [u8]) -> Result<Self, TensorError> {
        check_borrowed(dtype, shape, bytes).map(|()| Self { dtype, shape, bytes })
    }

    /// The element type and shape.
    pub fn ty(self) -> TensorType {
        TensorType::new(self.dtype, self.shape)
    }

    /// The element type.
    pub fn dtype(self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(self) -> &'a [usize] {
        self.shape
    }

    /// The elements' bytes.
    pub fn bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// The elements, if they are of type `T`.
    pub fn as_slice<T: Element>(self) -> Result<&'a [T], TensorError> {
        check_element::<T>(self.dtype)?;
        Ok(if self.bytes.is_empty() { &[] } else { bytemuck::cast_slice(self.bytes) })
    }

    /// Each element as the nearest `f64`.
    pub fn to_f64(self) -> impl ExactSizeIterator<Item = f64> + 'a {
        let read: fn(&[u8]) -> f64 =
            with_element!(self.dtype, T => |bytes| bytemuck::pod_read_unaligned::<T>(bytes).widen());
        self.bytes.chunks_exact(self.dtype.size()).map(read)
    }

    /// Copies the elements.
    pub fn to_tensor(self) -> Tensor {
        Tensor { ty: self.ty(), data: self.bytes.into() }
    }
}

impl<'a> From<&'a Tensor> for TensorView<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        tensor.view()
    }
}

impl fmt::Debug for TensorView<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        write!(f, "{} {{", self.ty())?;
        for (index, bytes) in self.bytes.chunks_exact(self.dtype.size()).take(SHOWN).enumerate() {
            f.write_str(if index == 0 { "" } else { ", " })?;
            with_element!(self.dtype, T => write!(f, "{:?}", bytemuck::pod_read_unaligned::<T>(bytes)))?;
        }
        f.write_str(if self.to_f64().len() > SHOWN { ", …}" } else { "}" })
    }
}

/// A dense, row-major array borrowed to write.
#[derive(Debug)]
pub struct TensorViewMut<'a> {
    dtype: DType,
    shape: &'a [usize],
    bytes: &'a mut [u8],
}

impl<'a> TensorViewMut<'a> {
    /// Views native-endian bytes, which must be aligned for `dtype`.
    pub fn from_bytes(dtype: DType, shape: &'a [usize], bytes: &'a mut [u8]) -> Result<Self, TensorError> {
        check_borrowed(dtype, shape, bytes).map(|()| Self { dtype, shape, bytes })
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The size of each axis.
    pub fn shape(&self) -> &'a [usize] {
        self.shape
    }

    /// The elements' bytes.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
    }

    /// The elements, if they are of type `T`.
    pub fn into_slice<T: Element>(self) -> Result<&'a mut [T], TensorError> {
        check_element::<T>(self.dtype)?;
        Ok(if self.bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(self.bytes) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_must_fit_the_type() {
        let message = |result: Result<Tensor, TensorError>| result.unwrap_err().to_string();
        assert_eq!(
            message(Tensor::new([2, 2], &[1f32; 3])),
            "float32[2, 2] takes 16 bytes, but the data has 12"
        );
        let huge = TensorType::new(DType::U8, [usize::MAX, 0, 3]);
        assert_eq!(Tensor::zeros(huge.clone()), Err(TensorError::TooLarge(huge)));
        let floats = Tensor::vector(&[1f32, 2.0]);
        assert_eq!(floats.as_slice::<i32>().unwrap_err().to_string(), "the tensor holds float32, not int32");
        let shifted = TensorView::from_bytes(DType::F32, &[1], &floats.bytes()[1..5]);
        assert_eq!(shifted.unwrap_err(), TensorError::Misaligned(DType::F32));
    }

    #[test]
    fn reuse_keeps_the_allocation_while_it_fits() {
        let mut tensor = Tensor::vector(&[0i64; 10]);
        let address = tensor.bytes().as_ptr();
        for ty in [TensorType::new(DType::U8, [3]), TensorType::new(DType::F32, [4, 5])] {
            tensor.reuse(&ty).unwrap();
            assert_eq!((tensor.bytes().as_ptr(), tensor.bytes().len()), (address, ty.bytes()));
        }
    }
}
