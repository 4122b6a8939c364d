//! Reductions, and the indices of extremes.

use ingot_graph::ReduceOp;

use super::source::{Frame, Source, computed, pack_width};
use super::{Grid, Launch, Work};
use crate::Chip;

pub(crate) struct Reduction {
    pub(crate) op: ReduceOp,
    /// Whether the result is where the extreme is, and not its value.
    pub(crate) finds_index: bool,
    /// Whether read 0 has a row of terms for each result. If not, it has a column.
    pub(crate) terms_are_near: bool,
}

impl Reduction {
    pub(crate) fn launch(&self, work: &Work, chip: &Chip) -> Launch {
        const THREADS: usize = 256;
        let (results, term) = (work.write.layout.shape.elements(), computed(work.reads[0].dtype));
        let terms = work.reads[0].layout.shape.elements() / results;
        let width = if self.terms_are_near { 1 } else { pack_width(results, work.reads[0].dtype) };
        // Few results share their terms among more threads, so that the chip is full and sums are short.
        let wanted = (chip.multiprocessors * 4 * THREADS / (results / width)).max(terms / 1024);
        let (fewest, most) = if self.terms_are_near { (32, THREADS) } else { (1, THREADS / 2) };
        let slices = wanted.clamp(fewest, most).min(terms.div_ceil(4)).next_power_of_two();

        let mut source = Source::new(work);
        let (combine, identity) = match self.op {
            ReduceOp::Sum | ReduceOp::Mean => ("Add", "0"),
            ReduceOp::Product => ("Mul", "1"),
            ReduceOp::Max => ("Max", "lowest<Term>()"),
            ReduceOp::Min => ("Min", "highest<Term>()"),
        };
        source.line(format_args!(
            "using Term = {term};\n\
             INLINE Term identity() {{ return {identity}; }}\n\
             INLINE Term combine(Term x, Term y) {{ return op::{combine}(x, y); }}"
        ));
        source.reader(
            "input",
            0,
            "Term",
            Frame { columns: if self.terms_are_near { terms } else { results }, width },
        );
        source.tail(if self.finds_index { "i64" } else { term }, Frame { columns: results, width });
        source.constants([
            ("SLICES", slices),
            ("TERMS_ARE_NEAR", self.terms_are_near.into()),
            ("FINDS_INDEX", self.finds_index.into()),
            ("MEAN", (self.op == ReduceOp::Mean).into()),
        ]);
        source.integers([("results", results), ("terms", terms)]);
        // A term and its index take at most 16 bytes.
        let grid = Grid::new((results / width).div_ceil(THREADS / slices), THREADS, THREADS * width * 16);
        source.finish("reduce", &[include_str!("reduce.cuh")], grid)
    }
}
