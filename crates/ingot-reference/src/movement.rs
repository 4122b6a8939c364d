//! Operators that copy elements without looking at them.

use ingot_graph::{PadMode, SliceAxis};
use ingot_tensor::{Layout, TensorView, TensorViewMut, coalesce};

use crate::walk::{positions, rows};

/// Evaluates an expression with the constant `$SIZE` holding the bytes in one element of a type.
macro_rules! with_size {
    ($dtype:expr, $SIZE:ident => $body:expr) => {
        with_size!(@arms $dtype, $SIZE, $body, 1, 2, 4, 8)
    };
    (@arms $dtype:expr, $SIZE:ident, $body:expr, $($size:literal),*) => {
        match $dtype.size() {
            $($size => {
                const $SIZE: usize = $size;
                $body
            })*
            size => unreachable!("no element has {size} bytes"),
        }
    };
}
pub(crate) use with_size;

/// Fills `result` with the elements of `x` that a layout picks.
pub fn view(x: TensorView<'_>, layout: impl FnOnce(Layout) -> Layout, mut result: TensorViewMut<'_>) {
    copy(x, layout(Layout::dense(x.shape())), Layout::dense(result.shape()), &mut result);
}

pub fn slice(parts: &[SliceAxis], x: TensorView<'_>, result: TensorViewMut<'_>) {
    let cut =
        |layout: Layout, (axis, part): (_, &SliceAxis)| layout.slice(axis, part.start, part.len, part.step);
    view(x, |layout| parts.iter().enumerate().fold(layout, cut), result);
}

pub fn concat(axis: usize, parts: &[TensorView<'_>], mut result: TensorViewMut<'_>) {
    let mut start = 0;
    for &part in parts {
        let len = part.shape()[axis];
        let to = Layout::dense(result.shape()).slice(axis, start, len, 1);
        copy(part, Layout::dense(part.shape()), to, &mut result);
        start += len;
    }
}

pub fn pad_constant(
    pads: &[[usize; 2]],
    x: TensorView<'_>,
    fill: TensorView<'_>,
    mut result: TensorViewMut<'_>,
) {
    let whole = Layout::dense(result.shape());
    let repeated = Layout { strides: pads.iter().map(|_| 0).collect(), ..whole.clone() };
    copy(fill, repeated, whole.clone(), &mut result);
    let inside = (0..pads.len()).fold(whole, |to, axis| to.slice(axis, pads[axis][0], x.shape()[axis], 1));
    copy(x, Layout::dense(x.shape()), inside, &mut result);
}

/// Pads with elements of `x` itself.
pub fn extend(mode: PadMode, pads: &[[usize; 2]], x: TensorView<'_>, mut result: TensorViewMut<'_>) {
    extend_block(mode, pads, x, Layout::dense(x.shape()), Layout::dense(result.shape()), &mut result);
}

/// Cuts `to`, along its first padded axis, into blocks that are slices of `from`.
fn extend_block(
    mode: PadMode,
    pads: &[[usize; 2]],
    x: TensorView<'_>,
    from: Layout,
    to: Layout,
    result: &mut TensorViewMut<'_>,
) {
    let Some(axis) = (0..pads.len()).find(|&axis| from.shape[axis] != to.shape[axis]) else {
        return copy(x, from, to, result);
    };
    let mut done = 0;
    while done < to.shape[axis] {
        let run = extension(mode, done as isize - pads[axis][0] as isize, from.shape[axis]);
        let len = run.len.min(to.shape[axis] - done);
        let (from, to) =
            (from.clone().slice(axis, run.start, len, run.step), to.clone().slice(axis, done, len, 1));
        extend_block(mode, pads, x, from, to, result);
        done += len;
    }
}

/// The evenly spaced indices that an axis of `size`, extended without end, shows from `position` on.
fn extension(mode: PadMode, position: isize, size: usize) -> SliceAxis {
    let repeat = |start, len| SliceAxis { start, len, step: 0 };
    let phase = |period: usize| position.rem_euclid(period as isize) as usize;
    match mode {
        _ if size == 1 => repeat(0, usize::MAX),
        PadMode::Edge if position < 0 => repeat(0, position.unsigned_abs()),
        PadMode::Edge if position >= size as isize => repeat(size - 1, usize::MAX),
        PadMode::Reflect => match phase(2 * size - 2) {
            start if start < size => (start..size).into(),
            past => SliceAxis { start: 2 * size - 2 - past, len: 2 * size - 2 - past, step: -1 },
        },
        _ => (phase(size)..size).into(),
    }
}

fn copy(x: TensorView<'_>, from: Layout, to: Layout, result: &mut TensorViewMut<'_>) {
    let mut layouts = [from, to];
    coalesce(&mut layouts);
    let (bytes, result) = (x.bytes(), result.bytes_mut());
    match (&layouts[0].strides[..], &layouts[1].strides[..]) {
        (&[.., 1, far], [.., 1]) if far > TILE as isize => {
            with_size!(x.dtype(), SIZE => copy_tiles::<SIZE>(bytes, layouts, result));
        }
        _ => with_size!(x.dtype(), SIZE => copy_rows::<SIZE>(bytes, layouts, result)),
    }
}

/// The side of the squares that a matrix is transposed in, so that cache lines are read and written whole.
const TILE: usize = 16;

/// Copies matrices whose columns are dense in `x`, and whose rows are dense in `result`.
fn copy_tiles<const SIZE: usize>(x: &[u8], [from, to]: [Layout; 2], result: &mut [u8]) {
    let (x, result) = (x.as_chunks::<SIZE>().0, result.as_chunks_mut().0);
    let last = from.shape.len() - 1;
    let (height, width) = (from.shape[last - 1], from.shape[last]);
    let (column_step, row_step) = (from.strides[last] as usize, to.strides[last - 1] as usize);
    let corners =
        [from, to].map(|layout| layout.slice(last - 1, 0, height.min(1), 1).slice(last, 0, width.min(1), 1));
    let mut tile = [[[0; SIZE]; TILE]; TILE];
    positions(corners, |[from, to]| {
        for top in (0..height).step_by(TILE) {
            for left in (0..width).step_by(TILE) {
                let (rows, columns) = (TILE.min(height - top), TILE.min(width - left));
                for column in 0..columns {
                    let source = &x[from + (left + column) * column_step + top..][..rows];
                    tile.iter_mut().zip(source).for_each(|(row, &element)| row[column] = element);
                }
                for (row, elements) in tile[..rows].iter().enumerate() {
                    result[to + (top + row) * row_step + left..][..columns]
                        .copy_from_slice(&elements[..columns]);
                }
            }
        }
    });
}

fn copy_rows<const SIZE: usize>(x: &[u8], layouts: [Layout; 2], result: &mut [u8]) {
    let (x, result) = (x.as_chunks::<SIZE>().0, result.as_chunks_mut().0);
    rows(layouts, |[from, to], len| match (from.step, to.step) {
        (1, 1) => result[to.start..][..len].copy_from_slice(&x[from.start..][..len]),
        (0, 1) => result[to.start..][..len].fill(x[from.start]),
        _ => (0..len).for_each(|index| result[to.at(index)] = x[from.at(index)]),
    });
}
