//! Functions of whole rows. Read 0 and the write are matrices of `columns` columns.

use ingot_tensor::DType;

use super::source::{Frame, Source, computed, pack_width};
use super::{Grid, Launch, Work};
use crate::Chip;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RowFunction {
    Softmax,
    Normalize { epsilon: f32, centre: bool },
}

/// Gives each row so many threads, which have this much shared memory each.
fn grid(source: &mut Source<'_>, columns: usize, row_threads: usize, shared_bytes: usize) -> Grid {
    let (rows, threads) = (source.work.write.layout.shape.elements() / columns, row_threads.max(128));
    source.constants([("ROW_THREADS", row_threads)]);
    source.integers([("rows", rows), ("columns", columns)]);
    Grid::new(rows.div_ceil(threads / row_threads), threads, threads * shared_bytes)
}

pub(crate) fn rowwise(work: &Work, columns: usize, function: RowFunction, chip: &Chip) -> Launch {
    const MOST_HELD: usize = 4;
    let frame = Frame { columns, width: pack_width(columns, work.reads[0].dtype) };
    let packs = columns / frame.width;
    // Up to a warp, threads meet without shared memory. More pay only where the chip would otherwise idle.
    let few_rows = work.write.layout.shape.elements() / columns <= 4 * chip.multiprocessors;
    let wanted = packs.min(if few_rows { 128 } else { 32 });
    let row_threads = packs.div_ceil(MOST_HELD).max(wanted).next_power_of_two().min(512);
    let held = packs.div_ceil(row_threads);
    let (name, epsilon, centre) = match function {
        RowFunction::Softmax => ("softmax", 0.0, false),
        RowFunction::Normalize { epsilon, centre } => ("normalize", epsilon, centre),
    };
    let mut source = Source::new(work);
    source.reader("input", 0, "float", frame);
    source.tail("float", frame);
    source.constants([
        ("HELD", if held <= MOST_HELD { held } else { 0 }),
        ("SOFTMAX", (function == RowFunction::Softmax).into()),
        ("CENTRE", centre.into()),
    ]);
    source.float("epsilon", epsilon);
    let grid = grid(&mut source, columns, row_threads, 1);
    source.finish(name, &[include_str!("rowwise.cuh")], grid)
}

/// Running sums. It has no tail.
pub(crate) fn scan(work: &Work, columns: usize) -> Launch {
    let (frame, dtype) = (Frame { columns, width: 1 }, work.reads[0].dtype);
    let total = computed(if dtype.is_float() { DType::F64 } else { DType::U64 });
    let mut source = Source::new(work);
    source.line(format_args!("using Head = {};\nusing Total = {total};", computed(dtype)));
    source.reader("input", 0, "Head", frame);
    source.writer(frame);
    let grid = grid(&mut source, columns, columns.isqrt().next_power_of_two().min(1024), size_of::<u64>());
    source.finish("scan", &[include_str!("scan.cuh")], grid)
}
