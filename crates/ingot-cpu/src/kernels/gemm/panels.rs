//! The packed form of a product's right-hand matrix.

use std::ops::Range;

use ingot_graph::Result;

use crate::call::{Block, Call, Kernel};
use crate::isa::Registers;
use crate::kernels::copy::copy_block;

/// A matrix cut into panels of a few vectors' width, each stored row by row without gaps.
///
/// The last panel takes the columns that are left over, padded with zeros to whole vectors.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Panels {
    pub(crate) depth: usize,
    pub(crate) columns: usize,
    pub(crate) registers: Registers,
}

/// One of [`Panels`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Panel {
    /// Its first column in the matrix.
    pub(crate) column: usize,
    /// Its columns that are in the matrix.
    pub(crate) columns: usize,
    /// Its columns with the padding.
    pub(crate) width: usize,
    /// Where it starts in the packed form.
    pub(crate) offset: usize,
}

impl Panels {
    /// The vectors across a usual panel, and across the widest.
    ///
    /// With 16 registers, a last panel of one vector would leave the multipliers idle, so it joins the one before.
    fn vectors(self) -> (usize, usize) {
        if self.registers.count >= 32 { (4, 4) } else { (2, 3) }
    }

    /// The width of every panel but the last.
    pub(crate) fn width(self) -> usize {
        self.vectors().0 * self.registers.lanes
    }

    /// The most columns that a panel can have.
    pub(crate) fn max_width(self) -> usize {
        self.vectors().1 * self.registers.lanes
    }

    pub(crate) fn padded_columns(self) -> usize {
        self.columns.next_multiple_of(self.registers.lanes)
    }

    /// The number of panels.
    pub(crate) fn count(self) -> usize {
        1 + self.padded_columns().saturating_sub(self.max_width()).div_ceil(self.width())
    }

    /// The elements in the packed form.
    pub(crate) fn len(self) -> usize {
        self.depth * self.padded_columns()
    }

    #[inline]
    pub(crate) fn get(self, index: usize) -> Panel {
        let column = index * self.width();
        let left = self.padded_columns() - column;
        let width = if left <= self.max_width() { left } else { self.width() };
        Panel { column, columns: width.min(self.columns - column), width, offset: column * self.depth }
    }

    /// The matrix's columns in some of the panels.
    pub(crate) fn columns_of(self, panels: Range<usize>) -> Range<usize> {
        let last = self.get(panels.end - 1);
        self.get(panels.start).column..last.column + last.columns
    }

    /// Packs some rows of one panel. `from` is the matrix at the first of those rows and the panel's first column,
    /// and `to` is where that element goes.
    ///
    /// # Safety
    /// `from` must have those rows and columns, and `to` room for as many rows of the panel.
    pub(crate) unsafe fn pack(panel: Panel, rows: usize, from: Block, to: *mut f32) {
        let (to, mut zero) = (Block::rows(to, panel.width), 0.0);
        let zeros = Block { start: &raw mut zero, row_stride: 0, column_stride: 0 };
        // SAFETY: by the contract.
        unsafe {
            copy_block(from, to, rows, panel.columns);
            copy_block(zeros, to.at(0, panel.columns), rows, panel.width - panel.columns);
        }
    }
}

/// Packs the matrices of its operand, one to each row of the result.
pub(crate) struct Pack(pub(crate) Panels);

impl Kernel for Pack {
    fn name(&self) -> &'static str {
        "pack"
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let (panels, [matrices, ..]) = (self.0, call.read::<f32>(0).matrices());
        call.parallel_ranges(matrices * panels.count(), 2 * panels.depth * panels.width(), |items, _| {
            for (matrix, panel) in
                items.map(|item| (item / panels.count(), panels.get(item % panels.count())))
            {
                let to = call.write::<f32>().start().wrapping_add(matrix * panels.len() + panel.offset);
                // SAFETY: the operand holds matrices of this size, the result their panels, and items are disjoint.
                unsafe {
                    Panels::pack(panel, panels.depth, call.read(0).matrix(matrix).at(0, panel.column), to)
                }
            }
        });
        Ok(())
    }
}
