//! What a tensor holds, in a few numbers.

use std::fmt;

use ingot_tensor::{DType, Element, TensorView, with_element};
use serde::Serialize;

/// How many elements a summary shows.
const SHOWN: usize = 10;

/// One element, without loss.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Number {
    /// A float of at most 32 bits.
    Single(f32),
    /// A float of 64 bits.
    Double(f64),
    /// An integer, or a boolean as 0 or 1.
    Integer(i128),
}

impl Number {
    /// The element at a place in row-major order.
    pub(crate) fn at(tensor: TensorView<'_>, place: usize) -> Self {
        let dtype = tensor.dtype();
        let bytes = &tensor.bytes()[place * dtype.size()..][..dtype.size()];
        let value = with_element!(dtype, T => bytemuck::pod_read_unaligned::<T>(bytes).widen());
        match dtype {
            DType::I64 => Self::Integer(bytemuck::pod_read_unaligned::<i64>(bytes).into()),
            DType::U64 => Self::Integer(bytemuck::pod_read_unaligned::<u64>(bytes).into()),
            DType::F64 => Self::Double(value),
            _ if dtype.is_float() => Self::Single(value as f32),
            _ => Self::Integer(value as i128),
        }
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Single(value) => write!(f, "{value:?}"),
            Self::Double(value) => write!(f, "{value:?}"),
            Self::Integer(value) => write!(f, "{value}"),
        }
    }
}

/// A tensor's type, statistics and first elements.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TensorSummary {
    /// The tensor's name.
    pub name: String,
    /// Its element type, as numpy names it.
    pub dtype: &'static str,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// The least finite element, if there is one.
    pub min: Option<f64>,
    /// The greatest finite element.
    pub max: Option<f64>,
    /// The mean of the finite elements.
    pub mean: Option<f64>,
    /// How many elements are NaN.
    pub nan: usize,
    /// How many are infinite.
    pub infinite: usize,
    /// The first elements, in row-major order.
    pub first: Vec<Number>,
}

impl TensorSummary {
    /// Summarises a tensor.
    pub fn new(name: &str, tensor: TensorView<'_>) -> Self {
        let finite = || tensor.to_f64().filter(|value| value.is_finite());
        let count = finite().count();
        let nan = tensor.to_f64().filter(|value| value.is_nan()).count();
        Self {
            name: name.into(),
            dtype: tensor.dtype().name(),
            shape: tensor.shape().into(),
            min: finite().reduce(f64::min),
            max: finite().reduce(f64::max),
            mean: (count > 0).then(|| finite().sum::<f64>() / count as f64),
            nan,
            infinite: tensor.to_f64().len() - count - nan,
            first: (0..tensor.to_f64().len().min(SHOWN)).map(|place| Number::at(tensor, place)).collect(),
        }
    }
}
