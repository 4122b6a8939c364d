use std::thread;

use ingot_graph::{Error, Extreme, Op, SourceId, UnaryOp};
use ingot_program::{Device, Executable, Memo, Precision};
use ingot_tensor::{DType, Tensor, TensorType};
use ingot_testing::Case;

use super::{PRECISIONS, check_against, cuda, gpu, run};

fn compile(case: &Case) -> Box<dyn Executable> {
    cuda(Precision::Bits32).compile(&case.graph, &Memo::default()).unwrap()
}

/// `-x` reversed, which is wrong if it is computed in place.
fn reversal(values: &[f32]) -> Case {
    let mut case = Case::default();
    let (x, len) = (case.feed(Tensor::vector(values)), values.len());
    let reversed =
        case.apply(Op::Slice([ingot_graph::SliceAxis { start: len - 1, len, step: -1 }][..].into()), &[x]);
    let y = case.apply(Op::Unary(UnaryOp::Neg), &[reversed]);
    case.graph.set_outputs([y]);
    case
}

#[test]
fn an_operator_without_a_kernel_runs_on_the_host_between_others() {
    let mut case = Case::default();
    let (x, weights) = (case.input(&[3, 8]), case.operand(&[8, 8], true));
    let scores = case.apply(Op::MatMul, &[x, weights]);
    case.graph.set_origin(SourceId(7).into());
    let order = case.apply(Op::ArgSort(Extreme::Max, 1), &[scores]);
    case.graph.set_origin(SourceId(8).into());
    let y = case.apply(Op::GatherElements(1), &[scores, order]);
    case.graph.set_outputs([y]);
    assert_eq!(compile(&case).left_to_host(), [SourceId(7).into()]);
    for precision in PRECISIONS {
        assert!(check_against(&cuda(precision), &case, &case.graph, 3e-3).contains("host"));
    }
}

#[test]
fn an_index_out_of_range_is_named_and_spoils_no_later_run() {
    let mut case = Case::default();
    let (table, indices) =
        (case.feed(Tensor::vector(&[1f32, 2.0, 3.0])), case.feed(Tensor::vector(&[0i32, -4])));
    case.graph.set_origin(SourceId(3).into());
    let y = case.apply(Op::Gather(0), &[table, indices]);
    case.graph.set_outputs([y]);
    let executable = compile(&case);
    let failure = run(&*executable, &case, None).unwrap_err();
    assert_eq!(failure.error, Error::Invalid("index -4 is out of range for an axis of size 3".into()));
    assert_eq!(failure.origin, SourceId(3).into());
    case.inputs[1] = Tensor::vector(&[0i32, -1]);
    assert_eq!(run(&*executable, &case, None).unwrap(), [Tensor::vector(&[1f32, 3.0])]);
}

#[test]
fn threads_share_a_program() {
    let executable = compile(&reversal(&[0.0; 3]));
    thread::scope(|scope| {
        for first in [1f32, 2.0, 3.0, 4.0] {
            let (case, executable) = (reversal(&[first, 5.0, 6.0]), &*executable);
            scope.spawn(move || {
                (0..50).for_each(|_| {
                    assert_eq!(run(executable, &case, None).unwrap(), [Tensor::vector(&[-6.0, -5.0, -first])])
                });
            });
        }
    });
}

#[test]
fn resident_tensors_may_be_misaligned_or_overlap() {
    let values: Vec<_> = (0..1000u16).map(f32::from).collect();
    let (executable, gpu) = (compile(&reversal(&values)), gpu());
    let block = gpu.allocate(16_000).unwrap();
    for offsets in [[0, 8000], [4, 8004], [0, 0], [0, 2000]] {
        // SAFETY: the parts lie in `block`, which outlives them.
        let [x, y] = offsets.map(|offset| unsafe { gpu.adopt(block.address() + offset, 4000, Box::new(())) });
        x.write(0, bytemuck::cast_slice(&values)).unwrap();
        executable.run_resident(&[&x], &[&y], &mut || Ok(())).unwrap();
        let mut result = gpu.allocate_pinned(4000).unwrap();
        y.read(0, &mut result).unwrap();
        assert!(bytemuck::cast_slice::<_, f32>(&result).iter().rev().zip(&values).all(|(y, x)| *y == -x));
    }
    assert!(executable.run_resident(&[&block], &[&gpu.allocate(3999).unwrap()], &mut || Ok(())).is_err());
    assert!(matches!(block.write(15_999, &[0, 0]), Err(Error::Argument(_))));
}

#[test]
fn what_is_too_large_is_refused() {
    assert!(matches!(gpu().allocate(1 << 50), Err(Error::Memory(_))));
    let mut graph = ingot_graph::Graph::new();
    let x = graph.input(TensorType::new(DType::I8, [1 << 31])).unwrap();
    graph.set_outputs([x]);
    assert!(matches!(cuda(Precision::Bits32).estimate(&graph), Err(Error::Unsupported(_))));
}

#[test]
fn programs_of_one_model_share_their_weights() {
    let cuda = cuda(Precision::Bits32);
    let [first, second] = [3, 5].map(|rows| {
        let mut case = Case::default();
        let (x, weights) = (case.input(&[rows, 256]), case.operand(&[256, 256], true));
        let y = case.apply(Op::MatMul, &[x, weights]);
        case.graph.set_outputs([y]);
        cuda.compile(&case.graph, &Memo::default()).unwrap()
    });
    assert!(first.footprint().added_bytes >= 256 << 10 && second.footprint().added_bytes < 16 << 10);
}
