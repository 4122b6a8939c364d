use ingot::{DeviceValue, Input};
use pyo3::prelude::*;
use pyo3::types::PyList;

use crate::error::error;
use crate::stream::Stream;
use crate::tensor::{Tensor, shared};
use crate::value::{Few, Given, Use, into_python, read_feeds};
use crate::waiting::detached;

/// A session's inputs and outputs, kept on its device from run to run. `InferenceSession.bind` makes one.
///
/// An array is copied when it is given. A `Tensor`, or another library's tensor that speaks DLPack, is
/// shared: each run reads what it then holds. Every call first waits for the runs that were queued on a
/// stream before it.
#[pyclass(frozen, module = "ingot")]
pub(crate) struct Binding(pub(crate) ingot::Binding);

#[pymethods]
impl Binding {
    /// Replaces all inputs. Buffers are reused while types and shapes stay the same.
    fn set_inputs(&self, input_feed: &Bound<'_, PyAny>) -> PyResult<()> {
        let given = read_feeds(self.0.session().inputs(), input_feed, Use::Bound)?;
        let inputs: Few<Input<'_>> = given.iter().map(Given::input).collect::<PyResult<_>>()?;
        self.after_queued(input_feed.py(), |binding| binding.set_inputs(&inputs))
    }

    /// Replaces one input.
    fn set_input(&self, name: &str, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let declared = self.0.session().inputs();
        let form = declared[ingot::position(declared, "input", name).map_err(error)?].form;
        let given = Given::new(name, form, value, Use::Bound)?;
        let input = given.input()?;
        self.after_queued(value.py(), |binding| binding.set_input(name, &input))
    }

    /// Has each run end by copying this output into `tensor`, which may lie anywhere. None undoes that.
    fn set_output(&self, py: Python<'_>, name: &str, tensor: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let tensor = tensor.map(shared).transpose()?;
        self.after_queued(py, |binding| binding.set_output(name, tensor.as_ref()))
    }

    /// Runs the model and returns when it is done, or queues the run on `stream`.
    #[pyo3(signature = (stream = None))]
    fn execute(&self, py: Python<'_>, stream: Option<&Stream>) -> PyResult<()> {
        detached(py, |check| match stream {
            Some(stream) => self.0.execute_on(&stream.queue),
            None => self.0.execute_checking(check),
        })
    }

    /// The last run's outputs, as tensors on the session's device. No later run writes to one that is still
    /// held.
    fn outputs<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let convert = |value| match value {
            DeviceValue::Tensor(tensor) => Bound::new(py, Tensor::from(tensor)).map(Bound::into_any),
            DeviceValue::Other(datum) => into_python(py, datum),
        };
        let outputs = self.after_queued(py, ingot::Binding::outputs)?;
        PyList::new(py, outputs.into_iter().map(convert).collect::<PyResult<Few<_>>>()?)
    }

    /// Copies of the last run's outputs, as `InferenceSession.run` returns them.
    fn fetch<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyList>> {
        let outputs = self.after_queued(py, ingot::Binding::fetch)?;
        PyList::new(
            py,
            outputs.into_iter().map(|datum| into_python(py, datum)).collect::<PyResult<Few<_>>>()?,
        )
    }
}

impl Binding {
    /// The step would wait by itself, but not in a way that Ctrl-C can end.
    fn after_queued<T: Send>(
        &self,
        py: Python<'_>,
        step: impl FnOnce(&ingot::Binding) -> ingot::Result<T> + Send,
    ) -> PyResult<T> {
        detached(py, |check| self.0.wait_checking(check).and_then(|()| step(&self.0)))
    }
}
