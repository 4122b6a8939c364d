//! Writes the generated part of a kernel, and collects the numbers that it is launched with.

use std::fmt::Display;

use ingot_program::Operand;
use ingot_tensor::{DType, Layout, coalesce};

use super::{Grid, Launch, Work};

/// The C++ type that elements are stored as. Those that kernels only move are bytes.
pub(super) fn stored(dtype: DType) -> &'static str {
    match dtype {
        DType::F32 => "float",
        DType::F64 => "double",
        DType::F16 => "half",
        DType::BF16 => "bfloat16",
        DType::Bool => "boolean",
        DType::I8 => "i8",
        DType::I16 => "i16",
        DType::I32 => "i32",
        DType::I64 => "i64",
        DType::U16 => "u16",
        DType::U32 => "u32",
        DType::U64 => "u64",
        _ => "u8",
    }
}

/// The C++ type that they are computed in.
pub(super) fn computed(dtype: DType) -> &'static str {
    match dtype {
        DType::F16 | DType::BF16 => "float",
        DType::Bool => "bool",
        _ => stored(dtype),
    }
}

/// A layout with as few axes as it can have.
pub(super) fn merged(layout: &Layout) -> Layout {
    let mut layouts = [layout.clone()];
    coalesce(&mut layouts);
    let [layout] = layouts;
    layout
}

/// Whether every aligned run of `width` elements lies side by side, at a multiple of `width`.
pub(super) fn has_packs(layout: &Layout, width: usize) -> bool {
    let layout = merged(layout);
    let mut axes = layout.axes().rev();
    width == 1
        || axes.next().is_some_and(|(size, stride)| stride == 1 && size.is_multiple_of(width))
            && axes.all(|(_, stride)| stride % width as isize == 0)
            && layout.offset.is_multiple_of(width)
}

/// The widest pack that divides a row and takes at most 16 bytes of `dtype`.
pub(super) fn pack_width(columns: usize, dtype: DType) -> usize {
    (1 << columns.trailing_zeros().min(3)).min(16 / dtype.size())
}

/// How a kernel sees an operand: as a matrix of so many columns, in packs of `width` along a row.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) columns: usize,
    pub(super) width: usize,
}

pub(super) struct Source<'w> {
    pub(super) work: &'w Work,
    fields: String,
    numbers: Vec<u32>,
    /// The index and size of each quotient that has a divisor among the arguments, with that argument.
    divisors: Vec<((String, usize), String)>,
    body: String,
}

impl<'w> Source<'w> {
    pub(super) fn new(work: &'w Work) -> Self {
        let (fields, numbers, divisors, body) = Default::default();
        Self { work, fields, numbers, divisors, body }
    }

    pub(super) fn line(&mut self, line: impl Display) {
        self.body += &format!("{line}\n");
    }

    /// Constants for the template. Each new value compiles the kernel again.
    pub(super) fn constants<const N: usize>(&mut self, constants: [(&str, usize); N]) {
        for (name, value) in constants {
            self.line(format_args!("constexpr int {name} = {value};"));
        }
    }

    fn field(&mut self, ty: &str, name: &str, words: &[u32]) -> String {
        self.fields += &format!("    {ty} {name};\n");
        self.numbers.extend(words);
        format!("a.{name}")
    }

    /// Arguments for the template.
    pub(super) fn integers<const N: usize>(&mut self, integers: [(&str, usize); N]) {
        for (name, value) in integers {
            self.field("int", name, &[value as u32]);
        }
    }

    pub(super) fn float(&mut self, name: &str, value: f32) {
        self.field("float", name, &[value.to_bits()]);
    }

    /// Arguments that the template also divides by, as `by_NAME`.
    pub(super) fn divisors<const N: usize>(&mut self, divisors: [(&str, usize); N]) {
        self.integers(divisors);
        for (name, value) in divisors {
            self.field("Divisor", &format!("by_{name}"), &reciprocal(value));
        }
    }

    /// An argument, as an expression that wraps at 32 bits.
    pub(super) fn number(&mut self, value: isize) -> String {
        self.field("u32", &format!("n{}", self.numbers.len()), &[value as u32])
    }

    fn quotient(&mut self, index: &str, divisor: usize) -> String {
        let key = (index.to_owned(), divisor);
        let known = self.divisors.iter().find(|(known, _)| *known == key).map(|(_, field)| field.clone());
        let field = known.unwrap_or_else(|| {
            let field = self.field("Divisor", &format!("n{}", self.numbers.len()), &reciprocal(divisor));
            self.divisors.push((key, field.clone()));
            field
        });
        format!("({index}) / {field}")
    }

    /// An expression for the distance of the `index`th element of `layout` from its first.
    ///
    /// It takes no remainders: each step of an axis adds its stride and takes back the steps of the axis inside it.
    pub(super) fn distance(&mut self, layout: &Layout, index: &str) -> String {
        let (mut terms, mut inner_elements, mut inner_reach) = (Vec::new(), 1, 0);
        for (size, stride) in merged(layout).axes().rev() {
            let steps = if inner_elements == 1 {
                format!("u32({index})")
            } else {
                self.quotient(index, inner_elements)
            };
            match stride - inner_reach {
                0 => {}
                1 if inner_elements == 1 => terms.push(steps),
                factor => terms.push(format!("{steps} * {}", self.number(factor))),
            }
            (inner_elements, inner_reach) = (inner_elements * size, stride * size as isize);
        }
        if terms.is_empty() { "0u".into() } else { terms.join(" + ") }
    }

    /// An expression for the distance of the element at `row` and `column`.
    pub(super) fn distance_in_frame(&mut self, layout: &Layout, columns: usize) -> String {
        let layout = merged(layout);
        let (mut shape, mut left) = (layout.shape.to_vec(), columns);
        let mut inner = Vec::new();
        while let Some(size) = shape.last_mut().filter(|_| left > 1) {
            let taken = left.min(*size);
            if !left.is_multiple_of(taken) || !size.is_multiple_of(taken) {
                let index = format!("int(row * {} + column)", self.number(columns as isize));
                return self.distance(&layout, &index);
            }
            inner.insert(0, taken);
            (left, *size) = (left / taken, *size / taken);
            shape.pop_if(|size| *size == 1);
        }
        let split = layout.reshape(&[&shape[..], &inner].concat()).expect("axes can be split");
        let axes: Vec<_> = (0..split.shape.len()).collect();
        let (rows, columns) = axes.split_at(shape.len());
        format!(
            "{} + {}",
            self.distance(&split.permute(rows), "row"),
            self.distance(&split.permute(columns), "column")
        )
    }

    /// Defines `NAME(a, row, column)`, which gives a pack of a read as `ty`.
    pub(super) fn reader(&mut self, name: &str, read: usize, ty: &str, frame: Frame) {
        self.reader_of(name, read, &self.work.reads[read].layout, ty, frame);
    }

    /// As [`Self::reader`], for another layout that starts at the same element.
    pub(super) fn reader_of(&mut self, name: &str, read: usize, layout: &Layout, ty: &str, frame: Frame) {
        let Frame { columns, width } = frame;
        let element = format!("a.read{read} + int({})", self.distance_in_frame(layout, columns));
        let repeats = |(size, stride): (usize, isize)| stride == 0 && size.is_multiple_of(width);
        let body = if has_packs(layout, width) {
            format!("return load<{ty}, {width}>({element});")
        } else if merged(layout).axes().next_back().is_none_or(repeats) {
            format!("return repeat<{width}>(convert<{ty}>(*({element})));")
        } else {
            format!(
                "Pack<{ty}, {width}> pack;\n    \
                 UNROLL for (int i = 0; i < {width}; i++, column++) pack[i] = convert<{ty}>(*({element}));\n    \
                 return pack;"
            )
        };
        self.function(&format!("Pack<{ty}, {width}> {name}"), "int row, int column", &body);
    }

    /// Defines `write(a, row, column, pack)`.
    pub(super) fn writer(&mut self, Frame { columns, width }: Frame) {
        let Operand { dtype, layout, .. } = &self.work.write;
        let element = format!("a.write + int({})", self.distance_in_frame(layout, columns));
        let body = match has_packs(layout, width) {
            true => format!("store({element}, pack);"),
            false => format!(
                "UNROLL for (int i = 0; i < {width}; i++, column++) *({element}) = convert<{}>(pack[i]);",
                stored(*dtype)
            ),
        };
        self.function(
            "template <class T> INLINE void write",
            &format!("int row, int column, Pack<T, {width}> pack"),
            &body,
        );
    }

    /// Defines a function of the arguments and `parameters`.
    pub(super) fn function(&mut self, head: &str, parameters: &str, body: &str) {
        let inline = if head.contains("INLINE") { "" } else { "INLINE " };
        let comma = if parameters.is_empty() { "" } else { ", " };
        self.line(format_args!("{inline}{head}(const Arguments& a{comma}{parameters}) {{\n    {body}\n}}"));
    }

    /// Adds the arguments.
    pub(super) fn finish(self, name: &'static str, templates: &'static [&'static str], grid: Grid) -> Launch {
        let Work { reads, write, .. } = self.work;
        let pointer =
            |(index, read): (usize, &Operand)| format!("    const {}* read{index};\n", stored(read.dtype));
        let generated = format!(
            "constexpr int THREADS = {}, RESIDENTS = {};\n\
             struct Arguments {{\n{}    {}* write;\n    i64* fault;\n{}}};\n{}",
            grid.threads,
            grid.residents,
            reads.iter().enumerate().map(pointer).collect::<String>(),
            stored(write.dtype),
            self.fields,
            self.body
        );
        Launch { name, generated, templates, numbers: self.numbers, grid, indexed_size: None }
    }
}

/// The magic number and shift that divide by multiplying, after Granlund and Montgomery.
fn reciprocal(divisor: usize) -> [u32; 2] {
    let (divisor, shift) = (divisor as u64, divisor.next_power_of_two().ilog2());
    [((((1 << shift) - divisor) << 32) / divisor + 1) as u32, shift]
}

#[cfg(test)]
mod tests {
    #[test]
    fn reciprocals_divide_every_index() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let divisor = rng.u64(1..1 << 31).div_ceil(1 << rng.u32(..31));
            let [magic, shift] = super::reciprocal(divisor as usize).map(u64::from);
            let multiple = rng.u64(divisor..1 << 31) / divisor * divisor;
            for index in [0, multiple - 1, multiple, (1 << 31) - 1] {
                assert_eq!((((index * magic) >> 32) + index) >> shift, index / divisor);
            }
        }
    }
}
