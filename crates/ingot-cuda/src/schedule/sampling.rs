//! Depthwise and transposed convolution, pooling and resizing.

use ingot_graph::{Constant, Interpolation, PoolOp, ResizeAxis, Result, Value, WindowAxis};
use ingot_program::Operand;
use ingot_tensor::{Layout, TensorType};

use super::products::reordered;
use super::{MAX_ELEMENTS, Scheduler};
use crate::kernels::Work;
use crate::kernels::matrix::Matrices;
use crate::kernels::resample::Taps;
use crate::kernels::window::{MAX_TAPS, window};

/// The rows that a step along each of these axes moves.
fn row_steps(sizes: &[usize]) -> Vec<usize> {
    Layout::dense(sizes).strides.iter().map(|stride| stride.unsigned_abs()).collect()
}

impl Scheduler<'_> {
    /// A node's first operand and its window in two dimensions, if the window kernel can take them.
    fn as_image(&mut self, value: Value, axes: &[WindowAxis]) -> Option<(Operand, [WindowAxis; 2])> {
        let x = self.operand(value, 0);
        let (image, axes) = match (axes, &x.layout.shape[..]) {
            (&[down, across], _) => (x, [down, across]),
            (&[across], &[images, width, channels]) => {
                (x.with(x.layout.reshape(&[images, 1, width, channels])?), [WindowAxis::POINT, across])
            }
            _ => return None,
        };
        (axes[1].kernel <= MAX_TAPS).then_some((image, axes))
    }

    pub(super) fn depthwise(&mut self, value: Value, axes: &[WindowAxis]) -> Result<bool> {
        let Some((image, axes)) = self.as_image(value, axes) else { return Ok(false) };
        let (graph, filters) = (self.graph, self.graph[value].operands[1]);
        let shape = [image.layout.shape[3], axes[0].kernel * axes[1].kernel];
        let weights = match graph.as_constant(filters) {
            Some(constant) => self.plain(reordered(constant, &shape, &[1, 0])?),
            None => {
                let view = self.view(filters);
                self.adapt(view, |layout| Some(layout.reshape(&shape)?.permute(&[1, 0])))
            }
        };
        let work = self.fuse_with_bias(value, vec![image, weights]);
        let launch = window(&work, axes, None, self.chip);
        self.emit(launch, work).multiply_adds = graph.multiply_adds(value);
        Ok(true)
    }

    pub(super) fn pool(&mut self, value: Value, op: PoolOp, axes: &[WindowAxis]) -> Result<bool> {
        if let Some((image, axes)) = self.as_image(value, axes) {
            let work = self.fuse(value, vec![image]);
            let launch = window(&work, axes, Some(op), self.chip);
            self.emit(launch, work);
            return Ok(true);
        }
        let (shape, x) = (self.graph.shape(value), self.operand(value, 0));
        let (sizes, mut taps) = (&x.layout.shape[..=axes.len()], Taps::default());
        for (axis, (window, step)) in [WindowAxis::POINT].iter().chain(axes).zip(row_steps(sizes)).enumerate()
        {
            let sources = |index| {
                let inside =
                    (0..window.kernel).filter_map(move |tap| window.position(index, tap, sizes[axis]));
                let weight = if op == PoolOp::Mean { (inside.clone().count() as f64).recip() } else { 1.0 };
                // The mean of nothing is NaN.
                let nothing = weight.is_infinite().then_some((0, f64::NAN));
                inside.map(move |position| (position * step, weight)).chain(nothing)
            };
            let Some(()) = taps.push(shape[axis], window.kernel, sources) else { return Ok(false) };
        }
        self.resample(value, x, &taps, "pool", op == PoolOp::Max)
    }

    pub(super) fn resize(
        &mut self,
        value: Value,
        interpolation: Interpolation,
        axes: &[Option<ResizeAxis>],
    ) -> Result<bool> {
        let (shape, x) = (self.graph.shape(value), self.operand(value, 0));
        // The axes after the last that changes are the channels.
        let sampled = axes.iter().rposition(Option::is_some).map_or(0, |axis| axis + 1);
        let (sizes, mut taps) = (&x.layout.shape[..sampled], Taps::default());
        for (axis, step) in row_steps(sizes).into_iter().enumerate() {
            let sources = |index| {
                let resized = axes[axis].map(|resized| resized.taps(interpolation, index, sizes[axis]));
                let taps = resized.unwrap_or_else(|| [(index, 1.0)][..].into());
                taps.into_iter().map(move |(position, weight)| (position * step, weight))
            };
            let Some(()) = taps.push(shape[axis], 4, sources) else { return Ok(false) };
        }
        self.resample(value, x, &taps, "resize", false)
    }

    /// Multiplies each pixel by every tap, then sums the products that land on each pixel of the result.
    pub(super) fn conv_transpose(
        &mut self,
        value: Value,
        axes: &[WindowAxis],
        groups: usize,
    ) -> Result<bool> {
        let (graph, node) = (self.graph, &self.graph[value]);
        let (input, shape, last) = (graph.shape(node.operands[0]), &node.ty.shape, axes.len() + 1);
        let kernel: Vec<_> = axes.iter().map(|axis| axis.kernel).collect();
        let [pixels, kernel_taps] = [&input[..last], &kernel].map(|sizes| sizes.iter().product::<usize>());
        let [from, to] = [input[last], shape[last]].map(|channels| channels / groups);
        if pixels.saturating_mul(kernel_taps * shape[last]) > MAX_ELEMENTS {
            return Ok(false);
        }
        let (steps, mut taps) = (&row_steps(&[&input[..last], &kernel].concat()), Taps::default());
        for (axis, window) in [WindowAxis::POINT].iter().chain(axes).enumerate() {
            let tap_step = if axis == 0 { 0 } else { steps[last + axis - 1] };
            let sources = |position| {
                let source = move |tap| {
                    Some((window.index(position, tap, input[axis])? * steps[axis] + tap * tap_step, 1.0))
                };
                (0..window.kernel).filter_map(source)
            };
            let Some(()) = taps.push(shape[axis], window.kernel, sources) else { return Ok(false) };
        }

        let shapes = [&[groups, to, kernel_taps, from][..], &[0, 2, 1, 3], &[groups, kernel_taps * to, from]];
        let right = self.right_side(node.operands[1], shapes, |view| Matrices::new(view, 1))?;
        let product = self.convolution(value, &vec![WindowAxis::POINT; axes.len()], right);
        let ty = TensorType::new(self.element, [pixels, groups, kernel_taps, to]);
        let products = self.scratch(&ty);
        let work =
            Work::new(vec![product.left.operand.clone(), product.right.operand.clone()], products.clone());
        self.emit_product(&product, work);
        self.resample(value, products.with(products.layout.permute(&[0, 2, 1, 3])), &taps, "overlap", false)
    }

    fn resample(
        &mut self,
        value: Value,
        rows: Operand,
        taps: &Taps,
        name: &'static str,
        largest: bool,
    ) -> Result<bool> {
        let table = self.plain(Constant::literal(taps.table()?));
        let work = self.fuse_with_bias(value, vec![rows, table]);
        self.emit(taps.launch(&work, name, largest), work);
        Ok(true)
    }
}
