//! The innermost product: some rows times one panel, a tile of registers at a time.

use std::ops::Range;

use fearless_simd::prelude::*;

use crate::call::Block;
use crate::isa::{Isa, Level, dispatch, prefetch};
use crate::kernels::math;
use crate::pairs::Pairs;

/// The most rows in a tile. Each needs a general register for its address.
pub(crate) const MAX_TILE_ROWS: usize = 6;

/// The left-hand side of a product, read where it lies through a table of addresses.
///
/// A row is made of runs of adjacent elements: one for a matrix, one for each tap for a convolution.
#[derive(Clone)]
pub(crate) struct Rows<'a> {
    /// The start of each row's first run, then of each row's second, and so on.
    pub(crate) table: &'a [*const f32],
    pub(crate) count: usize,
    /// The elements to take from each run.
    pub(crate) span: Range<usize>,
}

/// What the sums start from.
#[derive(Clone, Copy)]
pub(crate) enum Start {
    Zero,
    /// One value for each column.
    Bias(*const f32),
    /// The sums that are in the result.
    Resume,
}

/// What happens to the sums before they leave the registers.
#[derive(Clone, Copy, Default)]
pub(crate) struct Epilogue {
    pub(crate) residual: Option<Block>,
    pub(crate) clamp: Option<[f32; 2]>,
}

/// `result = epilogue(start + rows × panel)`.
pub(crate) struct Strip<'a> {
    pub(crate) rows: &'a Rows<'a>,
    /// One row of `width` elements for each element of a left-hand row.
    pub(crate) panel: *const f32,
    pub(crate) width: usize,
    pub(crate) start: Start,
    pub(crate) epilogue: Epilogue,
    pub(crate) result: Block,
    /// The panel that comes next. It is fetched during this one, so that weights stream in behind the arithmetic.
    pub(crate) upcoming: *const f32,
}

impl Strip<'_> {
    /// # Safety
    /// The width must be a panel's at this level, and every address valid for its part of the product.
    pub(crate) unsafe fn multiply(&self, level: Level) {
        // SAFETY: by the contract.
        dispatch!(level, isa => unsafe { self.multiply_on::<_, false>(isa) });
    }

    /// The same for operands [in 16 bits](super::narrow): the rows have one run, and their span is one of words.
    ///
    /// # Safety
    /// As for [`Self::multiply`], and the scales must follow the words of the rows and of the panel.
    pub(crate) unsafe fn multiply_narrow(&self, level: Level) {
        // SAFETY: by the contract.
        dispatch!(level, isa => unsafe { self.multiply_on::<_, true>(isa) });
    }

    /// The strip of other `rows`, which stand for this one's from the `first` on.
    pub(super) fn part<'a>(&self, first: usize, rows: &'a Rows<'a>) -> Strip<'a> {
        let Self { panel, width, start, mut epilogue, result, upcoming, .. } = *self;
        epilogue.residual = epilogue.residual.map(|residual| residual.at(first, 0));
        Strip { rows, panel, width, start, epilogue, result: result.at(first, 0), upcoming }
    }

    #[inline(always)]
    unsafe fn multiply_on<I: Isa, const NARROW: bool>(&self, isa: I) {
        // SAFETY: by the caller's contract.
        unsafe {
            match self.width / I::LANES {
                1 => self.split::<I, 1, NARROW>(isa),
                2 => self.split::<I, 2, NARROW>(isa),
                3 => self.split::<I, 3, NARROW>(isa),
                _ if const { I::REGISTERS >= 32 } => self.split::<I, 4, NARROW>(isa),
                _ => unreachable!("no panel is that wide"),
            }
        }
    }

    /// Cuts the rows into tiles of nearly equal height: one a row short runs as fast, but a last sliver does not.
    #[inline(always)]
    unsafe fn split<I: Isa, const VECTORS: usize, const NARROW: bool>(&self, isa: I) {
        let count = self.rows.count;
        let tiles = count.div_ceil(const { tile_rows(registers::<I>(NARROW), VECTORS) });
        let (height, taller) = (count / tiles, count % tiles);
        let seam = taller * (height + 1);
        // Together the tiles fetch the whole upcoming panel.
        let mut ahead = Ahead { next: self.upcoming, step: (self.width * size_of::<f32>()).div_ceil(tiles) };
        for (height, rows) in [(height + 1, 0..seam), (height, seam..count)] {
            macro_rules! heights {
                ($($rows:literal)*) => {
                    match height {
                        _ if rows.is_empty() => {}
                        $($rows if const { $rows <= tile_rows(registers::<I>(NARROW), VECTORS) } => {
                            // SAFETY: by the caller's contract.
                            unsafe { self.tiles::<I, $rows, VECTORS, NARROW>(isa, rows, &mut ahead) }
                        })*
                        _ => unreachable!("no tile is that tall"),
                    }
                };
            }
            heights!(1 2 3 4 5 6);
        }
    }

    #[inline(never)]
    unsafe fn tiles<I: Isa, const ROWS: usize, const VECTORS: usize, const NARROW: bool>(
        &self,
        isa: I,
        rows: Range<usize>,
        ahead: &mut Ahead,
    ) {
        isa.compiled(
            #[inline(always)]
            || {
                let mut row = rows.start;
                while row < rows.end {
                    // SAFETY: by the caller's contract.
                    unsafe { self.tile::<I, ROWS, VECTORS, NARROW>(isa, row, ahead) };
                    row += ROWS;
                }
            },
        );
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "counted loops are sure to unroll into registers")]
    unsafe fn tile<I: Isa, const ROWS: usize, const VECTORS: usize, const NARROW: bool>(
        &self,
        isa: I,
        first: usize,
        ahead: &mut Ahead,
    ) {
        let mut sums = [[isa.splat(0.0); VECTORS]; ROWS];
        macro_rules! for_each_sum {
            (|$sum:ident, $place:pat_param| in $block:expr => $body:expr) => {{
                let block: Block = $block;
                let mut line = block.row(first);
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        let ($sum, $place) = (&mut sums[row][vector], line.add(vector * I::LANES));
                        $body;
                    }
                    line = line.wrapping_offset(block.row_stride);
                }
                let _ = line;
            }};
        }
        let Rows { table, count, span } = self.rows;
        // With no register to spare, the compiler would spill sums to overlap two steps.
        let unroll = const { if (ROWS + 1) * VECTORS + 1 < I::REGISTERS && !NARROW { 2 } else { 1 } };
        // SAFETY: by the caller's contract.
        unsafe {
            match self.start {
                _ if NARROW => {}
                Start::Zero => {}
                Start::Bias(bias) => {
                    for_each_sum!(|sum, place| in Block::rows(bias.cast_mut(), 0) => *sum = isa.load(place, I::LANES));
                }
                Start::Resume => {
                    for_each_sum!(|sum, place| in self.result => *sum = isa.load(place, I::LANES))
                }
            }

            let (mut panel, Ahead { mut next, step }) = (self.panel, *ahead);
            let mut run = first;
            while run < table.len() {
                let starts: [*const f32; ROWS] = table.as_ptr().add(run).cast::<[_; ROWS]>().read();
                let mut index = span.start;
                while index + unroll <= span.end {
                    prefetch(next);
                    next = next.wrapping_byte_add(step * unroll);
                    for ahead in 0..unroll {
                        accumulate::<I, ROWS, VECTORS, NARROW>(
                            isa,
                            &mut sums,
                            starts,
                            index + ahead,
                            &mut panel,
                        );
                    }
                    index += unroll;
                }
                while unroll > 1 && index < span.end {
                    accumulate::<I, ROWS, VECTORS, NARROW>(isa, &mut sums, starts, index, &mut panel);
                    index += 1;
                }
                if NARROW {
                    self.scale(isa, &mut sums, first, starts, panel);
                    break;
                }
                run += count;
            }
            ahead.next = next;

            if let Some(residual) = self.epilogue.residual {
                for_each_sum!(|sum, place| in residual => *sum += isa.load(place, I::LANES));
            }
            if let Some([low, high]) = self.epilogue.clamp {
                for_each_sum!(|sum, _| in self.result => *sum = math::clamp(isa, *sum, low, high));
            }
            for_each_sum!(|sum, place| in self.result => isa.store(place, I::LANES, *sum));
        }
    }

    /// Turns integer sums into floats by the scales of their rows and columns, and adds what they start from.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "counted loops are sure to unroll into registers")]
    unsafe fn scale<I: Isa, const ROWS: usize, const VECTORS: usize>(
        &self,
        isa: I,
        sums: &mut [[I::Vector; VECTORS]; ROWS],
        first: usize,
        rows: [*const f32; ROWS],
        column_scales: *const f32,
    ) {
        static ZEROS: [f32; 64] = [0.0; 64];
        let start = match self.start {
            Start::Zero => Block::rows(ZEROS.as_ptr().cast_mut(), 0),
            Start::Bias(bias) => Block::rows(bias.cast_mut(), 0),
            Start::Resume => self.result.at(first, 0),
        };
        // SAFETY: by the contract of `Strip::multiply_narrow`; no panel is wider than the zeros.
        unsafe {
            for row in 0..ROWS {
                let row_scale = isa.splat(*rows[row].add(self.rows.span.end));
                for vector in 0..VECTORS {
                    let (sum, column) = (&mut sums[row][vector], vector * I::LANES);
                    let scaled = sum.sums_to_floats() * isa.load(column_scales.add(column), I::LANES);
                    *sum = scaled.mul_add(row_scale, isa.load(start.row(row).add(column), I::LANES));
                }
            }
        }
    }
}

/// A cursor for prefetches, and the bytes that it moves for each row of the panel.
#[derive(Clone, Copy)]
struct Ahead {
    next: *const f32,
    step: usize,
}

/// The registers that a tile can fill. A dot product of pairs passes through one on its way to a sum.
const fn registers<I: Isa>(narrow: bool) -> usize {
    I::REGISTERS - narrow as usize
}

/// The rows whose sums fit in the registers, beside one row of the panel and one left-hand element.
const fn tile_rows(registers: usize, vectors: usize) -> usize {
    let rows = (registers - vectors - 1) / vectors;
    if rows < MAX_TILE_ROWS { rows } else { MAX_TILE_ROWS }
}

/// Adds the outer product of the rows' elements at `index` and the panel's next row.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "counted loops are sure to unroll into registers")]
unsafe fn accumulate<I: Isa, const ROWS: usize, const VECTORS: usize, const NARROW: bool>(
    isa: I,
    sums: &mut [[I::Vector; VECTORS]; ROWS],
    starts: [*const f32; ROWS],
    index: usize,
    panel: &mut *const f32,
) {
    let mut right = [isa.splat(0.0); VECTORS];
    // SAFETY: by the contract of `Strip::multiply`.
    unsafe {
        for vector in 0..VECTORS {
            right[vector] = isa.load(panel.add(vector * I::LANES), I::LANES);
        }
        *panel = panel.add(VECTORS * I::LANES);
        for row in 0..ROWS {
            let left = isa.splat(*starts[row].add(index));
            for vector in 0..VECTORS {
                let sum = &mut sums[row][vector];
                *sum = if NARROW {
                    sum.add_dots(left, right[vector])
                } else {
                    left.mul_add(right[vector], *sum)
                };
            }
        }
    }
}
