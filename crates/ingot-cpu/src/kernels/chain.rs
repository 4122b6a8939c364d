//! Chains of elementwise steps. One runs as a command of its own, or as the tail of another kernel, on each
//! block of results while that is still in the nearest cache.

use fearless_simd::prelude::*;
use ingot_graph::{BinaryOp, Result, UnaryOp};
use ingot_program::Operand;

use super::math;
use crate::call::{Array, Block, Call, Kernel, matrices};
use crate::isa::{Isa, dispatch};

/// One step of a chain, applied to the running value `x`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Link {
    Unary(UnaryOp),
    /// `x op operand`, where the operand is the command's read of this index.
    Binary(BinaryOp, usize),
    /// `operand op x`.
    Reversed(BinaryOp, usize),
    /// `x × operand + operand`.
    MulAdd(usize, usize),
    /// `x × operand` where `x` is negative, and `x` elsewhere.
    Slope(usize),
}

/// Steps whose operands have the shape of the command's result, and a column stride of 0 or 1.
pub(crate) type Chain = Vec<Link>;

/// A chain after a convolution or a product, whose usual first links such a kernel applies in its registers.
pub(crate) struct Tail {
    /// The operand to add first, whose elements are adjacent.
    pub(crate) residual: Option<usize>,
    /// The bounds to apply next.
    pub(crate) clamp: Option<[f32; 2]>,
    /// Those two as links, and the links that follow.
    pub(crate) leading: Chain,
    pub(crate) rest: Chain,
}

impl Tail {
    pub(crate) fn new(mut chain: Chain, reads: &[Operand]) -> Self {
        let residual = match chain.first() {
            Some(&Link::Binary(BinaryOp::Add, operand)) if reads[operand].layout.strides[1] == 1 => {
                Some(operand)
            }
            _ => None,
        };
        let clamp = match chain.get(usize::from(residual.is_some())) {
            Some(Link::Unary(UnaryOp::Clamp(low, high))) => Some([low.0, high.0]),
            _ => None,
        };
        let rest = chain.split_off(usize::from(residual.is_some()) + usize::from(clamp.is_some()));
        Self { residual, clamp, leading: chain, rest }
    }
}

/// A part of one of the matrices of a command's result.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Patch {
    pub(crate) matrix: usize,
    pub(crate) row: usize,
    pub(crate) column: usize,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

impl Patch {
    /// Whole rows of a result that is one matrix.
    pub(crate) fn rows(rows: std::ops::Range<usize>, columns: usize) -> Self {
        Self { matrix: 0, row: rows.start, column: 0, rows: rows.len(), columns }
    }

    /// This patch of an operand.
    pub(crate) fn of<T>(self, array: Array<'_, T>) -> Block<T> {
        array.matrix(self.matrix).at(self.row, self.column)
    }
}

impl Link {
    /// Whether chains have a kernel for a function.
    pub(crate) fn has_unary(op: UnaryOp) -> bool {
        use UnaryOp::*;
        let piecewise = matches!(op, Abs | Neg | Floor | Ceil | Round | Clamp(..) | LeakyRelu(_) | HardSwish);
        piecewise
            || matches!(
                op,
                Reciprocal | Sqrt | Exp | Log | Softplus | Tanh | Erf | Sigmoid | Silu | Gelu | GeluTanh
            )
    }

    /// Whether chains have a kernel for a function.
    pub(crate) fn has_binary(op: BinaryOp) -> bool {
        use BinaryOp::*;
        matches!(op, Add | Sub | Mul | Div | Max | Min)
    }
}

/// Applies `links` to a patch of the command's result, in place.
///
/// # Safety
/// The links must be of this command, and the patch inside its result and the caller's alone.
#[inline]
pub(crate) unsafe fn finish(call: &Call<'_>, links: &[Link], patch: Patch) {
    if !links.is_empty() {
        // SAFETY: by the contract.
        unsafe { apply(call, links, patch.of(call.write()), patch) }
    }
}

/// Like [`finish`], but starts from the values in `x`.
unsafe fn apply(call: &Call<'_>, links: &[Link], mut x: Block, patch: Patch) {
    let result = patch.of(call.write());
    let operand = |index| patch.of(call.read(index));
    let size = [patch.rows, patch.columns];
    for link in links {
        // SAFETY: every block is the same patch of an operand of the result's shape.
        unsafe {
            match *link {
                Link::Unary(op) => dispatch!(call.level(), isa => unary(isa, op, x, result, size)),
                Link::Binary(op, y) | Link::Reversed(op, y) => {
                    let reversed = matches!(link, Link::Reversed(..));
                    let sides = if reversed { [operand(y), x] } else { [x, operand(y)] };
                    dispatch!(call.level(), isa => binary(isa, op, sides, result, size));
                }
                Link::Slope(slope) => {
                    dispatch!(call.level(), isa => sloped(isa, [x, operand(slope)], result, size))
                }
                Link::MulAdd(factor, term) => {
                    let operands = [x, operand(factor), operand(term)];
                    dispatch!(call.level(), isa => mul_add(isa, operands, result, size));
                }
            }
        }
        x = result;
    }
}

#[inline(always)]
unsafe fn unary<I: Isa>(isa: I, op: UnaryOp, x: Block, result: Block, size: [usize; 2]) {
    macro_rules! map {
        ($x:ident => $body:expr) => {
            // SAFETY: the caller's blocks have this size.
            unsafe {
                map::<I, 1, 0>(
                    isa,
                    [x],
                    result,
                    size,
                    #[inline(always)]
                    |[$x]| $body,
                )
            }
        };
        // A long formula runs on wide vectors as far as they go.
        ($isa:ident, $x:ident => $body:expr) => {{
            let [rows, columns] = flattened([x], result, size);
            let wide = columns - columns % 16;
            // SAFETY: the caller's blocks have this size.
            unsafe {
                let $isa = isa.wide();
                map::<_, 1, 0>(
                    $isa,
                    [x],
                    result,
                    [rows, wide],
                    #[inline(always)]
                    |[$x]| $body,
                );
                let ($isa, rest) = (isa, [rows, columns - wide]);
                map::<_, 1, 0>(
                    $isa,
                    [x.at(0, wide)],
                    result.at(0, wide),
                    rest,
                    #[inline(always)]
                    |[$x]| $body,
                );
            }
        }};
    }
    match op {
        UnaryOp::Abs => map!(x => x.abs()),
        UnaryOp::Neg => map!(x => -x),
        UnaryOp::Floor => map!(x => x.floor()),
        UnaryOp::Ceil => map!(x => x.ceil()),
        UnaryOp::Round => map!(x => x.round_ties_even()),
        UnaryOp::Reciprocal => map!(x => isa.splat(1.0) / x),
        UnaryOp::Sqrt => map!(x => x.sqrt()),
        UnaryOp::Exp => map!(isa, x => math::exp(isa, x)),
        UnaryOp::Log => map!(isa, x => math::log(isa, x)),
        UnaryOp::Softplus => map!(isa, x => math::softplus(isa, x)),
        UnaryOp::Tanh => map!(isa, x => math::tanh(isa, x)),
        UnaryOp::Erf => map!(isa, x => math::erf(isa, x)),
        UnaryOp::Sigmoid => map!(isa, x => math::times_sigmoid(isa, isa.splat(1.0), x)),
        UnaryOp::Silu => map!(isa, x => math::times_sigmoid(isa, x, x)),
        UnaryOp::Gelu => map!(isa, x => math::gelu(isa, x)),
        UnaryOp::GeluTanh => map!(isa, x => math::gelu_tanh(isa, x)),
        UnaryOp::HardSwish => map!(x => math::hard_swish(isa, x)),
        UnaryOp::Clamp(low, high) => map!(x => math::clamp(isa, x, low.0, high.0)),
        UnaryOp::LeakyRelu(slope) => map!(x => x.simd_lt(0.0).select(x * slope.0, x)),
        _ => unreachable!("{op:?} is not in `Link::has_unary`"),
    }
}

#[inline(always)]
unsafe fn binary<I: Isa>(isa: I, op: BinaryOp, sides: [Block; 2], result: Block, size: [usize; 2]) {
    macro_rules! map {
        ($a:ident, $b:ident => $body:expr) => {
            // SAFETY: the caller's blocks have this size, and the running value's elements are adjacent.
            unsafe {
                match repeated(sides) {
                    0b00 => map::<I, 2, 0b00>(
                        isa,
                        sides,
                        result,
                        size,
                        #[inline(always)]
                        |[$a, $b]| $body,
                    ),
                    0b01 => map::<I, 2, 0b01>(
                        isa,
                        sides,
                        result,
                        size,
                        #[inline(always)]
                        |[$a, $b]| $body,
                    ),
                    _ => map::<I, 2, 0b10>(
                        isa,
                        sides,
                        result,
                        size,
                        #[inline(always)]
                        |[$a, $b]| $body,
                    ),
                }
            }
        };
    }
    match op {
        BinaryOp::Add => map!(a, b => a + b),
        BinaryOp::Sub => map!(a, b => a - b),
        BinaryOp::Mul => map!(a, b => a * b),
        BinaryOp::Div => map!(a, b => a / b),
        BinaryOp::Max => map!(a, b => math::max::<I>(a, b)),
        BinaryOp::Min => map!(a, b => math::min::<I>(a, b)),
        _ => unreachable!("{op:?} is not in `Link::has_binary`"),
    }
}

#[inline(always)]
unsafe fn mul_add<I: Isa>(isa: I, operands: [Block; 3], result: Block, size: [usize; 2]) {
    macro_rules! map {
        ($repeated:literal) => {
            // SAFETY: the caller's blocks have this size, and the running value's elements are adjacent.
            unsafe {
                map::<I, 3, $repeated>(
                    isa,
                    operands,
                    result,
                    size,
                    #[inline(always)]
                    |[x, a, b]| x.mul_add(a, b),
                )
            }
        };
    }
    match repeated(operands) {
        0b000 => map!(0b000),
        0b010 => map!(0b010),
        0b100 => map!(0b100),
        _ => map!(0b110),
    }
}

#[inline(always)]
unsafe fn sloped<I: Isa>(isa: I, operands: [Block; 2], result: Block, size: [usize; 2]) {
    macro_rules! map {
        ($repeated:literal) => {
            // SAFETY: the caller's blocks have this size, and the running value's elements are adjacent.
            unsafe {
                map::<I, 2, $repeated>(
                    isa,
                    operands,
                    result,
                    size,
                    #[inline(always)]
                    |[x, slope]| x.simd_lt(0.0).select(x * slope, x),
                )
            }
        };
    }
    if repeated(operands) == 0 { map!(0b00) } else { map!(0b10) }
}

/// A bit for each block that repeats one element along its rows.
#[inline(always)]
fn repeated<const N: usize>(blocks: [Block; N]) -> usize {
    (0..N).map(|index| usize::from(blocks[index].column_stride == 0) << index).sum()
}

/// The size of blocks as one row, if each of their rows runs on into the next.
#[inline(always)]
fn flattened<const N: usize>(operands: [Block; N], result: Block, [rows, columns]: [usize; 2]) -> [usize; 2] {
    let runs_on = |block: &Block| block.row_stride == columns as isize * block.column_stride;
    if runs_on(&result) && operands.iter().all(runs_on) { [1, rows * columns] } else { [rows, columns] }
}

/// Writes `function` of the operands to `result`. `REPEATED` is [`repeated`] of the operands.
#[inline(always)]
unsafe fn map<I: Isa, const N: usize, const REPEATED: usize>(
    isa: I,
    operands: [Block; N],
    result: Block,
    size: [usize; 2],
    function: impl Fn([I::Vector; N]) -> I::Vector,
) {
    let [rows, columns] = flattened(operands, result, size);
    if columns == 0 {
        return;
    }
    for row in 0..rows {
        let mut values = [isa.splat(0.0); N];
        // SAFETY: the caller's blocks have this size.
        unsafe {
            for index in 0..N {
                if REPEATED >> index & 1 == 1 {
                    values[index] = isa.splat(*operands[index].row(row));
                }
            }
            isa.for_each_vector(
                columns,
                #[inline(always)]
                |column, lanes| {
                    for index in 0..N {
                        if REPEATED >> index & 1 == 0 {
                            values[index] = isa.load(operands[index].row(row).add(column), lanes);
                        }
                    }
                    isa.store(result.row(row).add(column), lanes, function(values));
                },
            );
        }
    }
}

/// A chain as a command of its own. It starts from the first operand, whose rows are adjacent elements.
pub(crate) struct Elementwise(pub(crate) Chain);

impl Kernel for Elementwise {
    fn name(&self) -> &'static str {
        "elementwise"
    }

    unsafe fn run(&self, call: &Call<'_>) -> Result<()> {
        let links = &self.0;
        for_each_patch(call, usize::MAX, links.len(), |patch| {
            // SAFETY: the patches lie in the result and are disjoint.
            unsafe { apply(call, links, patch.of(call.read(0)), patch) }
        });
        Ok(())
    }
}

/// Covers the command's result with patches that fit the nearest cache, in parallel. `passes` weighs each element's work.
pub(crate) fn for_each_patch(call: &Call<'_>, max_width: usize, passes: usize, work: impl Fn(Patch) + Sync) {
    const ELEMENTS: usize = 2048;
    let [matrices, rows, columns] = matrices(&call.command.write.layout);
    let width = columns.min(max_width).min(ELEMENTS);
    let height = (ELEMENTS / width).min(rows);
    let (down, across) = (rows.div_ceil(height), columns.div_ceil(width));
    call.parallel_ranges(matrices * down * across, width * height * passes, |patches, _| {
        for index in patches {
            let (row, column) = (index / across % down * height, index % across * width);
            let (rows, columns) = (height.min(rows - row), width.min(columns - column));
            work(Patch { matrix: index / (down * across), row, column, rows, columns });
        }
    });
}
