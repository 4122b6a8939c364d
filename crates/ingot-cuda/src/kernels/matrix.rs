//! An operand as a batch of matrices, for the tiles of `tile.cuh`. The windows of a convolution are one too.

use ingot_graph::WindowAxis;
use ingot_program::Operand;
use ingot_tensor::{DType, Layout};

use super::source::{Source, has_packs, merged, stored};

pub(super) const TILE_TEMPLATE: &str = include_str!("tile.cuh");

/// The elements of `dtype` that are copied to a tile at once.
pub(crate) fn chunk(dtype: DType) -> usize {
    16 / dtype.size()
}

/// An element lies at the sum of what its batch, its row and its depth give.
#[derive(Clone, Debug)]
pub(crate) struct Matrices {
    pub(crate) operand: Operand,
    batch: Layout,
    rows: Layout,
    depth: Layout,
    borders: Vec<Border>,
}

/// A padded axis of an image. An element is 0 unless its row and its depth give a position on the axis.
#[derive(Clone, Debug)]
struct Border {
    rows: Layout,
    depth: Layout,
    before: usize,
    size: usize,
    stride: isize,
}

fn layout_of(axes: impl IntoIterator<Item = (usize, isize)>) -> Layout {
    let (shape, strides): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
    Layout { offset: 0, shape: shape[..].into(), strides: strides.into() }
}

impl Matrices {
    /// The first axes of `operand` are the batch, the last is the depth, and those between are the rows.
    pub(crate) fn new(operand: Operand, batch_axes: usize) -> Self {
        let axes: Vec<_> = operand.layout.axes().collect();
        let (outer, depth) = axes.split_at(axes.len() - 1);
        let (batch, rows) = outer.split_at(batch_axes);
        let [batch, rows, depth] = [batch, rows, depth].map(|axes| layout_of(axes.iter().copied()));
        Self { operand, batch, rows, depth, borders: Vec::new() }
    }

    /// The matrices in the last two axes of `operand`, with the others stretched to `batch`.
    pub(crate) fn stretched(operand: Operand, batch: &[usize]) -> Self {
        let shape = [batch, &operand.layout.shape[batch.len()..]].concat();
        Self::new(operand.with(operand.layout.broadcast(&shape)), batch.len())
    }

    /// A matrix for each group of `image`'s channels, with a row for each window.
    pub(crate) fn windows(image: Operand, window: &[WindowAxis], groups: usize) -> Self {
        let axes: Vec<_> = image.layout.axes().collect();
        let (images, spatial, (channels, channel_stride)) =
            (axes[0], &axes[1..=window.len()], axes[window.len() + 1]);
        let channels = channels / groups;
        // The rows and the depth, where a step along each spatial axis counts so much.
        let layouts = |image_stride, channel_stride, unit: &dyn Fn(usize) -> isize| {
            let windows = window.iter().zip(spatial).enumerate().map(|(axis, (window, &(size, _)))| {
                (window.count(size).unwrap_or(0), window.stride as isize * unit(axis))
            });
            let taps = window
                .iter()
                .enumerate()
                .map(|(axis, window)| (window.kernel, window.dilation as isize * unit(axis)));
            (
                layout_of([(images.0, image_stride)].into_iter().chain(windows)),
                layout_of(taps.chain([(channels, channel_stride)])),
            )
        };
        let padded = (0..window.len()).filter(|&axis| window[axis].pad != [0, 0]);
        let borders = padded.map(|axis| {
            let (rows, depth) = layouts(0, 0, &|other| isize::from(other == axis));
            Border {
                rows,
                depth,
                before: window[axis].pad[0],
                size: spatial[axis].0,
                stride: spatial[axis].1,
            }
        });
        let (rows, depth) = layouts(images.1, channel_stride, &|axis| spatial[axis].1);
        let batch = layout_of([(groups, channels as isize * channel_stride)]);
        Self { batch, rows, depth, borders: borders.collect(), operand: image }
    }

    pub(crate) fn batch(&self) -> usize {
        self.batch.shape.elements()
    }

    pub(crate) fn rows(&self) -> usize {
        self.rows.shape.elements()
    }

    pub(crate) fn depth(&self) -> usize {
        self.depth.shape.elements()
    }

    /// Whether tiles of `element` can be copied a chunk at a time, and need not be gathered.
    pub(crate) fn has_whole_chunks(&self, element: DType) -> bool {
        let chunk = chunk(element);
        let aligned = |(size, stride): (usize, isize)| size == 1 || stride % chunk as isize == 0;
        // A chunk must lie on one side of every border.
        let within_taps =
            self.borders.is_empty() || self.depth.shape.last().is_some_and(|run| run % chunk == 0);
        self.operand.dtype == element
            && self.operand.layout.offset.is_multiple_of(chunk)
            && has_packs(&self.depth, chunk)
            && self.batch.axes().chain(self.rows.axes()).all(aligned)
            && self.borders.iter().all(|border| aligned((0, border.stride)))
            && within_taps
    }
}

impl Source<'_> {
    /// Defines the struct `name`, from which a `Loader` fills tiles of `element`.
    pub(super) fn matrices(&mut self, name: &str, read: usize, matrices: &Matrices, element: DType) {
        let Matrices { operand, batch, rows, depth, borders } = matrices;
        let whole_chunks = matrices.has_whole_chunks(element);
        let nearest =
            |layout| merged(layout).strides.last().map_or(usize::MAX, |stride| stride.unsigned_abs());
        let rows_are_near = !whole_chunks && nearest(rows) < nearest(depth);

        let mut row_offset = format!("{} + {}", self.distance(batch, "batch"), self.distance(rows, "row"));
        let (mut of_row, mut of_depth, mut inside) = (Vec::new(), Vec::new(), String::from("true"));
        for (index, border) in borders.iter().enumerate() {
            let before = border.before as isize;
            row_offset += &format!(" - {}", self.number(before * border.stride));
            of_row.push(format!("{} - {}", self.distance(&border.rows, "row"), self.number(before)));
            of_depth.push(self.distance(&border.depth, "depth"));
            inside +=
                &format!(" & (row.at[{index}] + depth.at[{index}] < {})", self.number(border.size as isize));
        }
        let depth_offset = self.distance(depth, "depth");
        let [rows, depths] = [matrices.rows(), matrices.depth()].map(|count| self.number(count as isize));

        self.line(format_args!(
            "struct {name} {{\nusing Stored = {};\n\
             static constexpr bool WHOLE_CHUNKS = {whole_chunks}, ROWS_ARE_NEAR = {rows_are_near};\n\
             struct Place {{ u32 offset, at[{}]; }};",
            stored(operand.dtype),
            borders.len().max(1)
        ));
        let place = |offset, at: Vec<String>| format!("{{{offset}, {{{}}}}}", at.join(", "));
        for (head, parameters, result) in [
            ("const Stored* start", "", format!("a.read{read}")),
            ("int rows", "", rows),
            ("int depths", "", depths),
            ("Place row", "int batch, int row", place(row_offset, of_row)),
            ("Place depth", "int depth", place(depth_offset, of_depth)),
            ("bool is_inside", "Place row, Place depth", inside),
        ] {
            self.function(&format!("static INLINE {head}"), parameters, &format!("return {result};"));
        }
        self.line("};");
    }
}
