use std::fmt;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

/// A boolean as tensors store it: one byte, false when zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(pub u8);

impl From<bool> for Bool {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Bool> for bool {
    fn from(value: Bool) -> Self {
        value.0 != 0
    }
}

/// A Rust type that tensors can hold.
///
/// The conversions avoid the names `to_f64` and `from_f64`, for which the methods of `half` would be picked instead.
pub trait Element: Pod + PartialOrd + fmt::Debug + Send + Sync {
    /// The type's run-time tag.
    const DTYPE: DType;

    /// The nearest `f64`; 0 or 1 for a boolean.
    fn widen(self) -> f64;

    /// Floats round to nearest, integers truncate and saturate, and anything but zero is true.
    fn narrow(value: f64) -> Self;
}

macro_rules! dtypes {
    ($($tag:ident $name:literal $type:ty, $to:expr, $from:expr;)*) => {
        /// The type of a tensor's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $tag,)*
        }

        impl DType {
            /// Every element type.
            pub const ALL: &[Self] = &[$(Self::$tag),*];

            /// The name that numpy uses.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$tag => $name,)* }
            }

            /// Bytes in one element.
            pub const fn size(self) -> usize {
                match self { $(Self::$tag => size_of::<$type>(),)* }
            }
        }

        $(impl Element for $type {
            const DTYPE: DType = DType::$tag;

            #[inline]
            fn widen(self) -> f64 {
                ($to)(self)
            }

            #[inline]
            fn narrow(value: f64) -> Self {
                ($from)(value)
            }
        })*
    };
}

dtypes! {
    F32 "float32" f32, f64::from, |x| x as f32;
    F64 "float64" f64, f64::from, f64::from;
    F16 "float16" f16, f16::to_f64, |x| f16::from_f32(round_to_odd(x));
    BF16 "bfloat16" bf16, bf16::to_f64, |x| bf16::from_f32(round_to_odd(x));
    I8 "int8" i8, f64::from, |x| x as i8;
    I16 "int16" i16, f64::from, |x| x as i16;
    I32 "int32" i32, f64::from, |x| x as i32;
    I64 "int64" i64, |x| x as f64, |x| x as i64;
    U8 "uint8" u8, f64::from, |x| x as u8;
    U16 "uint16" u16, f64::from, |x| x as u16;
    U32 "uint32" u32, f64::from, |x| x as u32;
    U64 "uint64" u64, |x| x as f64, |x| x as u64;
    Bool "bool" Bool, |x| f64::from(bool::from(x)), |x| Bool::from(x != 0.0);
}

/// An `f32` that rounds to 16 bits as `value` itself does. `half` rounds an `f64` twice, and so misjudges near ties.
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    if f64::from(nearest) == value || !nearest.is_finite() {
        return nearest;
    }
    let truncated = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(truncated | 1)
}

/// Evaluates an expression with `$T` naming the [`Element`] type of a [`DType`].
///
/// ```
/// use ingot_tensor::{DType, with_element};
/// assert_eq!(with_element!(DType::I16, T => size_of::<T>()), 2);
/// ```
#[macro_export]
macro_rules! with_element {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::with_element!(@arms $dtype, $T, $body,
            F32 f32, F64 f64, F16 $crate::f16, BF16 $crate::bf16, I8 i8, I16 i16, I32 i32, I64 i64,
            U8 u8, U16 u16, U32 u32, U64 u64, Bool $crate::Bool)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($tag:ident $type:ty),*) => {
        match $dtype {
            $($crate::DType::$tag => {
                type $T = $type;
                $body
            })*
        }
    };
}

impl DType {
    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::BF16)
    }

    /// Whether this is an integer type, signed or not.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sixteen_bit_floats_are_rounded_once() {
        for (dtype, last_place) in [(DType::F16, 2f64.powi(-10)), (DType::BF16, 2f64.powi(-7))] {
            let just_past_a_tie = 1.0 + last_place / 2.0 + 2f64.powi(-40);
            assert_eq!(with_element!(dtype, T => T::narrow(just_past_a_tie).widen()), 1.0 + last_place);
        }
    }
}
