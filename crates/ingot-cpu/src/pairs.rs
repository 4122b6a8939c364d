//! Integer arithmetic in the lanes of a float vector, so that loads, stores and tiles serve both kinds of product.

use fearless_simd::prelude::*;
use fearless_simd::{f32x4, f32x8, f32x16, i16x8, i16x16, i16x32, i32x4, i32x8, i32x16};

/// Adding it rounds to an integer, and leaves that integer in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;

/// A vector whose lanes can also hold a pair of 16-bit integers, or a 32-bit sum.
pub(crate) trait Pairs<S: Simd>: SimdFloat<S, Element = f32> {
    /// Pairs of the floats times `factor`, rounded. The products must fit 16 bits.
    fn pair(halves: [Self; 2], factor: Self) -> Self;

    /// The halves of pairs, as floats.
    fn unpair(self) -> [Self; 2];

    /// Adds the dot products of pairs to these sums.
    fn add_dots(self, a: Self, b: Self) -> Self;

    /// These sums as floats.
    fn sums_to_floats(self) -> Self;
}

macro_rules! pairs {
    ($floats:ident, $sums:ident, $halves:ident) => {
        impl<S: Simd> Pairs<S> for $floats<S> {
            #[inline(always)]
            fn pair([low, high]: [Self; 2], factor: Self) -> Self {
                let low: $sums<S> = low.mul_add(factor, ROUNDER).bitcast();
                let high: $sums<S> = high.mul_add(factor, ROUNDER).bitcast();
                ((low & 0xffff) | (high << 16)).bitcast()
            }

            #[inline(always)]
            fn unpair(self) -> [Self; 2] {
                let pairs: $sums<S> = self.bitcast();
                [((pairs << 16) >> 16).to_float(), (pairs >> 16).to_float()]
            }

            #[inline(always)]
            fn add_dots(self, a: Self, b: Self) -> Self {
                let dots = a.bitcast::<$halves<S>>().pairwise_dot_product(b.bitcast::<$halves<S>>());
                (self.bitcast::<$sums<S>>() + dots).bitcast()
            }

            #[inline(always)]
            fn sums_to_floats(self) -> Self {
                self.bitcast::<$sums<S>>().to_float()
            }
        }
    };
}

pairs!(f32x4, i32x4, i16x8);
pairs!(f32x8, i32x8, i16x16);
pairs!(f32x16, i32x16, i16x32);
