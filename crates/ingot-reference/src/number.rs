//! The two types that everything is computed in, and the scalar operators on them.

use std::f64::consts::{FRAC_2_PI, SQRT_2};

use ingot_graph::{BinaryOp, Extreme, UnaryOp};
use ingot_tensor::{Bool, DType, Element, with_element};

/// Reads the element at an index of a tensor's bytes.
pub type Load<N> = fn(&[u8], usize) -> N;

/// Writes the element at an index of a tensor's bytes.
pub type Store<N> = fn(&mut [u8], usize, N);

/// `f64` for floats, and `i128` for integers and booleans. Each holds every value of its class exactly.
pub trait Number: Copy + PartialOrd {
    const ZERO: Self;

    fn load(dtype: DType) -> Load<Self>;

    /// Converts to any element type, as `Op::Cast` does.
    fn store(dtype: DType) -> Store<Self>;

    fn from_count(count: usize) -> Self;

    /// The value of `dtype` that loses to every other in a search for `extreme`.
    fn worst(dtype: DType, extreme: Extreme) -> Self;

    fn unary(self, op: UnaryOp) -> Self;

    fn binary(self, op: BinaryOp, other: Self) -> Self;

    /// `self + a × b`.
    #[inline]
    fn add_product(self, a: Self, b: Self) -> Self {
        self.binary(BinaryOp::Add, a.binary(BinaryOp::Mul, b))
    }

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }
}

/// Evaluates an expression with `$N` naming the [`Number`] that a type is computed in.
macro_rules! with_number {
    ($dtype:expr, $N:ident => $body:expr) => {
        if $dtype.is_float() {
            type $N = f64;
            $body
        } else {
            type $N = i128;
            $body
        }
    };
}
pub(crate) use with_number;

#[inline]
fn read<T: Element>(bytes: &[u8], index: usize) -> T {
    bytemuck::pod_read_unaligned(&bytes[index * size_of::<T>()..][..size_of::<T>()])
}

#[inline]
fn write<T: Element>(bytes: &mut [u8], index: usize, value: T) {
    bytes[index * size_of::<T>()..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
}

impl Number for f64 {
    const ZERO: Self = 0.0;

    fn load(dtype: DType) -> Load<Self> {
        with_element!(dtype, T => |bytes, index| read::<T>(bytes, index).widen())
    }

    fn store(dtype: DType) -> Store<Self> {
        with_element!(dtype, T => |bytes, index, value| write(bytes, index, T::narrow(value)))
    }

    fn from_count(count: usize) -> Self {
        count as Self
    }

    fn worst(_: DType, extreme: Extreme) -> Self {
        match extreme {
            Extreme::Max => Self::NEG_INFINITY,
            Extreme::Min => Self::INFINITY,
        }
    }

    fn unary(self, op: UnaryOp) -> Self {
        let x = self;
        let clamp = |x: Self, low, high| x.binary(BinaryOp::Max, low).binary(BinaryOp::Min, high);
        match op {
            UnaryOp::Abs => x.abs(),
            UnaryOp::Neg => -x,
            UnaryOp::Sign if x == 0.0 => 0.0,
            UnaryOp::Sign => x.signum(),
            UnaryOp::Floor => x.floor(),
            UnaryOp::Ceil => x.ceil(),
            UnaryOp::Round => x.round_ties_even(),
            UnaryOp::Reciprocal => x.recip(),
            UnaryOp::Sqrt => x.sqrt(),
            UnaryOp::Exp => x.exp(),
            UnaryOp::Log => x.ln(),
            UnaryOp::Sin => x.sin(),
            UnaryOp::Cos => x.cos(),
            UnaryOp::Tan => x.tan(),
            UnaryOp::Asin => x.asin(),
            UnaryOp::Acos => x.acos(),
            UnaryOp::Atan => x.atan(),
            UnaryOp::Sinh => x.sinh(),
            UnaryOp::Cosh => x.cosh(),
            UnaryOp::Tanh => x.tanh(),
            UnaryOp::Asinh => libm::asinh(x),
            UnaryOp::Acosh => libm::acosh(x),
            UnaryOp::Atanh => libm::atanh(x),
            UnaryOp::Erf => libm::erf(x),
            UnaryOp::Sigmoid => 1.0 / (1.0 + (-x).exp()),
            UnaryOp::Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
            UnaryOp::Silu => x * x.unary(UnaryOp::Sigmoid),
            UnaryOp::Gelu => x * (libm::erfc(-x / SQRT_2) / 2.0),
            UnaryOp::GeluTanh => x * ((1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()) / 2.0),
            UnaryOp::HardSwish => x * clamp(x / 6.0 + 0.5, 0.0, 1.0),
            UnaryOp::Clamp(low, high) => clamp(x, low.0.into(), high.0.into()),
            UnaryOp::LeakyRelu(slope) if x < 0.0 => x * Self::from(slope.0),
            UnaryOp::LeakyRelu(_) => x,
            UnaryOp::Not => unreachable!("the type rules keep floats from {op:?}"),
        }
    }

    #[inline(always)]
    fn binary(self, op: BinaryOp, b: Self) -> Self {
        let a = self;
        match op {
            BinaryOp::Add => a + b,
            BinaryOp::Sub => a - b,
            BinaryOp::Mul => a * b,
            BinaryOp::Div => a / b,
            BinaryOp::Rem => a % b,
            BinaryOp::Mod => match a % b {
                0.0 => 0f64.copysign(b),
                rest if (rest < 0.0) != (b < 0.0) => rest + b,
                rest => rest,
            },
            BinaryOp::Pow => a.powf(b),
            BinaryOp::Max if a > b || a.is_nan() => a,
            BinaryOp::Min if a < b || a.is_nan() => a,
            BinaryOp::Max | BinaryOp::Min => b,
            _ => unreachable!("the type rules keep floats from {op:?}"),
        }
    }
}

impl Number for i128 {
    const ZERO: Self = 0;

    fn load(dtype: DType) -> Load<Self> {
        match dtype {
            DType::I64 => |bytes, index| read::<i64>(bytes, index).into(),
            DType::U64 => |bytes, index| read::<u64>(bytes, index).into(),
            // Narrower integers pass through `f64` unharmed.
            _ => with_element!(dtype, T => |bytes, index| (read::<T>(bytes, index).widen() as i64).into()),
        }
    }

    fn store(dtype: DType) -> Store<Self> {
        match dtype {
            DType::I2 | DType::U2 => |bytes, index, value| write(bytes, index, value as u8 & 0b11),
            DType::I4 | DType::U4 => |bytes, index, value| write(bytes, index, value as u8 & 0b1111),
            DType::I8 | DType::U8 => |bytes, index, value| write(bytes, index, value as u8),
            DType::I16 | DType::U16 => |bytes, index, value| write(bytes, index, value as u16),
            DType::I32 | DType::U32 => |bytes, index, value| write(bytes, index, value as u32),
            DType::I64 | DType::U64 => |bytes, index, value| write(bytes, index, value as u64),
            DType::Bool => |bytes, index, value| write(bytes, index, Bool::from(value != 0)),
            DType::F32 => |bytes, index, value| write(bytes, index, value as f32),
            _ => {
                with_element!(dtype, T => |bytes, index, value| write(bytes, index, T::narrow(value as f64)))
            }
        }
    }

    fn from_count(count: usize) -> Self {
        count as Self
    }

    fn worst(dtype: DType, extreme: Extreme) -> Self {
        let values: Self = if dtype == DType::Bool { 2 } else { 1 << dtype.bits() };
        let lowest = dtype.range()[0] as Self;
        match extreme {
            Extreme::Max => lowest,
            Extreme::Min => lowest + values - 1,
        }
    }

    fn unary(self, op: UnaryOp) -> Self {
        match op {
            UnaryOp::Abs => self.abs(),
            UnaryOp::Neg => -self,
            UnaryOp::Sign => self.signum(),
            UnaryOp::Not => !self,
            _ => unreachable!("the type rules keep integers from {op:?}"),
        }
    }

    #[inline(always)]
    fn binary(self, op: BinaryOp, b: Self) -> Self {
        let a = self;
        let shift = || if (0..64).contains(&b) { b } else { 64 };
        match op {
            BinaryOp::Add => a.wrapping_add(b),
            BinaryOp::Sub => a.wrapping_sub(b),
            BinaryOp::Mul => a.wrapping_mul(b),
            BinaryOp::Div => a.checked_div(b).unwrap_or(0),
            BinaryOp::Rem => a.checked_rem(b).unwrap_or(0),
            BinaryOp::Mod => match a.checked_rem(b).unwrap_or(0) {
                rest if rest != 0 && (rest < 0) != (b < 0) => rest + b,
                rest => rest,
            },
            BinaryOp::Pow => integer_power(a, b),
            BinaryOp::Max => a.max(b),
            BinaryOp::Min => a.min(b),
            BinaryOp::And => a & b,
            BinaryOp::Or => a | b,
            BinaryOp::Xor => a ^ b,
            BinaryOp::ShiftLeft => a << shift(),
            BinaryOp::ShiftRight => a >> shift(),
        }
    }
}

/// A negative exponent gives the reciprocal, rounded toward zero.
fn integer_power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let exponent = exponent.unsigned_abs();
    (0..u128::BITS - exponent.leading_zeros()).rev().fold(1, |power: i128, bit| {
        power.wrapping_mul(power).wrapping_mul(if exponent >> bit & 1 == 1 { base } else { 1 })
    })
}
