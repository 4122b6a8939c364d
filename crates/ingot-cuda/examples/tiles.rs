//! Times the layers of common networks with every tile and with NVIDIA's libraries, and prints a line of JSON for
//! each. `bench/gpu_tiles.py` fits the scheduler's choices to those.
//!
//!     cargo run --release -p ingot-cuda --example tiles -- BITS BATCH…

use std::time::Instant;
use std::{env, thread};

use ingot_cuda::{Chip, Cuda, Gpu, Memory, Overrides, Sizes, Tile};
use ingot_graph::{Graph, Op, Result, SliceAxis, UnaryOp, WindowAxis};
use ingot_program::{Device, Executable, Memo, Precision};
use ingot_tensor::{DType, TensorType};
use ingot_testing::{Case, random_tensor};

/// The input's height and width, its channels, the result's, the kernel, the stride, and 1 for a residual.
type Layer = [usize; 7];

#[rustfmt::skip]
const LAYERS: &[Layer] = &[
    // ResNet-50
    [224, 224, 3, 64, 7, 2, 0], [56, 56, 64, 64, 1, 1, 0], [56, 56, 64, 64, 3, 1, 0], [56, 56, 64, 256, 1, 1, 1],
    [56, 56, 256, 64, 1, 1, 0], [56, 56, 256, 128, 1, 1, 0], [56, 56, 128, 128, 3, 2, 0], [28, 28, 128, 512, 1, 1, 1],
    [28, 28, 512, 128, 1, 1, 0], [28, 28, 128, 128, 3, 1, 0], [28, 28, 512, 256, 1, 1, 0], [14, 14, 256, 1024, 1, 1, 1],
    [28, 28, 512, 1024, 1, 2, 0], [14, 14, 1024, 256, 1, 1, 0], [14, 14, 256, 256, 3, 1, 0], [7, 7, 512, 2048, 1, 1, 1],
    [7, 7, 2048, 512, 1, 1, 0], [7, 7, 512, 512, 3, 1, 0], [1, 1, 2048, 1000, 1, 1, 0],
    // MobileNetV2
    [224, 224, 3, 32, 3, 2, 0], [112, 112, 32, 16, 1, 1, 0], [112, 112, 16, 96, 1, 1, 0], [56, 56, 24, 144, 1, 1, 0],
    [56, 56, 144, 24, 1, 1, 1], [28, 28, 32, 192, 1, 1, 0], [28, 28, 192, 32, 1, 1, 1], [14, 14, 64, 384, 1, 1, 0],
    [14, 14, 576, 96, 1, 1, 1], [7, 7, 160, 960, 1, 1, 0], [7, 7, 960, 160, 1, 1, 1],
    // BERT and ViT
    [1, 128, 768, 2304, 1, 1, 0], [1, 128, 768, 768, 1, 1, 1], [1, 128, 768, 3072, 1, 1, 0], [1, 128, 3072, 768, 1, 1, 1],
    [1, 197, 768, 2304, 1, 1, 0], [1, 197, 768, 768, 1, 1, 1], [1, 197, 768, 3072, 1, 1, 0], [1, 197, 3072, 768, 1, 1, 1],
];

/// A layer's time is what this many more of it add to a run.
const REPEATS: usize = 6;

/// So many copies of a layer, of whose results only one element each is kept.
fn repeated(layer: Layer, batch: usize, copies: usize) -> Result<Graph> {
    let [height, width, from, to, kernel, stride, residual] = layer;
    let mut case = Case::default();
    let (weights, bias) = (case.operand(&[to, kernel, kernel, from], true), case.operand(&[to], true));
    let mut graph = case.graph;
    // Pictures come channels-first.
    let (shape, order) = match from {
        3 => ([batch, from, height, width], [0, 2, 3, 1]),
        _ => ([batch, height, width, from], [0, 1, 2, 3]),
    };
    let x = graph.input(TensorType::new(DType::F32, shape))?;
    let x = graph.transpose(x, &order)?;
    let window = [WindowAxis { kernel, stride, dilation: 1, pad: [kernel / 2; 2] }; 2].into();
    let conv = Op::Conv { window, groups: 1 };
    let mut results = vec![graph.apply(conv.clone(), &[x, weights, bias])?];
    for _ in 0..copies {
        let y = graph.apply(conv.clone(), &[x, weights, bias])?;
        let y = if residual == 1 { graph.add(y, results[results.len() - 1])? } else { y };
        results.push(graph.unary(UnaryOp::RELU, y)?);
    }
    let corner = Op::Slice([SliceAxis::from(0..1); 4].into());
    let corners: Vec<_> =
        results.iter().map(|&y| graph.apply(corner.clone(), &[y])).collect::<Result<_>>()?;
    let total = corners[1..].iter().try_fold(corners[0], |total, &corner| graph.add(total, corner))?;
    graph.set_outputs([total]);
    Ok(graph)
}

#[rustfmt::skip]
const HALF_TILES: &[[usize; 5]] = &[
    [32, 16, 2, 1, 8], [16, 64, 1, 4, 8], [64, 16, 4, 1, 8], [64, 32, 4, 1, 4],
    [64, 32, 4, 1, 8],  [64, 64, 4, 1, 3], [64, 64, 4, 1, 6], [64, 48, 4, 1, 4], [64, 96, 4, 1, 4], [64, 128, 4, 2, 4],
    [128, 16, 4, 1, 3], [128, 32, 4, 1, 3], [128, 48, 4, 1, 3], [128, 64, 4, 1, 3], [128, 64, 8, 1, 3],
    [128, 128, 8, 1, 3], [128, 128, 4, 1, 3],  [128, 256, 8, 1, 4], [256, 128, 8, 1, 4],
];

#[rustfmt::skip]
const SINGLE_TILES: &[[usize; 5]] = &[
    [32, 32, 2, 2, 4], [64, 32, 2, 2, 4], [64, 64, 2, 2, 3], [128, 32, 4, 1, 2], [128, 64, 2, 2, 2],
];

/// The scheduler's own choice, the libraries, and each tile that is not hopeless.
fn candidates(sizes: Sizes, chip: &Chip) -> Vec<Overrides> {
    let is_plausible = |tile: &Tile| match tile.size[0] * tile.size[1] {
        _ if tile.size[1] >= 2 * sizes.size[1].max(32) => false,
        ..2048 => sizes.tiles(*tile) < 2000,
        2048..=8192 => true,
        _ => sizes.tiles(*tile) > 30,
    };
    let entries = if sizes.precision == Precision::Bits16 { HALF_TILES } else { SINGLE_TILES };
    let tiles = entries
        .iter()
        .copied()
        .map(Tile::from)
        .filter(is_plausible)
        .flat_map(|tile| sizes.splits(tile, chip));
    let others = [None, Some(true)].map(|libraries| Overrides { tile: None, libraries });
    tiles.map(|tile| Overrides { tile: Some(tile), libraries: Some(false) }).chain(others).collect()
}

/// The microseconds of the quickest run.
fn time(executable: &dyn Executable, [x, y]: [&Memory; 2]) -> Result<f64> {
    let (start, mut least, mut runs) = (Instant::now(), f64::INFINITY, 0);
    while runs < 3 || runs < 12 && start.elapsed().as_micros() < 2000 {
        let before = Instant::now();
        executable.run_resident(&[x], &[y], &mut || Ok(())).map_err(|failure| failure.error)?;
        (least, runs) = (least.min(before.elapsed().as_secs_f64() * 1e6), runs + 1);
    }
    Ok(least)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let numbers: Vec<usize> = env::args().skip(1).map(|number| number.parse()).collect::<Result<_, _>>()?;
    let (&bits, batches) = numbers.split_first().ok_or("give the precision, and then the batch sizes")?;
    let (precision, gpu) = (Precision::from_bits(bits as i64)?, Gpu::open(0)?);
    let (noise, largest) = (random_tensor(1, &[1 << 20]), batches.iter().max().unwrap_or(&1));
    let (x, y) = (gpu.allocate(largest * noise.bytes().len())?, gpu.allocate(4)?);
    (0..*largest).try_for_each(|part| x.write(part * noise.bytes().len(), noise.bytes()))?;

    for (&batch, &layer) in batches.iter().flat_map(|batch| LAYERS.iter().map(move |layer| (batch, layer))) {
        let [height, width, from, to, kernel, stride, residual] = layer;
        let [rows, columns, depth] =
            [batch * height.div_ceil(stride) * width.div_ceil(stride), to, from * kernel * kernel];
        let steps = (depth * bits).div_ceil(1024);
        let sizes = Sizes { precision, batch: 1, size: [rows, columns], steps, gathered: from == 3 };
        let (cuda, choices) = (Cuda::new(gpu.clone(), precision), candidates(sizes, gpu.chip()));
        let graphs = [repeated(layer, batch, 1)?, repeated(layer, batch, 1 + REPEATS)?];
        let compile = |choice| {
            graphs.each_ref().map(|graph| cuda.with_overrides(choice).compile(graph, &Memo::default()))
        };
        let programs: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> =
                choices.iter().map(|&choice| scope.spawn(move || compile(choice))).collect();
            threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
        });
        for (choice, [short, long]) in choices.iter().zip(programs) {
            let microseconds = (time(&*long?, [&x, &y])? - time(&*short?, [&x, &y])?) / REPEATS as f64;
            let layer = [bits, rows, columns, depth, kernel, residual];
            let choice = match choice.tile {
                Some(tile @ Tile { size: [down, across], warps, stages, split }) => format!(
                    r#""tile": {:?}, "split": {split}, "terms": {:?}"#,
                    [down, across, warps[0], warps[1], stages],
                    sizes.terms(tile, gpu.chip())
                ),
                None => format!(r#""library": {}"#, choice.libraries.is_some()),
            };
            println!(r#"{{"layer": {layer:?}, "microseconds": {microseconds:.2}, {choice}}}"#);
        }
    }
    Ok(())
}
