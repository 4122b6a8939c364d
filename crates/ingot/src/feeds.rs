//! Checks the caller's inputs against a model's.

use ingot_graph::{Error, Result, ValueInfo};
use ingot_tensor::{DType, TensorType, TensorView};

use crate::session::Few;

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

/// Puts named inputs in the model's order.
pub(crate) fn order<'a>(
    declared: &[ValueInfo],
    feeds: &[(&str, TensorView<'a>)],
) -> Result<Few<TensorView<'a>>> {
    let mut ordered: Few<_> = declared.iter().map(|_| None).collect();
    for &(name, tensor) in feeds {
        if ordered[position(declared, "input", name)?].replace(tensor).is_some() {
            return Err(Error::Argument(format!("input {name:?} is given twice")));
        }
    }
    let missing =
        |input: &ValueInfo| Error::Argument(format!("input {:?} is missing; it takes {input}", input.name));
    ordered.into_iter().zip(declared).map(|(tensor, input)| tensor.ok_or_else(|| missing(input))).collect()
}

/// Checks the number, types and shapes of inputs that are in the model's order.
pub(crate) fn check<'a>(
    declared: &[ValueInfo],
    given: impl ExactSizeIterator<Item = (DType, &'a [usize])>,
) -> Result<()> {
    if given.len() != declared.len() {
        let (expected, names, given) = (declared.len(), names(declared), given.len());
        return Err(Error::Argument(format!(
            "the model takes {expected} inputs ({names}), but was given {given}"
        )));
    }
    for (input, (dtype, shape)) in declared.iter().zip(given) {
        let wrong = match input.dtype {
            Some(expected) if expected != dtype => "type",
            _ if !input.admits(shape) => "shape",
            _ => continue,
        };
        let (name, given) = (&input.name, TensorType::new(dtype, shape));
        return Err(Error::Argument(format!(
            "input {name:?} has the wrong {wrong}: it takes {input}, not {given}"
        )));
    }
    Ok(())
}

fn names(values: &[ValueInfo]) -> String {
    let names: Vec<_> = values.iter().map(|value| format!("{:?}", value.name)).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}
