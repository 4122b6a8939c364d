//! Functions of vectors. They pass NaN on, reach their limits without overflow, and are right to a few ulps.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E, SQRT_2};

use fearless_simd::prelude::*;

use crate::isa::Isa;

/// `(eʳ − 1) / r` for `|r| ≤ ln 2 / 2`: a minimax fit with an error of 1.1e-8, lowest power first.
const EXP_M1: [f32; 6] = [1.0, 0.5, 0.166_665_05, 0.041_666_24, 0.008_369_179, 0.001_394_862_9];

/// `eʳ` for `|r| ≤ ln 2 / 2`: a shorter fit, with an error of 9.2e-8.
const EXP: [f32; 6] = [1.0, 0.999_999_7, 0.499_991_5, 0.166_676_36, 0.041_897_93, 0.008_290_314];

/// `2ᶠ` for `|f| ≤ 1/2`.
const EXP_2: [f32; 6] = stretched(EXP, LN_2);

/// ln 2 in two parts, of which the first times any exponent of a float is exact.
const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];

/// `ln(erfc(a / √2)) / a` for `a ≥ 0`, fitted so that GELU and erf are within 5e-8. It keeps falling past the fit.
const LOG_ERFC: [f32; 8] = [
    -0.797_884_7,
    -0.318_303_7,
    -0.036_377_244,
    0.004_888_400_4,
    -9.473_179e-5,
    -1.269_358_6e-4,
    2.642_661_3e-5,
    -1.860_532e-6,
];

/// Adding it rounds to an integer and leaves that integer, biased as an exponent, in the lowest bits.
const ROUNDER: f32 = 12_582_912.0 + 127.0;

/// Whether the CPU's own maximum and minimum give NaN when their second operand is NaN.
const SECOND_NAN_WINS: bool = cfg!(target_arch = "x86_64");

/// `max(x, low)`, which is NaN if `x` is.
#[inline(always)]
pub(super) fn at_least<I: Isa>(x: I::Vector, low: I::Vector) -> I::Vector {
    if SECOND_NAN_WINS { low.max(x) } else { x.simd_lt(low).select(low, x) }
}

/// `min(x, high)`, which is NaN if `x` is.
#[inline(always)]
pub(super) fn at_most<I: Isa>(x: I::Vector, high: I::Vector) -> I::Vector {
    if SECOND_NAN_WINS { high.min(x) } else { high.simd_lt(x).select(high, x) }
}

#[inline(always)]
pub(super) fn clamp<I: Isa>(isa: I, x: I::Vector, low: f32, high: f32) -> I::Vector {
    at_most::<I>(at_least::<I>(x, isa.splat(low)), isa.splat(high))
}

/// The larger, which is NaN if either is.
#[inline(always)]
pub(super) fn max<I: Isa>(a: I::Vector, b: I::Vector) -> I::Vector {
    b.is_nan().select(b, at_least::<I>(a, b))
}

/// The smaller, which is NaN if either is.
#[inline(always)]
pub(super) fn min<I: Isa>(a: I::Vector, b: I::Vector) -> I::Vector {
    b.is_nan().select(b, at_most::<I>(a, b))
}

/// The coefficients of `p(factor × x)`.
const fn stretched<const N: usize>(mut p: [f32; N], factor: f32) -> [f32; N] {
    let (mut power, mut scale) = (0, 1.0);
    while power < N {
        p[power] = (p[power] as f64 * scale) as f32;
        (power, scale) = (power + 1, scale * factor as f64);
    }
    p
}

/// Horner's rule over pairs of terms, which halves the chain of dependent steps. `N` is even.
#[inline(always)]
fn polynomial<I: Isa, const N: usize>(isa: I, x: I::Vector, coefficients: [f32; N]) -> I::Vector {
    let square = x * x;
    let mut sum = x.mul_add(coefficients[N - 1], coefficients[N - 2]);
    for pair in (0..N / 2 - 1).rev() {
        sum = sum.mul_add(square, x.mul_add(isa.splat(coefficients[2 * pair + 1]), coefficients[2 * pair]));
    }
    sum
}

/// Stands in for `to_bits`, which like `from_bits` is not marked inline, and so may stay a call in a hot loop.
#[inline(always)]
fn bits<I: Isa>(x: I::Vector) -> <I::Vector as SimdFloat<I::Simd>>::Bits {
    x.bitcast()
}

/// `2ⁿ` from `n + ROUNDER`: 0 for n = −127, and infinity for n = 128.
#[inline(always)]
fn power_of_two<I: Isa>(rounded: I::Vector) -> I::Vector {
    (bits::<I>(rounded) << 23).bitcast()
}

/// Splits `x` into `n ln 2 + r`, and returns `n + ROUNDER`, `r`, and `(eʳ − 1) / r`.
#[inline(always)]
fn reduce<I: Isa>(isa: I, x: I::Vector) -> [I::Vector; 3] {
    let rounded = x.mul_add(LOG2_E, ROUNDER);
    let n = rounded - ROUNDER;
    let r = n.mul_add(-LN_2_PARTS[1], n.mul_add(-LN_2_PARTS[0], x));
    [rounded, r, polynomial(isa, r, EXP_M1)]
}

/// Two factors of `e^(sign × x)`, where that exponent is from −88 to 89 and the sign is ±1. The second is a power of
/// two, which is 0 at one end and infinity at the other.
#[inline(always)]
fn exp_factors<I: Isa>(isa: I, sign: f32, x: I::Vector) -> [I::Vector; 2] {
    let rounded = x.mul_add(sign * LOG2_E, ROUNDER);
    let n = rounded - ROUNDER;
    let r = n.mul_add(-sign * LN_2_PARTS[1], n.mul_add(-sign * LN_2_PARTS[0], x));
    let coefficients = if sign < 0.0 { const { stretched(EXP, -1.0) } } else { EXP };
    [polynomial(isa, r, coefficients), power_of_two::<I>(rounded)]
}

/// `eˣ` for `x ≤ 89`. Results below 1e-38 become 0, and those above 2e38 infinity.
#[inline(always)]
pub(super) fn exp_normal<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    let [mantissa, power] = exp_factors(isa, 1.0, at_least::<I>(x, isa.splat(-88.0)));
    mantissa * power
}

/// `eˣ − 1` for `x ≤ 0`, accurate near 0.
#[inline(always)]
fn exp_m1<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    let [rounded, r, slope] = reduce(isa, at_least::<I>(x, isa.splat(-30.0)));
    let scale = power_of_two::<I>(rounded);
    (slope * r).mul_add(scale, scale - 1.0)
}

#[inline(always)]
pub(super) fn exp<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    let [rounded, r, slope] = reduce(isa, clamp(isa, x, -105.0, 90.0));
    // Scaling in two halves reaches both the subnormal results and the largest.
    let half = (rounded - ROUNDER).mul_add(0.5, ROUNDER);
    slope.mul_add(r, 1.0) * power_of_two::<I>(half) * power_of_two::<I>(rounded - (half - ROUNDER))
}

/// `ln((1 + s) / (1 − s))` for `|s| ≤ 1/3`, by its series.
#[inline(always)]
fn log_ratio<I: Isa>(isa: I, s: I::Vector) -> I::Vector {
    const SERIES: [f32; 6] = [2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0, 2.0 / 11.0, 2.0 / 13.0];
    let square = s * s;
    s * polynomial(isa, square, SERIES).mul_add(square, 2.0)
}

#[inline(always)]
pub(super) fn log<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    const SHIFT: f32 = (1 << 23) as f32;
    const MANTISSA: u32 = (1 << 23) - 1;
    let subnormal = x.simd_lt(f32::MIN_POSITIVE);
    // x = 2ⁿ × m with m between √½ and √2: counting from √½ puts that boundary at a change of exponent.
    let bits = bits::<I>(subnormal.select(x * SHIFT, x)) + (1f32.to_bits() - FRAC_1_SQRT_2.to_bits());
    let m = ((bits & MANTISSA) + FRAC_1_SQRT_2.to_bits()).bitcast::<I::Vector>();
    let n = (bits >> 23 | SHIFT.to_bits()).bitcast::<I::Vector>() - (SHIFT + 127.0);
    let y = subnormal.select(n - 23.0, n).mul_add(LN_2, log_ratio(isa, (m - 1.0) / (m + 1.0)));
    let irregular = x.simd_eq(0.0).select(isa.splat(f32::NEG_INFINITY), x.sqrt());
    (x.simd_gt(0.0) & x.simd_lt(f32::INFINITY)).select(y, irregular)
}

#[inline(always)]
pub(super) fn softplus<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    let e = exp_normal(isa, -x.abs());
    at_least::<I>(x, isa.splat(0.0)) + log_ratio(isa, e / (e + 2.0))
}

/// `scale × sigmoid(x)`.
#[inline(always)]
pub(super) fn times_sigmoid<I: Isa>(isa: I, scale: I::Vector, x: I::Vector) -> I::Vector {
    let [mantissa, power] = exp_factors(isa, -1.0, clamp(isa, x, -89.0, 88.0));
    scale / mantissa.mul_add(power, 1.0)
}

#[inline(always)]
pub(super) fn tanh<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    let e = exp_m1(isa, x.abs() * -2.0);
    (e / (e + 2.0)).copysign(x)
}

/// `ln(erfc(a / √2))` for `a ≥ 0`. From 16 on, its exponential is 0.
#[inline(always)]
fn log_erfc<I: Isa>(isa: I, a: I::Vector) -> I::Vector {
    let a = at_most::<I>(a, isa.splat(16.0));
    a * polynomial(isa, a, LOG_ERFC)
}

#[inline(always)]
pub(super) fn erf<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    exp_m1(isa, log_erfc(isa, x.abs() * SQRT_2)).copysign(x)
}

#[inline(always)]
pub(super) fn gelu<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    /// Here the tail of the normal distribution is 2⁻¹²⁷, which [`power_of_two`] makes 0.
    const END: f32 = 10.04;
    const LOG2_ERFC: [f32; 8] = {
        let [a, b, c, d, e, f, g, h] = LOG_ERFC;
        [a * LOG2_E, b * LOG2_E, c * LOG2_E, d * LOG2_E, e * LOG2_E, f * LOG2_E, g * LOG2_E, h * LOG2_E]
    };
    // It is max(x, 0) less |x| times that tail. Written this way, the maximum is NaN at −∞, as the definition is.
    let (positive, a) = (x.abs().mul_add(0.5, x * 0.5), at_most::<I>(x.abs(), isa.splat(END)));
    let exponent = polynomial(isa, a, LOG2_ERFC).mul_add(a, -1.0);
    let rounded = exponent + ROUNDER;
    let mantissa = polynomial(isa, exponent - (rounded - ROUNDER), EXP_2);
    mantissa.mul_add(-(a * power_of_two::<I>(rounded)), positive)
}

#[inline(always)]
pub(super) fn gelu_tanh<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    // (1 + tanh u) / 2 = sigmoid(2u)
    const SCALE: f32 = std::f32::consts::FRAC_2_SQRT_PI * SQRT_2;
    times_sigmoid(isa, x, x * (x * x).mul_add(0.044715 * SCALE, SCALE))
}

#[inline(always)]
pub(super) fn hard_swish<I: Isa>(isa: I, x: I::Vector) -> I::Vector {
    x * clamp(isa, x.mul_add(1.0 / 6.0, 0.5), 0.0, 1.0)
}
