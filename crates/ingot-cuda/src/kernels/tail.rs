//! The elementwise work that a kernel does on its result before storing it.

use ingot_graph::{BinaryOp, Float, Op, UnaryOp};
use ingot_program::Operand;
use ingot_tensor::{DType, Layout};

use super::Work;

use super::source::{Frame, Source, computed, stored};

/// An elementwise operator, applied to the running value and to reads.
#[derive(Clone, Debug)]
pub(crate) struct Link {
    pub(crate) op: Op,
    /// The index of a read, or nothing for the running value.
    pub(crate) operands: Vec<Option<usize>>,
}

/// Whether kernels can compute with a type, and not only move it.
pub(crate) fn is_computable(dtype: DType) -> bool {
    dtype == DType::U8 || stored(dtype) != "u8"
}

impl Link {
    /// Whether a link can do an operator whose last operand has the type `from`.
    pub(crate) fn can(op: &Op, from: DType) -> bool {
        is_computable(from)
            && match *op {
                // These would round twice, through float32.
                Op::Cast(DType::F16) => from != DType::F64,
                Op::Cast(DType::BF16) => from == DType::F32 || from.size() <= 2,
                Op::Cast(to) => is_computable(to),
                _ => op.is_elementwise(),
            }
    }

    fn expression(&self, running: &str, quick: bool) -> String {
        let name = |operand: &Option<usize>| operand.map_or(running.into(), |read| format!("r{read}[i]"));
        let operands = self.operands.iter().map(name).collect::<Vec<_>>().join(", ");
        let literal = |Float(value): Float| format!("bit_cast<float>({:#x}u)", value.to_bits());
        match self.op {
            Op::Unary(UnaryOp::Clamp(low, Float(f32::INFINITY))) => {
                format!("larger({operands}, decltype({operands})({}))", literal(low))
            }
            Op::Unary(UnaryOp::Clamp(low, high)) => {
                format!("op::Clamp({operands}, {}, {})", literal(low), literal(high))
            }
            Op::Unary(UnaryOp::LeakyRelu(slope)) => format!("op::LeakyRelu({operands}, {})", literal(slope)),
            Op::Unary(op @ (UnaryOp::Sigmoid | UnaryOp::Silu | UnaryOp::Gelu | UnaryOp::GeluTanh))
                if quick =>
            {
                format!("quick::{op:?}({operands})")
            }
            Op::Unary(op) => format!("op::{op:?}({operands})"),
            Op::Binary(op) => format!("op::{op:?}({operands})"),
            Op::Compare(op) => format!("op::{op:?}({operands})"),
            Op::Select => format!("op::Select({operands})"),
            Op::Cast(to) => format!("convert<{}>(convert<{}>({operands}))", computed(to), stored(to)),
            _ => unreachable!("links are elementwise"),
        }
    }
}

impl Work {
    /// Adds a vector to each row, before the rest of the tail.
    pub(crate) fn add_bias(&mut self, bias: Operand) {
        let rows = self.write.layout.shape.elements() / bias.layout.shape[0];
        let (shape, strides) = ([rows, bias.layout.shape[0]].into(), [0, bias.layout.strides[0]][..].into());
        let read = self.reads.len();
        self.reads.push(bias.with(Layout { offset: bias.layout.offset, shape, strides }));
        self.tail.insert(0, Link { op: Op::Binary(BinaryOp::Add), operands: vec![None, Some(read)] });
    }
}

impl Source<'_> {
    /// Defines `WIDTH`, `Result`, `write`, and `tail(a, row, column, pack)` for packs of `head`.
    pub(super) fn tail(&mut self, head: &str, frame: Frame) {
        let (work, width) = (self.work, frame.width);
        let mut body = String::new();
        for &read in work.tail.iter().flat_map(|link| link.operands.iter().flatten()) {
            self.reader(&format!("read{read}"), read, computed(work.reads[read].dtype), frame);
            body += &format!("auto r{read} = read{read}(a, row, column);\n    ");
        }
        body += &format!(
            "Result result;\n    UNROLL for (int i = 0; i < {width}; i++) {{\n        auto x0 = head[i];\n"
        );
        for (index, link) in work.tail.iter().enumerate() {
            let quick = work.write.dtype == DType::F16 && index + 1 == work.tail.len();
            body +=
                &format!("        auto x{} = {};\n", index + 1, link.expression(&format!("x{index}"), quick));
        }
        body += &format!("        result[i] = x{};\n    }}\n    return result;", work.tail.len());

        self.constants([("WIDTH", width)]);
        let result = if work.tail.is_empty() { head } else { computed(work.write.dtype) };
        self.line(format_args!("using Head = {head};\nusing Result = Pack<{result}, WIDTH>;"));
        self.function("Result tail", "int row, int column, Pack<Head, WIDTH> head", &body);
        self.writer(frame);
    }
}
