//! Visiting the elements of several layouts of one shape in step.

use ingot_tensor::{Layout, coalesce};

/// Elements at equal distances in a buffer.
#[derive(Clone, Copy)]
pub struct Row {
    pub start: usize,
    pub step: isize,
}

impl Row {
    #[inline]
    pub fn at(self, index: usize) -> usize {
        self.start.wrapping_add_signed(index as isize * self.step)
    }
}

/// Where a dense tensor of shape `from` has each element of `to`, which it stretches to.
pub fn stretched(from: &[usize], to: &[usize]) -> Layout {
    Layout::dense(from).broadcast(to)
}

/// Visits the longest rows that the layouts share, with their length, in row-major order.
pub fn rows<const N: usize>(mut layouts: [Layout; N], mut visit: impl FnMut([Row; N], usize)) {
    if layouts[0].shape.contains(&0) {
        return;
    }
    coalesce(&mut layouts);
    let len = layouts[0].shape.last().copied().unwrap_or(1);
    let steps = layouts.each_mut().map(|layout| {
        let step = layout.strides.pop().unwrap_or(1);
        layout.shape = layout.shape[..layout.strides.len()].into();
        step
    });
    let mut starts = layouts.each_ref().map(Layout::offsets);
    let mut rows = steps.map(|step| Row { start: 0, step });
    loop {
        for (row, starts) in rows.iter_mut().zip(&mut starts) {
            let Some(start) = starts.next() else { return };
            row.start = start;
        }
        visit(rows, len);
    }
}

/// Visits each element's position in every layout, in row-major order.
pub fn positions<const N: usize>(layouts: [Layout; N], mut visit: impl FnMut([usize; N])) {
    rows(layouts, |rows, len| (0..len).for_each(|index| visit(rows.map(|row| row.at(index)))));
}
