//! Every kernel against the reference, at every vector width and on odd shapes.

mod elementwise;
mod graphs;
mod movement;
mod products;
mod sampling;

use std::sync::Arc;
use std::time::Duration;

use ingot_graph::{BinaryOp, Constant, Float, Graph, Op, UnaryOp, Value, WeightSource, WindowAxis};
use ingot_program::{Device, Memo, Observer, Step, StepTensor, Storage};
use ingot_tensor::Tensor;
use ingot_testing::{assert_close, random_tensor};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::Cpu;
use crate::isa::Level;

fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// A weight as a front end gives it.
struct Stored(Tensor);

impl WeightSource for Stored {
    fn read(&self, start: usize, bytes: &mut [u8]) -> ingot_graph::Result<()> {
        bytes.copy_from_slice(&self.0.bytes()[start..][..bytes.len()]);
        Ok(())
    }
}

/// A graph and its inputs.
#[derive(Default)]
struct Case {
    graph: Graph,
    inputs: Vec<Tensor>,
}

impl Case {
    fn feed(&mut self, tensor: Tensor) -> Value {
        let value = self.graph.input(tensor.ty().clone()).unwrap();
        self.inputs.push(tensor);
        value
    }

    fn input(&mut self, shape: &[usize]) -> Value {
        self.operand(shape, false)
    }

    fn operand(&mut self, shape: &[usize], constant: bool) -> Value {
        let tensor = random_tensor(self.graph.nodes().len() as u64, shape);
        if !constant {
            return self.feed(tensor);
        }
        let (ty, id) = (tensor.ty().clone(), self.graph.nodes().len() as u64);
        self.graph.constant(Constant::source(ty, id, Arc::new(Stored(tensor))))
    }

    fn apply(&mut self, op: Op, operands: &[Value]) -> Value {
        self.graph.apply(op, operands).unwrap()
    }

    /// One of several tails that a kernel can take in, or a concatenation that it can write into.
    fn tail(&mut self, x: Value, choice: usize) -> Value {
        let shape = self.graph.shape(x).clone();
        let last = shape.len() - 1;
        let with = |case: &mut Self, op, x, shape: &[usize]| {
            let other = case.input(shape);
            case.graph.binary(op, other, x).unwrap()
        };
        let clamp = Op::Unary(UnaryOp::Clamp(Float(-0.5), Float(1.5)));
        match choice % 6 {
            0 => x,
            1 => self.apply(clamp, &[x]),
            2 => {
                let sum = with(self, BinaryOp::Add, x, &shape);
                self.apply(clamp, &[sum])
            }
            3 => {
                let scaled = with(self, BinaryOp::Mul, x, &shape[last..]);
                let shifted = with(self, BinaryOp::Add, scaled, &[]);
                self.apply(Op::Unary(UnaryOp::Silu), &[shifted])
            }
            4 => with(self, BinaryOp::Sub, x, &shape.with_dim(last, 1)),
            _ => {
                let other = self.input(&shape.with_dim(last, 3));
                self.apply(Op::Concat(last), &[other, x, other])
            }
        }
    }

    /// Checks one output at every level, and that one of `kernels` made it and the interpreter did not.
    fn check(mut self, output: Value, kernels: &[&str]) {
        self.graph.set_outputs([output]);
        for used in check(&self.graph, &self.inputs, &self.graph, 2e-5) {
            let expected = kernels.is_empty() || used.iter().any(|name| kernels.contains(&name.as_str()));
            assert!(expected && !used.iter().any(|name| name == "reference"), "{used:?} ran\n{}", self.graph);
        }
    }
}

/// Checks that `graph` gives what the reference makes of `original` at every level, with the same bits on one
/// thread and on three. Returns the kernels that ran at each level.
fn check(graph: &Graph, inputs: &[Tensor], original: &Graph, tolerance: f64) -> Vec<Vec<String>> {
    let views: Vec<_> = inputs.iter().map(Tensor::view).collect();
    let expected = ingot_reference::run(original, &views).unwrap();
    let at_level = |level| {
        let (outputs, kernels) = run(Cpu { threads: 1, level, winograd: true }, graph, inputs);
        let context = format!("{:?}\n{graph}", Level::registers(level));
        outputs
            .iter()
            .zip(&expected)
            .for_each(|(got, expected)| assert_close(got, expected, tolerance, &context));
        assert!(
            run(Cpu { threads: 3, level, winograd: true }, graph, inputs).0 == outputs,
            "threads change the bits: {context}"
        );
        kernels
    };
    Level::all().into_iter().map(at_level).collect()
}

/// Runs in memory that is full of NaN, so that reading what was never written shows. No kernel may allocate.
fn run(cpu: Cpu, graph: &Graph, inputs: &[Tensor]) -> (Vec<Tensor>, Vec<String>) {
    struct Names(Vec<String>);
    impl Observer for Names {
        fn after(&mut self, step: &Step<'_>, _: StepTensor<'_>, _: Duration) {
            self.0.push(step.kernel.into());
        }
    }
    let executable = cpu.compile(graph, &Memo::default()).unwrap();
    let mut arena = Storage::new(executable.footprint().arena_bytes).unwrap();
    let mut outputs: Vec<_> =
        graph.outputs().iter().map(|&output| Tensor::zeros(graph.ty(output).clone()).unwrap()).collect();
    arena.fill(0xff);
    outputs.iter_mut().for_each(|output| output.bytes_mut().fill(0xff));
    let (inputs, mut names) = (inputs.iter().map(Tensor::view).collect::<Vec<_>>(), Names(Vec::new()));
    executable.run(&inputs, &mut outputs, &mut arena, Some(&mut names), &mut || Ok(())).unwrap();
    if cpu.threads == 1 && !names.0.iter().any(|name| name == "reference") {
        let again = || executable.run(&inputs, &mut outputs, &mut arena, None, &mut || Ok(())).unwrap();
        assert_eq!(allocation_counter::measure(again).count_total, 0, "{:?} allocate", names.0);
    }
    (outputs, names.0)
}

/// Sizes on both sides of every vector and tile width.
fn odd_size() -> impl Strategy<Value = usize> {
    prop_oneof![1..10usize, 1..40usize, 60..85usize]
}

/// A window, and an input size that it fits.
fn window_axis() -> impl Strategy<Value = (WindowAxis, usize)> {
    let (kernel, dilation) =
        (prop::sample::select(vec![1, 2, 3, 3, 3, 5, 7]), prop::sample::select(vec![1, 1, 1, 1, 2, 3]));
    (kernel, 1..4usize, dilation, [0..4usize, 0..4usize], 0..12usize).prop_map(
        |(kernel, stride, dilation, pad, slack)| {
            let axis = WindowAxis { kernel, stride, dilation, pad };
            (axis, axis.span().saturating_sub(pad[0] + pad[1]).max(1) + slack)
        },
    )
}

/// `[batch, spatial…, channels]`.
fn image(batch: usize, spatial: impl IntoIterator<Item = usize>, channels: usize) -> Vec<usize> {
    [batch].into_iter().chain(spatial).chain([channels]).collect()
}
