use std::fmt::Display;

use pyo3::PyErr;
use pyo3::exceptions::PyRuntimeError;

pyo3::create_exception!(ingot, Error, PyRuntimeError, "A model could not be read, prepared or run.");

/// An `ingot.Error` with this message.
pub(crate) fn error(cause: impl Display) -> PyErr {
    Error::new_err(cause.to_string())
}
