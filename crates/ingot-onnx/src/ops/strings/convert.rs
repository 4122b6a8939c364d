//! Casts between numbers and their text.

use ingot_graph::{Datum, Error, Graph, Result, Strings};
use ingot_tensor::{DType, Tensor};

use crate::ops::arrays::{self, result_as};
use crate::ops::{Call, Node};
use crate::proto::tensor_proto::DataType;

pub fn is_cast_to_strings(_: &Graph, node: &Node) -> Result<bool> {
    names_strings(node)
}

fn names_strings(node: &Node) -> Result<bool> {
    Ok(node.require::<i64>("to")? == DataType::String as i64)
}

pub fn cast(call: &Call) -> Result<Vec<Datum>> {
    convert(call.datum(0)?, if names_strings(call)? { None } else { call.dtype("to")? })
}

pub fn cast_like(call: &Call) -> Result<Vec<Datum>> {
    convert(call.datum(0)?, call.tensor(1).map(Tensor::dtype))
}

/// `x` as numbers of a type, or else as strings.
fn convert(x: &Datum, dtype: Option<DType>) -> Result<Vec<Datum>> {
    match (x, dtype) {
        (_, Some(dtype)) => result_as(parse(x.strings()?, dtype)?, dtype),
        (Datum::Tensor(x), None) => Ok(vec![print(x)?.into()]),
        (_, None) => x.strings().map(|_| vec![x.clone()]),
    }
}

/// The numbers in a type that holds every `dtype` exactly.
fn parse(x: &Strings, dtype: DType) -> Result<Tensor> {
    let real =
        |text: &str| text.parse::<f64>().map_err(|_| Error::Invalid(format!("{text:?} is not a number")));
    let texts = x.values().iter().map(|text| text.trim());
    if !dtype.is_integer() {
        return Ok(Tensor::new(x.shape().clone(), &texts.map(real).collect::<Result<Vec<_>>>()?)?);
    }
    let whole = |text: &str| text.parse::<i128>().or_else(|_| real(text).map(|value| value as i128));
    let wrapped = texts.map(|text| whole(text).map(|value| value as i64));
    Ok(Tensor::new(x.shape().clone(), &wrapped.collect::<Result<Vec<_>>>()?)?)
}

/// The shortest plain decimals that read back as the same numbers.
fn print(x: &Tensor) -> Result<Strings> {
    let real = |value: f64| match value {
        f64::INFINITY => "INF".into(),
        f64::NEG_INFINITY => "-INF".into(),
        _ if x.dtype() == DType::F64 => value.to_string(),
        _ => (value as f32).to_string(),
    };
    let shape = x.shape().clone();
    match x.dtype() {
        dtype if dtype.is_float() => Strings::collect(shape, x.view().to_f64().map(real)),
        DType::U64 => Strings::collect(shape, x.as_slice::<u64>()?.iter().map(u64::to_string)),
        _ => Strings::collect(
            shape,
            arrays::cast(x, DType::I64)?.as_slice::<i64>()?.iter().map(i64::to_string),
        ),
    }
}
