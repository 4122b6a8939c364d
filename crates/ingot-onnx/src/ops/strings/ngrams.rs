//! Counts of n-grams, of strings or of integers.

use std::collections::HashMap;
use std::hash::Hash;

use ingot_graph::{Datum, Result, ensure};
use ingot_tensor::DType;

use crate::ops::Call;
use crate::ops::arrays::{cast, zeros};
use crate::ops::node::sizes;

pub fn tf_idf(call: &Call) -> Result<Vec<Datum>> {
    if let Datum::Strings(x) = call.datum(0)? {
        let [tokens, pool] = [x.values(), call.require("pool_strings")?].map(Vec::from_iter);
        return vectorize(call, x.shape(), &tokens, &pool);
    }
    let x = cast(call.numbers(0)?, DType::I64)?;
    vectorize::<i64>(call, x.shape(), x.as_slice()?, call.require("pool_int64s")?)
}

fn vectorize<T: Copy + Eq + Hash>(
    call: &Call,
    shape: &[usize],
    tokens: &[T],
    pool: &[T],
) -> Result<Vec<Datum>> {
    ensure!(matches!(shape.len(), 1 | 2), "the input must have one or two axes, not {shape:?}");
    let (columns, weights) =
        (sizes(call.require("ngram_indexes")?, "ngram_indexes")?, call.get_or::<&[f32]>("weights", &[])?);
    let starts = sizes(call.require("ngram_counts")?, "ngram_counts")?;
    let ngrams = ngrams(pool, &starts)?;
    let fits = columns.len() == ngrams.len() && (weights.is_empty() || weights.len() == columns.len());
    ensure!(fits, "ngram_indexes and weights must have an entry for each of the {} n-grams", ngrams.len());
    let known: HashMap<_, usize> = ngrams.into_iter().zip(0..).collect();
    call.require::<&str>("mode")?;
    let (counts, weighs) =
        call.choice("mode", &[("TF", (true, false)), ("IDF", (false, true)), ("TFIDF", (true, true))])?;
    let lengths = call.require::<usize>("min_gram_length")?
        ..=call.require::<usize>("max_gram_length")?.min(starts.len());
    let skips = sizes(&[call.require("max_skip_count")?], "max_skip_count")?[0];

    let (len, width) = (shape[shape.len() - 1], columns.iter().max().map_or(0, |last| last + 1));
    let mut y = zeros(DType::F32, [&shape[..shape.len() - 1], &[width]].concat())?;
    let mut ngram = Vec::new();
    for (row, y) in tokens.chunks(len.max(1)).zip(y.as_mut_slice::<f32>()?.chunks_mut(width.max(1))) {
        for n in lengths.clone().take_while(|&n| n <= len) {
            let widest = (len - 1).checked_div(n - 1).map_or(1, |widest| widest.min(skips + 1));
            for (stride, span) in (1..=widest)
                .flat_map(|stride| row.windows((n - 1) * stride + 1).map(move |span| (stride, span)))
            {
                ngram.clear();
                ngram.extend(span.iter().step_by(stride));
                let Some(&index) = known.get(&ngram[..]) else { continue };
                let weight = weights.get(index).filter(|_| weighs).unwrap_or(&1.0);
                y[columns[index]] = weight + if counts { y[columns[index]] } else { 0.0 };
            }
        }
    }
    Ok(vec![y.into()])
}

/// Cuts a pool into its n-grams, given where those of each length start.
fn ngrams<'a, T>(pool: &'a [T], starts: &[usize]) -> Result<Vec<&'a [T]>> {
    let mut ngrams = Vec::new();
    for (n, &start) in (1..).zip(starts) {
        let end = starts.get(n).copied().unwrap_or(pool.len());
        let fits = start <= end && end <= pool.len() && (end - start).is_multiple_of(n);
        ensure!(fits, "ngram_counts does not fit the pool's {n}-grams");
        ngrams.extend(pool[start..end].chunks(n));
    }
    Ok(ngrams)
}
