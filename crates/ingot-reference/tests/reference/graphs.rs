use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use ingot_graph::{BinaryOp, Constant, Error, Graph, Op, Result, UnaryOp, WeightSource};
use ingot_reference::{constant, evaluate, run};
use ingot_tensor::{DType, Tensor, TensorType};

use crate::support::{floats, sample};

/// A weight of ones that counts its reads, and notes where the last one went.
#[derive(Default)]
struct Ones {
    reads: AtomicUsize,
    address: AtomicUsize,
}

impl WeightSource for Ones {
    fn read(&self, _: usize, bytes: &mut [u8]) -> Result<()> {
        self.reads.fetch_add(1, Ordering::Relaxed);
        self.address.store(bytes.as_ptr().addr(), Ordering::Relaxed);
        bytes.as_chunks_mut().0.fill(1f32.to_ne_bytes());
        Ok(())
    }
}

fn ones(len: usize) -> (Constant, Arc<Ones>) {
    let source = Arc::new(Ones::default());
    (Constant::source(TensorType::new(DType::F32, [len]), 0, source.clone()), source)
}

#[test]
fn shared_parts_of_a_recipe_are_computed_once_and_only_small_ones_are_kept() {
    for (len, reads_after_two_calls) in [(3, 1), (Constant::SMALL_BYTES, 2)] {
        let (weight, source) = ones(len);
        let double =
            |x: Constant, _| Constant::derived(Op::Binary(BinaryOp::Add), vec![x.clone(), x]).unwrap();
        let doubled = (0..100).fold(weight, double);
        for _ in 0..2 {
            assert_eq!(*constant(&doubled).unwrap(), Tensor::vector(&vec![2f32.powi(100); len]));
        }
        assert_eq!(source.reads.load(Ordering::Relaxed), reads_after_two_calls);
    }
}

#[test]
fn a_reshaped_weight_is_not_copied() {
    let (weight, source) = ones(10_000);
    let matrix = constant(&Constant::derived(Op::Reshape([100, 100].into()), vec![weight]).unwrap()).unwrap();
    assert_eq!(matrix.shape()[..], [100, 100]);
    assert_eq!(matrix.bytes().as_ptr().addr(), source.address.load(Ordering::Relaxed));
}

#[test]
fn outputs_may_be_inputs_constants_or_twins_and_dead_nodes_do_not_run() {
    let (input, mut graph) = (sample(&[2]), Graph::new());
    let x = graph.input(input.ty().clone()).unwrap();
    let out_of_range = graph.literal(Tensor::scalar(5i64));
    graph.apply(Op::Gather(0), &[x, out_of_range]).unwrap();
    let y = graph.unary(UnaryOp::Neg, x).unwrap();
    let z = graph.mul(y, y).unwrap();
    graph.set_outputs([y, x, out_of_range, z, y]);
    let [y, z] = [[5., -2.], [25., 4.]].map(|values| floats(&[2], &values));
    assert_eq!(run(&graph, &[input.view()]).unwrap(), [y.clone(), input, Tensor::scalar(5i64), z, y]);
}

#[test]
fn tensors_that_do_not_fit_are_refused() {
    let refusal = |message: &str| Error::Argument(message.into());
    let (mut graph, x) = (Graph::new(), sample(&[3]));
    graph.input(TensorType::new(DType::F32, [2])).unwrap();
    assert_eq!(run(&graph, &[]), Err(refusal("the graph takes 1 inputs, not 0")));
    assert_eq!(run(&graph, &[x.view()]), Err(refusal("input 0 must be float32[2], not float32[3]")));
    let result = evaluate(&Op::Unary(UnaryOp::Neg), &[x.view()], sample(&[2]).view_mut());
    assert_eq!(result, Err(refusal("neg gives float32[3], not float32[2]")));
}
