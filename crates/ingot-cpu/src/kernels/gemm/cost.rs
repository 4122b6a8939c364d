//! Whether a product is faster in 16 bits. That changes its bits, so it depends on shapes and never on threads.
//!
//! Times are counted in float32 multiply-adds.

use ingot_program::Precision;

use super::Panels;

/// Fetching a float32 weight from memory.
const FETCH: f64 = 11.0;
/// A 16-bit multiply-add. Only x86 has one instruction for a dot product of pairs; tests take every CPU for one.
const NARROW_MULTIPLY_ADD: f64 = if cfg!(any(target_arch = "x86_64", test)) { 0.64 } else { 2.0 };
/// Narrowing a value of a row, and finding a row's scale.
const NARROW_VALUE: f64 = 5.0;
const SCALE_ROW: f64 = 250.0;
/// Copying a value of a row that is in several runs, and starting on a run.
const GATHER_VALUE: f64 = 3.0;
const GATHER_RUN: f64 = 150.0;
/// Turning a sum into a float.
const SCALE_SUM: f64 = 4.0;

/// The faster way to compute a product.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cost {
    pub(crate) time: f64,
    pub(crate) narrow: bool,
}

impl Cost {
    /// For `rows` rows, each in `runs` runs, times constant weights.
    pub(crate) fn of(rows: usize, runs: usize, panels: Panels, precision: Precision) -> Self {
        let [rows, depth, columns, spans] =
            [rows, panels.depth, panels.padded_columns(), panels.span_count()].map(|size| size as f64);
        let wide = depth * columns * rows.max(FETCH);
        let gather = if runs > 1 { GATHER_VALUE * depth + GATHER_RUN * runs as f64 } else { 0.0 };
        let each_row = gather + NARROW_VALUE * depth + spans * (SCALE_ROW + SCALE_SUM * columns);
        let time = depth * columns * (rows * NARROW_MULTIPLY_ADD).max(FETCH / 2.0) + rows * each_row;
        let allowed = precision == Precision::Bits16 && panels.depth >= 2 * panels.registers.lanes;
        // Lost accuracy must earn something.
        let narrow = allowed && time < 0.95 * wide;
        Self { time: if narrow { time } else { wide }, narrow }
    }
}
