//! Every kernel against the reference, on odd shapes: on the emulator, or with `INGOT_TEST_GPU` set on a real GPU.
//!
//! Compiling is what takes time, so each test gathers its cases as the outputs of one graph.

mod elementwise;
mod graphs;
mod lanes;
mod products;
mod running;
mod sampling;

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use ingot_graph::{Graph, Value, WindowAxis};
use ingot_program::{Device, Executable, Memo, Observer, Precision, RunError, Step, StepTensor};
use ingot_tensor::Tensor;
use ingot_testing::{Case, assert_close};

use crate::{Cuda, Gpu};

const PRECISIONS: [Precision; 2] = [Precision::Bits32, Precision::Bits16];

fn is_real() -> bool {
    std::env::var_os("INGOT_TEST_GPU").is_some()
}

fn gpu() -> Gpu {
    if is_real() { Gpu::open(0).unwrap() } else { Gpu::emulator() }
}

fn cuda(precision: Precision) -> Cuda {
    Cuda::new(gpu(), precision)
}

/// A graph with so many random cases as its outputs, or more on a real GPU.
fn cases(count: usize, seed: u64, mut make: impl FnMut(&mut Case, &mut Rng) -> Value) -> Case {
    let (mut case, mut rng) = (Case::default(), Rng::with_seed(seed));
    let outputs: Vec<_> =
        (0..count * if is_real() { 2 } else { 1 }).map(|_| make(&mut case, &mut rng)).collect();
    case.graph.set_outputs(outputs);
    case
}

fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// Sizes on both sides of every pack and tile, half of them made of whole packs.
fn odd_size(rng: &mut Rng) -> usize {
    let range = pick(rng, &[1..10, 1..40, 60..85]);
    let size = rng.usize(range);
    size.next_multiple_of(pick(rng, &[1, 8]))
}

/// A window, and an input size that it fits.
fn window_axis(rng: &mut Rng) -> (WindowAxis, usize) {
    let (kernel, dilation) = (pick(rng, &[1, 2, 3, 3, 3, 5]), pick(rng, &[1, 1, 1, 2]));
    let axis =
        WindowAxis { kernel, stride: rng.usize(1..4), dilation, pad: [rng.usize(..3), rng.usize(..3)] };
    (axis, axis.span() + rng.usize(..8))
}

fn run(
    executable: &dyn Executable,
    Case { graph, inputs }: &Case,
    observer: Option<&mut dyn Observer>,
) -> Result<Vec<Tensor>, RunError> {
    let blank = |&output: &Value| Tensor::zeros(graph.ty(output).clone()).unwrap();
    let mut outputs: Vec<_> = graph.outputs().iter().map(blank).collect();
    let inputs: Vec<_> = inputs.iter().map(Tensor::view).collect();
    executable.run(&inputs, &mut outputs, &mut [], observer, &mut || Ok(())).map(|()| outputs)
}

/// Checks that a case gives what the reference makes of `original`, with the same bits whether it is replayed or
/// run command by command. Returns the kernels that ran.
fn check_against(cuda: &Cuda, case: &Case, original: &Graph, tolerance: f64) -> BTreeSet<String> {
    struct Names(BTreeSet<String>);
    impl Observer for Names {
        fn after(&mut self, step: &Step<'_>, _: StepTensor<'_>, _: Duration) {
            self.0.insert(step.kernel.into());
        }
    }
    let expected =
        ingot_reference::run(original, &case.inputs.iter().map(Tensor::view).collect::<Vec<_>>()).unwrap();
    let executable = cuda.compile(&case.graph, &Memo::default()).unwrap_or_else(|error| panic!("{error}"));
    let mut names = Names(BTreeSet::new());
    let [replayed, observed] = [None, Some(&mut names as &mut dyn Observer)]
        .map(|observer| run(&*executable, case, observer).unwrap());
    let text = case.graph.to_string();
    for (index, &output) in case.graph.outputs().iter().enumerate() {
        let lines: Vec<_> = text.lines().take(output.index() + 1).collect();
        let context = format!(
            "{:?} {:?}\n{}",
            cuda.precision,
            cuda.overrides,
            lines[lines.len().saturating_sub(12)..].join("\n")
        );
        assert_close(&replayed[index], &expected[index], tolerance, &context);
        assert!(
            replayed[index].bytes() == observed[index].bytes(),
            "the bits change between runs: {context}"
        );
    }
    names.0
}

/// Checks a case, and that each of `kernels` ran and nothing was left to the host.
fn check_on(cuda: &Cuda, case: &Case, kernels: &[&str]) {
    // A few roundings to float16's 11 bits.
    let tolerance = if cuda.precision == Precision::Bits16 { 3e-3 } else { 2e-5 };
    let used = check_against(cuda, case, &case.graph, tolerance);
    assert!(kernels.iter().all(|&name| used.contains(name)) && !used.contains("host"), "{used:?} ran");
}

fn check(case: &Case, kernels: &[&str]) {
    PRECISIONS.into_iter().for_each(|precision| check_on(&cuda(precision), case, kernels));
}
