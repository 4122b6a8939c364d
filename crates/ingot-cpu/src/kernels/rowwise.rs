//! Softmax and normalisation of the rows of a matrix.

use ingot_graph::Result;

use super::chain::{self, Chain, Patch};
use super::math;
use super::reduce::{Peak, Sum, fold_row};
use crate::call::{Call, Kernel};
use crate::isa::{Isa, dispatch};

/// What is done to each row.
#[derive(Clone, Copy, Debug)]
pub(crate) enum RowFunction {
    Softmax,
    Normalize { epsilon: f32, centre: bool },
}

/// Applies a function to each row of its first operand, whose elements are adjacent.
pub(crate) struct Rowwise {
    pub(crate) function: RowFunction,
    pub(crate) tail: Chain,
}

impl Kernel for Rowwise {
    fn name(&self) -> &'static str {
        match self.function {
            RowFunction::Softmax => "softmax",
            RowFunction::Normalize { .. } => "normalize",
        }
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        /// The results that the tail takes at once.
        const BATCH_ELEMENTS: usize = 2048;
        let [_, rows, len] = call.write::<f32>().matrices();
        let batch = BATCH_ELEMENTS.div_ceil(len);
        call.parallel_ranges(rows, 3 * len, |rows, _| {
            let (from, to) = (call.read::<f32>(0).matrix(0), call.write().matrix(0));
            for first in rows.clone().step_by(batch) {
                let rows = first..rows.end.min(first + batch);
                // SAFETY: both operands have these rows, and no other task has them.
                unsafe {
                    dispatch!(call.level(), isa => for row in rows.clone() {
                        match self.function {
                            RowFunction::Softmax => softmax(isa, from.row(row), to.row(row), len),
                            RowFunction::Normalize { epsilon, centre } => {
                                normalize(isa, from.row(row), to.row(row), len, epsilon, centre);
                            }
                        }
                    });
                    chain::finish(call, &self.tail, Patch::rows(rows, len));
                }
            }
        });
        Ok(())
    }
}

/// Writes `exp(from − shift)` to `to`, and returns its sum. No element may exceed `shift`.
#[inline(always)]
unsafe fn exponentiate<I: Isa>(isa: I, from: *const f32, to: *mut f32, len: usize, shift: f32) -> f32 {
    fold_row::<I, Sum>(
        isa,
        len,
        #[inline(always)]
        // SAFETY: the caller's rows have this length.
        |at, lanes| unsafe {
            let power = math::exp_normal(isa, isa.load(from.add(at), lanes) - shift);
            isa.store(to.add(at), lanes, power);
            power
        },
    )
}

/// Writes `(from − shift) × factor` to `to`.
#[inline(always)]
unsafe fn rescale<I: Isa>(isa: I, from: *const f32, to: *mut f32, len: usize, shift: f32, factor: f32) {
    isa.for_each_vector(
        len,
        #[inline(always)]
        // SAFETY: the caller's rows have this length.
        |at, lanes| unsafe { isa.store(to.add(at), lanes, (isa.load(from.add(at), lanes) - shift) * factor) },
    );
}

#[inline(always)]
unsafe fn softmax<I: Isa>(isa: I, from: *const f32, to: *mut f32, len: usize) {
    // SAFETY: the caller's rows have this length.
    unsafe {
        let peak = fold_row::<I, Peak>(
            isa,
            len,
            #[inline(always)]
            |at, lanes| isa.load(from.add(at), lanes),
        );
        let total = exponentiate(isa, from, to, len, peak);
        rescale(isa, to, to, len, 0.0, total.recip());
    }
}

#[inline(always)]
unsafe fn normalize<I: Isa>(isa: I, from: *const f32, to: *mut f32, len: usize, epsilon: f32, centre: bool) {
    // SAFETY: the caller's rows have this length.
    unsafe {
        let mut mean = 0.0;
        if centre {
            // Summing distances from one element keeps the spread of a row that lies far from 0.
            let first = *from;
            let distance = fold_row::<I, Sum>(
                isa,
                len,
                #[inline(always)]
                |at, lanes| isa.load(from.add(at), lanes) - first,
            );
            mean = first + distance / len as f32;
        }
        let squares = fold_row::<I, Sum>(
            isa,
            len,
            #[inline(always)]
            |at, lanes| {
                let deviation = isa.load(from.add(at), lanes) - mean;
                deviation * deviation
            },
        );
        rescale(isa, from, to, len, mean, (squares / len as f32 + epsilon).sqrt().recip());
    }
}
