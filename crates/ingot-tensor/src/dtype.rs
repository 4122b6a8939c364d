use std::fmt;

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use crate::narrow::*;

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

            /// The name that numpy or `ml_dtypes` uses.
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
    F8E4M3Fn "float8_e4m3fn" F8E4M3Fn, F8E4M3Fn::decode, F8E4M3Fn::encode;
    F8E4M3Fnuz "float8_e4m3fnuz" F8E4M3Fnuz, F8E4M3Fnuz::decode, F8E4M3Fnuz::encode;
    F8E5M2 "float8_e5m2" F8E5M2, F8E5M2::decode, F8E5M2::encode;
    F8E5M2Fnuz "float8_e5m2fnuz" F8E5M2Fnuz, F8E5M2Fnuz::decode, F8E5M2Fnuz::encode;
    F8E8M0 "float8_e8m0fnu" F8E8M0, F8E8M0::decode, F8E8M0::encode;
    F6E2M3 "float6_e2m3fn" F6E2M3, F6E2M3::decode, F6E2M3::encode;
    F6E3M2 "float6_e3m2fn" F6E3M2, F6E3M2::decode, F6E3M2::encode;
    F4E2M1 "float4_e2m1fn" F4E2M1, F4E2M1::decode, F4E2M1::encode;
    I4 "int4" I4, I4::decode, I4::encode;
    U4 "uint4" U4, U4::decode, U4::encode;
    I2 "int2" I2, I2::decode, I2::encode;
    U2 "uint2" U2, U2::decode, U2::encode;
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
            U8 u8, U16 u16, U32 u32, U64 u64, Bool $crate::Bool;
            F8E4M3Fn, F8E4M3Fnuz, F8E5M2, F8E5M2Fnuz, F8E8M0, F6E2M3, F6E3M2, F4E2M1, I4, U4, I2, U2)
    };
    (@arms $dtype:expr, $T:ident, $body:expr, $($tag:ident $type:ty),*; $($narrow:ident),*) => {
        match $dtype {
            $($crate::DType::$tag => {
                type $T = $type;
                $body
            })*
            $($crate::DType::$narrow => {
                type $T = $crate::narrow::$narrow;
                $body
            })*
        }
    };
}

impl DType {
    /// Whether this is a floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F64 | Self::F16 | Self::BF16) || self.is_small_float()
    }

    /// Whether this is a floating-point type of at most 8 bits.
    pub const fn is_small_float(self) -> bool {
        use DType::*;
        matches!(self, F8E4M3Fn | F8E4M3Fnuz | F8E5M2 | F8E5M2Fnuz | F8E8M0 | F6E2M3 | F6E3M2 | F4E2M1)
    }

    /// Whether this is an integer type, signed or not.
    pub const fn is_integer(self) -> bool {
        !self.is_float() && !matches!(self, Self::Bool)
    }

    /// Whether numpy has this type without `ml_dtypes`.
    pub const fn is_in_numpy(self) -> bool {
        !matches!(self, Self::BF16) && !self.is_small_float() && self.bits() >= 8
    }

    /// The bits of an element that count. A type with fewer than 8 still takes a byte, and ignores its high bits.
    pub const fn bits(self) -> usize {
        match self {
            Self::I2 | Self::U2 => 2,
            Self::I4 | Self::U4 | Self::F4E2M1 => 4,
            Self::F6E2M3 | Self::F6E3M2 => 6,
            _ => 8 * self.size(),
        }
    }

    /// The lowest and the highest finite value, as the nearest `f64`s.
    pub fn range(self) -> [f64; 2] {
        let highest = match self {
            Self::F64 => f64::MAX,
            Self::F32 => f32::MAX.into(),
            Self::F16 => f16::MAX.into(),
            Self::BF16 => bf16::MAX.into(),
            Self::F8E4M3Fn => 448.0,
            Self::F8E4M3Fnuz => 240.0,
            Self::F8E5M2 | Self::F8E5M2Fnuz => 57344.0,
            Self::F8E8M0 => return [0, 254].map(|code| F8E8M0(code).widen()),
            Self::Bool => return [0.0, 1.0],
            // The others saturate.
            _ => return [f64::MIN, f64::MAX].map(|end| with_element!(self, T => T::narrow(end).widen())),
        };
        [-highest, highest]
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
