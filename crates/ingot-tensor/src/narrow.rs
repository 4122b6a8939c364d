//! Floats of up to 8 bits and integers of fewer, each held in the low bits of a byte as `ml_dtypes` holds them.

use std::cmp::Ordering;
use std::fmt;

use bytemuck::{Pod, Zeroable};

/// A float with a sign, an exponent, a mantissa and subnormals.
struct SmallFloat {
    exponent_bits: u32,
    mantissa_bits: u32,
    specials: Specials,
}

/// The codes that are not finite numbers.
#[derive(PartialEq)]
enum Specials {
    /// The highest exponent holds infinity and NaN.
    Ieee,
    /// The highest magnitude is NaN.
    NanOnTop,
    /// Negative zero is NaN, and the exponent's bias is one higher.
    NanForNegativeZero,
    None,
}

impl SmallFloat {
    const fn new(exponent_bits: u32, mantissa_bits: u32, specials: Specials) -> Self {
        Self { exponent_bits, mantissa_bits, specials }
    }

    fn sign_bit(&self) -> u8 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// The exponent of the smallest normal number.
    fn lowest_exponent(&self) -> i32 {
        2 - (1 << (self.exponent_bits - 1)) - i32::from(self.specials == Specials::NanForNegativeZero)
    }

    /// The code of the largest finite number.
    fn largest(&self) -> u8 {
        let reserved = match self.specials {
            Specials::Ieee => 1 << self.mantissa_bits,
            Specials::NanOnTop => 1,
            Specials::NanForNegativeZero | Specials::None => 0,
        };
        self.sign_bit() - 1 - reserved
    }

    fn decode(&self, code: u8) -> f64 {
        let (negative, magnitude) = (code & self.sign_bit() != 0, code & (self.sign_bit() - 1));
        let value = match self.specials {
            Specials::NanForNegativeZero if negative && magnitude == 0 => f64::NAN,
            Specials::Ieee if magnitude == self.largest() + 1 => f64::INFINITY,
            _ if magnitude > self.largest() => f64::NAN,
            _ => {
                // Subnormals are spaced like the lowest normal numbers.
                let doublings = (magnitude >> self.mantissa_bits).saturating_sub(1);
                let steps = magnitude - (doublings << self.mantissa_bits);
                f64::from(steps) * self.spacing(self.lowest_exponent() + i32::from(doublings))
            }
        };
        if negative { -value } else { value }
    }

    /// Rounds to nearest, ties to even. What is too large becomes infinity, or else NaN, or else the largest number.
    fn encode(&self, value: f64) -> u8 {
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let exponent = exponent_of(value).max(self.lowest_exponent());
        let steps = (value.abs() / self.spacing(exponent)).round_ties_even() as i32;
        let magnitude = ((exponent - self.lowest_exponent()) << self.mantissa_bits).saturating_add(steps);
        let fits = magnitude <= self.largest().into();
        match self.specials {
            Specials::NanForNegativeZero if !fits => self.sign_bit(),
            Specials::NanForNegativeZero if magnitude == 0 => 0,
            _ if fits => sign | magnitude as u8,
            Specials::None if value.is_nan() => sign ^ self.sign_bit(),
            Specials::None => sign | self.largest(),
            Specials::Ieee if value.is_nan() => sign | (self.largest() + 1) | 1 << (self.mantissa_bits - 1),
            _ => sign | (self.largest() + 1),
        }
    }

    /// The distance between neighbours that have this exponent.
    fn spacing(&self, exponent: i32) -> f64 {
        power_of_two(exponent - self.mantissa_bits as i32)
    }
}

/// A float that is all exponent: a power of two, or NaN.
struct PowerOfTwo;

impl PowerOfTwo {
    const BIAS: i32 = 127;
    const NAN: u8 = u8::MAX;

    fn decode(&self, code: u8) -> f64 {
        if code == Self::NAN { f64::NAN } else { power_of_two(i32::from(code) - Self::BIAS) }
    }

    /// Rounds to nearest, ties up. What is too large, or not positive, becomes NaN.
    fn encode(&self, value: f64) -> u8 {
        let below = exponent_of(value).max(-Self::BIAS);
        let nearest = below + i32::from(value >= 1.5 * power_of_two(below));
        if value > 0.0 { u8::try_from(nearest + Self::BIAS).unwrap_or(Self::NAN) } else { Self::NAN }
    }
}

fn exponent_of(value: f64) -> i32 {
    (value.abs().to_bits() >> (f64::MANTISSA_DIGITS - 1)) as i32 - (f64::MAX_EXP - 1)
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + f64::MAX_EXP - 1) as u64) << (f64::MANTISSA_DIGITS - 1))
}

/// An integer in two's complement.
struct SmallInteger {
    lowest: i8,
    mask: u8,
}

impl SmallInteger {
    const fn unsigned(bits: u32) -> Self {
        Self { lowest: 0, mask: (1 << bits) - 1 }
    }

    const fn signed(bits: u32) -> Self {
        Self { lowest: -(1 << (bits - 1)), ..Self::unsigned(bits) }
    }

    fn decode(&self, code: u8) -> f64 {
        f64::from(code.wrapping_sub(self.lowest as u8) & self.mask) + f64::from(self.lowest)
    }

    /// Truncates and saturates.
    fn encode(&self, value: f64) -> u8 {
        (value as i8).clamp(self.lowest, self.lowest + self.mask as i8) as u8 & self.mask
    }
}

macro_rules! narrow_types {
    ($($(#[$doc:meta])* $type:ident = $format:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Pod, Zeroable)]
        #[repr(transparent)]
        pub struct $type(pub u8);

        impl $type {
            pub(crate) fn decode(self) -> f64 {
                $format.decode(self.0)
            }

            pub(crate) fn encode(value: f64) -> Self {
                Self($format.encode(value))
            }
        }

        impl PartialEq for $type {
            fn eq(&self, other: &Self) -> bool {
                self.decode() == other.decode()
            }
        }

        impl PartialOrd for $type {
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                self.decode().partial_cmp(&other.decode())
            }
        }

        impl fmt::Debug for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(&self.decode(), f)
            }
        }
    )*};
}

narrow_types! {
    /// An 8-bit float up to 448, with NaN but no infinity.
    F8E4M3Fn = SmallFloat::new(4, 3, Specials::NanOnTop);
    /// An 8-bit float up to 240, with NaN but no infinity or negative zero.
    F8E4M3Fnuz = SmallFloat::new(4, 3, Specials::NanForNegativeZero);
    /// An 8-bit float up to 57,344, with infinity and NaN.
    F8E5M2 = SmallFloat::new(5, 2, Specials::Ieee);
    /// An 8-bit float up to 57,344, with NaN but no infinity or negative zero.
    F8E5M2Fnuz = SmallFloat::new(5, 2, Specials::NanForNegativeZero);
    /// A power of two from 2⁻¹²⁷ to 2¹²⁷, or NaN.
    F8E8M0 = PowerOfTwo;
    /// A finite 6-bit float up to 7.5.
    F6E2M3 = SmallFloat::new(2, 3, Specials::None);
    /// A finite 6-bit float up to 28.
    F6E3M2 = SmallFloat::new(3, 2, Specials::None);
    /// A finite 4-bit float up to 6.
    F4E2M1 = SmallFloat::new(2, 1, Specials::None);
    /// An integer from −8 to 7.
    I4 = SmallInteger::signed(4);
    /// An integer from 0 to 15.
    U4 = SmallInteger::unsigned(4);
    /// An integer from −2 to 1.
    I2 = SmallInteger::signed(2);
    /// An integer from 0 to 3.
    U2 = SmallInteger::unsigned(2);
}
