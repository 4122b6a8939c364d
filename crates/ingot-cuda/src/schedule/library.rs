//! Hands products to cuBLASLt and cuDNN, where they are faster and can do the whole tail.

use ingot_graph::{BinaryOp, Constant, Op, Result, UnaryOp, WindowAxis};
use ingot_program::{Operand, Precision};
use ingot_tensor::{DType, Layout};

use super::Scheduler;
use super::products::zeros;
use crate::kernels::matrix::chunk;
use crate::kernels::product::Product;
use crate::kernels::tail::Link;
use crate::kernels::{Kernel, LibraryCall, Work};

impl Scheduler<'_> {
    /// Emits `work`, whose tail still lacks `bias`, if a library should take it.
    pub(super) fn call_library(
        &mut self,
        product: &Product,
        work: &Work,
        bias: Option<&Constant>,
        window: Option<&[WindowAxis]>,
    ) -> Result<bool> {
        let window = window.filter(|window| window.iter().any(|&axis| axis != WindowAxis::POINT));
        if !self.overrides.libraries.unwrap_or_else(|| is_faster(product, self.precision, window.is_some())) {
            return Ok(false);
        }
        let (element, [rows, columns]) = (self.element, [product.left.rows(), product.right.rows()]);
        let (residual, rest) = match &work.tail[..] {
            [Link { op: Op::Binary(BinaryOp::Add), .. }, rest @ ..] => (work.reads.get(2), rest),
            all => (None, all),
        };
        let activation = match rest {
            [] => None,
            [Link { op: Op::Unary(op), .. }] if *op == UnaryOp::RELU => Some(UnaryOp::RELU),
            // The two differ by less than float16 rounds a 1.
            [Link { op: Op::Unary(op @ (UnaryOp::Gelu | UnaryOp::GeluTanh)), .. }]
                if window.is_none() && (element == DType::F16 || *op == UnaryOp::GeluTanh) =>
            {
                Some(UnaryOp::GeluTanh)
            }
            _ => return Ok(false),
        };
        let is_plain = |view: &Operand| {
            view.dtype == element
                && view.layout.is_dense()
                && view.layout.offset.is_multiple_of(chunk(element))
        };
        let x = &work.reads[0];
        let channels = x.layout.shape[x.layout.shape.len() - 1];
        let is_even =
            |window: &[WindowAxis]| window.len() == 2 && window.iter().all(|axis| axis.pad[0] == axis.pad[1]);
        if product.left.batch() > 1
            || !window.is_none_or(is_even)
            || !channels.is_multiple_of(8)
            || !columns.is_multiple_of(8)
            || !work.reads[..2].iter().chain(residual).chain([&work.write]).all(is_plain)
        {
            return Ok(false);
        }

        let [x_shape, weights_shape, result_shape] = match window {
            None => [vec![rows, channels], vec![columns, channels], vec![rows, columns]],
            Some(window) => {
                let size = |axis: usize| window[axis].count(x.layout.shape[axis + 1]).unwrap_or(0);
                [
                    x.layout.shape.to_vec(),
                    vec![columns, window[0].kernel, window[1].kernel, channels],
                    vec![x.layout.shape[0], size(0), size(1), columns],
                ]
            }
        };
        let seen_as = |view: &Operand, shape: &[usize]| {
            view.with(Layout { offset: view.layout.offset, ..Layout::dense(shape) })
        };
        let bias = self.as_element(bias.cloned().map_or_else(|| zeros(columns), Ok)?);
        let mut reads = vec![seen_as(x, &x_shape), seen_as(&work.reads[1], &weights_shape), bias];
        reads.extend(residual.map(|residual| seen_as(residual, &result_shape)));
        let call = LibraryCall { window: window.map(Into::into), activation };
        self.push(Kernel::Library(call), reads, seen_as(&work.write, &result_shape)).multiply_adds =
            product.multiply_adds();
        Ok(true)
    }
}

/// A library's tail is poorer and its launch slower, so it wins only on large, deep products.
fn is_faster(product: &Product, precision: Precision, convolves: bool) -> bool {
    let [multiply_adds_log2, depth] = match (precision, convolves) {
        (Precision::Bits16, false) => [32, 512],
        (Precision::Bits16, true) => [32, 512],
        (Precision::Bits32, false) => [27, 256],
        (Precision::Bits32, true) => [63, 0],
    };
    // Without tensor cores, a tile's idle rows cost as much as its others.
    let (rows, weights) = (product.left.rows(), product.right.rows() * product.left.depth());
    if (precision, convolves) == (Precision::Bits32, false) && rows < 16 && weights >= 1 << 20 {
        return true;
    }
    product.multiply_adds() >> multiply_adds_log2 > 0 && product.left.depth() >= depth
}
