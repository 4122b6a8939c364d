//! Copies between strided layouts: every transposition, slice, broadcast, pad and join that cannot stay a view.

use ingot_graph::Result;

use super::chain::for_each_patch;
use crate::call::{Block, Call, Kernel};

/// Copies its one operand, which has the result's shape and at least two axes.
pub(crate) struct StridedCopy;

impl Kernel for StridedCopy {
    fn name(&self) -> &'static str {
        "copy"
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        fn copy<T: Copy>(call: &Call<'_>) {
            let (from, to) = (call.read::<T>(0).matrix(0), call.write::<T>().matrix(0));
            let transposes = from.column_stride.abs() > 1 || to.column_stride > 1;
            let (width, passes) = if transposes { (TILE * 4, 4) } else { (usize::MAX, 1) };
            for_each_patch(call, width, passes, |patch| {
                // SAFETY: the patches lie in both operands and are disjoint.
                unsafe {
                    copy_block::<T>(patch.of(call.read(0)), patch.of(call.write()), patch.rows, patch.columns)
                }
            });
        }
        match call.command.write.dtype.size() {
            1 => copy::<u8>(call),
            2 => copy::<u16>(call),
            4 => copy::<u32>(call),
            _ => copy::<u64>(call),
        }
        Ok(())
    }
}

/// The side of a square whose cache lines stay near while it is transposed.
const TILE: usize = 16;

/// # Safety
/// Both blocks must have that many rows and columns, and must not overlap.
pub(crate) unsafe fn copy_block<T: Copy>(from: Block<T>, to: Block<T>, rows: usize, columns: usize) {
    // SAFETY: by the contract.
    unsafe {
        if columns < TILE / 2 && rows > columns {
            return copy_block(from.transposed(), to.transposed(), columns, rows);
        }
        for row in 0..rows {
            let (source, target) = (from.row(row), to.row(row));
            match (from.column_stride, to.column_stride) {
                (1, 1) => source.copy_to_nonoverlapping(target, columns),
                (0, 1) => std::slice::from_raw_parts_mut(target, columns).fill(*source),
                (read, write) => {
                    (0..columns as isize)
                        .for_each(|column| *target.offset(column * write) = *source.offset(column * read));
                }
            }
        }
    }
}
