//! Pixels made from lists of other pixels: pooling, resizing, and the overlap of a transposed convolution.

use fearless_simd::prelude::*;
use ingot_graph::Result;

use super::chain::{self, Chain, Patch};
use super::math;
use super::reduce::WAYS;
use crate::call::{Block, Call, Kernel};
use crate::isa::{Isa, dispatch};

/// One source along one axis: its distance from the operand's start in elements, and its weight.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tap {
    pub(crate) offset: isize,
    pub(crate) weight: f32,
}

/// The taps for each index of one axis of the result.
#[derive(Debug)]
pub(crate) struct TapTable {
    taps: Vec<Tap>,
    /// Where each index's taps start, and where the last ones end.
    bounds: Vec<usize>,
}

impl TapTable {
    pub(crate) fn new<T: IntoIterator<Item = Tap>>(size: usize, taps_of: impl Fn(usize) -> T) -> Self {
        let (mut taps, mut bounds) = (Vec::new(), vec![0]);
        for index in 0..size {
            taps.extend(taps_of(index));
            bounds.push(taps.len());
        }
        Self { taps, bounds }
    }

    /// An axis that stays as it is.
    pub(crate) fn identity(size: usize, stride: isize) -> Self {
        Self::new(size, |index| [Tap { offset: index as isize * stride, weight: 1.0 }])
    }

    pub(crate) fn size(&self) -> usize {
        self.bounds.len() - 1
    }

    #[inline(always)]
    fn get(&self, index: usize) -> &[Tap] {
        &self.taps[self.bounds[index]..self.bounds[index + 1]]
    }

    fn most_taps(&self) -> usize {
        (0..self.size()).map(|index| self.get(index).len()).max().unwrap_or(0)
    }
}

/// Makes each pixel from every combination of its axes' taps, into a matrix of pixels and channels. The first
/// operand's channels are adjacent, and every sum of offsets must lead to one of its pixels.
pub(crate) struct Resample {
    name: &'static str,
    /// The axes that pick a line, and the axis along it.
    outer: Vec<TapTable>,
    inner: TapTable,
    /// Whether a pixel is the largest of its sources, and not their weighted sum.
    largest: bool,
    /// The most combinations of outer taps that a line has.
    line_taps: usize,
    tail: Chain,
}

impl Resample {
    pub(crate) fn new(name: &'static str, mut axes: Vec<TapTable>, largest: bool, tail: Chain) -> Self {
        let inner = axes.pop().unwrap_or_else(|| TapTable::identity(1, 0));
        let line_taps = axes.iter().map(|axis| axis.most_taps().max(1)).product();
        Self { name, outer: axes, inner, largest, line_taps, tail }
    }

    /// Lists the combinations of outer taps for one line of the result.
    fn combine<'a>(&self, mut line: usize, room: &'a mut [Tap]) -> &'a [Tap] {
        let mut len = 1;
        room[0] = Tap { offset: 0, weight: 1.0 };
        for axis in self.outer.iter().rev() {
            let taps = axis.get(line % axis.size());
            line /= axis.size();
            for (copy, tap) in taps.iter().enumerate().rev() {
                for index in 0..len {
                    let Tap { offset, weight } = room[index];
                    room[copy * len + index] =
                        Tap { offset: offset + tap.offset, weight: weight * tap.weight };
                }
            }
            len *= taps.len();
        }
        &room[..len]
    }
}

impl Kernel for Resample {
    fn name(&self) -> &'static str {
        self.name
    }

    fn scratch_bytes(&self) -> usize {
        self.line_taps * size_of::<Tap>()
    }

    fn table_bytes(&self) -> usize {
        self.outer
            .iter()
            .chain([&self.inner])
            .map(|axis| size_of_val(&*axis.taps) + size_of_val(&*axis.bounds))
            .sum()
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        /// The results that the tail takes at once.
        const STRETCH_ELEMENTS: usize = 4096;
        let ([_, pixels, channels], width) = (call.write::<f32>().matrices(), self.inner.size());
        let stretch = STRETCH_ELEMENTS.div_ceil(channels).min(width);
        let stretches = width.div_ceil(stretch);
        let cost = stretch * channels.max(16) * self.line_taps * self.inner.taps.len().div_ceil(width);
        call.parallel_ranges(pixels / width * stretches, cost, |items, scratch| {
            // SAFETY: the scratch is this thread's, has room for this many taps, and any bits are a valid tap.
            let room = unsafe { std::slice::from_raw_parts_mut(scratch.cast(), self.line_taps) };
            for (row, x) in items.map(|item| (item / stretches, item % stretches * stretch)) {
                let line = Line {
                    image: call.read(0).start(),
                    outer: self.combine(row, room),
                    inner: &self.inner,
                    channels,
                    result: call.write().matrix(0).at(row * width, 0),
                };
                let end = width.min(x + stretch);
                // SAFETY: the taps lie in the operand, and the stretches of the result are disjoint.
                unsafe {
                    if self.largest {
                        dispatch!(call.level(), isa => line.fill::<_, true>(isa, x..end));
                    } else {
                        dispatch!(call.level(), isa => line.fill::<_, false>(isa, x..end));
                    }
                    chain::finish(
                        call,
                        &self.tail,
                        Patch::rows(row * width + x..row * width + end, channels),
                    );
                }
            }
        });
        Ok(())
    }
}

struct Line<'a> {
    image: *const f32,
    outer: &'a [Tap],
    inner: &'a TapTable,
    channels: usize,
    result: Block,
}

impl Line<'_> {
    #[inline(always)]
    unsafe fn fill<I: Isa, const LARGEST: bool>(&self, isa: I, pixels: std::ops::Range<usize>) {
        let wide = self.channels - self.channels % (WAYS * I::LANES);
        // SAFETY: the caller's pixels lie in the line, and these channels in each pixel.
        unsafe {
            if self.channels == 1 {
                for x in pixels {
                    self.vectors::<I, LARGEST, 1>(isa, x, 0, 1);
                }
                return;
            }
            for x in pixels {
                for channel in (0..wide).step_by(WAYS * I::LANES) {
                    self.vectors::<I, LARGEST, WAYS>(isa, x, channel, I::LANES);
                }
                isa.for_each_vector(
                    self.channels - wide,
                    #[inline(always)]
                    |channel, lanes| self.vectors::<I, LARGEST, 1>(isa, x, wide + channel, lanes),
                );
            }
        }
    }

    #[inline(always)]
    unsafe fn vectors<I: Isa, const LARGEST: bool, const VECTORS: usize>(
        &self,
        isa: I,
        x: usize,
        channel: usize,
        lanes: usize,
    ) {
        let mut totals = [isa.splat(if LARGEST { f32::NEG_INFINITY } else { 0.0 }); VECTORS];
        // SAFETY: the caller's pixel and channels lie in the line, and taps lead to pixels of the image.
        unsafe {
            for inner in self.inner.get(x) {
                for outer in self.outer {
                    let source = self.image.offset(outer.offset + inner.offset).add(channel);
                    let weight = isa.splat(outer.weight * inner.weight);
                    for (vector, total) in totals.iter_mut().enumerate() {
                        let value = isa.load(source.add(vector * I::LANES), lanes);
                        *total = if LARGEST {
                            math::max::<I>(*total, value)
                        } else {
                            value.mul_add(weight, *total)
                        };
                    }
                }
            }
            for (vector, total) in totals.into_iter().enumerate() {
                isa.store(self.result.row(x).add(channel + vector * I::LANES), lanes, total);
            }
        }
    }
}
