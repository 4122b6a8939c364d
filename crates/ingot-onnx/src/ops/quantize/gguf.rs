//! The block formats of GGUF that hold 32 elements under one scale.

use std::ops::Range;

use ingot_graph::{BinaryOp, Graph, Op, Result, Value, ensure};
use ingot_tensor::narrow::F4E2M1;
use ingot_tensor::{DType, Element, Tensor, TensorType};

use crate::ops::node::sizes;
use crate::ops::{Compose, Node};

const BLOCK: usize = 32;

/// A block is a header that starts with the scale, and then the codes.
#[derive(Clone, Copy)]
struct Format {
    scale: DType,
    /// The size of the header.
    header: usize,
    /// Whether a float16 to add follows the scale.
    offset: bool,
    bits: usize,
    /// The number that a code stands for.
    level: fn(u8) -> f32,
}

const Q4_0: Format =
    Format { scale: DType::F16, header: 2, offset: false, bits: 4, level: |code| f32::from(code) - 8.0 };
const Q4_1: Format = Format { header: 4, offset: true, level: f32::from, ..Q4_0 };
const Q8_0: Format = Format { bits: 8, level: |code| code.cast_signed().into(), ..Q4_0 };

const FORMATS: &[(&str, Format)] = &[
    ("gguf:q4_0", Q4_0),
    ("gguf:q4_1", Q4_1),
    ("gguf:q5_0", Format { bits: 5, level: |code| f32::from(code) - 16.0, ..Q4_0 }),
    ("gguf:q5_1", Format { bits: 5, ..Q4_1 }),
    ("gguf:q8_0", Q8_0),
    ("gguf:q8_1", Format { header: 4, ..Q8_0 }),
    ("gguf:iq4_nl", Format { level: |code| NONLINEAR_LEVELS[usize::from(code)].into(), ..Q4_0 }),
    ("gguf:mxfp4", Format { scale: DType::F8E8M0, header: 1, level: float4, ..Q4_0 }),
];

const NONLINEAR_LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

fn float4(code: u8) -> f32 {
    F4E2M1(code).widen() as f32
}

pub fn dequantize_packed(g: &mut Graph, node: &Node) -> Result<Value> {
    node.require::<&str>("format")?;
    let (x, format) = (node.input(0)?, node.choice("format", FORMATS)?);
    let shape = sizes(node.require("shape")?, "the shape")?;
    ensure!(TensorType::new(DType::F32, shape.clone()).is_addressable(), "the shape {shape} is too large");
    let whole = shape.last().is_some_and(|len| len.is_multiple_of(BLOCK));
    ensure!(whole, "the rows of {shape} do not split in blocks of {BLOCK}");
    let (count, size) = (shape.elements() / BLOCK, format.header + BLOCK * format.bits / 8);
    let expected = TensorType::new(DType::U8, [count * size]);
    ensure!(*g.ty(x) == expected, "{shape} is packed in {expected}, not {}", g.ty(x));

    let blocks = g.reshape(x, [count, size])?;
    let codes = codes(g, blocks, format.header..size)?;
    let codes = g.cast(codes, DType::I32)?;
    let levels: Vec<_> = (0..=u8::MAX >> (8 - format.bits)).map(format.level).collect();
    let levels = g.literal(Tensor::vector(&levels));
    let (levels, scale) = (g.apply(Op::Gather(0), &[levels, codes])?, field(g, blocks, 0, format.scale)?);
    let mut y = g.mul(levels, scale)?;
    if format.offset {
        let offset = field(g, blocks, 2, DType::F16)?;
        y = g.add(y, offset)?;
    }
    let y = g.reshape(y, shape)?;
    g.cast(y, node.dtype("output_dtype")?.unwrap_or(DType::F32))
}

/// The little-endian float of one or two bytes at `start` in each block, as float32.
fn field(g: &mut Graph, blocks: Value, start: usize, dtype: DType) -> Result<Value> {
    let mut bits = g.narrow(blocks, 1, start..start + 1)?;
    if dtype.size() == 2 {
        let high = g.narrow(blocks, 1, start + 1..start + 2)?;
        let (low, high) = (g.cast(bits, DType::U16)?, g.cast(high, DType::U16)?);
        let high = g.with_scalar(BinaryOp::ShiftLeft, high, 8)?;
        bits = g.binary(BinaryOp::Or, low, high)?;
    }
    let value = g.apply(Op::BitCast(dtype), &[bits])?;
    g.cast(value, DType::F32)
}

/// Codes are whole bytes; or else all the low nibbles and then all the high ones, after any fifth bits.
fn codes(g: &mut Graph, blocks: Value, bytes: Range<usize>) -> Result<Value> {
    if bytes.len() == BLOCK {
        return g.narrow(blocks, 1, bytes);
    }
    let start = bytes.end - BLOCK / 2;
    let pairs = g.narrow(blocks, 1, start..bytes.end)?;
    let halves = [g.with_scalar(BinaryOp::And, pairs, 15)?, g.with_scalar(BinaryOp::ShiftRight, pairs, 4)?];
    let nibbles = g.apply(Op::Concat(1), &halves)?;
    if start == bytes.start {
        return Ok(nibbles);
    }
    let flags = g.narrow(blocks, 1, bytes.start..start)?;
    let flags = g.merge_axes(flags, 2..2)?;
    let bit = |place| {
        let shifted = g.with_scalar(BinaryOp::ShiftRight, flags, place)?;
        g.with_scalar(BinaryOp::And, shifted, 1)
    };
    let fifths: Vec<_> = (0..8).map(bit).collect::<Result<_>>()?;
    let fifths = g.apply(Op::Concat(2), &fifths)?;
    let fifths = g.merge_axes(fifths, 1..3)?;
    let fifths = g.with_scalar(BinaryOp::ShiftLeft, fifths, 4)?;
    g.binary(BinaryOp::Or, nibbles, fifths)
}
