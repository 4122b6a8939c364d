//! The values that pass between segments.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use ingot_tensor::{ALIGNMENT, OutOfMemory, Shape, Tensor, allowance};

use crate::{Error, Result};

/// A value of a running model. Graphs compute only tensors; host functions see the other kinds too.
///
/// Cloning is cheap. An optional that holds a value is simply that value.
#[derive(Clone, Debug, PartialEq)]
pub enum Datum {
    /// A tensor of numbers or booleans.
    Tensor(Arc<Tensor>),
    /// A tensor of strings.
    Strings(Arc<Strings>),
    /// A list of values.
    Sequence(Sequence),
    /// An empty optional.
    Nothing,
}

impl Datum {
    /// The tensor that this must be.
    pub fn tensor(&self) -> Result<&Tensor> {
        if let Self::Tensor(tensor) = self { Ok(tensor) } else { Err(self.is_not("a tensor of numbers")) }
    }

    /// The strings that this must be.
    pub fn strings(&self) -> Result<&Strings> {
        if let Self::Strings(strings) = self { Ok(strings) } else { Err(self.is_not("a tensor of strings")) }
    }

    /// The sequence that this must be.
    pub fn sequence(&self) -> Result<&Sequence> {
        if let Self::Sequence(sequence) = self { Ok(sequence) } else { Err(self.is_not("a sequence")) }
    }

    /// The tensor that this must be, which is copied only if it is shared.
    pub fn into_tensor(self) -> Result<Tensor> {
        match self {
            Self::Tensor(tensor) => Ok(Arc::unwrap_or_clone(tensor)),
            other => Err(other.is_not("a tensor of numbers")),
        }
    }

    /// The shape of a tensor, of numbers or of strings.
    pub fn shape(&self) -> Option<&Shape> {
        match self {
            Self::Tensor(tensor) => Some(tensor.shape()),
            Self::Strings(strings) => Some(strings.shape()),
            Self::Sequence(_) | Self::Nothing => None,
        }
    }

    /// Roughly the memory that its elements take.
    pub fn bytes(&self) -> usize {
        match self {
            Self::Tensor(tensor) => tensor.bytes().len(),
            Self::Strings(strings) => strings.bytes,
            Self::Sequence(sequence) => sequence.bytes,
            Self::Nothing => 0,
        }
    }

    fn is_not(&self, expected: &str) -> Error {
        Error::Invalid(format!("expected {expected}, but found {self}"))
    }
}

/// The type, such as `float32[2, 3]` or `a sequence of 4`.
impl fmt::Display for Datum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor(tensor) => tensor.ty().fmt(f),
            Self::Strings(strings) => write!(f, "string{}", strings.shape),
            Self::Sequence(sequence) => write!(f, "a sequence of {}", sequence.len()),
            Self::Nothing => f.write_str("an empty optional"),
        }
    }
}

impl Hash for Datum {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
        match self {
            Self::Tensor(tensor) => (tensor.ty(), tensor.bytes()).hash(state),
            Self::Strings(strings) => strings.hash(state),
            Self::Sequence(sequence) => sequence.elements.hash(state),
            Self::Nothing => {}
        }
    }
}

impl From<Tensor> for Datum {
    fn from(tensor: Tensor) -> Self {
        Self::Tensor(tensor.into())
    }
}

impl From<Strings> for Datum {
    fn from(strings: Strings) -> Self {
        Self::Strings(strings.into())
    }
}

impl From<Sequence> for Datum {
    fn from(sequence: Sequence) -> Self {
        Self::Sequence(sequence)
    }
}

/// A dense, row-major array of strings.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Strings {
    shape: Shape,
    values: Vec<String>,
    bytes: usize,
}

impl Strings {
    /// Gives a shape to `values`, which must fill it.
    pub fn new(shape: impl Into<Shape>, values: Vec<String>) -> Result<Self> {
        let shape = shape.into();
        let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        crate::ensure!(count == Some(values.len()), "{} strings do not fill the shape {shape}", values.len());
        let bytes = values.iter().map(|value| size_of::<String>() + value.len()).sum();
        Ok(Self { shape, values, bytes })
    }

    /// Builds strings one by one, each drawing on the thread's [`allowance`]. They must fill the shape.
    pub fn collect(
        shape: impl Into<Shape>,
        texts: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self> {
        let (shape, mut values) = (shape.into(), Vec::new());
        let count = shape.iter().fold(1usize, |count, &size| count.saturating_mul(size));
        let bytes = count.saturating_mul(size_of::<String>());
        allowance::draw(bytes)?;
        values.try_reserve_exact(count).map_err(|_| OutOfMemory { bytes })?;
        for text in texts {
            let text: String = text.into();
            allowance::draw(text.len())?;
            values.push(text);
        }
        Self::new(shape, values)
    }

    /// The size of each axis.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The elements.
    pub fn values(&self) -> &[String] {
        &self.values
    }
}

/// A list of values that shares its storage with its clones, so that appending to one is always quick.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sequence {
    elements: rpds::VectorSync<Datum>,
    bytes: usize,
}

impl Sequence {
    /// Roughly what an element takes beside its values, so that many small ones count as well.
    pub const ELEMENT_BYTES: usize = size_of::<Datum>() + size_of::<Tensor>() + ALIGNMENT;

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.elements.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.elements.is_empty()
    }

    /// The element at `index`, if there is one.
    pub fn get(&self, index: usize) -> Option<&Datum> {
        self.elements.get(index)
    }

    /// The elements, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Datum> {
        self.elements.iter()
    }

    /// Appends an element.
    pub fn push(&mut self, element: Datum) {
        self.bytes += Self::ELEMENT_BYTES + element.bytes();
        self.elements.push_back_mut(element);
    }

    /// Drops the last element, if there is one.
    pub fn drop_last(&mut self) {
        self.bytes -= self.elements.last().map_or(0, |last| Self::ELEMENT_BYTES + last.bytes());
        self.elements.drop_last_mut();
    }
}

impl FromIterator<Datum> for Sequence {
    fn from_iter<I: IntoIterator<Item = Datum>>(elements: I) -> Self {
        let mut sequence = Self::default();
        elements.into_iter().for_each(|element| sequence.push(element));
        sequence
    }
}
