//! Checks the caller's inputs against a model's.

use ingot_graph::{Datum, Error, Result, ValueInfo};
use ingot_tensor::{DType, TensorType, TensorView};
use smallvec::SmallVec;

/// A list of inputs or outputs, which for most models needs no allocation.
pub(crate) type Few<T> = SmallVec<[T; 16]>;

/// An input of any kind.
#[derive(Clone, Debug)]
pub enum Feed<'a> {
    /// A tensor of numbers, which is read where it is.
    Borrowed(TensorView<'a>),
    /// Any value.
    Owned(Datum),
}

impl Feed<'_> {
    /// The value, which is copied if it is borrowed.
    pub fn into_datum(self) -> Datum {
        match self {
            Self::Borrowed(view) => view.to_tensor().into(),
            Self::Owned(datum) => datum,
        }
    }

    pub(crate) fn view(&self) -> Option<TensorView<'_>> {
        match self {
            Self::Borrowed(view) => Some(*view),
            Self::Owned(Datum::Tensor(tensor)) => Some(tensor.view()),
            Self::Owned(_) => None,
        }
    }
}

impl<'a> From<TensorView<'a>> for Feed<'a> {
    fn from(view: TensorView<'a>) -> Self {
        Self::Borrowed(view)
    }
}

impl From<Datum> for Feed<'_> {
    fn from(datum: Datum) -> Self {
        Self::Owned(datum)
    }
}

/// The place of `name` among a model's inputs or outputs; `role` says which of the two, for the error.
pub fn position(declared: &[ValueInfo], role: &str, name: &str) -> Result<usize> {
    declared.iter().position(|value| value.name == name).ok_or_else(|| {
        let likeness = |value: &&ValueInfo| strsim::jaro(&value.name.to_lowercase(), &name.to_lowercase());
        let nearest = declared.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let hint = nearest
            .filter(|value| likeness(value) > 0.7)
            .map(|value| format!("; did you mean {:?}?", value.name));
        let hint = hint.unwrap_or_else(|| format!("; it has {}", names(declared)));
        Error::Argument(format!("the model has no {role} {name:?}{hint}"))
    })
}

/// Puts named inputs in the model's order. An optional one that is left out is empty.
pub fn order<'n, C: IntoIterator<Item: From<Datum>> + FromIterator<C::Item>>(
    declared: &[ValueInfo],
    feeds: impl IntoIterator<Item = (&'n str, C::Item)>,
) -> Result<C> {
    let mut ordered: Few<_> = declared.iter().map(|_| None).collect();
    for (name, feed) in feeds {
        if ordered[position(declared, "input", name)?].replace(feed).is_some() {
            return Err(Error::Argument(format!("input {name:?} is given twice")));
        }
    }
    let absent = |input: &ValueInfo| match input.form.optional {
        true => Ok(Datum::Nothing.into()),
        false => Err(Error::Argument(format!("input {:?} is missing; it takes {input}", input.name))),
    };
    ordered.drain(..).zip(declared).map(|(feed, input)| feed.map_or_else(|| absent(input), Ok)).collect()
}

/// Checks the number, types and shapes of inputs that are in the model's order.
pub(crate) fn check(declared: &[ValueInfo], given: &[Feed<'_>]) -> Result<()> {
    check_count(declared, given.len())?;
    declared.iter().zip(given).try_for_each(|(input, feed)| check_feed(input, feed))
}

pub(crate) fn check_feed(input: &ValueInfo, feed: &Feed<'_>) -> Result<()> {
    match (feed.view(), feed) {
        (Some(view), _) => check_tensor(input, view.dtype(), view.shape()),
        (None, Feed::Owned(datum)) => check_other(input, datum),
        (None, Feed::Borrowed(_)) => Ok(()),
    }
}

pub(crate) fn check_count(declared: &[ValueInfo], given: usize) -> Result<()> {
    if given == declared.len() {
        return Ok(());
    }
    let (expected, names) = (declared.len(), names(declared));
    Err(Error::Argument(format!("the model takes {expected} inputs ({names}), but was given {given}")))
}

pub(crate) fn check_tensor(input: &ValueInfo, dtype: DType, shape: &[usize]) -> Result<()> {
    let what = if input.form.sequence || input.dtype != Some(dtype) {
        "type"
    } else if !input.admits(shape) {
        "shape"
    } else {
        return Ok(());
    };
    Err(wrong(input, what, TensorType::new(dtype, shape)))
}

fn check_other(input: &ValueInfo, datum: &Datum) -> Result<()> {
    match datum {
        Datum::Nothing if input.form.optional => Ok(()),
        Datum::Strings(strings) if input.form.strings && !input.form.sequence => {
            if input.admits(strings.shape()) { Ok(()) } else { Err(wrong(input, "shape", datum)) }
        }
        // The elements of a sequence may differ in shape, whatever is declared.
        Datum::Sequence(sequence) if input.form.sequence => {
            sequence.iter().try_for_each(|element| match element {
                Datum::Tensor(tensor) if input.dtype == Some(tensor.dtype()) => Ok(()),
                Datum::Strings(_) if input.form.strings => Ok(()),
                _ => Err(wrong(input, "type", format_args!("a sequence with {element}"))),
            })
        }
        _ => Err(wrong(input, "type", datum)),
    }
}

fn wrong(input: &ValueInfo, what: &str, given: impl std::fmt::Display) -> Error {
    Error::Argument(format!("input {:?} has the wrong {what}: it takes {input}, not {given}", input.name))
}

fn names(values: &[ValueInfo]) -> String {
    let names: Vec<_> = values.iter().map(|value| format!("{:?}", value.name)).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
