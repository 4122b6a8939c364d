//! How a product is cut up, for the caches and among threads. No choice here changes a result's bits.

use std::ops::Range;

use super::Panels;
use super::strip::MAX_TILE_ROWS;
use crate::call::part;

pub(crate) fn knob(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// A grid of tasks over the result, each of which walks the depth in slabs.
#[derive(Clone, Debug)]
pub(super) struct Blocking {
    products: usize,
    rows: usize,
    panels: usize,
    row_blocks: usize,
    panel_blocks: usize,
    /// Whether a thread's share is some rows of every column, or some columns of every row.
    by_rows: bool,
    /// The runs, and the elements of each, that are multiplied in one go.
    pub(super) slabs: Vec<(Range<usize>, Range<usize>)>,
}

impl Blocking {
    pub(super) fn new(products: usize, rows: usize, runs: usize, panels: Panels, threads: usize) -> Self {
        let (depth, count) = (panels.depth, panels.count());
        let max_depth = knob("KC", 640);
        let run_len = depth / runs;
        let slabs: Vec<_> = if run_len > max_depth {
            let parts = run_len.div_ceil(max_depth);
            (0..runs * parts)
                .map(|slab| (slab / parts..slab / parts + 1, part(run_len, parts, slab % parts)))
                .collect()
        } else {
            let parts = runs.div_ceil(max_depth / run_len);
            (0..parts).map(|slab| (part(runs, parts, slab), 0..run_len)).collect()
        };
        let slab_depth = depth.div_ceil(slabs.len());
        let max_rows = (knob("AB", 40 << 10) / slab_depth).min(knob("MC", 144));
        let max_panels = if slabs.len() > 1 { knob("NC", 512) / panels.width() } else { count };
        let mut row_blocks = rows.div_ceil(max_rows);
        let mut panel_blocks = count.div_ceil(max_panels);

        // Few rows leave a product waiting for its weights, which costs as much as more rows would.
        let work = products * rows.max(MAX_TILE_ROWS) * depth * panels.padded_columns();
        let tasks = (work / knob("TW", 96 << 10)).clamp(1, threads * knob("TT", 4));
        let by_rows = rows >= threads * knob("BR", 48) || count < threads;
        if threads > 1 && tasks > 1 {
            let round = |blocks: usize| {
                if products % threads == 0 { blocks } else { blocks.next_multiple_of(threads.min(tasks)) }
            };
            let wanted = tasks.div_ceil(products);
            if by_rows {
                row_blocks = round(row_blocks).min(rows.div_ceil(MAX_TILE_ROWS));
                panel_blocks = panel_blocks.max(wanted.div_ceil(row_blocks)).min(count);
            } else {
                panel_blocks = round(panel_blocks.max(wanted.div_ceil(row_blocks))).min(count);
            }
        }
        Self { products, rows, panels: count, row_blocks, panel_blocks, by_rows, slabs }
    }

    pub(super) fn tasks(&self) -> usize {
        self.products * self.row_blocks * self.panel_blocks
    }

    /// The most rows that a task has.
    pub(super) fn max_rows(&self) -> usize {
        self.rows.div_ceil(self.row_blocks)
    }

    /// A task's product, rows and panels.
    pub(super) fn task(&self, task: usize) -> (usize, Range<usize>, Range<usize>) {
        let grid = self.row_blocks * self.panel_blocks;
        let (product, cell) = (task / grid, task % grid);
        let (row_block, panel_block) = if self.by_rows {
            (cell / self.panel_blocks, cell % self.panel_blocks)
        } else {
            (cell % self.row_blocks, cell / self.row_blocks)
        };
        (
            product,
            part(self.rows, self.row_blocks, row_block),
            part(self.panels, self.panel_blocks, panel_block),
        )
    }
}
