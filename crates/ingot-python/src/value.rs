//! Python's values as a model's and back, as onnxruntime has them: an array of `str` objects for strings, a
//! list for a sequence, and None for an empty optional.

use ingot::{Datum, DeviceTensor, Feed, Form, Sequence, Strings, ValueInfo};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyList, PyMapping, PyTuple};
use smallvec::SmallVec;

use crate::array::{Input, into_array};
use crate::error::error;
use crate::tensor::lent;

/// A list of inputs or outputs, which for most models needs no allocation.
pub(crate) type Few<T> = SmallVec<[T; 8]>;

/// What an input is read for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Use {
    /// One run, for which a copy of a tensor is as good as the tensor.
    Once,
    /// A binding, which must see later changes to a tensor.
    Bound,
}

/// Reads a dict or a list of inputs, into the model's order.
pub(crate) fn read_feeds<'py>(
    declared: &[ValueInfo],
    feeds: &Bound<'py, PyAny>,
    purpose: Use,
) -> PyResult<Few<Given<'py>>> {
    if let Ok(feeds) = feeds.cast::<PyDict>() {
        let read = |(name, value): (Bound<'_, PyAny>, _)| {
            let name: PyBackedStr = name.extract().map_err(|_| error(format!("{name} is no input name")))?;
            let input = &declared[ingot::position(declared, "input", &name).map_err(error)?];
            Ok((&*input.name, Given::new(&name, input.form, &value, purpose)?))
        };
        ingot::order(declared, feeds.iter().map(read).collect::<PyResult<Few<_>>>()?).map_err(error)
    } else if feeds.is_instance_of::<PyList>() || feeds.is_instance_of::<PyTuple>() {
        let read = |(index, value): (usize, PyResult<_>)| match declared.get(index) {
            Some(input) => Given::new(&input.name, input.form, &value?, purpose),
            None => Given::new("", Form::TENSOR, &value?, purpose),
        };
        feeds.try_iter()?.enumerate().map(read).collect()
    } else if let Ok(feeds) = feeds.cast::<PyMapping>() {
        read_feeds(declared, PyDict::from_sequence(feeds.items()?.as_any())?.as_any(), purpose)
    } else {
        Err(error(format!("inputs must be a dict or a list of arrays, not {}", feeds.get_type().name()?)))
    }
}

/// What the caller gave for one input.
pub(crate) enum Given<'py> {
    /// An array of numbers, which is read where it is.
    Array(Input<'py>),
    /// An `ingot.Tensor`, or another library's.
    Tensor(DeviceTensor),
    Other(Datum),
}

impl From<Datum> for Given<'_> {
    fn from(datum: Datum) -> Self {
        Self::Other(datum)
    }
}

impl<'py> Given<'py> {
    /// Reads `value` in the form that the input `name` is declared in.
    pub(crate) fn new(name: &str, form: Form, value: &Bound<'py, PyAny>, purpose: Use) -> PyResult<Self> {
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
            let element = |value: PyResult<_>| {
                Ok(Self::new(name, element_form, &value?, Use::Once)?.feed()?.into_datum())
            };
            return Ok(Self::Other(value.try_iter()?.map(element).collect::<PyResult<Sequence>>()?.into()));
        }
        if form.strings {
            return strings(name, value).map(|strings| Self::Other(strings.into()));
        }
        let tensor = lent(value, purpose == Use::Once)
            .map_err(|cause| error(format!("input {name:?}: {}", cause.value(value.py()))))?;
        tensor.map_or_else(|| Input::new(name, value).map(Self::Array), |tensor| Ok(Self::Tensor(tensor)))
    }

    /// The value for a binding.
    pub(crate) fn input(&self) -> PyResult<ingot::Input<'_>> {
        if let Self::Tensor(tensor) = self {
            Ok(tensor.into())
        } else {
            self.feed().map(ingot::Input::Copied)
        }
    }

    /// The value on the host.
    pub(crate) fn feed(&self) -> PyResult<Feed<'_>> {
        match self {
            Self::Array(array) => array.view().map(Feed::Borrowed),
            Self::Tensor(tensor) => Ok(Feed::Owned(tensor.to_host().map_err(error)?.into())),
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
