use std::fmt;
use std::ops::{Deref, DerefMut};

use smallvec::SmallVec;

use crate::DType;

/// Up to this rank, a shape needs no allocation.
const INLINE_AXES: usize = 6;

/// The size of each axis, outermost first.
#[derive(Default, PartialEq, Eq, Hash)]
pub struct Shape(SmallVec<[usize; INLINE_AXES]>);

impl Shape {
    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.iter().product()
    }

    /// This shape with one axis resized.
    pub fn with_dim(&self, axis: usize, size: usize) -> Self {
        let mut shape = self.clone();
        shape[axis] = size;
        shape
    }

    /// The shape that both stretch to under numpy's rules, if there is one.
    pub fn broadcast(&self, other: &[usize]) -> Option<Self> {
        let (long, short) = if self.len() >= other.len() { (&**self, other) } else { (other, &**self) };
        let mut result = Self::from(long);
        for (size, &other) in result.iter_mut().rev().zip(short.iter().rev()) {
            match *size {
                1 => *size = other,
                size if other != 1 && other != size => return None,
                _ => {}
            }
        }
        Some(result)
    }
}

// Compiling is mostly copying shapes, and a `SmallVec` clones element by element.
impl Clone for Shape {
    #[inline]
    fn clone(&self) -> Self {
        Self::from(&**self)
    }
}

impl Deref for Shape {
    type Target = [usize];

    #[inline]
    fn deref(&self) -> &[usize] {
        &self.0
    }
}

impl DerefMut for Shape {
    fn deref_mut(&mut self) -> &mut [usize] {
        &mut self.0
    }
}

impl FromIterator<usize> for Shape {
    fn from_iter<I: IntoIterator<Item = usize>>(dims: I) -> Self {
        let mut shape = Self::default();
        dims.into_iter().for_each(|size| shape.0.push(size));
        shape
    }
}

impl From<&[usize]> for Shape {
    #[inline]
    fn from(dims: &[usize]) -> Self {
        if dims.len() > INLINE_AXES {
            return Self(SmallVec::from_slice(dims));
        }
        let inline = std::array::from_fn(|axis| dims.get(axis).copied().unwrap_or(0));
        Self(SmallVec::from_buf_and_len(inline, dims.len()))
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(dims: [usize; N]) -> Self {
        dims.as_slice().into()
    }
}

impl From<Vec<usize>> for Shape {
    fn from(dims: Vec<usize>) -> Self {
        dims.as_slice().into()
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}", &**self)
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// An element type and a shape.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TensorType {
    /// The type of the elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Shape,
}

impl TensorType {
    /// The largest tensor, in bytes. Below it, index arithmetic cannot overflow.
    pub const MAX_BYTES: u64 = 1 << 46;

    /// Pairs an element type with a shape.
    pub fn new(dtype: DType, shape: impl Into<Shape>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// The bytes that such a tensor takes. The type must be [addressable](Self::is_addressable).
    pub fn bytes(&self) -> usize {
        self.shape.elements() * self.dtype.size()
    }

    /// Whether the axes, empty ones aside, multiply to at most [`Self::MAX_BYTES`].
    pub fn is_addressable(&self) -> bool {
        let bytes =
            self.shape.iter().try_fold(self.dtype.size(), |bytes, &dim| bytes.checked_mul(dim.max(1)));
        bytes.is_some_and(|bytes| bytes as u64 <= Self::MAX_BYTES)
    }
}

impl fmt::Display for TensorType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.dtype, self.shape)
    }
}
