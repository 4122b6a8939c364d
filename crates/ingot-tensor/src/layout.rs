use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use crate::Shape;

/// The distance between neighbours along each axis, in elements.
pub type Strides = SmallVec<[isize; 6]>;

/// Where each element of an array lies in a flat buffer: `offset + Σ index[axis] × strides[axis]`.
///
/// The methods that derive one layout from another move no data.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    /// The position of the first element.
    pub offset: usize,
    /// The size of each axis.
    pub shape: Shape,
    /// The step along each axis. That of an axis of size 1 means nothing.
    pub strides: Strides,
}

impl Layout {
    /// Row-major, without gaps, from position 0.
    pub fn dense(shape: &[usize]) -> Self {
        let mut strides: Strides = smallvec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis] as isize;
        }
        Self { offset: 0, shape: shape.into(), strides }
    }

    /// Whether the elements follow each other in row-major order without gaps.
    pub fn is_dense(&self) -> bool {
        let mut expected = 1;
        self.shape.contains(&0)
            || self.axes().rev().all(|(size, stride)| {
                let fits = size == 1 || stride == expected;
                expected *= size as isize;
                fits
            })
    }

    /// Each axis's size and stride.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + ExactSizeIterator + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Axis `i` of the result is axis `axes[i]` of `self`. An axis left out stays at index 0.
    pub fn permute(&self, axes: &[usize]) -> Self {
        Self {
            offset: self.offset,
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
        }
    }

    /// Keeps `len` indices of one axis, `step` apart from `start` on.
    pub fn slice(mut self, axis: usize, start: usize, len: usize, step: isize) -> Self {
        if len > 0 {
            self.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        }
        if len > 1 {
            self.strides[axis] *= step;
        }
        self.shape[axis] = len;
        self
    }

    /// Repeats axes of size 1 to fill `shape`, which has the same rank.
    pub fn broadcast(&self, shape: &[usize]) -> Self {
        let strides = self.axes().map(|(size, stride)| if size == 1 { 0 } else { stride }).collect();
        Self { offset: self.offset, shape: shape.into(), strides }
    }

    /// The same elements in the same order under `shape`, if strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let mut reshaped = Self { offset: self.offset, ..Self::dense(shape) };
        if self.is_dense() {
            return Some(reshaped);
        }
        let mut runs = [self.clone()];
        coalesce(&mut runs);
        let mut runs = runs[0].axes().rev();
        let (mut left, mut stride) = (1, 1);
        for axis in (0..shape.len()).rev() {
            if left == 1 && shape[axis] > 1 {
                (left, stride) = runs.next()?;
            }
            if left % shape[axis] != 0 {
                return None;
            }
            reshaped.strides[axis] = stride;
            left /= shape[axis];
            stride *= shape[axis] as isize;
        }
        Some(reshaped)
    }

    /// The positions from the lowest element to the highest; empty if there are none.
    pub fn extent(&self) -> Range<isize> {
        if self.shape.contains(&0) {
            return 0..0;
        }
        let first = self.offset as isize;
        self.axes()
            .map(|(size, stride)| (size as isize - 1) * stride)
            .fold(first..first + 1, |span, reach| span.start + reach.min(0)..span.end + reach.max(0))
    }

    /// The position of the element that comes `index`th in row-major order.
    pub fn offset_of(&self, mut index: usize) -> usize {
        let mut offset = self.offset;
        for (size, stride) in self.axes().rev() {
            if index == 0 {
                break;
            }
            offset = offset.wrapping_add_signed((index % size) as isize * stride);
            index /= size;
        }
        offset
    }

    /// The position of every element, in row-major order.
    pub fn offsets(&self) -> Offsets<'_> {
        Offsets {
            layout: self,
            index: smallvec![0; self.shape.len()],
            next: self.offset,
            left: self.shape.elements(),
        }
    }
}

/// Gives layouts of one shape as few axes as they can share, keeping the order of their elements.
pub fn coalesce(layouts: &mut [Layout]) {
    let Some(shape) = layouts.first().map(|layout| layout.shape.clone()) else { return };
    // The size of each merged axis, and the innermost of the axes that it is made of.
    let mut merged: SmallVec<[(usize, usize); 6]> = SmallVec::new();
    for (axis, &size) in shape.iter().enumerate().filter(|&(_, &size)| size != 1) {
        let continues =
            |outer: usize| layouts.iter().all(|l| l.strides[outer] == l.strides[axis] * size as isize);
        match merged.last_mut() {
            Some(last) if continues(last.1) => *last = (last.0 * size, axis),
            _ => merged.push((size, axis)),
        }
    }
    for layout in layouts {
        layout.shape = merged.iter().map(|&(size, _)| size).collect();
        layout.strides = merged.iter().map(|&(_, axis)| layout.strides[axis]).collect();
    }
}

/// The iterator of [`Layout::offsets`].
#[derive(Clone, Debug)]
pub struct Offsets<'a> {
    layout: &'a Layout,
    index: SmallVec<[usize; 6]>,
    next: usize,
    left: usize,
}

impl Iterator for Offsets<'_> {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        let current = self.next;
        for (index, (size, stride)) in self.index.iter_mut().zip(self.layout.axes()).rev() {
            *index += 1;
            if *index < size {
                self.next = self.next.wrapping_add_signed(stride);
                break;
            }
            *index = 0;
            self.next = self.next.wrapping_add_signed((1 - size as isize) * stride);
        }
        Some(current)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Offsets<'_> {}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn offsets(layout: &Layout) -> Vec<usize> {
        layout.offsets().collect()
    }

    #[test]
    fn views_address_the_elements_that_numpy_does() {
        let matrix = Layout::dense(&[2, 3]);
        assert_eq!(offsets(&matrix.permute(&[1, 0])), [0, 3, 1, 4, 2, 5]);
        assert_eq!(offsets(&matrix.clone().slice(1, 2, 2, -2)), [2, 0, 5, 3]);
        assert_eq!(offsets(&matrix.clone().slice(1, 1, 1, 1).broadcast(&[2, 2])), [1, 1, 4, 4]);
        assert_eq!(matrix.permute(&[1, 0]).reshape(&[6]), None);
        let channels_first = Layout::dense(&[1, 4, 4, 8]).permute(&[0, 3, 1, 2]);
        assert!(channels_first.reshape(&[1, 8, 16]).unwrap().permute(&[0, 2, 1]).is_dense());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn derived_layouts_keep_their_elements(
            dims in prop::array::uniform4(1..5usize),
            order in Just(vec![0, 1, 2, 3]).prop_shuffle(),
            split in 0..5usize,
        ) {
            let layout = Layout::dense(&dims).permute(&order);
            let layout = layout.clone().slice(1, layout.shape[1] - 1, layout.shape[1].div_ceil(2), -2);
            let expected = offsets(&layout);
            prop_assert!(expected.iter().enumerate().all(|(i, &offset)| layout.offset_of(i) == offset));
            let (low, high) = (expected.iter().min().unwrap(), expected.iter().max().unwrap());
            prop_assert_eq!(layout.extent(), *low as isize..*high as isize + 1);
            let (outer, inner) = layout.shape.split_at(split);
            if let Some(matrix) = layout.reshape(&[outer.iter().product(), 1, inner.iter().product()]) {
                prop_assert_eq!(&offsets(&matrix), &expected);
            }
            let mut merged = [layout];
            coalesce(&mut merged);
            prop_assert_eq!(offsets(&merged[0]), expected);
        }
    }
}
