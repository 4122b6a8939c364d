//! Depthwise convolution and pooling over lines and images.

use ingot_graph::{PoolOp, WindowAxis};
use ingot_tensor::DType;

use super::source::{Frame, Source, pack_width};
use super::{Grid, Launch, Work};
use crate::Chip;

/// The most taps across, as they are unrolled.
pub(crate) const MAX_TAPS: usize = 64;

/// Read 0 is `[images, height, width, channels]`. Without `pool`, read 1 is the weights, `[taps, channels]`.
pub(crate) fn window(
    work: &Work,
    [down, across]: [WindowAxis; 2],
    pool: Option<PoolOp>,
    chip: &Chip,
) -> Launch {
    let [images, height, width, channels] = work.reads[0].layout.shape[..] else {
        unreachable!("images have 4 axes")
    };
    let [lines, pixels] = [down.count(height), across.count(width)].map(|count| count.unwrap_or(0));
    let frame = Frame { columns: channels, width: pack_width(channels, DType::F32) };
    let packs = channels / frame.width;
    let unrolled = down.kernel * across.kernel <= 25;
    // Neighbours share reads only where windows overlap, and pay only once the chip is full.
    let most = |axis: WindowAxis| {
        if axis.dilation == 1 && axis.stride < axis.kernel { 4 / axis.stride.min(4) } else { 1 }
    };
    let patches = [[2, 4], [2, 2], [1, 2]].map(|[lines, pixels]: [usize; 2]| {
        [if down.kernel * across.kernel <= 9 { lines.min(most(down)) } else { 1 }, pixels.min(most(across))]
    });
    let tasks = |patch: [usize; 2]| images * lines.div_ceil(patch[0]) * pixels.div_ceil(patch[1]) * packs;
    let patch =
        patches.into_iter().find(|&patch| tasks(patch) >= 384 * chip.multiprocessors).unwrap_or([1, 1]);

    let mut source = Source::new(work);
    source.reader("input", 0, "float", frame);
    source.tail("float", frame);
    match pool {
        None => source.reader("weight", 1, "float", frame),
        Some(_) => source.function("Pack<float, WIDTH> weight", "int, int", "return repeat<WIDTH>(1.f);"),
    }
    source.constants([
        ("LINES", patch[0]),
        ("PIXELS", patch[1]),
        ("TAPS_DOWN", down.kernel),
        ("TAPS_ACROSS", across.kernel),
        ("STRIDE_DOWN", down.stride),
        ("STRIDE_ACROSS", across.stride),
        ("DILATION_DOWN", down.dilation),
        ("DILATION_ACROSS", across.dilation),
        ("LARGEST", (pool == Some(PoolOp::Max)).into()),
        ("MEAN", (pool == Some(PoolOp::Mean)).into()),
    ]);
    source.line(format_args!(
        "#define UNROLL_LINES {}",
        if unrolled { "UNROLL" } else { "_Pragma(\"unroll 1\")" }
    ));
    source.divisors([
        ("packs", packs),
        ("patches", pixels.div_ceil(patch[1])),
        ("bands", lines.div_ceil(patch[0])),
    ]);
    source.integers([
        ("tasks", tasks(patch)),
        ("height", height),
        ("width", width),
        ("lines", lines),
        ("pixels", pixels),
        ("pad_top", down.pad[0]),
        ("pad_left", across.pad[0]),
    ]);
    let name = if pool.is_some() { "pool" } else { "depthwise" };
    source.finish(name, &[include_str!("window.cuh")], Grid { residents: 4, ..Grid::of_tasks(tasks(patch)) })
}
