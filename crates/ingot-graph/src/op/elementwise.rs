use std::fmt;
use std::hash::{Hash, Hasher};

use ingot_tensor::DType;

/// An operator's float parameter, compared by its bits.
#[derive(Clone, Copy)]
pub struct Float(pub f32);

impl PartialEq for Float {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for Float {}

impl Hash for Float {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}

impl fmt::Debug for Float {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A function of one element. Each passes NaN on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum UnaryOp {
    Abs,
    Neg,
    Sign,
    /// Logical for booleans, bitwise for integers.
    Not,
    Floor,
    Ceil,
    /// To the nearest integer, ties to even.
    Round,
    Reciprocal,
    Sqrt,
    Exp,
    Log,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
    Erf,
    Sigmoid,
    /// `ln(1 + eˣ)`, without overflow.
    Softplus,
    /// `x × sigmoid(x)`.
    Silu,
    /// `x × (1 + erf(x / √2)) / 2`.
    Gelu,
    /// `x × (1 + tanh(√(2/π) × (x + 0.044715 x³))) / 2`.
    GeluTanh,
    /// `x × clamp(x / 6 + 1/2, 0, 1)`.
    HardSwish,
    /// `min(max(x, low), high)`, with bounds that are not NaN.
    Clamp(Float, Float),
    /// `x` times the slope where it is negative.
    LeakyRelu(Float),
}

impl UnaryOp {
    /// `max(x, 0)`.
    pub const RELU: Self = Self::Clamp(Float(0.0), Float(f32::INFINITY));

    /// Whether the function is defined on a type.
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Abs | Self::Neg | Self::Sign => dtype != DType::Bool,
            Self::Not => !dtype.is_float(),
            _ => dtype.is_float(),
        }
    }
}

/// A function of two elements. Integer division or remainder by zero gives 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Integers round toward zero.
    Div,
    /// The remainder, with the sign of the dividend.
    Rem,
    /// The remainder, with the sign of the divisor.
    Mod,
    Pow,
    /// Passes NaN on from either side.
    Max,
    /// Passes NaN on from either side.
    Min,
    /// Logical for booleans, bitwise for integers; so are `Or` and `Xor`.
    And,
    Or,
    Xor,
    /// A count outside the type's width shifts every bit out, here and in `ShiftRight`.
    ShiftLeft,
    ShiftRight,
}

impl BinaryOp {
    /// Whether the function is defined on a type.
    pub fn accepts(self, dtype: DType) -> bool {
        match self {
            Self::Max | Self::Min => true,
            Self::And | Self::Or | Self::Xor => !dtype.is_float(),
            Self::ShiftLeft | Self::ShiftRight => dtype.is_integer(),
            _ => dtype != DType::Bool,
        }
    }

    /// Whether the operands can be swapped.
    pub fn is_commutative(self) -> bool {
        matches!(self, Self::Add | Self::Mul | Self::Max | Self::Min | Self::And | Self::Or | Self::Xor)
    }
}

/// A comparison. Each is false for NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum CompareOp {
    Equal,
    Less,
    LessOrEqual,
}
