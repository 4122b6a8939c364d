//! Depthwise convolution and pooling over lines and images.

use ingot_graph::{PoolOp, WindowAxis};

use super::source::{Frame, Source, pack_width};
use super::{Grid, Launch, Work};
use crate::Chip;

/// The widest window, as its taps are unrolled.
pub(crate) const MAX_SPAN: usize = 64;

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
    let frame = Frame { columns: channels, width: pack_width(channels, work.reads[0].dtype) };
    let packs = channels / frame.width;
    // Neighbours share reads only where windows overlap, and pay only once the chip is full.
    let overlap = across.dilation == 1 && across.stride < across.kernel && across.stride <= 2;
    let fills_chip = |strip: &usize| images * lines * pixels * packs / strip >= 512 * chip.multiprocessors;
    let strip = [4, 2].into_iter().filter(|_| overlap).find(fills_chip).unwrap_or(1);
    let strips = pixels.div_ceil(strip);

    let mut source = Source::new(work);
    source.reader("input", 0, "float", frame);
    source.tail("float", frame);
    match pool {
        None => source.reader("weight", 1, "float", frame),
        Some(_) => source.function("Pack<float, WIDTH> weight", "int, int", "return repeat<WIDTH>(1.f);"),
    }
    source.constants([
        ("PIXELS", strip),
        ("TAPS_DOWN", down.kernel),
        ("TAPS_ACROSS", across.kernel),
        ("STRIDE", across.stride),
        ("DILATION", across.dilation),
        ("LARGEST", (pool == Some(PoolOp::Max)).into()),
        ("MEAN", (pool == Some(PoolOp::Mean)).into()),
    ]);
    let unrolled = down.kernel * across.kernel <= 25;
    source.line(format_args!(
        "#define UNROLL_LINES {}",
        if unrolled { "UNROLL" } else { "_Pragma(\"unroll 1\")" }
    ));
    let tasks = images * lines * strips * packs;
    source.divisors([("packs", packs), ("strips", strips), ("lines", lines)]);
    source.integers([
        ("tasks", tasks),
        ("height", height),
        ("width", width),
        ("pixels", pixels),
        ("stride_down", down.stride),
        ("dilation_down", down.dilation),
        ("pad_top", down.pad[0]),
        ("pad_left", across.pad[0]),
    ]);
    let name = if pool.is_some() { "pool" } else { "depthwise" };
    source.finish(name, &[include_str!("window.cuh")], Grid::of_tasks(tasks))
}
