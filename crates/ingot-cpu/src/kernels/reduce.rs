//! Reductions along one axis.

use fearless_simd::prelude::*;
use ingot_graph::{ReduceOp, Result};

use super::math;
use crate::call::{Block, Call, Kernel};
use crate::isa::{Isa, dispatch};

/// Independent partial results, which hide the latency of each step.
pub(super) const WAYS: usize = 4;

/// The steps after which a partial result joins the total, so that rounding errors grow slowly.
const BLOCK: usize = 256;

/// A way to combine values.
pub(super) trait Fold {
    const IDENTITY: f32;

    fn combine<I: Isa>(a: I::Vector, b: I::Vector) -> I::Vector;

    /// Combines the lanes of a vector.
    fn across<I: Isa>(vector: I::Vector) -> f32;
}

macro_rules! folds {
    ($($(#[$doc:meta])* $name:ident: $identity:expr, |$a:ident, $b:ident| $combine:expr, |$v:ident| $across:expr;)*) => {$(
        $(#[$doc])*
        pub(super) struct $name;

        impl Fold for $name {
            const IDENTITY: f32 = $identity;

            #[inline(always)]
            fn combine<I: Isa>($a: I::Vector, $b: I::Vector) -> I::Vector {
                $combine
            }

            #[inline(always)]
            fn across<I: Isa>($v: I::Vector) -> f32 {
                $across
            }
        }
    )*};
}

folds! {
    Sum: 0.0, |a, b| a + b, |v| v.reduce_sum();
    Product: 1.0, |a, b| a * b, |v| v.reduce_product();
    Max: f32::NEG_INFINITY, |a, b| math::max::<I>(a, b), |v| if v.is_nan().any_true() { f32::NAN } else { v.reduce_max() };
    Min: f32::INFINITY, |a, b| math::min::<I>(a, b), |v| if v.is_nan().any_true() { f32::NAN } else { v.reduce_min() };
    /// The largest value, quickly. Beside a NaN it is any value.
    Peak: f32::NEG_INFINITY, |a, b| a.max(b), |v| v.reduce_max();
}

/// Folds the vectors that `value(start, lanes)` gives for a row of `len` elements.
#[inline(always)]
pub(super) fn fold_row<I: Isa, F: Fold>(
    isa: I,
    len: usize,
    mut value: impl FnMut(usize, usize) -> I::Vector,
) -> f32 {
    let identity = isa.splat(F::IDENTITY);
    let (stride, mut total) = (WAYS * I::LANES, identity);
    let (mut start, whole) = (0, len - len % stride);
    while start < whole {
        let (end, mut parts) = (whole.min(start + BLOCK * stride), [identity; WAYS]);
        while start < end {
            for part in &mut parts {
                *part = F::combine::<I>(*part, value(start, I::LANES));
                start += I::LANES;
            }
        }
        let [a, b, c, d] = parts;
        total = F::combine::<I>(total, F::combine::<I>(F::combine::<I>(a, b), F::combine::<I>(c, d)));
    }
    isa.for_each_vector(
        len - whole,
        #[inline(always)]
        |start, lanes| {
            total = F::combine::<I>(total, isa.keep(value(whole + start, lanes), lanes, F::IDENTITY))
        },
    );
    F::across::<I>(total)
}

/// Folds the middle axis of `[outer, len, inner]` into a dense `[outer, inner]`. The operand's elements are
/// adjacent along `inner`, or along `len` if `inner` is 1.
pub(crate) struct Reduce(pub(crate) ReduceOp);

impl Kernel for Reduce {
    fn name(&self) -> &'static str {
        "reduce"
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let [outer, len, inner] = call.read::<f32>(0).matrices();
        let divisor = if self.0 == ReduceOp::Mean { len as f32 } else { 1.0 };
        let width = WAYS * call.level().registers().lanes;
        let bands = inner.div_ceil(width);
        call.parallel_ranges(outer * bands, len * width.min(inner), |items, _| {
            for (index, column) in items.map(|item| (item / bands, item % bands * width)) {
                let band = Band {
                    values: call.read(0).matrix(index).at(0, column),
                    len,
                    columns: (inner > 1).then(|| width.min(inner - column)),
                    divisor,
                    result: call.write::<f32>().start().wrapping_add(index * inner + column),
                };
                // SAFETY: the band lies in the operands, and bands are disjoint.
                dispatch!(call.level(), isa => unsafe {
                    match self.0 {
                        ReduceOp::Sum | ReduceOp::Mean => band.fold::<_, Sum>(isa),
                        ReduceOp::Product => band.fold::<_, Product>(isa),
                        ReduceOp::Max => band.fold::<_, Max>(isa),
                        ReduceOp::Min => band.fold::<_, Min>(isa),
                    }
                });
            }
        });
        Ok(())
    }
}

/// A few columns of a matrix, to be folded down its rows.
struct Band {
    values: Block,
    len: usize,
    /// `None` for a single column of adjacent elements.
    columns: Option<usize>,
    divisor: f32,
    result: *mut f32,
}

impl Band {
    #[inline(always)]
    unsafe fn fold<I: Isa, F: Fold>(&self, isa: I) {
        // SAFETY: the caller's band lies in the operands.
        unsafe {
            match self.columns {
                None => {
                    let values = self.values.start;
                    let total = fold_row::<I, F>(
                        isa,
                        self.len,
                        #[inline(always)]
                        |at, lanes| isa.load(values.add(at), lanes),
                    );
                    *self.result = total / self.divisor;
                }
                Some(columns) if columns == WAYS * I::LANES => {
                    self.fold_vectors::<I, F, WAYS>(isa, 0, I::LANES)
                }
                Some(columns) => isa.for_each_vector(
                    columns,
                    #[inline(always)]
                    |column, lanes| self.fold_vectors::<I, F, 1>(isa, column, lanes),
                ),
            }
        }
    }

    #[inline(always)]
    unsafe fn fold_vectors<I: Isa, F: Fold, const VECTORS: usize>(
        &self,
        isa: I,
        column: usize,
        lanes: usize,
    ) {
        let identities = [isa.splat(F::IDENTITY); VECTORS];
        let mut totals = identities;
        for first in (0..self.len).step_by(BLOCK) {
            let mut parts = identities;
            for row in first..self.len.min(first + BLOCK) {
                for (vector, part) in parts.iter_mut().enumerate() {
                    // SAFETY: the caller's columns lie in the band.
                    let value =
                        unsafe { isa.load(self.values.row(row).add(column + vector * I::LANES), lanes) };
                    *part = F::combine::<I>(*part, value);
                }
            }
            for (total, part) in totals.iter_mut().zip(parts) {
                *total = F::combine::<I>(*total, part);
            }
        }
        for (vector, total) in totals.into_iter().enumerate() {
            // SAFETY: the caller's columns lie in the band.
            unsafe { isa.store(self.result.add(column + vector * I::LANES), lanes, total / self.divisor) };
        }
    }
}
