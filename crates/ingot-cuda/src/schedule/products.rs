//! Matrix products and convolutions.

use ingot_graph::{Constant, Graph, Op, PadMode, Recipe, Result, Value, WindowAxis};
use ingot_program::Operand;
use ingot_tensor::{DType, Layout, Tensor, TensorType};
use rustc_hash::FxHashMap;

use super::{MAX_ELEMENTS, Scheduler, Sizes};
use crate::constants::Derivation;
use crate::kernels::Work;
use crate::kernels::matrix::{Matrices, chunk};
use crate::kernels::product::Product;

/// The matrix products with one constant matrix and no other computed operand, by their left side.
pub(super) fn siblings(graph: &Graph, uses: &[u32]) -> FxHashMap<Value, Vec<Value>> {
    let mut siblings = FxHashMap::<_, Vec<_>>::default();
    for (value, node) in
        graph.nodes().filter(|(value, node)| node.op == Op::MatMul && uses[value.index()] > 0)
    {
        let constant = node.operands[1..].iter().all(|&operand| graph.as_constant(operand).is_some());
        if constant && is_one_matrix(graph.shape(node.operands[1])) && !node.ty.shape.contains(&0) {
            siblings.entry(node.operands[0]).or_default().push(value);
        }
    }
    siblings
}

fn is_one_matrix(shape: &[usize]) -> bool {
    shape[..shape.len() - 2].iter().all(|&size| size == 1)
}

fn reshaped(constant: &Constant, shape: &[usize]) -> Result<Constant> {
    Constant::derived(Op::Reshape(shape.into()), vec![constant.clone()])
}

/// A constant under `shape`, transposed. A matrix that was itself transposed is taken as it was stored.
pub(super) fn reordered(constant: &Constant, shape: &[usize], order: &[usize]) -> Result<Constant> {
    match constant.recipe() {
        _ if order.is_sorted() => reshaped(constant, shape),
        Recipe::Derived(Op::Reshape(_), operands) => reordered(&operands[0], shape, order),
        Recipe::Derived(Op::Transpose(first), operands)
            if **first == [1, 0] && order == [1, 0] && *constant.ty().shape == *shape =>
        {
            Ok(operands[0].clone())
        }
        _ => Constant::derived(Op::Transpose(order.into()), vec![reshaped(constant, shape)?]),
    }
}

impl Scheduler<'_> {
    /// A float32 constant in the type that products multiply.
    pub(super) fn as_element(&mut self, constant: Constant) -> Operand {
        let derivation = Derivation { constant, halved: self.element == DType::F16 };
        let ty = derivation.ty();
        self.derived(derivation, &ty)
    }

    /// `view` as `arrange` sees it, from a copy if only that can be read in whole chunks.
    pub(super) fn matrices(&mut self, view: Operand, arrange: impl Fn(Operand) -> Matrices) -> Matrices {
        let element = self.element;
        let dense = Operand { dtype: element, ..view.with(Layout::dense(&view.layout.shape)) };
        let matrices = arrange(view.clone());
        match !matrices.has_whole_chunks(element) && arrange(dense).has_whole_chunks(element) {
            true => arrange(self.dense_copy(view, element)),
            false => matrices,
        }
    }

    /// A constant whose last axis is the depth of a product, with rows of whole chunks.
    fn packed(&mut self, mut weights: Constant) -> Result<Operand> {
        let shape = weights.ty().shape.clone();
        let mut pads = vec![[0, 0]; shape.len()];
        let depth = shape[shape.len() - 1];
        pads[shape.len() - 1][1] = depth.next_multiple_of(chunk(self.element)) - depth;
        if pads.as_flattened().iter().any(|&pad| pad > 0) {
            let zero = Constant::literal(Tensor::scalar(0f32));
            weights = Constant::derived(Op::Pad(PadMode::Constant, pads.into()), vec![weights, zero])?;
        }
        Ok(self.as_element(weights))
    }

    /// The right side of a product: a value under `shape`, transposed by `order`, as `arrange` sees that.
    pub(super) fn right_side(
        &mut self,
        value: Value,
        [shape, order, matrices]: [&[usize]; 3],
        arrange: impl Fn(Operand) -> Matrices,
    ) -> Result<Matrices> {
        if let Some(constant) = self.graph.as_constant(value) {
            return Ok(arrange(self.packed(reshaped(&reordered(constant, shape, order)?, matrices)?)?));
        }
        let view = self.view(value);
        let view = self.adapt(view, |layout| Some(layout.reshape(shape)?.permute(order)));
        let view = self.adapt(view, |layout| layout.reshape(matrices));
        Ok(self.matrices(view, arrange))
    }

    pub(super) fn matmul(&mut self, value: Value) -> Result<bool> {
        let (graph, a) = (self.graph, self.operand(value, 0));
        let (b, shape) = (graph[value].operands[1], graph.shape(value));
        let last = shape.len() - 1;
        let [depth, columns] = [last - 1, last].map(|axis| graph.shape(b)[axis]);
        let (left, right) = if is_one_matrix(graph.shape(b)) {
            let left = self.matrices(a, |view| Matrices::new(view, 0));
            if self.merge_siblings(value, &left)? {
                return Ok(true);
            }
            let shapes = [&[depth, columns][..], &[1, 0], &[columns, depth]];
            (left, self.right_side(b, shapes, |view| Matrices::new(view, 0))?)
        } else {
            let stretched = |view| Matrices::stretched(view, &shape[..last - 1]);
            let order: Vec<_> = (0..last - 1).chain([last, last - 1]).collect();
            let transposed = [&graph.shape(b)[..last - 1], &[columns, depth]].concat();
            (
                self.matrices(a, stretched),
                self.right_side(b, [graph.shape(b), &order, &transposed], stretched)?,
            )
        };
        self.finish_product(
            value,
            Product { name: "matmul", left, right, element: self.element, side_by_side: false },
            None,
        )?;
        Ok(true)
    }

    /// Computes the products of one value with several weights, such as queries, keys and values, as one.
    fn merge_siblings(&mut self, value: Value, left: &Matrices) -> Result<bool> {
        let (graph, node) = (self.graph, &self.graph[value]);
        let last = node.ty.shape.len() - 1;
        let mut parts = self.siblings.remove(&node.operands[0]).unwrap_or_default();
        parts.retain(|&part| {
            let has_tail = self.sole_user(part).is_some_and(|user| graph[user].op.is_elementwise());
            let aligned = graph.shape(part)[last].is_multiple_of(chunk(self.element));
            !has_tail && aligned && self.stored_dtype(part) == self.stored_dtype(value)
        });
        let elements: usize = parts.iter().map(|&part| graph.shape(part).elements()).sum();
        if parts.len() < 2 || parts[0] != value || elements > MAX_ELEMENTS {
            return Ok(false);
        }
        let (mut weights, mut biases) = (Vec::new(), Vec::new());
        for &part in &parts {
            let constants: Vec<_> =
                graph[part].operands[1..].iter().filter_map(|&x| graph.as_constant(x)).collect();
            let columns = graph.shape(part)[last];
            weights.push(reordered(constants[0], &[left.depth(), columns], &[1, 0])?);
            biases.push(constants.get(1).map_or_else(|| zeros(columns), |&bias| Ok(bias.clone()))?);
            self.origin.merge(&graph[part].origin);
        }
        let right = Matrices::new(self.packed(Constant::derived(Op::Concat(0), weights)?)?, 0);
        let ty = TensorType::new(self.stored_dtype(value), node.ty.shape.with_dim(last, right.rows()));
        let whole = self.scratch(&ty);
        let mut start = 0;
        for &part in &parts {
            let columns = graph.shape(part)[last];
            self.define(part, whole.with(whole.layout.clone().slice(last, start, columns, 1)));
            start += columns;
        }
        let work = Work::new(vec![left.operand.clone(), right.operand.clone()], whole);
        let product =
            Product { name: "matmul", left: left.clone(), right, element: self.element, side_by_side: false };
        self.emit_biased(&product, work, Some(Constant::derived(Op::Concat(0), biases)?), None)?;
        Ok(true)
    }

    pub(super) fn conv(&mut self, value: Value, window: &[WindowAxis], groups: usize) -> Result<bool> {
        let (graph, channels) = (self.graph, self.graph.shape(value)[window.len() + 1]);
        let filters = graph[value].operands[1];
        if groups == channels
            && graph.shape(filters)[window.len() + 1] == 1
            && self.depthwise(value, window)?
        {
            return Ok(true);
        }
        let shape = [groups, channels / groups, graph.shape(filters).elements() / channels];
        let right = self.right_side(filters, [&shape, &[0, 1, 2], &shape], |view| Matrices::new(view, 1))?;
        let product = self.convolution(value, window, right);
        self.finish_product(value, product, Some(window))?;
        Ok(true)
    }

    /// The product of the windows over a node's first operand with a matrix for each group.
    pub(super) fn convolution(&mut self, value: Value, window: &[WindowAxis], right: Matrices) -> Product {
        let image = self.operand(value, 0);
        let left = self.matrices(image, |view| Matrices::windows(view, window, right.batch()));
        Product { name: "conv", left, right, element: self.element, side_by_side: true }
    }

    /// Emits a product as a node's result, with its bias and whatever can be fused after it.
    fn finish_product(
        &mut self,
        value: Value,
        product: Product,
        window: Option<&[WindowAxis]>,
    ) -> Result<()> {
        let (graph, reads) = (self.graph, vec![product.left.operand.clone(), product.right.operand.clone()]);
        let bias = graph[value].operands.get(2).map(|&bias| graph.as_constant(bias).cloned());
        let work =
            if bias == Some(None) { self.fuse_with_bias(value, reads) } else { self.fuse(value, reads) };
        self.emit_biased(&product, work, bias.flatten(), window)
    }

    fn emit_biased(
        &mut self,
        product: &Product,
        mut work: Work,
        bias: Option<Constant>,
        window: Option<&[WindowAxis]>,
    ) -> Result<()> {
        if !self.call_library(product, &work, bias.as_ref(), window)? {
            if let Some(bias) = bias {
                let bias = self.plain(bias);
                work.add_bias(bias);
            }
            self.emit_product(product, work);
        }
        Ok(())
    }

    pub(super) fn emit_product(&mut self, product: &Product, work: Work) {
        let sizes = Sizes {
            precision: self.precision,
            batch: product.left.batch(),
            size: [product.left.rows(), product.right.rows()],
            steps: product.steps(),
            gathered: !product.left.has_whole_chunks(self.element),
        };
        let tile = self.overrides.tile.unwrap_or_else(|| sizes.best_tile(self.chip));
        let launch = product.launch(&work, self.is_constant(&product.right.operand), tile, self.chip);
        self.emit(launch, work).multiply_adds = product.multiply_adds();
    }
}

pub(super) fn zeros(len: usize) -> Result<Constant> {
    Ok(Constant::literal(Tensor::zeros(TensorType::new(DType::F32, [len]))?))
}
