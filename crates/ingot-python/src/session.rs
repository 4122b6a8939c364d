use std::path::{self, PathBuf};
use std::time::{Duration, Instant};

use ingot::{Datum, Feed, Form, Model, Options, Precision, Session};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBytes, PyDict, PyList, PyMapping, PyTuple};
use smallvec::SmallVec;

use crate::error::error;
use crate::value::{Given, into_python};
use crate::value_info::ValueInfo;

/// A list of inputs or outputs, which for most models needs no allocation.
type Few<T> = SmallVec<[T; 8]>;

/// How often a run takes the GIL to let Python handle a signal, such as Ctrl-C.
const SIGNAL_PERIOD: Duration = Duration::from_millis(100);

/// A model that is ready to run. Any number of threads may run one session at once.
///
/// `model` is the path of an ONNX file, or its bytes. `threads` is by default the number of CPUs that the
/// process may use. `max_memory`, in bytes or like "512MiB", refuses a run that needs more. The other keywords
/// switch parts of the engine off, to find a fault or to measure them.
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
        *, max_memory = None, instruction_set = None, optimize = true, disabled_rewrites = Vec::new(),
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        model: &Bound<'_, PyAny>,
        device: &str,
        threads: Option<isize>,
        precision: i64,
        max_memory: Option<&Bound<'_, PyAny>>,
        instruction_set: Option<&str>,
        optimize: bool,
        disabled_rewrites: Vec<String>,
    ) -> PyResult<Self> {
        let py = model.py();
        let options = Options {
            device: device.parse().map_err(error)?,
            // A negative count gets the same message as 0.
            threads: threads.map(|count| count.try_into().unwrap_or(0)),
            precision: Precision::from_bits(precision).map_err(error)?,
            instruction_set: instruction_set.map(str::parse).transpose().map_err(error)?,
            optimize,
            disabled_rewrites,
            max_memory: max_memory
                .map(|size| ingot_tools::parse_size(&size.to_string()))
                .transpose()
                .map_err(error)?,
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
    /// `input_feed` maps input names to arrays, or lists the arrays in the order of `get_inputs()`.
    fn run<'py>(
        &self,
        output_names: Option<Vec<PyBackedStr>>,
        input_feed: &Bound<'py, PyAny>,
    ) -> PyResult<Bound<'py, PyList>> {
        let py = input_feed.py();
        let position = |name: &PyBackedStr| ingot::position(self.session.outputs(), "output", name);
        let wanted: Few<_> =
            output_names.iter().flatten().map(position).collect::<Result<_, _>>().map_err(error)?;
        let outputs = self.run_all(input_feed)?;
        let arrays: Few<_> =
            outputs.into_iter().map(|output| into_python(py, output)).collect::<PyResult<_>>()?;
        match wanted.is_empty() {
            true => PyList::new(py, arrays),
            false => PyList::new(py, wanted.iter().map(|&index| &arrays[index])),
        }
    }

    /// What the session has compiled so far: `programs_compiled`, `cached_segments` and `cached_bytes`.
    fn statistics<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let statistics = py.detach(|| self.session.statistics());
        let counts = PyDict::new(py);
        counts.set_item("programs_compiled", statistics.programs_compiled)?;
        counts.set_item("cached_segments", statistics.cached_segments)?;
        counts.set_item("cached_bytes", statistics.cached_bytes)?;
        Ok(counts)
    }

    fn __getnewargs_ex__<'py>(&self, py: Python<'py>) -> PyResult<((&Py<PyAny>,), Bound<'py, PyDict>)> {
        let Options { device, threads, precision, instruction_set, optimize, disabled_rewrites, max_memory } =
            &self.options;
        let keywords = PyDict::new(py);
        keywords.set_item("device", device.to_string())?;
        keywords.set_item("threads", threads)?;
        keywords.set_item("precision", precision.bits())?;
        keywords.set_item("instruction_set", instruction_set.map(|set| set.to_string()))?;
        keywords.set_item("optimize", optimize)?;
        keywords.set_item("disabled_rewrites", disabled_rewrites)?;
        keywords.set_item("max_memory", max_memory)?;
        Ok(((&self.origin,), keywords))
    }
}

impl InferenceSession {
    fn run_all(&self, feeds: &Bound<'_, PyAny>) -> PyResult<Vec<Datum>> {
        if let Ok(feeds) = feeds.cast::<PyDict>() {
            self.run_named(feeds)
        } else if feeds.is_instance_of::<PyList>() || feeds.is_instance_of::<PyTuple>() {
            self.run_in_order(feeds)
        } else if let Ok(feeds) = feeds.cast::<PyMapping>() {
            self.run_named(&PyDict::from_sequence(feeds.items()?.as_any())?)
        } else {
            Err(error(format!("inputs must be a dict or a list of arrays, not {}", feeds.get_type().name()?)))
        }
    }

    fn run_named(&self, feeds: &Bound<'_, PyDict>) -> PyResult<Vec<Datum>> {
        let declared = self.session.inputs();
        let read = |(name, value): (Bound<'_, PyAny>, _)| {
            let name: PyBackedStr = name.extract().map_err(|_| error(format!("{name} is no input name")))?;
            let input = &declared[ingot::position(declared, "input", &name).map_err(error)?];
            Ok((&*input.name, Given::new(&name, input.form, &value)?))
        };
        let given: Few<_> = feeds.iter().map(read).collect::<PyResult<_>>()?;
        let named: Few<_> =
            given.iter().map(|(name, given)| Ok((*name, given.feed()?))).collect::<PyResult<_>>()?;
        self.run_detached(feeds.py(), &ingot::order::<Few<_>>(declared, named).map_err(error)?)
    }

    fn run_in_order(&self, feeds: &Bound<'_, PyAny>) -> PyResult<Vec<Datum>> {
        let read = |(index, value): (usize, PyResult<_>)| match self.session.inputs().get(index) {
            Some(input) => Given::new(&input.name, input.form, &value?),
            None => Given::new("", Form::TENSOR, &value?),
        };
        let given: Few<_> = feeds.try_iter()?.enumerate().map(read).collect::<PyResult<_>>()?;
        self.run_detached(feeds.py(), &given.iter().map(Given::feed).collect::<PyResult<Few<_>>>()?)
    }

    /// Runs without the GIL. An exception from a signal handler ends the run.
    fn run_detached(&self, py: Python<'_>, feeds: &[Feed<'_>]) -> PyResult<Vec<Datum>> {
        let (mut checked, mut raised) = (Instant::now(), None);
        let mut check = || {
            if checked.elapsed() >= SIGNAL_PERIOD {
                raised = Python::try_attach(|py| py.check_signals().err()).flatten();
                checked = Instant::now();
            }
            if raised.is_some() {
                Err(ingot::Error::Argument("the run was interrupted".into()))
            } else {
                Ok(())
            }
        };
        let outputs = py.detach(|| self.session.run_checking(feeds, &mut check));
        raised.map_or_else(|| outputs.map_err(error), Err)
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
