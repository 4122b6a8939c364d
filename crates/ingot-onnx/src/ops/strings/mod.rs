//! Operators on tensors of strings.

mod convert;
mod ngrams;
mod numbered;

pub use convert::{cast, cast_like, is_cast_to_strings};
use ingot_graph::{Datum, Error, Op, Result, Strings, ensure};
use ingot_tensor::{Bool, Shape, Tensor};
pub use numbered::{Numbered, interpreted, moved, moved_from};
use regex::Regex;
use rustc_hash::FxHashSet;

use super::arrays::apply;
use super::{Call, Operator, host, unsupported};

pub const OPERATORS: &[Operator] = &[
    host("RegexFullMatch", 1, full_match).with("pattern"),
    host("StringConcat", 2, concat),
    host("StringNormalizer", 1, normalize)
        .with("case_change_action is_case_sensitive locale stopwords")
        .refusing("the locales `az`, `lt` and `tr`, which have their own cases"),
    host("StringSplit", 1, split).with("delimiter maxsplit"),
    host("TfIdfVectorizer", 1, ngrams::tf_idf).with(
        "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s pool_strings \
         weights",
    ),
];

fn concat(call: &Call) -> Result<Vec<Datum>> {
    let (left, right) = (call.strings(0)?, call.strings(1)?);
    let mismatch = || Error::Invalid(format!("cannot broadcast {} with {}", left.shape(), right.shape()));
    let shape = left.shape().broadcast(right.shape()).ok_or_else(mismatch)?;
    let stretched = |x: &Strings| -> Result<_> {
        let aligned = [&vec![1; shape.len() - x.shape().len()], &x.shape()[..]].concat();
        let indices = apply(Op::Iota(x.values().len()), &[])?.reshape(aligned)?;
        apply(Op::Broadcast(shape.clone()), &[&indices])
    };
    let indices = [stretched(left)?, stretched(right)?];
    let pairs = indices[0].as_slice::<i64>()?.iter().zip(indices[1].as_slice::<i64>()?);
    let joined = pairs.map(|(&a, &b)| [&*left.values()[a as usize], &right.values()[b as usize]].concat());
    Ok(vec![Strings::collect(shape, joined)?.into()])
}

fn split(call: &Call) -> Result<Vec<Datum>> {
    let (x, delimiter) = (call.strings(0)?, call.get_or("delimiter", "")?);
    let most = usize::try_from(call.get_or("maxsplit", -1_i64)?).map_or(usize::MAX, |splits| splits + 1);
    let rows = x.values().iter().map(|text| match delimiter {
        "" => words(text, most),
        _ => text.splitn(most, delimiter).collect(),
    });
    let rows: Vec<_> = rows.collect();
    let width = rows.iter().map(Vec::len).max().unwrap_or(0);
    let padded = rows.iter().flat_map(|row| (0..width).map(|at| row.get(at).copied().unwrap_or("")));
    let counts: Vec<_> = rows.iter().map(|row| row.len() as i64).collect();
    let parts = Strings::collect([&x.shape()[..], &[width]].concat(), padded)?;
    Ok(vec![parts.into(), Tensor::new(x.shape().clone(), &counts)?.into()])
}

/// At most `most` parts between runs of white space. The last one is all that is left.
fn words(text: &str, most: usize) -> Vec<&str> {
    let (mut words, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let cut = rest.split_once(char::is_whitespace).filter(|_| words.len() + 1 < most);
        let (word, after) = cut.unwrap_or((rest, ""));
        words.push(word);
        rest = after.trim_start();
    }
    words
}

fn normalize(call: &Call) -> Result<Vec<Datum>> {
    let (x, locale) = (call.strings(0)?, call.get_or("locale", "")?);
    ensure!(matches!(x.shape()[..], [_] | [1, _]), "the input must be [n] or [1, n], not {}", x.shape());
    if matches!(locale.split(['_', '-', '.']).next(), Some("az" | "lt" | "tr")) {
        return unsupported(format_args!("locale {locale:?}"));
    }
    type Case = fn(&str) -> String;
    let cases = [("NONE", str::to_owned as Case), ("LOWER", str::to_lowercase), ("UPPER", str::to_uppercase)];
    let change = call.choice("case_change_action", &cases)?;
    let fold: Case = if call.get_or("is_case_sensitive", false)? { str::to_owned } else { str::to_lowercase };
    let stop: FxHashSet<_> =
        call.get_or::<&[String]>("stopwords", &[])?.iter().map(|word| fold(word)).collect();
    let mut kept: Vec<_> =
        x.values().iter().filter(|word| !stop.contains(&fold(word))).map(|word| change(word)).collect();
    kept.resize(kept.len().max(1), String::new());
    let shape: Shape = x.shape().with_dim(x.shape().len() - 1, kept.len());
    Ok(vec![Strings::new(shape, kept)?.into()])
}

fn full_match(call: &Call) -> Result<Vec<Datum>> {
    let (x, pattern) = (call.strings(0)?, with_ascii_classes(call.require("pattern")?));
    // The pattern is checked alone, so that a stray bracket cannot pair with those around it.
    let whole = Regex::new(&pattern).and_then(|_| Regex::new(&format!(r"\A(?:{pattern})\z")));
    let whole = whole.map_err(|error| Error::Invalid(format!("the pattern is not valid: {error}")))?;
    let matches: Vec<Bool> = x.values().iter().map(|text| whole.is_match(text).into()).collect();
    Ok(vec![Tensor::new(x.shape().clone(), &matches)?.into()])
}

/// Spells out the escapes that cover only ASCII in RE2, which ONNX prescribes, and all of Unicode in `regex`.
fn with_ascii_classes(pattern: &str) -> String {
    let (mut spelled, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        match if character == '\\' { characters.next() } else { None } {
            None => spelled.push(character),
            Some('d') => spelled += "[0-9]",
            Some('D') => spelled += "[^0-9]",
            Some('w') => spelled += "[[:word:]]",
            Some('W') => spelled += "[[:^word:]]",
            Some('s') => spelled += r"[\t\n\f\r ]",
            Some('S') => spelled += r"[^\t\n\f\r ]",
            Some(boundary @ ('b' | 'B')) => spelled += &format!(r"(?-u:\{boundary})"),
            Some(bracket @ ('<' | '>')) => spelled.push(bracket),
            Some(escaped) => spelled.extend([character, escaped]),
        }
    }
    spelled
}
