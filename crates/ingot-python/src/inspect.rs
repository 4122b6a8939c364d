//! `ingot.inspect` and `ingot.devices`.

use std::path::PathBuf;

use ingot_tools::inspect::{Subject, inspect_file};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::{Call, open_model, result};

/// Describes a model or a data file, as `ingot inspect` does.
#[pyfunction]
#[pyo3(signature = (file, **keywords))]
pub(crate) fn inspect<'py>(
    file: &Bound<'py, PyAny>,
    keywords: Option<Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let call = Call::new(file.py(), keywords);
    let (engine, shapes, graph) =
        (call.engine()?, call.texts("shape")?, call.take("graph")?.unwrap_or_default());
    let subject = if let Ok(path) = file.extract::<PathBuf>() {
        call.work(|_| inspect_file(&path, &engine, &shapes, graph))?
    } else {
        let model = open_model(file)?;
        Subject::Model(call.work(|_| ingot_tools::inspect::inspect(&model, &engine, &shapes, graph))?.into())
    };
    result(file.py(), &subject)
}

/// Lists what this machine can run models on, as `ingot devices` does.
#[pyfunction]
pub(crate) fn devices(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    result(py, &ingot_tools::devices::devices())
}
