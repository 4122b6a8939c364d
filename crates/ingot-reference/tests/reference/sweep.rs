//! Every operator on every type and small shape that its type rule accepts, empty ones included.

use ingot_graph::{
    BinaryOp, CompareOp, Coordinates, Extreme, Float, Interpolation, Op, PadMode, PoolOp, ReduceOp,
    ResizeAxis, SliceAxis, UnaryOp, Window, WindowAxis,
};
use ingot_tensor::{DType, Tensor, TensorType};

use crate::support::{cast, sample};

fn operators() -> Vec<Op> {
    use BinaryOp::*;
    let window = Window::from_elem(WindowAxis { kernel: 2, pad: [1, 2], ..WindowAxis::POINT }, 1);
    let resized = Some(ResizeAxis { size: 3, scale: None, coordinates: Coordinates::HalfPixel });
    let mut ops = vec![
        Op::Compare(CompareOp::Less),
        Op::Select,
        Op::BitCast(DType::U8),
        Op::ArgReduce(Extreme::Max, 1),
        Op::CumSum(1),
        Op::ArgSort(Extreme::Min, 1),
        Op::Reshape([8].into()),
        Op::Transpose([2, 0, 1][..].into()),
        Op::Slice([(0..0).into(), (1..2).into(), SliceAxis { start: 1, len: 2, step: -1 }][..].into()),
        Op::Broadcast([2, 0, 2].into()),
        Op::Concat(1),
        Op::Gather(1),
        Op::GatherElements(1),
        Op::ScatterElements(1, Some(Max)),
        Op::MatMul,
        Op::Conv { window: window.clone(), groups: 1 },
        Op::ConvTranspose { window: window.clone(), groups: 1, size: [5].into() },
        Op::Resize(Interpolation::Linear, vec![None, resized, None]),
        Op::Softmax(1),
        Op::Normalize { axes: [0, 1][..].into(), epsilon: Float(0.0), centre: true },
        Op::Attention { scale: Float(1.0), zero_nan_weights: false },
    ];
    ops.extend([UnaryOp::Abs, UnaryOp::Neg, UnaryOp::Sign, UnaryOp::Not, UnaryOp::Log].map(Op::Unary));
    ops.extend(
        [Add, Sub, Mul, Div, Rem, Mod, Pow, Max, Min, And, Or, Xor, ShiftLeft, ShiftRight].map(Op::Binary),
    );
    ops.extend(DType::ALL.iter().copied().map(Op::Cast));
    ops.extend([ReduceOp::Mean, ReduceOp::Min].map(|op| Op::Reduce(op, [1][..].into())));
    ops.extend([PoolOp::Max, PoolOp::Mean].map(|op| Op::Pool(op, window.clone())));
    ops.extend(
        [PadMode::Constant, PadMode::Reflect].map(|mode| Op::Pad(mode, [[0, 0], [1, 2], [0, 0]][..].into())),
    );
    ops
}

/// The operand that comes at `place`. Indices are zeros, which any axis but an empty one has.
fn operand(op: &Op, place: usize, dtype: DType, shape: &[usize]) -> Tensor {
    match (op, place) {
        (Op::Gather(_) | Op::GatherElements(_) | Op::ScatterElements(..), 1) => {
            Tensor::zeros(TensorType::new(DType::I32, shape)).unwrap()
        }
        (Op::Select, 0) => cast(&sample(shape), DType::Bool),
        (Op::Pad(..), 1) => cast(&sample(&[]), dtype),
        _ => cast(&sample(shape), dtype),
    }
}

#[test]
fn every_element_of_every_result_is_written() {
    let shapes = [[2, 2, 2], [1, 1, 1], [0, 2, 2], [2, 0, 2], [2, 2, 0]];
    for op in operators() {
        let mut evaluated = 0;
        for &dtype in DType::ALL {
            for (first, rest) in shapes.iter().flat_map(|first| shapes.iter().map(move |rest| (first, rest)))
            {
                let operands =
                    [(0, first), (1, rest), (2, rest)].map(|(at, shape)| operand(&op, at, dtype, shape));
                for count in 1..=operands.len() {
                    let Ok(ty) = op.infer(&operands.each_ref().map(Tensor::ty)[..count]) else { continue };
                    let views = &operands.each_ref().map(Tensor::view)[..count];
                    let [clean, dirty] = [0, 0xff].map(|garbage| {
                        let mut result = Tensor::zeros(ty.clone()).unwrap();
                        result.bytes_mut().fill(garbage);
                        ingot_reference::evaluate(&op, views, result.view_mut()).map(|()| result)
                    });
                    assert_eq!(clean, dirty, "{op} of {views:?}");
                    match clean {
                        Ok(_) => evaluated += 1,
                        Err(error) => {
                            assert_eq!(error.to_string(), "index 0 is out of range for an axis of size 0")
                        }
                    }
                }
            }
        }
        assert!(evaluated > 0, "{op}");
    }
}
