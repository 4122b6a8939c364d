use ingot_graph::BinaryOp::{Div, Mul};
use ingot_graph::{CompareOp, Graph, Op, Result, UnaryOp, Value};
use ingot_tensor::{DType, Tensor};
use insta::assert_snapshot;

use crate::support::{Shorthand, build, hit, miss, optimized};

/// `softmax(q·kᵀ / 2 + mask)·v`, as BERT has it.
#[derive(Clone, Copy)]
struct Bert {
    q: [usize; 3],
    mask: [usize; 3],
    axis: usize,
    /// Which of the product, the scaled scores, the masked scores and the weights is an output too.
    exposed: Option<usize>,
}

const BERT: Bert = Bert { q: [2, 5, 4], mask: [2, 1, 5], axis: 2, exposed: None };

fn bert(Bert { q, mask, axis, exposed }: Bert) -> Graph {
    build([&q, &[2, 4, 5], &[2, 5, 3], &mask], |g, [q, k_transposed, v, mask]| {
        let product = g.matmul(q, k_transposed)?;
        let scaled = g.with(Div, product, 2.0)?;
        let masked = g.add(mask, scaled)?;
        let weights = g.apply(Op::Softmax(axis), &[masked])?;
        exposed.into_iter().for_each(|step| g.expose([product, scaled, masked, weights][step]));
        g.matmul(weights, v)
    })
}

#[test]
fn scaled_and_masked_scores() {
    assert_snapshot!(hit("attention", bert(BERT)), @"
    %0 = input 0 : float32[2, 5, 4]
    %1 = input 1 : float32[2, 4, 5]
    %2 = input 2 : float32[2, 5, 3]
    %3 = input 3 : float32[2, 1, 5]
    %4 = matmul %0, %1 : float32[2, 5, 5]
    %5 = const reshape(2) : float32[1, 1, 1]
    %6 = div %4, %5 : float32[2, 5, 5]
    %7 = add %3, %6 : float32[2, 5, 5]
    %8 = softmax<2> %7 : float32[2, 5, 5]
    %9 = matmul %8, %2 : float32[2, 5, 3]
    return %9
    =>
    %0 = input 0 : float32[2, 5, 4]
    %1 = input 1 : float32[2, 4, 5]
    %2 = input 2 : float32[2, 5, 3]
    %3 = input 3 : float32[2, 1, 5]
    %4 = transpose<0, 2, 1> %1 : float32[2, 5, 4]
    %5 = attention<scale 0.5> %0, %4, %2, %3 : float32[2, 5, 3]
    return %5
    ");
    miss("attention", bert(Bert { axis: 1, ..BERT }));
    // Queries that stretch to the keys' batch, and scores that stretch to the mask.
    miss("attention", bert(Bert { q: [1, 5, 4], ..BERT }));
    miss("attention", bert(Bert { q: [2, 1, 4], mask: [2, 5, 5], ..BERT }));
    (0..4).for_each(|step| miss("attention", bert(Bert { exposed: Some(step), ..BERT })));
}

/// torch's export of `scaled_dot_product_attention`, with a constant mask and a number for weights that are NaN.
fn torch(mask: f64, fill: f64) -> Graph {
    build([&[5, 2, 4], &[2, 5, 4], &[2, 5, 3]], |g, [q, k, v]| {
        let (q, k) = (g.transpose(q, &[1, 0, 2])?, g.transpose(k, &[0, 2, 1])?);
        let (q, k) = (g.with(Mul, q, 0.5)?, g.with(Mul, k, 0.5)?);
        let (scores, mask) = (g.matmul(q, k)?, g.literal(Tensor::vector(&[mask as f32; 5])));
        let masked = g.add(scores, mask)?;
        let weights = g.apply(Op::Softmax(2), &[masked])?;
        let weights = nan_to(g, weights, fill)?;
        g.matmul(weights, v)
    })
}

fn nan_to(g: &mut Graph, x: Value, fill: f64) -> Result<Value> {
    let is_number = g.compare(CompareOp::Equal, x, x)?;
    let (is_nan, fill) = (g.unary(UnaryOp::Not, is_number)?, g.scalar(DType::F32, fill));
    g.select(is_nan, fill, x)
}

#[test]
fn scaled_operands_a_mask_of_zeros_and_a_guard_against_nan() {
    assert_snapshot!(hit("attention", torch(0.0, 0.0)), @"
    %0 = input 0 : float32[5, 2, 4]
    %1 = input 1 : float32[2, 5, 4]
    %2 = input 2 : float32[2, 5, 3]
    %3 = transpose<1, 0, 2> %0 : float32[2, 5, 4]
    %4 = transpose<0, 2, 1> %1 : float32[2, 4, 5]
    %5 = const reshape(0.5) : float32[1, 1, 1]
    %6 = mul %3, %5 : float32[2, 5, 4]
    %7 = const reshape(0.5) : float32[1, 1, 1]
    %8 = mul %4, %7 : float32[2, 4, 5]
    %9 = matmul %6, %8 : float32[2, 5, 5]
    %10 = const reshape(literal[5]) : float32[1, 1, 5]
    %11 = add %9, %10 : float32[2, 5, 5]
    %12 = softmax<2> %11 : float32[2, 5, 5]
    %13 = equal %12, %12 : bool[2, 5, 5]
    %14 = not %13 : bool[2, 5, 5]
    %15 = const reshape(0) : float32[1, 1, 1]
    %16 = select %14, %15, %12 : float32[2, 5, 5]
    %17 = matmul %16, %2 : float32[2, 5, 3]
    return %17
    =>
    %0 = input 0 : float32[5, 2, 4]
    %1 = input 1 : float32[2, 5, 4]
    %2 = input 2 : float32[2, 5, 3]
    %3 = transpose<1, 0, 2> %0 : float32[2, 5, 4]
    %4 = attention<scale 0.25, NaN as 0> %3, %1, %2 : float32[2, 5, 3]
    return %4
    ");
    miss("attention", torch(0.0, 0.2));
}

#[test]
fn rows_that_are_masked_whole_stay_zero() {
    let graph = optimized(&torch(f64::NEG_INFINITY, 0.0));
    let attention = &graph[graph.outputs()[0]];
    assert!(matches!(attention.op, Op::Attention { zero_nan_weights: true, .. }));
    assert_eq!(attention.operands.len(), 4);
}
