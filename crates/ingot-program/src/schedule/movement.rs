//! Views, copies, and joins without copies.

use std::iter::repeat_n;

use ingot_graph::{Graph, Op, PadMode, Value, inverse};
use ingot_tensor::{DType, Layout, Shape, TensorType};
use rustc_hash::FxHashMap;

use super::{Schedule, Target};
use crate::Operand;

/// The places inside concatenations where their parts can be computed, so that joining them copies nothing.
pub(super) struct Joins {
    /// For each part, the outermost concatenation that holds it, and where.
    places: FxHashMap<Value, (Value, Layout)>,
    buffers: FxHashMap<Value, Operand>,
}

impl Joins {
    pub(super) fn new(graph: &Graph, uses: &[u32]) -> Self {
        let mut places: FxHashMap<_, (Value, Layout)> = FxHashMap::default();
        for (value, node) in graph.nodes().rev().filter(|(value, _)| uses[value.index()] > 0) {
            let Op::Concat(axis) = node.op else { continue };
            // A dense block joins all of its features again and again, so each join is a run of the last one's parts.
            let within_later = || {
                let (root, first) = places.get(node.operands.first()?)?;
                let whole = Layout { shape: node.ty.shape.clone(), ..first.clone() };
                let in_place = |(part, place)| places.get(&part) == Some(&(*root, place));
                parts(graph, &node.operands, whole.clone(), axis).all(in_place).then_some((*root, whole))
            };
            let (root, whole) = places
                .get(&value)
                .cloned()
                .or_else(within_later)
                .unwrap_or_else(|| (value, Layout::dense(&node.ty.shape)));
            places.insert(value, (root, whole.clone()));
            for (part, place) in parts(graph, &node.operands, whole, axis) {
                places.entry(part).or_insert((root, place));
            }
        }
        Self { places, buffers: FxHashMap::default() }
    }
}

/// Each operand of a concatenation with its place in the whole.
fn parts(
    graph: &Graph,
    operands: &[Value],
    whole: Layout,
    axis: usize,
) -> impl Iterator<Item = (Value, Layout)> {
    operands.iter().scan(0, move |start, &part| {
        let len = graph.shape(part)[axis];
        *start += len;
        Some((part, whole.clone().slice(axis, *start - len, len, 1)))
    })
}

/// `layout` under another shape, if its last axis then has adjacent elements.
pub fn rows_of(layout: &Layout, shape: &[usize]) -> Option<Layout> {
    let mut rows = layout.reshape(shape)?;
    let (stride, size) = (rows.strides.last_mut()?, shape[shape.len() - 1]);
    if size == 1 {
        *stride = 1;
    }
    (*stride == 1).then_some(rows)
}

/// A shape as a matrix whose columns are its last axis.
pub fn matrix_shape(shape: &[usize]) -> [usize; 2] {
    shape.split_last().map_or([1, 1], |(&columns, outer)| [outer.iter().product(), columns])
}

impl<K: Target> Schedule<'_, K> {
    fn buffer_for(&mut self, value: Value) -> Operand {
        self.scratch(&TensorType::new(self.stored_dtype(value), self.graph.shape(value).clone()))
    }

    /// Where to compute a value: in its concatenation if `fits` accepts that place, else in a buffer of its own.
    pub fn place(&mut self, value: Value, fits: impl Fn(&Layout) -> bool) -> Operand {
        let Some((root, layout)) = self.joins.places.get(&value).filter(|(_, layout)| fits(layout)).cloned()
        else {
            return self.buffer_for(value);
        };
        if !self.joins.buffers.contains_key(&root) {
            let buffer = self.buffer_for(root);
            self.joins.buffers.insert(root, buffer);
        }
        self.joins.buffers[&root].with(layout)
    }

    /// Defines `value` where it can be written under `shape`, with adjacent elements along the last axis.
    pub fn define_rows(&mut self, value: Value, shape: &[usize]) -> Operand {
        let place = self.place(value, |layout| rows_of(layout, shape).is_some());
        self.define(value, place.clone());
        place.with(rows_of(&place.layout, shape).expect("a dense layout takes any shape"))
    }

    /// Defines `value` in a buffer of its own, with adjacent elements along the last axis. If it is transposed
    /// next, as attention's heads usually are, its other axes are stored in that order.
    pub fn define_for_transpose(&mut self, value: Value) -> Operand {
        let (graph, shape) = (self.graph, self.graph.shape(value));
        let last = shape.len() - 1;
        let order = match self.sole_user(value).map(|user| &graph[user].op) {
            Some(Op::Transpose(order)) if order[last] == last => order.clone(),
            _ => (0..=last).collect(),
        };
        let moved: Shape = order.iter().map(|&axis| shape[axis]).collect();
        let stored = self.scratch(&TensorType::new(self.stored_dtype(value), moved));
        let view = stored.with(stored.layout.permute(&inverse(&order)));
        self.define(value, view.clone());
        view
    }

    /// The elements of `view` in row-major order without gaps, copied if need be.
    pub fn dense(&mut self, view: Operand) -> Operand {
        let dtype = view.dtype;
        if view.layout.is_dense() { view } else { self.dense_copy(view, dtype) }
    }

    /// A dense copy of `view` in a buffer of its own. Another type is for devices whose copies convert.
    pub fn dense_copy(&mut self, view: Operand, dtype: DType) -> Operand {
        if let Some(copy) = self.copies.get(&view).filter(|copy| copy.dtype == dtype) {
            return copy.clone();
        }
        let copy = self.scratch(&TensorType::new(dtype, view.layout.shape.clone()));
        self.copy(view.clone(), copy.clone());
        self.copies.insert(view, copy.clone());
        copy
    }

    /// `view` under the layout that `derive` makes of it, or of a dense copy if it makes none.
    pub fn adapt(&mut self, view: Operand, derive: impl Fn(&Layout) -> Option<Layout>) -> Operand {
        if let Some(layout) = derive(&view.layout) {
            return view.with(layout);
        }
        let copy = self.dense(view);
        copy.with(derive(&copy.layout).expect("a dense layout takes any shape"))
    }

    /// A value under `shape`, with adjacent elements along the last axis.
    pub fn rows(&mut self, value: Value, shape: &[usize]) -> Operand {
        let view = self.view(value);
        self.adapt(view, |layout| rows_of(layout, shape))
    }

    /// Copies elements between views of one shape, unless they are in place already.
    pub fn copy(&mut self, mut from: Operand, mut to: Operand) {
        if from != to && !to.layout.shape.contains(&0) {
            let kernel = K::copy(&mut from, &mut to);
            self.push(kernel, vec![from], to);
        }
    }

    /// Schedules a reshape, transpose, slice or broadcast.
    pub(super) fn rearrange(&mut self, value: Value) {
        let node = &self.graph[value];
        let x = self.view(node.operands[0]);
        let view = self.adapt(x, |layout| match &node.op {
            Op::Transpose(order) => Some(layout.permute(order)),
            Op::Broadcast(shape) => Some(layout.broadcast(shape)),
            Op::Slice(parts) => {
                Some((parts.iter().enumerate()).fold(layout.clone(), |layout, (axis, part)| {
                    layout.slice(axis, part.start, part.len, part.step)
                }))
            }
            _ => layout.reshape(&node.ty.shape),
        });
        self.define(value, view);
    }

    pub(super) fn concat(&mut self, value: Value, axis: usize) {
        let whole = self.place(value, |_| true);
        for (part, place) in parts(self.graph, &self.graph[value].operands, whole.layout.clone(), axis) {
            let part = self.view(part);
            self.copy(part, whole.with(place));
        }
        self.define(value, whole);
    }

    pub(super) fn pad(&mut self, value: Value, mode: PadMode, pads: &[[usize; 2]]) -> bool {
        let operands = &self.graph[value].operands;
        let within_one_period = |(&size, pads): (&usize, &[usize; 2])| pads.iter().all(|&pad| pad < size);
        let repeats = !self.graph.shape(operands[0]).iter().zip(pads).all(within_one_period);
        if repeats && matches!(mode, PadMode::Reflect | PadMode::Wrap) {
            return false;
        }
        let (x, fill) = (self.view(operands[0]), operands.get(1).map(|&fill| self.view(fill)));
        let padded = self.place(value, |_| true);
        self.write_padded(x, &padded, mode, pads, fill);
        self.define(value, padded);
        true
    }

    /// Copies `x` into the middle of `padded`, then grows that axis by axis. `fill` is for constant padding.
    pub fn write_padded(
        &mut self,
        x: Operand,
        padded: &Operand,
        mode: PadMode,
        pads: &[[usize; 2]],
        fill: Option<Operand>,
    ) {
        let size: Shape = x.layout.shape.clone();
        let whole_up_to = |axis: usize| {
            (axis..size.len())
                .fold(padded.layout.clone(), |layout, axis| layout.slice(axis, pads[axis][0], size[axis], 1))
        };
        self.copy(x, padded.with(whole_up_to(0)));
        for (axis, &[before, after]) in pads.iter().enumerate() {
            let (grown, end) = (whole_up_to(axis + 1), before + size[axis]);
            for (start, len, leading) in
                [(0, before, true), (end, after, false)].into_iter().filter(|side| side.1 > 0)
            {
                let border = grown.clone().slice(axis, start, len, 1);
                let source = match &fill {
                    Some(fill) => fill.with(Layout {
                        strides: repeat_n(0, size.len()).collect(),
                        offset: fill.layout.offset,
                        ..border.clone()
                    }),
                    None => {
                        let (first, step) = match mode {
                            PadMode::Reflect => (if leading { 2 * before } else { end - 2 }, -1),
                            PadMode::Wrap => (if leading { end - before } else { before }, 1),
                            _ => (if leading { before } else { end - 1 }, 0),
                        };
                        padded.with(grown.clone().slice(axis, first, len, step))
                    }
                };
                self.copy(source, padded.with(border));
            }
        }
    }
}
