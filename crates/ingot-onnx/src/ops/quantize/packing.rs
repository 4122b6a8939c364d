//! Small codes packed into words.

use ingot_graph::{Axes, BinaryOp, Error, Graph, ReduceOp, Result, Value, ensure};
use ingot_tensor::{DType, Tensor};

use crate::ops::{Compose, Node};

/// A number written as so many digits in a base, lowest first.
#[derive(Clone, Copy)]
struct Digits {
    base: i64,
    count: usize,
}

impl Digits {
    fn binary(count: usize) -> Self {
        Self { base: 2, count }
    }

    /// How a group of codes makes a number, and how that number is written in bits.
    fn of_groups(node: &Node) -> Result<[Self; 2]> {
        let group = match (node.get::<usize>("bits")?, node.get("radix")?, node.get("group_size")?) {
            (Some(bits @ ..=8), None, None) => Self { base: 1 << bits, count: 1 },
            (None, Some(base @ 2..=256), Some(count)) => Self { base, count },
            _ => {
                let message = "give either bits up to 8, or a radix from 2 to 256 and a group_size";
                return Err(Error::Invalid(message.into()));
            }
        };
        let numbers = u32::try_from(group.count).ok().and_then(|count| group.base.checked_pow(count));
        let numbers = numbers.ok_or_else(|| Error::Invalid("a group does not fit in 63 bits".into()))?;
        Ok([group, Self::binary((numbers - 1).ilog2() as usize + 1)])
    }

    fn weights(self, g: &mut Graph) -> Value {
        let weights: Vec<_> = (0..self.count as u32).map(|place| self.base.pow(place)).collect();
        g.literal(Tensor::vector(&weights))
    }

    /// The numbers that the digits along the last axis spell. The last number may lack its highest digits.
    fn join(self, g: &mut Graph, digits: Value) -> Result<Value> {
        let (shape, last) = (g.shape(digits).clone(), g.rank(digits) - 1);
        let numbers = shape[last].div_ceil(self.count);
        let missing = numbers * self.count - shape[last];
        let digits = g.pad_zeros(digits, |axis| [0, if axis == last { missing } else { 0 }])?;
        let digits = g.reshape(digits, [&shape[..last], &[numbers, self.count]].concat())?;
        let weights = self.weights(g);
        let terms = g.mul(digits, weights)?;
        let sums = g.reduce(ReduceOp::Sum, terms, &[last + 1])?;
        g.squeeze(sums, &[last + 1])
    }

    /// The first `len` digits of the numbers along the last axis.
    fn split(self, g: &mut Graph, numbers: Value, len: usize) -> Result<Value> {
        let rank = g.rank(numbers);
        let (numbers, weights) = (g.merge_axes(numbers, rank..rank)?, self.weights(g));
        let shifted = g.div(numbers, weights)?;
        let digits = g.with_scalar(BinaryOp::Rem, shifted, self.base as f64)?;
        let digits = g.merge_axes(digits, rank - 1..rank + 1)?;
        g.narrow(digits, rank - 1, 0..len)
    }
}

pub fn pack(g: &mut Graph, node: &Node) -> Result<Value> {
    let (storage, [group, width]) =
        (node.dtype("output_type")?.unwrap_or(DType::U8), Digits::of_groups(node)?);
    let word = word(storage)?;
    along_axis(g, node, storage, |g, codes, len| {
        let numbers = group.join(g, codes)?;
        let bits = width.split(g, numbers, len.div_ceil(group.count).saturating_mul(width.count))?;
        word.join(g, bits)
    })
}

pub fn unpack(g: &mut Graph, node: &Node) -> Result<Value> {
    let (word, [group, width]) = (word(g.dtype(node.input(0)?))?, Digits::of_groups(node)?);
    let count =
        usize::try_from(node.integer(1)?).map_err(|_| Error::Invalid("the count is negative".into()))?;
    along_axis(g, node, DType::U8, |g, words, len| {
        let bits = count.div_ceil(group.count).saturating_mul(width.count);
        let expected = bits.div_ceil(word.count);
        ensure!(len == expected, "{count} codes take {expected} words, not {len}");
        let bits = word.split(g, words, bits)?;
        let numbers = width.join(g, bits)?;
        group.split(g, numbers, count)
    })
}

fn word(storage: DType) -> Result<Digits> {
    ensure!(matches!(storage, DType::U8 | DType::U32), "words must be uint8 or uint32, not {storage}");
    Ok(Digits::binary(storage.bits()))
}

/// Applies a function to input 0 as int64 with the node's axis last, and to the length of that axis.
fn along_axis(
    g: &mut Graph,
    node: &Node,
    to: DType,
    function: impl FnOnce(&mut Graph, Value, usize) -> Result<Value>,
) -> Result<Value> {
    let x = g.cast(node.input(0)?, DType::I64)?;
    let (rank, axis) = (g.rank(x), node.axis(-1, g.rank(x))?);
    let mut order: Axes = (0..rank).collect();
    order.swap(axis, rank - 1);
    let (len, x) = (g.shape(x)[axis], g.transpose(x, &order)?);
    let y = function(g, x, len)?;
    let y = g.cast(y, to)?;
    g.transpose(y, &order)
}
