use std::path::{self, PathBuf};

use ingot::{Model, Options, Session, Tensor};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBytes, PyDict, PyList, PyMapping, PyTuple};
use smallvec::SmallVec;

use crate::array::{Input, into_array};
use crate::error::error;
use crate::value_info::ValueInfo;

/// A list of inputs or outputs, which for most models needs no allocation.
type Few<T> = SmallVec<[T; 8]>;

/// A model that is ready to run. Any number of threads may run one session at once.
///
/// `model` is the path of an ONNX file, or its bytes. `threads` is by default the number of CPUs that the
/// process may use. The keywords switch parts of the engine off, to find a fault or to measure them.
#[pyclass(frozen, weakref, module = "ingot")]
pub(crate) struct InferenceSession {
    session: Session,
    /// The model's bytes or absolute path, from which unpickling makes the session again.
    origin: Py<PyAny>,
    options: Options,
}

#[pymethods]
impl InferenceSession {
    #[new]
    #[pyo3(signature = (
        model, device = "cpu", threads = None, precision = 32,
        *, instruction_set = None, optimize = true, disabled_rewrites = Vec::new(),
    ))]
    fn new(
        model: &Bound<'_, PyAny>,
        device: &str,
        threads: Option<isize>,
        precision: i64,
        instruction_set: Option<&str>,
        optimize: bool,
        disabled_rewrites: Vec<String>,
    ) -> PyResult<Self> {
        let py = model.py();
        ingot_tools::check_precision(precision).map_err(error)?;
        let options = Options {
            device: device.parse().map_err(error)?,
            // A negative count gets the same message as 0.
            threads: threads.map(|count| count.try_into().unwrap_or(0)),
            instruction_set: instruction_set.map(str::parse).transpose().map_err(error)?,
            optimize,
            disabled_rewrites,
        };
        let (model, origin) = read_model(model)?;
        let session = py.detach(|| Session::new(&model, &options)).map_err(error)?;
        Ok(Self { session, origin, options })
    }

    /// The values that a run must be given.
    fn get_inputs(&self) -> Vec<ValueInfo> {
        self.session.inputs().iter().cloned().map(ValueInfo).collect()
    }

    /// The values that a run returns.
    fn get_outputs(&self) -> Vec<ValueInfo> {
        self.session.outputs().iter().cloned().map(ValueInfo).collect()
    }

    /// Runs the model, and returns the named outputs; None or [] names them all.
    ///
    /// `feeds` maps input names to arrays, or lists the arrays in the order of `get_inputs()`.
    fn run<'py>(
        &self,
        output_names: Option<Vec<PyBackedStr>>,
        feeds: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = feeds.py();
        let position = |name: &PyBackedStr| ingot::position(self.session.outputs(), "output", name);
        let wanted: Few<_> =
            output_names.iter().flatten().map(position).collect::<Result<_, _>>().map_err(error)?;
        let outputs = if let Ok(feeds) = feeds.cast::<PyDict>() {
            self.run_named(feeds)
        } else if feeds.is_instance_of::<PyList>() || feeds.is_instance_of::<PyTuple>() {
            self.run_in_order(feeds)
        } else if let Ok(feeds) = feeds.cast::<PyMapping>() {
            self.run_named(&PyDict::from_sequence(feeds.items()?.as_any())?)
        } else {
            Err(error(format!("feeds must be a dict or a list of arrays, not {}", feeds.get_type().name()?)))
        };
        let arrays: Few<_> =
            outputs?.into_iter().map(|output| into_array(py, output)).collect::<PyResult<_>>()?;
        match wanted.is_empty() {
            true => PyList::new(py, arrays),
            false => PyList::new(py, wanted.iter().map(|&index| &arrays[index])),
        }
    }

    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<((&Py<PyAny>,), Bound<'py, PyDict>)> {
        let Options { device, threads, instruction_set, optimize, disabled_rewrites } = &self.options;
        let keywords = PyDict::new(py);
        keywords.set_item("device", device.to_string())?;
        keywords.set_item("threads", threads)?;
        keywords.set_item("instruction_set", instruction_set.map(|set| set.to_string()))?;
        keywords.set_item("optimize", optimize)?;
        keywords.set_item("disabled_rewrites", disabled_rewrites)?;
        Ok(((&self.origin,), keywords))
    }
}

impl InferenceSession {
    fn run_named(&self, feeds: &Bound<'_, PyDict>) -> PyResult<Vec<Tensor>> {
        let read = |(name, value): (Bound<'_, PyAny>, _)| {
            let name: PyBackedStr = name.extract().map_err(|_| error(format!("{name} is no input name")))?;
            Ok((Input::new(&name, &value)?, name))
        };
        let inputs: Few<_> = feeds.iter().map(read).collect::<PyResult<_>>()?;
        let views: Few<_> =
            inputs.iter().map(|(input, name)| Ok((&**name, input.view()?))).collect::<PyResult<_>>()?;
        feeds.py().detach(|| self.session.run_named(&views)).map_err(error)
    }

    fn run_in_order(&self, feeds: &Bound<'_, PyAny>) -> PyResult<Vec<Tensor>> {
        let name = |index: usize| self.session.inputs().get(index).map_or("", |input| &input.name);
        let read = |(index, value): (usize, PyResult<_>)| Input::new(name(index), &value?);
        let inputs: Few<_> = feeds.try_iter()?.enumerate().map(read).collect::<PyResult<_>>()?;
        let views: Few<_> = inputs.iter().map(Input::view).collect::<PyResult<_>>()?;
        feeds.py().detach(|| self.session.run(&views)).map_err(error)
    }
}

/// The model, and what another process needs to read it too.
fn read_model(model: &Bound<'_, PyAny>) -> PyResult<(Model, Py<PyAny>)> {
    let py = model.py();
    if let Ok(bytes) = model.cast::<PyBytes>() {
        let bytes = bytes.as_bytes();
        return Ok((py.detach(|| Model::from_bytes(bytes)).map_err(error)?, model.clone().unbind()));
    }
    let Ok(path) = model.extract::<PathBuf>() else {
        return Err(error(format!("the model must be a path or bytes, not {}", model.get_type().name()?)));
    };
    Ok((py.detach(|| Model::open(&path)).map_err(error)?, path::absolute(&path)?.into_py_any(py)?))
}
