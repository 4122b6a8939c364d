//! `ingot.run`.

use std::path::PathBuf;

use ingot::Session;
use ingot_tools::classify::Labels;
use ingot_tools::data::Loader;
use ingot_tools::run::RunOptions;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::call::{Call, open_model, result};
use crate::error::error;

/// Runs a model on every sample of `data`, as `ingot run` does.
#[pyfunction]
#[pyo3(signature = (model, data = None, **keywords))]
pub(crate) fn run<'py>(
    model: &Bound<'py, PyAny>,
    data: Option<&Bound<'py, PyAny>>,
    keywords: Option<Bound<'py, PyDict>>,
) -> PyResult<Bound<'py, PyAny>> {
    let py = model.py();
    let call = Call::new(py, keywords);
    let (model, engine, data) = (open_model(model)?, call.engine()?, call.data(data)?);
    let options = RunOptions {
        top: call.take("top")?,
        labels: call.take::<PathBuf>("labels")?.as_deref().map(Labels::read).transpose().map_err(error)?,
        save_outputs: call.take("save_outputs")?,
    };
    let report = call.work(|raised| {
        let session = Session::new(&model, &engine)?;
        let data = Loader::new(model.inputs(), &data, engine.max_memory)?;
        ingot_tools::run::run(&session, &data, &options, &|_| raised.check_signals())
    })?;
    result(py, &report)
}
