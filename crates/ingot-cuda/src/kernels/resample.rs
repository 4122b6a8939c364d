//! Resizing, the sums of a transposed convolution, and rare pooling: each pixel from a table of taps for each axis.

use ingot_graph::Result;
use ingot_tensor::{Layout, Tensor};

use super::source::{Frame, Source, pack_width};
use super::{Grid, Launch, Work};

/// A source's share of the index of its row, and its weight.
pub(crate) type Tap = (usize, f64);

/// For each axis of the result but its channels, the taps of each position.
#[derive(Default)]
pub(crate) struct Taps {
    /// Each axis's size, taps for a position, and start in the table.
    axes: Vec<[usize; 3]>,
    table: Vec<[i32; 2]>,
}

impl Taps {
    /// The most entries that a table may be built with.
    const MAX_ENTRIES: usize = 1 << 24;

    /// Adds an axis whose positions have at most `most` taps, unless its table would be too large.
    pub(crate) fn push<T>(&mut self, size: usize, most: usize, taps: impl Fn(usize) -> T) -> Option<()>
    where
        T: IntoIterator<Item = Tap>,
    {
        (size.checked_mul(most)? <= Self::MAX_ENTRIES).then_some(())?;
        let count = (0..size).map(|index| taps(index).into_iter().count()).max()?;
        self.axes.push([size, count, self.table.len()]);
        for index in 0..size {
            let end = self.table.len() + count;
            let entry = |(row, weight): Tap| [row as i32, (weight as f32).to_bits().cast_signed()];
            self.table.extend(taps(index).into_iter().map(entry));
            self.table.resize(end, [-1, 0]);
        }
        Some(())
    }

    pub(crate) fn table(&self) -> Result<Tensor> {
        Ok(Tensor::new([self.table.len(), 2], self.table.as_flattened())?)
    }

    /// Read 0 has a row for each source, and read 1 is the table.
    pub(crate) fn launch(&self, work: &Work, name: &'static str, largest: bool) -> Launch {
        let sizes: Vec<_> = self.axes.iter().map(|axis| axis[0]).collect();
        let pixels: usize = sizes.iter().product();
        let channels = work.write.layout.shape.elements() / pixels;
        let frame = Frame { columns: channels, width: pack_width(channels, work.reads[0].dtype) };
        let mut source = Source::new(work);
        source.reader("input", 0, "float", frame);
        source.tail("float", frame);
        let (mut counts, mut firsts) = (String::new(), String::new());
        for (axis, &[_, count, start]) in self.axes.iter().enumerate() {
            let strides =
                (0..sizes.len()).map(|other| if other == axis { count as isize } else { 0 }).collect();
            let along = source.distance(&Layout { strides, ..Layout::dense(&sizes) }, "pixel");
            firsts += &format!("axis == {axis} ? {} + {along} : ", source.number(start as isize));
            counts += &format!("axis == {axis} ? {} : ", source.number(count as isize));
        }
        source.function("int tap_count", "int axis", &format!("return {counts}0;"));
        source.function("int first_tap", "int axis, int pixel", &format!("return {firsts}0;"));
        source.function("const int* table", "", "return a.read1;");
        source.constants([("AXES", sizes.len()), ("LARGEST", largest.into())]);
        let packs = channels / frame.width;
        source.divisors([("packs", packs)]);
        source.integers([("tasks", pixels * packs)]);
        source.finish(name, &[include_str!("resample.cuh")], Grid::of_tasks(pixels * packs))
    }
}
