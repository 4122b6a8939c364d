//! Python's values as a model's and back, as onnxruntime has them: an array of `str` objects for strings, a
//! list for a sequence, and None for an empty optional.

use ingot::{Datum, Feed, Form, Sequence, Strings};
use pyo3::prelude::*;
use pyo3::types::{PyList, PyTuple};

use crate::array::{Input, into_array};
use crate::error::error;

/// What the caller gave for one input.
pub(crate) enum Given<'py> {
    /// An array of numbers, which is read where it is.
    Array(Input<'py>),
    Other(Datum),
}

impl<'py> Given<'py> {
    /// Reads `value` in the form that the input `name` is declared in.
    pub(crate) fn new(name: &str, form: Form, value: &Bound<'py, PyAny>) -> PyResult<Self> {
        if form.optional && value.is_none() {
            return Ok(Self::Other(Datum::Nothing));
        }
        if form.sequence {
            if !value.is_instance_of::<PyList>() && !value.is_instance_of::<PyTuple>() {
                let given = value.get_type().name()?;
                return Err(error(format!(
                    "input {name:?} is a sequence: give a list of arrays, not {given}"
                )));
            }
            let element_form = Form { strings: form.strings, ..Form::TENSOR };
            let element =
                |value: PyResult<_>| Ok(Self::new(name, element_form, &value?)?.feed()?.into_datum());
            return Ok(Self::Other(value.try_iter()?.map(element).collect::<PyResult<Sequence>>()?.into()));
        }
        match form.strings {
            true => strings(name, value).map(|strings| Self::Other(strings.into())),
            false => Input::new(name, value).map(Self::Array),
        }
    }

    pub(crate) fn feed(&self) -> PyResult<Feed<'_>> {
        match self {
            Self::Array(array) => array.view().map(Feed::Borrowed),
            Self::Other(datum) => Ok(Feed::Owned(datum.clone())),
        }
    }
}

fn objects<'py>(values: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
    values.py().import("numpy")?.call_method1("asarray", (values, "object"))
}

fn strings(name: &str, value: &Bound<'_, PyAny>) -> PyResult<Strings> {
    let array = objects(value)?;
    let text = |element: PyResult<Bound<'_, PyAny>>| {
        let element = element?;
        let encoded =
            || String::from_utf8(element.cast::<pyo3::types::PyBytes>().ok()?.as_bytes().into()).ok();
        let text = element.extract::<String>().ok().or_else(encoded);
        text.ok_or_else(|| error(format!("input {name:?} takes strings, but holds {element:?}")))
    };
    let values = array.call_method0("ravel")?.try_iter()?.map(text).collect::<PyResult<_>>()?;
    Strings::new(array.getattr("shape")?.extract::<Vec<usize>>()?, values).map_err(error)
}

pub(crate) fn into_python(py: Python<'_>, datum: Datum) -> PyResult<Bound<'_, PyAny>> {
    match datum {
        Datum::Tensor(tensor) => into_array(py, std::sync::Arc::unwrap_or_clone(tensor)),
        Datum::Strings(strings) => objects(PyList::new(py, strings.values())?.as_any())?
            .call_method1("reshape", (strings.shape().to_vec(),)),
        Datum::Sequence(sequence) => {
            // With the sequence gone, an element that nothing else holds needs no copy.
            let elements: Vec<_> = sequence.iter().cloned().collect();
            drop(sequence);
            let elements: Vec<_> =
                elements.into_iter().map(|element| into_python(py, element)).collect::<PyResult<_>>()?;
            PyList::new(py, elements).map(Bound::into_any)
        }
        Datum::Nothing => Ok(py.None().into_bound(py)),
    }
}
