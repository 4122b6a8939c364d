use fastrand::Rng;
use ingot_graph::{Float, Op, UnaryOp, Value, Window, WindowAxis};
use ingot_program::{Device, Memo, Precision};
use ingot_tensor::{Shape, Tensor};
use ingot_testing::{Case, image, random_tensor};

use super::{PRECISIONS, cases, check, check_on, cuda, odd_size, pick, window_axis};
use crate::Overrides;
use crate::schedule::catalogue;

const SAME: WindowAxis = WindowAxis { kernel: 3, stride: 1, dilation: 1, pad: [1, 1] };

/// A product of `x` with random weights and perhaps a bias, and a random tail.
fn layer(case: &mut Case, rng: &mut Rng, op: Op, [x, weights]: [Value; 2], channels: usize) -> Value {
    let bias = rng.bool().then(|| case.operand(&[channels], rng.bool()));
    let y = case.apply(op, &[x, weights].into_iter().chain(bias).collect::<Vec<_>>());
    case.tail(y, rng.usize(..))
}

fn dense(case: &mut Case, x: Value, columns: usize) -> Value {
    let weights = case.operand(&[case.graph.shape(x)[1], columns], true);
    let bias = case.operand(&[columns], true);
    case.apply(Op::MatMul, &[x, weights, bias])
}

fn conv(case: &mut Case, x: Value, axis: WindowAxis, channels: usize) -> Value {
    let weights = case.operand(&[channels, axis.kernel, axis.kernel, case.graph.shape(x)[3]], true);
    let bias = case.operand(&[channels], true);
    case.apply(Op::Conv { window: [axis; 2].into(), groups: 1 }, &[x, weights, bias])
}

#[test]
fn matmul() {
    let case = cases(8, 1, |case, rng| {
        let (rows, columns) = (odd_size(rng), odd_size(rng));
        let depth = odd_size(rng) * pick(rng, &[1, 1, 9]);
        let batches = pick(rng, &[[1, 1, 1, 1], [2, 1, 1, 1], [1, 3, 1, 3], [2, 1, 1, 2]]);
        let (a, transposed) = (case.input(&[batches[0], batches[1], rows, depth]), rng.bool());
        let stored = if transposed { [columns, depth] } else { [depth, columns] };
        let b = case.operand(&[&batches[2..], &stored].concat(), rng.bool());
        let b = if transposed { case.graph.transpose(b, &[0, 1, 3, 2]).unwrap() } else { b };
        layer(case, rng, Op::MatMul, [a, b], columns)
    });
    check(&case, &["matmul"]);
}

#[test]
fn convolutions_and_their_transposes() {
    let case = cases(10, 2, |case, rng| {
        let axes: Vec<_> = (0..pick(rng, &[1, 2, 2, 3])).map(|_| window_axis(rng)).collect();
        let window: Window = axes.iter().map(|axis| axis.0).collect();
        let (groups, from, to) =
            (pick(rng, &[1, 1, 2, 3]), pick(rng, &[1, 3, 8, 24]), pick(rng, &[2, 5, 8, 40]));
        let transposed = rng.usize(..3) == 0;
        let size =
            |&(axis, size): &(WindowAxis, usize)| if transposed { axis.count(size).unwrap() } else { size };
        let x = case.input(&image(rng.usize(1..3), axes.iter().map(size), groups * from));
        let weights =
            case.operand(&image(groups * to, window.iter().map(|axis| axis.kernel), from), rng.bool());
        let op = match transposed {
            true => {
                Op::ConvTranspose { window, groups, size: axes.iter().map(|axis| axis.1).collect::<Shape>() }
            }
            false => Op::Conv { window, groups },
        };
        layer(case, rng, op, [x, weights], groups * to)
    });
    check(&case, &["conv", "overlap"]);
}

/// More than one tile each way, and more steps than stages.
#[test]
fn every_tile() {
    for precision in PRECISIONS {
        let cuda = cuda(precision);
        for (index, tile) in catalogue(precision).enumerate() {
            let mut case = Case::default();
            let x = case.input(&[1, 3, tile.size[0] / 3 + 2, 72]);
            let y = conv(&mut case, x, SAME, tile.size[1] + 8);
            let y = case.tail(y, 4);
            case.graph.set_outputs([y]);
            let tile = crate::Tile { split: [1, 2, 8, 1, 4][index % 5], ..tile };
            check_on(
                &cuda.with_overrides(Overrides { tile: Some(tile), libraries: Some(false) }),
                &case,
                &["conv"],
            );
        }
    }
}

/// The blocks of a cluster then end at different times, and none may be read once it has.
#[test]
fn a_split_tile_that_is_mostly_outside() {
    let mut case = Case::default();
    let x = case.input(&[if super::is_real() { 2056 } else { 8 }, 512]);
    let y = dense(&mut case, x, 128);
    case.graph.set_outputs([y]);
    let tile = crate::Tile { split: 2, ..[256, 128, 8, 1, 4].into() };
    let cuda = cuda(Precision::Bits16).with_overrides(Overrides { tile: Some(tile), libraries: Some(false) });
    check_on(&cuda, &case, &["matmul"]);
    let executable = cuda.compile(&case.graph, &Memo::default()).unwrap();
    (0..if super::is_real() { 500 } else { 1 })
        .for_each(|_| _ = super::run(&*executable, &case, None).unwrap());
}

/// Each layer reads a product and feeds one, so that it is stored in the type that libraries take.
#[test]
fn libraries_take_bias_residual_and_activation() {
    for (kernel, last) in [("cublaslt", UnaryOp::GeluTanh), ("cudnn", UnaryOp::RELU)] {
        let mut case = Case::default();
        let layer =
            |case: &mut Case, x| if kernel == "cudnn" { conv(case, x, SAME, 16) } else { dense(case, x, 16) };
        let x = case.input(if kernel == "cudnn" { &[2, 5, 7, 8] } else { &[37, 24] });
        let first = layer(&mut case, x);
        let second = layer(&mut case, first);
        let second = case.apply(Op::Unary(UnaryOp::RELU), &[second]);
        let third = layer(&mut case, second);
        let third = case.graph.add(first, third).unwrap();
        let third = case.apply(Op::Unary(last), &[third]);
        let y = layer(&mut case, third);
        case.graph.set_outputs([y]);
        for precision in PRECISIONS {
            let cuda = cuda(precision).with_overrides(Overrides { tile: None, libraries: Some(true) });
            check_on(&cuda, &case, &[kernel]);
        }
    }
}

#[test]
fn nan_is_neither_hidden_nor_spread() {
    let mut case = Case::default();
    let spoiled = |case: &mut Case, shape: &[usize]| {
        let mut tensor = random_tensor(1, shape);
        tensor.as_mut_slice::<f32>().unwrap()[100] = f32::NAN;
        case.feed(tensor)
    };
    let (rows, picture) = (spoiled(&mut case, &[64, 64]), spoiled(&mut case, &[1, 9, 9, 16]));
    let (rows, picture) = (dense(&mut case, rows, 64), conv(&mut case, picture, SAME, 16));
    let [rows, picture] = [rows, picture].map(|x| case.apply(Op::Unary(UnaryOp::RELU), &[x]));
    let outputs = [dense(&mut case, rows, 8), conv(&mut case, picture, WindowAxis::POINT, 8)];
    case.graph.set_outputs(outputs);
    for (precision, libraries) in
        PRECISIONS.into_iter().flat_map(|precision| [(precision, false), (precision, true)])
    {
        check_on(
            &cuda(precision).with_overrides(Overrides { tile: None, libraries: Some(libraries) }),
            &case,
            &[],
        );
    }
}

/// TF32 keeps 10 bits of a fraction, and would make this sum 0.
#[test]
fn precision_32_keeps_every_bit_of_its_operands() {
    let mut case = Case::default();
    let row = |index: usize| if index.is_multiple_of(2) { 1.0 + 2f32.powi(-15) } else { -1.0 };
    let values: Vec<_> = (0..128 * 64).map(row).collect();
    let ones = |case: &mut Case, shape: &[usize]| {
        case.graph.literal(Tensor::new(shape, &vec![1f32; shape.iter().product()]).unwrap())
    };
    let (x, weights) = (case.feed(Tensor::new([128, 64], &values).unwrap()), ones(&mut case, &[64, 64]));
    let (picture, filters) =
        (case.graph.reshape(x, [1, 8, 16, 64]).unwrap(), ones(&mut case, &[64, 3, 3, 64]));
    let convolution = Op::Conv { window: [SAME; 2].into(), groups: 1 };
    let outputs = [case.apply(Op::MatMul, &[x, weights]), case.apply(convolution, &[picture, filters])];
    case.graph.set_outputs(outputs);
    for libraries in [false, true] {
        let cuda =
            cuda(Precision::Bits32).with_overrides(Overrides { tile: None, libraries: Some(libraries) });
        // Partial sums of a split product round at 2⁻²⁴ of their own size, not of the total's.
        super::check_against(&cuda, &case, &case.graph, 1e-2);
    }
}

#[test]
fn products_of_one_value_become_one() {
    let mut case = Case::default();
    let x = case.input(&[5, 24]);
    let parts = [16, 8, 24].map(|columns| dense(&mut case, x, columns));
    let (activated, odd) = (dense(&mut case, x, 8), dense(&mut case, x, 3));
    let activated = case.apply(Op::Unary(UnaryOp::Tanh), &[activated]);
    let y = case.apply(Op::Concat(1), &[&parts[..], &[activated, odd]].concat());
    case.graph.set_outputs([y]);
    check(&case, &["matmul"]);
    // Three products, and a copy of each merged part to its place.
    let executable = cuda(Precision::Bits32).compile(&case.graph, &Memo::default()).unwrap();
    assert_eq!(executable.footprint().commands, 6);
}

#[test]
fn attention() {
    let case = cases(6, 3, |case, rng| {
        let (queries, keys) = (odd_size(rng), odd_size(rng) * pick(rng, &[1, 2]));
        let [depth, features] = pick(rng, &[[64, 64], [32, 32], [80, 24], [5, 7], [128, 128], [136, 8]]);
        let (heads, key_heads) = pick(rng, &[(1, 1), (2, 2), (2, 1)]);
        let q = case.input(&[2, queries, heads, depth]);
        let q = case.graph.transpose(q, &[0, 2, 1, 3]).unwrap();
        let mut operands =
            vec![q, case.input(&[2, key_heads, keys, depth]), case.input(&[2, key_heads, keys, features])];
        if let Some(shape) = pick(rng, &[None, Some([2, 1, 1, keys]), Some([1, 1, queries, keys])]) {
            operands.push(case.input(&shape));
        }
        let y = case.apply(Op::Attention { scale: Float(0.3), zero_nan_weights: rng.bool() }, &operands);
        case.graph.transpose(y, &[0, 2, 1, 3]).unwrap()
    });
    check_on(&cuda(Precision::Bits32), &case, &["softmax"]);
    check_on(&cuda(Precision::Bits16), &case, &["attention"]);
}

/// The rows are masked whole, for the first block of keys only, and by the lowest finite number.
#[test]
fn attention_with_masked_rows() {
    let mut case = Case::default();
    let masked = |index: usize| match (index / 70, index % 70) {
        (0, _) | (1, ..64) => f32::NEG_INFINITY,
        (2, 3..) => f32::MIN,
        _ => 0.0,
    };
    let mask = case.feed(Tensor::new([4, 70], &(0..280).map(masked).collect::<Vec<_>>()).unwrap());
    let operands = [case.input(&[4, 16]), case.input(&[70, 16]), case.input(&[70, 16]), mask];
    let outputs = [false, true]
        .map(|zero_nan_weights| case.apply(Op::Attention { scale: Float(1.0), zero_nan_weights }, &operands));
    case.graph.set_outputs(outputs);
    check(&case, &[]);
}
