use ingot_graph::{Float, Op, Window, WindowAxis};
use ingot_tensor::{Shape, Tensor};
use ingot_testing::random_tensor;
use proptest::collection::vec;
use proptest::prelude::*;

use super::{Case, Check, cases, image, odd_size, window_axis};

/// A convolution's case and operands. `flags` says which of the weights and the bias exist or are constant.
pub(super) fn convolution(
    axes: &[(WindowAxis, usize)],
    [batch, groups, from, to]: [usize; 4],
    flags: [bool; 3],
) -> (Case, Window, Vec<ingot_graph::Value>) {
    let mut case = Case::default();
    let x = case.input(&image(batch, axes.iter().map(|axis| axis.1), groups * from));
    let weights = case.operand(&image(groups * to, axes.iter().map(|axis| axis.0.kernel), from), flags[0]);
    let bias = flags[1].then(|| case.operand(&[groups * to], flags[2]));
    (case, axes.iter().map(|axis| axis.0).collect(), [x, weights].into_iter().chain(bias).collect())
}

proptest! {
    #![proptest_config(cases(150))]

    #[test]
    fn matmul(
        rows in prop_oneof![4 => odd_size(), 1 => 150..320usize],
        depth in prop_oneof![4 => odd_size(), 1 => 600..1400usize],
        columns in odd_size(),
        batches in prop::sample::select(vec![[1, 1, 1, 1], [2, 1, 1, 1], [1, 3, 1, 3], [2, 1, 1, 2]]),
        [constant, transposed, biased] in any::<[bool; 3]>(),
        tail in 0..6usize,
    ) {
        let mut case = Case::default();
        let a = case.input(&[batches[0], batches[1], rows, depth]);
        let stored = if transposed { [columns, depth] } else { [depth, columns] };
        let b = case.operand(&[&batches[2..], &stored].concat(), constant);
        let b = if transposed { case.graph.transpose(b, &[0, 1, 3, 2]).unwrap() } else { b };
        let bias = biased.then(|| case.operand(&[columns], constant));
        let product = case.apply(Op::MatMul, &[a, b].into_iter().chain(bias).collect::<Vec<_>>());
        let y = case.tail(product, tail);
        case.check(y, &["matmul"]);
    }

    #[test]
    fn conv(
        axes in vec(window_axis(), 1..3),
        sizes in (1..3usize, prop::sample::select(vec![1, 1, 2, 3]), prop_oneof![1..5usize, 15..36usize], 1..40usize),
        flags in any::<[bool; 3]>(),
        tail in 0..6usize,
    ) {
        let (mut case, window, operands) = convolution(&axes, sizes.into(), flags);
        let y = case.apply(Op::Conv { window, groups: sizes.1 }, &operands);
        let y = case.tail(y, tail);
        case.check(y, &["conv", "winograd"]);
    }

    #[test]
    fn winograd(
        (batch, height, width) in (1..3usize, 8..18usize, 8..18usize),
        (inputs, outputs) in (48..70usize, 48..70usize),
        pads in [[0..3usize, 1..3usize], [1..3usize, 0..3usize]],
        biased: bool,
        tail in 0..6usize,
    ) {
        let [vertical, horizontal] = pads.map(|pad| WindowAxis { kernel: 3, pad, ..WindowAxis::POINT });
        let axes = [(vertical, height + 1), (horizontal, width + 1)];
        let (mut case, window, operands) = convolution(&axes, [batch, 1, inputs, outputs], [true, biased, true]);
        // Errors are judged against the largest result, so the sums must be no larger than a clamp leaves them.
        case.inputs[0].as_mut_slice::<f32>().unwrap().iter_mut().for_each(|x| *x /= 16.0);
        let y = case.apply(Op::Conv { window, groups: 1 }, &operands);
        let y = case.tail(y, tail);
        case.check(y, &["winograd"]);
    }

    #[test]
    fn depthwise(
        mut axes in vec(window_axis(), 1..3),
        (batch, channels, wider) in (1..3usize, 16..50usize, 0..40usize),
        flags in any::<[bool; 3]>(),
        tail in 0..6usize,
    ) {
        axes.last_mut().unwrap().1 += wider;
        let (mut case, window, operands) = convolution(&axes, [batch, channels, 1, 1], flags);
        let y = case.apply(Op::Conv { window, groups: channels }, &operands);
        let y = case.tail(y, tail);
        case.check(y, &["depthwise"]);
    }

    #[test]
    fn thin_groups(
        mut axes in vec(window_axis(), 1..3),
        (stride, pad, width) in (1..3usize, [0..3usize, 0..3usize], 3..45usize),
        sizes in (1..3usize, 2..4usize, 1..17usize, prop::sample::select(vec![8, 16, 32])),
        flags in any::<[bool; 3]>(),
        tail in 0..6usize,
    ) {
        *axes.last_mut().unwrap() = (WindowAxis { kernel: 3, stride, dilation: 1, pad }, width);
        let (mut case, window, operands) = convolution(&axes, sizes.into(), flags);
        let y = case.apply(Op::Conv { window, groups: sizes.1 }, &operands);
        let y = case.tail(y, tail);
        case.check(y, &["conv"]);
    }

    #[test]
    fn one_row(
        (depth, columns) in (prop_oneof![odd_size(), 600..700usize], prop_oneof![odd_size(), 200..300usize]),
        [constant, biased] in any::<[bool; 2]>(),
        tail in 0..6usize,
    ) {
        let mut case = Case::default();
        let mut operands = vec![case.input(&[1, depth]), case.operand(&[depth, columns], constant)];
        operands.extend(biased.then(|| case.operand(&[columns], constant)));
        let product = case.apply(Op::MatMul, &operands);
        let y = case.tail(product, tail);
        case.check(y, &["matmul"]);
    }

    #[test]
    fn conv_transpose(
        axes in vec((window_axis(), 1..20usize), 1..3),
        sizes in (1..3usize, 1..3usize, 1..6usize, 1..20usize),
        flags in any::<[bool; 3]>(),
        tail in 0..6usize,
    ) {
        let (axes, size): (Vec<_>, Vec<_>) = axes.into_iter().unzip();
        let (mut case, window, operands) = convolution(&axes, sizes.into(), flags);
        let y = case.apply(Op::ConvTranspose { window, groups: sizes.1, size: Shape::from(size) }, &operands);
        let y = case.tail(y, tail);
        case.check(y, &["overlap"]);
    }

    #[test]
    fn attention(
        (queries, keys) in (prop_oneof![12 => odd_size(), 1 => 380..420usize], prop_oneof![3 => odd_size(), 1 => 380..900usize]),
        (depth, width) in (1..40usize, 1..40usize),
        [shared, merged, zero_nan_weights] in any::<[bool; 3]>(),
        mask in 0..5usize,
    ) {
        let mut case = Case::default();
        let q = case.input(&[2, queries, 2, depth]);
        let mut operands = vec![case.graph.transpose(q, &[0, 2, 1, 3]).unwrap()];
        operands.extend([depth, width].map(|size| case.input(&[2, if shared { 1 } else { 2 }, keys, size])));
        match mask {
            0 => {}
            1 => operands.push(case.input(&[2, 1, 1, keys])),
            2 => operands.push(case.input(&[1, 2, queries, 1])),
            _ => {
                // Each row opens with more masked keys than the last, until the last is masked whole.
                let open = |index: usize| index % keys >= (index / keys + 1) * keys / queries;
                let mask: Vec<_> = (0..queries * keys).map(|index| if open(index) { 0.0 } else { f32::NEG_INFINITY }).collect();
                operands.push(case.feed(Tensor::new([1, 1, queries, keys], &mask).unwrap()));
            }
        }
        let y = case.apply(Op::Attention { scale: Float(1.7), zero_nan_weights }, &operands);
        let y = if merged { case.graph.transpose(y, &[0, 2, 1, 3]).unwrap() } else { y };
        case.check(y, &["attention"]);
    }
}

#[test]
fn large_weights_are_read_in_pieces() {
    for (stored, order) in [([701, 299], [0, 1]), ([299, 701], [1, 0])] {
        let mut case = Case::default();
        let (x, weights) = (case.input(&[3, 701]), case.operand(&stored, true));
        let weights = case.graph.transpose(weights, &order).unwrap();
        let y = case.graph.matmul(x, weights).unwrap();
        case.check(y, &["matmul"]);
    }
    for (stride, kernel) in [(1, "winograd"), (2, "conv")] {
        let mut case = Case::default();
        let (x, filters) = (case.input(&[1, 10, 10, 131]), case.operand(&[181, 131, 3, 3], true));
        let filters = case.graph.transpose(filters, &[0, 2, 3, 1]).unwrap();
        let window = [WindowAxis { kernel: 3, stride, ..WindowAxis::POINT }; 2].into();
        let y = case.apply(Op::Conv { window, groups: 1 }, &[x, filters]);
        case.check(y, &[kernel]);
    }
    let mut case = Case::default();
    let table = case.operand(&[200_003], true);
    case.check(table, &["copy"]);
}

#[test]
fn conv_in_three_dimensions() {
    let axis = |kernel, stride, pad| WindowAxis { kernel, stride, dilation: 1, pad };
    for channels in [3, 17] {
        let axes = [(axis(3, 1, [1, 1]), 4), (axis(2, 2, [0, 1]), 5), (axis(3, 2, [2, 0]), 7)];
        let (mut case, window, operands) = convolution(&axes, [2, 1, channels, 9], [true; 3]);
        let y = case.apply(Op::Conv { window, groups: 1 }, &operands);
        case.check(y, &["conv"]);
    }
}

#[test]
fn a_nan_spoils_only_the_windows_that_hold_it() {
    // The last two take large tiles and small ones.
    let kinds = [
        (19, 3, 1, "conv"),
        (19, 32, 32, "depthwise"),
        (19, 32, 2, "conv"),
        (19, 67, 1, "winograd"),
        (6, 67, 1, "winograd"),
    ];
    for (side, channels, groups, kernel) in kinds {
        let mut case = Case::default();
        let mut x = random_tensor(0, &[2, side, side, channels]);
        x.as_mut_slice().unwrap()[(4 * side + 5) * channels + 2] = f32::NAN;
        x.as_mut_slice().unwrap()[3] = f32::INFINITY;
        let operands = [case.feed(x), case.operand(&[channels, 3, 3, channels / groups], true)];
        let window = [WindowAxis { kernel: 3, pad: [1, 1], ..WindowAxis::POINT }; 2].into();
        let y = case.apply(Op::Conv { window, groups }, &operands);
        case.check(y, &[kernel]);
    }
}

#[test]
fn a_nan_spoils_only_the_attention_that_meets_it() {
    let (queries, keys, depth) = (21, 150, 5);
    let mut case = Case::default();
    let [mut q, mut k, mut v] =
        [queries, keys, keys].map(|rows| random_tensor(rows as u64, &[3, rows, depth]));
    // One query of the first head, all of the second, and one column of the third.
    q.as_mut_slice().unwrap()[9 * depth] = f32::NAN;
    k.as_mut_slice().unwrap()[(keys + 3) * depth] = f32::NAN;
    v.as_mut_slice().unwrap()[(2 * keys + 140) * depth + 1] = f32::NAN;
    let operands = [q, k, v].map(|tensor| case.feed(tensor));
    let y = case.apply(Op::Attention { scale: Float(1.0), zero_nan_weights: false }, &operands);
    case.check(y, &["attention"]);
}
