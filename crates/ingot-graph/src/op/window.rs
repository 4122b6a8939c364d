use smallvec::SmallVec;

/// How a kernel slides along each spatial axis.
pub type Window = SmallVec<[WindowAxis; 2]>;

/// How a kernel slides along one axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowAxis {
    /// The number of taps.
    pub kernel: usize,
    /// The distance between windows.
    pub stride: usize,
    /// The distance between taps.
    pub dilation: usize,
    /// Positions added before and after the input.
    pub pad: [usize; 2],
}

impl WindowAxis {
    /// A window of one tap that visits every position.
    pub const POINT: Self = Self { kernel: 1, stride: 1, dilation: 1, pad: [0, 0] };

    /// The largest value of each field. Below it, window arithmetic cannot overflow.
    pub const LIMIT: usize = (1 << 31) - 1;

    /// The positions from the first tap to the last.
    pub fn span(self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// How many windows fit over `size` positions, if one does.
    pub fn count(self, size: usize) -> Option<usize> {
        (size + self.pad[0] + self.pad[1]).checked_sub(self.span()).map(|slack| slack / self.stride + 1)
    }

    /// The position, among `size`, under a tap of the `index`th window; `None` for padding.
    #[inline]
    pub fn position(self, index: usize, tap: usize, size: usize) -> Option<usize> {
        let position = (index * self.stride + tap * self.dilation).wrapping_sub(self.pad[0]);
        (position < size).then_some(position)
    }

    /// The window, among `count`, that has a tap on `position`: the inverse of [`Self::position`].
    pub fn index(self, position: usize, tap: usize, count: usize) -> Option<usize> {
        let start = (position + self.pad[0]).checked_sub(tap * self.dilation)?;
        (start % self.stride == 0 && start / self.stride < count).then_some(start / self.stride)
    }
}
