//! Random numbers. A node with a `seed` gives the same ones in every run; any other gives fresh ones.

use ingot_graph::{Datum, Error, Result, ensure};
use ingot_tensor::{Bool, DType, Element, Shape, with_element};
use rand::distr::weighted::WeightedIndex;
use rand::rngs::{SysRng, Xoshiro256PlusPlus as Generator};
use rand::{RngExt, SeedableRng};
use rand_distr::StandardNormal;

use super::arrays::{cast, result_as, zeros};
use super::node::sizes;
use super::{Call, Node, Operator, host};

pub const OPERATORS: &[Operator] = &[
    host("Bernoulli", 1, bernoulli).with("dtype seed").random(),
    host("Multinomial", 1, multinomial).with("dtype sample_size seed").random(),
    host("RandomNormal", 0, normal).with("dtype mean scale seed shape").random(),
    host("RandomNormalLike", 1, normal).with("dtype mean scale seed").random(),
    host("RandomUniform", 0, uniform).with("dtype high low seed shape").random(),
    host("RandomUniformLike", 1, uniform).with("dtype high low seed").random(),
];

fn generator(call: &Call) -> Result<Generator> {
    seeded(call, call.get::<f32>("seed")?.map(|seed| seed.to_bits().into()))
}

fn seeded(call: &Call, seed: Option<i64>) -> Result<Generator> {
    match seed {
        Some(seed) => Ok(Generator::seed_from_u64(seed as u64 ^ call.repeat.rotate_left(32))),
        // Asking the system each time keeps a forked process from repeating its parent.
        None => Generator::try_from_rng(&mut SysRng)
            .map_err(|error| Error::Internal(format!("the system gives no random numbers: {error}"))),
    }
}

/// The result's type and shape: those of the input, if there is one, unless attributes name them.
fn layout(call: &Call) -> Result<(DType, Shape)> {
    let (like, dtype) = (call.tensor(0).map(|x| x.dtype()), call.dtype("dtype")?);
    let shape = match call.given(0).and_then(Datum::shape) {
        Some(shape) => shape.clone(),
        None => sizes(call.require("shape")?, "the shape")?,
    };
    Ok((dtype.or(like).unwrap_or(DType::F32), shape))
}

/// A tensor whose every element is drawn, given its index.
fn fill(call: &Call, draw: impl Fn(&mut Generator, usize) -> f64) -> Result<Vec<Datum>> {
    let (mut generator, (dtype, shape)) = (generator(call)?, layout(call)?);
    let mut y = zeros(dtype, shape)?;
    with_element!(dtype, T => for (index, y) in y.as_mut_slice::<T>()?.iter_mut().enumerate() {
        *y = T::narrow(draw(&mut generator, index));
    });
    Ok(vec![y.into()])
}

fn normal(call: &Call) -> Result<Vec<Datum>> {
    let (mean, scale) = (call.get_or("mean", 0_f32)?, call.get_or("scale", 1_f32)?);
    fill(call, |generator, _| f64::from(mean) + f64::from(scale) * generator.sample::<f64, _>(StandardNormal))
}

fn uniform(call: &Call) -> Result<Vec<Datum>> {
    let (low, high) = (f64::from(call.get_or("low", 0_f32)?), f64::from(call.get_or("high", 1_f32)?));
    let dtype = layout(call)?.0;
    fill(call, |generator, _| {
        let value = low + (high - low) * generator.random::<f64>();
        // Rounding must not reach the upper bound.
        if with_element!(dtype, T => T::narrow(value).widen()) == high { low } else { value }
    })
}

fn bernoulli(call: &Call) -> Result<Vec<Datum>> {
    let chances = cast(call.numbers(0)?, DType::F64)?;
    let chances = chances.as_slice::<f64>()?;
    fill(call, |generator, index| f64::from(generator.random::<f64>() < chances[index]))
}

/// Whether a `Dropout` is told to drop.
pub fn is_training(node: &Node) -> Result<bool> {
    Ok(node.tensor(2).is_some() && node.number(2)? != 0.0)
}

/// `Dropout` in training mode.
pub fn dropout(call: &Call) -> Result<Vec<Datum>> {
    let (x, ratio) = (call.numbers(0)?, if call.tensor(1).is_some() { call.number(1)? } else { 0.5 });
    ensure!((0.0..1.0).contains(&ratio), "the ratio must be at least 0 and less than 1, not {ratio}");
    let (mut generator, mut y) = (seeded(call, call.get("seed")?)?, cast(x, DType::F64)?.into_owned());
    let mut mask = zeros(DType::Bool, x.shape().clone())?;
    for (y, mask) in y.as_mut_slice::<f64>()?.iter_mut().zip(mask.as_mut_slice::<Bool>()?) {
        let is_kept = !generator.random_bool(ratio);
        (*y, *mask) = (*y * f64::from(is_kept) / (1.0 - ratio), is_kept.into());
    }
    Ok([result_as(y, x.dtype())?, vec![mask.into()]].concat())
}

fn multinomial(call: &Call) -> Result<Vec<Datum>> {
    let (x, samples) = (cast(call.numbers(0)?, DType::F64)?, call.get_or("sample_size", 1_usize)?);
    let shape = x.shape();
    ensure!(shape.len() == 2 && shape[1] > 0, "the input must be [batch, classes], not {shape}");
    let (mut generator, mut y) = (generator(call)?, zeros(DType::I64, [shape[0], samples])?);
    for (logits, y) in x.as_slice::<f64>()?.chunks(shape[1]).zip(y.as_mut_slice::<i64>()?.chunks_mut(samples))
    {
        let largest = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let classes = WeightedIndex::new(logits.iter().map(|logit| (logit - largest).exp()))
            .map_err(|_| Error::Invalid("a row of log-probabilities has NaN, +∞ or only −∞".into()))?;
        y.fill_with(|| generator.sample(&classes) as i64);
    }
    result_as(y, call.dtype("dtype")?.unwrap_or(DType::I32))
}
