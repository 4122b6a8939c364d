//! Copies, elementwise chains and gathers.

use ingot_tensor::Layout;

use super::source::{Frame, Source, computed, has_packs, merged, pack_width, stored};
use super::{Grid, Launch, Work};

const TEMPLATES: &[&str] = &[include_str!("map.cuh")];

fn finish(mut source: Source<'_>, name: &'static str, head: &str, frame: Frame) -> Launch {
    let packs = frame.columns / frame.width;
    source.tail(head, frame);
    source.integers([("packs", packs)]);
    source.finish(name, TEMPLATES, Grid::of_tasks(packs))
}

/// The type that read 0 enters the tail as. What is only moved keeps its bits.
fn head_type(work: &Work) -> &'static str {
    let dtype = work.reads[0].dtype;
    if work.tail.is_empty() { stored(dtype) } else { computed(dtype) }
}

/// Takes read 0 through the tail.
pub(crate) fn elementwise(work: &Work) -> Launch {
    let columns = work.write.layout.shape.elements();
    let frame = Frame { columns, width: pack_width(columns, work.write.dtype) };
    let mut source = Source::new(work);
    source.reader("head", 0, head_type(work), frame);
    finish(source, if work.tail.is_empty() { "copy" } else { "elementwise" }, head_type(work), frame)
}

/// Takes elements of read 0 from the positions along `axis` that read 1 names. `origins` is where each element of
/// the result would lie in read 0 if its index were 0, and read 1 is stretched to the result's shape.
pub(crate) fn gather(work: &Work, axis: usize, origins: &Layout) -> Launch {
    let (columns, head) = (origins.shape.elements(), head_type(work));
    let (size, stride) = (work.reads[0].layout.shape[axis], work.reads[0].layout.strides[axis]);
    // A pack must have one index.
    let run =
        merged(&work.reads[1].layout).axes().next_back().filter(|axis| axis.1 == 0).map_or(1, |axis| axis.0);
    let width = pack_width(run, work.reads[0].dtype);
    let width = if has_packs(origins, width) && stride % width as isize == 0 { width } else { 1 };

    let mut source = Source::new(work);
    source.reader("named", 1, "i64", Frame { columns, width: 1 });
    source.integers([("size", size)]);
    let body = format!(
        "i64 given = named(a, row, column)[0], index = given < 0 ? given + a.size : given;\n    \
         if (index < 0 || index >= a.size) *a.fault = given, index = 0;\n    \
         return load<{head}, {width}>(a.read0 + int({} + u32(index) * {}));",
        source.distance_in_frame(origins, columns),
        source.number(stride)
    );
    source.function(&format!("Pack<{head}, {width}> head"), "int row, int column", &body);
    Launch { indexed_size: Some(size), ..finish(source, "gather", head, Frame { columns, width }) }
}
