//! The block formats of GGUF. No step swells its operands, so that decoded weights stay constants.

use std::ops::Range;

use ingot_graph::{BinaryOp, Graph, Op, Result, Value, ensure};
use ingot_tensor::{DType, Tensor, TensorType};

use crate::ops::node::sizes;
use crate::ops::{Compose, Node};

/// The elements in a block, its size in bytes, and how to decode it.
type Format = (usize, usize, fn(&mut Blocks) -> Result<Value>);

const FORMATS: &[(&str, Format)] = &[
    ("gguf:q4_0", (32, 18, |blocks| blocks.symmetric(2..18, 8))),
    ("gguf:q4_1", (32, 20, |blocks| blocks.affine(4..20))),
    ("gguf:q5_0", (32, 22, |blocks| blocks.symmetric(2..22, 16))),
    ("gguf:q5_1", (32, 24, |blocks| blocks.affine(4..24))),
    ("gguf:q8_0", (32, 34, |blocks| blocks.scaled_bytes(2..34, 0))),
    ("gguf:q8_1", (32, 36, |blocks| blocks.scaled_bytes(4..36, 0))),
    ("gguf:q2_k", (256, 84, q2_k)),
    ("gguf:q3_k", (256, 110, q3_k)),
    ("gguf:q4_k", (256, 144, q4_k)),
    ("gguf:q5_k", (256, 176, q5_k)),
    ("gguf:q6_k", (256, 210, q6_k)),
    ("gguf:iq4_nl", (32, 18, iq4_nl)),
    ("gguf:mxfp4", (32, 17, mxfp4)),
];

pub fn dequantize_packed(g: &mut Graph, node: &Node) -> Result<Value> {
    node.require::<&str>("format")?;
    let (x, (block, size, decode)) = (node.input(0)?, node.choice("format", FORMATS)?);
    let shape = sizes(node.require("shape")?, "the shape")?;
    ensure!(TensorType::new(DType::F32, shape.clone()).is_addressable(), "the shape {shape} is too large");
    let whole = shape.last().is_some_and(|len| len.is_multiple_of(block));
    ensure!(whole, "the rows of {shape} do not split in blocks of {block}");
    let count = shape.elements() / block;
    let expected = TensorType::new(DType::U8, [count * size]);
    ensure!(*g.ty(x) == expected, "{shape} is packed in {expected}, not {}", g.ty(x));

    let bytes = g.reshape(x, [count, size])?;
    let y = decode(&mut Blocks { g, bytes, count })?;
    let y = g.reshape(y, shape)?;
    g.cast(y, node.dtype("output_dtype")?.unwrap_or(DType::F32))
}

fn q2_k(blocks: &mut Blocks) -> Result<Value> {
    let (codes, factors) = (blocks.planes(16..80, 2, 32)?, blocks.planes(0..16, 4, 16)?);
    blocks.with_minimums(codes, factors, 80)
}

fn q3_k(blocks: &mut Blocks) -> Result<Value> {
    let (low, high) = (blocks.planes(32..96, 2, 32)?, blocks.planes(0..32, 1, 32)?);
    let codes = blocks.join(low, high, 2)?;
    let (low, high) = (blocks.planes(96..104, 4, 8)?, blocks.planes(104..108, 2, 4)?);
    let scales = blocks.join(low, high, 4)?;
    let (levels, scales) = (blocks.levels(codes, 4)?, blocks.levels(scales, 32)?);
    let scales = blocks.scaled(scales, 108)?;
    blocks.by_runs(BinaryOp::Mul, levels, scales)
}

fn q4_k(blocks: &mut Blocks) -> Result<Value> {
    let (codes, factors) = (blocks.planes(16..144, 4, 32)?, six_bit_factors(blocks)?);
    blocks.with_minimums(codes, factors, 0)
}

fn q5_k(blocks: &mut Blocks) -> Result<Value> {
    let (low, high) = (blocks.planes(48..176, 4, 32)?, blocks.planes(16..48, 1, 32)?);
    let (codes, factors) = (blocks.join(low, high, 4)?, six_bit_factors(blocks)?);
    blocks.with_minimums(codes, factors, 0)
}

/// Eight scales, then eight minimums. The first four of each lend their bytes' top bits to the last four.
fn six_bit_factors(blocks: &mut Blocks) -> Result<Value> {
    let (nibbles, mut parts) = (blocks.bytes(12..16)?, Vec::new());
    for (bytes, shift) in [(4..8, 0), (8..12, 4)] {
        let bytes = blocks.bytes(bytes)?;
        let (low, high) = (blocks.bits(nibbles, shift, 4)?, blocks.bits(bytes, 6, 2)?);
        parts.extend([blocks.bits(bytes, 0, 6)?, blocks.join(low, high, 4)?]);
    }
    blocks.g.apply(Op::Concat(1), &parts)
}

fn q6_k(blocks: &mut Blocks) -> Result<Value> {
    let (low, high) = (blocks.planes(0..128, 4, 64)?, blocks.planes(128..192, 2, 32)?);
    let codes = blocks.join(low, high, 4)?;
    let (levels, scales) = (blocks.levels(codes, 32)?, blocks.scaled_bytes(192..208, 208)?);
    blocks.by_runs(BinaryOp::Mul, levels, scales)
}

fn iq4_nl(blocks: &mut Blocks) -> Result<Value> {
    const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    let (codes, table) = (blocks.codes(2..18)?, blocks.g.literal(Tensor::vector(&LEVELS.map(f32::from))));
    let codes = blocks.g.cast(codes, DType::I32)?;
    let levels = blocks.g.apply(Op::Gather(0), &[table, codes])?;
    blocks.scaled(levels, 0)
}

fn mxfp4(blocks: &mut Blocks) -> Result<Value> {
    let (codes, scale) = (blocks.codes(1..17)?, blocks.bytes(0..1)?);
    let codes = blocks.g.cast(codes, DType::U4)?;
    let (levels, scale) = (blocks.read(codes, DType::F4E2M1)?, blocks.read(scale, DType::F8E8M0)?);
    blocks.g.mul(levels, scale)
}

/// Blocks that are being decoded. Every value has a row for each block.
struct Blocks<'a> {
    g: &'a mut Graph,
    bytes: Value,
    count: usize,
}

impl Blocks<'_> {
    fn bytes(&mut self, range: Range<usize>) -> Result<Value> {
        self.g.narrow(self.bytes, 1, range)
    }

    /// `width` bits of each element, from bit `shift` up.
    fn bits(&mut self, x: Value, shift: u8, width: u8) -> Result<Value> {
        let shifted = self.g.with_scalar(BinaryOp::ShiftRight, x, shift)?;
        self.g.with_scalar(BinaryOp::And, shifted, (1 << width) - 1)
    }

    /// `low`, which is `width` bits wide, with `high` above it.
    fn join(&mut self, low: Value, high: Value, width: u8) -> Result<Value> {
        let high = self.g.with_scalar(BinaryOp::ShiftLeft, high, width)?;
        self.g.binary(BinaryOp::Or, low, high)
    }

    /// Codes of `width` bits. Each group of bytes gives the lowest code of each of its bytes, then the next, and so on.
    fn planes(&mut self, range: Range<usize>, width: u8, group: usize) -> Result<Value> {
        let (shape, bytes) = ([self.count, range.len() / group, group], self.bytes(range)?);
        let groups = self.g.reshape(bytes, shape)?;
        let planes: Vec<_> =
            (0..8 / width).map(|plane| self.bits(groups, plane * width, width)).collect::<Result<_>>()?;
        let codes = self.g.apply(Op::Concat(2), &planes)?;
        self.g.merge_axes(codes, 1..3)
    }

    /// 32 codes of four bits, after their fifth bits if the range has room for those.
    fn codes(&mut self, range: Range<usize>) -> Result<Value> {
        let start = range.end - 16;
        let low = self.planes(start..range.end, 4, 16)?;
        if start == range.start {
            return Ok(low);
        }
        let high = self.planes(range.start..start, 1, 1)?;
        self.join(low, high, 4)
    }

    /// The numbers that bits stand for in another type, as float32.
    fn read(&mut self, bits: Value, dtype: DType) -> Result<Value> {
        let numbers = self.g.apply(Op::BitCast(dtype), &[bits])?;
        self.g.cast(numbers, DType::F32)
    }

    /// The little-endian float16 at a byte.
    fn half(&mut self, at: usize) -> Result<Value> {
        let (low, high) = (self.bytes(at..at + 1)?, self.bytes(at + 1..at + 2)?);
        let (low, high) = (self.g.cast(low, DType::U16)?, self.g.cast(high, DType::U16)?);
        let bits = self.join(low, high, 8)?;
        self.read(bits, DType::F16)
    }

    /// `codes − zero` as float32.
    fn levels(&mut self, codes: Value, zero: u8) -> Result<Value> {
        let levels = self.g.cast(codes, DType::F32)?;
        if zero == 0 { Ok(levels) } else { self.g.with_scalar(BinaryOp::Sub, levels, zero) }
    }

    /// `levels` times the float16 at a byte.
    fn scaled(&mut self, levels: Value, at: usize) -> Result<Value> {
        let scale = self.half(at)?;
        self.g.mul(levels, scale)
    }

    fn scaled_bytes(&mut self, range: Range<usize>, at: usize) -> Result<Value> {
        let bytes = self.bytes(range)?;
        let levels = self.read(bytes, DType::I8)?;
        self.scaled(levels, at)
    }

    fn symmetric(&mut self, range: Range<usize>, zero: u8) -> Result<Value> {
        let codes = self.codes(range)?;
        let levels = self.levels(codes, zero)?;
        self.scaled(levels, 0)
    }

    fn affine(&mut self, range: Range<usize>) -> Result<Value> {
        let (scaled, offset) = (self.symmetric(range, 0)?, self.half(2)?);
        self.g.add(scaled, offset)
    }

    /// `op(x, factor)`, where each of a block's factors goes with an equal run of its elements.
    fn by_runs(&mut self, op: BinaryOp, x: Value, factors: Value) -> Result<Value> {
        let (len, runs) = (self.g.shape(x)[1], self.g.shape(factors)[1]);
        let x = self.g.reshape(x, [self.count, runs, len / runs])?;
        let factors = self.g.merge_axes(factors, 2..2)?;
        let y = self.g.binary(op, x, factors)?;
        self.g.merge_axes(y, 1..3)
    }

    /// `codes × scale − minimum`. The factors are the scales and then the minimums, in units of two float16s at a byte.
    fn with_minimums(&mut self, codes: Value, factors: Value, at: usize) -> Result<Value> {
        let (levels, factors) = (self.levels(codes, 0)?, self.levels(factors, 0)?);
        let runs = self.g.shape(factors)[1] / 2;
        let (scales, minimums) =
            (self.g.narrow(factors, 1, 0..runs)?, self.g.narrow(factors, 1, runs..2 * runs)?);
        let (scales, minimums) = (self.scaled(scales, at)?, self.scaled(minimums, at + 2)?);
        let scaled = self.by_runs(BinaryOp::Mul, levels, scales)?;
        self.by_runs(BinaryOp::Sub, scaled, minimums)
    }
}
