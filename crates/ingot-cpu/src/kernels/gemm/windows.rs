//! A convolution's windows as the rows of a product, without copying them.

use ingot_graph::WindowAxis;
use ingot_tensor::Layout;

/// The most spatial axes.
pub(crate) const MAX_AXES: usize = 3;

#[derive(Clone, Copy, Debug)]
struct Axis {
    window: WindowAxis,
    /// The input's size and stride.
    size: usize,
    stride: isize,
    /// The number of windows.
    count: usize,
}

/// Where each tap of each window of an image lies.
#[derive(Clone, Debug)]
pub(crate) struct Windows {
    axes: [Axis; MAX_AXES],
    batch_stride: isize,
    /// The adjacent elements that make one run.
    pub(crate) run_len: usize,
}

impl Windows {
    /// For an `image` with adjacent channels, of which each window takes `channels`; `counts` is the result's size.
    pub(crate) fn new(image: &Layout, window: &[WindowAxis], counts: &[usize], channels: usize) -> Self {
        let mut axes = [Axis { window: WindowAxis::POINT, size: 1, stride: 0, count: 1 }; MAX_AXES];
        for (index, axis) in axes[MAX_AXES - window.len()..].iter_mut().enumerate() {
            let (size, stride) = (image.shape[index + 1], image.strides[index + 1]);
            *axis = Axis { window: window[index], size, stride, count: counts[index] };
        }
        // Taps that follow each other in memory make one run.
        let (last, mut run_len) = (&mut axes[MAX_AXES - 1], channels);
        if last.window.pad == [0, 0] && last.window.dilation == 1 && last.stride == channels as isize {
            run_len *= std::mem::replace(&mut last.window.kernel, 1);
        }
        Self { axes, batch_stride: image.strides[0], run_len }
    }

    /// The runs in one window.
    pub(crate) fn runs(&self) -> usize {
        self.axes.iter().map(|axis| axis.window.kernel).product()
    }

    /// Fills a table for [`Rows`](super::strip::Rows) with the windows from the `first` on. Padding reads `zeros`.
    pub(crate) fn locate(
        &self,
        image: *const f32,
        zeros: *const f32,
        first: usize,
        table: &mut [*const f32],
    ) {
        let [planes, lines, pixels] = &self.axes;
        let rows = table.len() / self.runs();
        let mut row = 0;
        while row < rows {
            let (line, x) = ((first + row) / pixels.count, (first + row) % pixels.count);
            let (plane, y) = (line / lines.count, line % lines.count);
            let (batch, z) = (plane / planes.count, plane % planes.count);
            let len = (pixels.count - x).min(rows - row);
            let mut runs = table.chunks_exact_mut(rows);
            for plane in planes.taps(Some(image.wrapping_offset(batch as isize * self.batch_stride)), z) {
                for line in lines.taps(plane, y) {
                    for (tap, run) in (0..pixels.window.kernel).zip(&mut runs) {
                        for (index, start) in run[row..row + len].iter_mut().enumerate() {
                            *start = pixels.tap(line, x + index, tap).unwrap_or(zeros);
                        }
                    }
                }
            }
            row += len;
        }
    }
}

impl Axis {
    /// Where a tap of the `index`th window lies; `None` in the padding of this axis or an outer one.
    #[inline]
    fn tap(&self, start: Option<*const f32>, index: usize, tap: usize) -> Option<*const f32> {
        Some(start?.wrapping_offset(self.window.position(index, tap, self.size)? as isize * self.stride))
    }

    fn taps(&self, start: Option<*const f32>, index: usize) -> impl Iterator<Item = Option<*const f32>> {
        (0..self.window.kernel).map(move |tap| self.tap(start, index, tap))
    }
}
