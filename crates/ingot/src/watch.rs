//! Shows the model's own tensors while its program runs.

use std::cell::RefCell;
use std::time::Duration;

use ingot_graph::{Error, Label, Op, Result};
use ingot_program::{Observer, Step, StepTensor};
use ingot_tensor::{Shape, Tensor};

/// A tensor of the model that a command has just completed.
#[derive(Clone, Copy)]
pub struct Sighting<'a> {
    /// The tensor's name.
    pub name: &'a str,
    /// The command's kernel.
    pub kernel: &'a str,
    label: &'a Label,
    stored: StepTensor<'a>,
    shape: &'a Shape,
}

impl Sighting<'_> {
    /// A copy with the type and layout that the model gives it, however the device keeps it.
    pub fn tensor(&self) -> Result<Tensor> {
        let mut tensor = self.stored.to_tensor()?.reshape(self.shape.clone())?;
        let cast = (tensor.dtype() != self.label.dtype).then_some(Op::Cast(self.label.dtype));
        for op in self.label.views.iter().rev().chain(&cast) {
            let mut result = Tensor::zeros(op.infer(&[tensor.ty()])?)?;
            ingot_reference::evaluate(op, &[tensor.view()], result.view_mut())?;
            tensor = result;
        }
        Ok(tensor)
    }
}

/// Is given tensors that are views of one another, in the model's order. Its error ends the run.
pub type Watcher<'a> = &'a mut dyn FnMut(&[Sighting<'_>]) -> Result<()>;

pub(crate) struct Watch<'a, 'b> {
    pub(crate) watcher: Watcher<'b>,
    pub(crate) failure: &'a RefCell<Option<Error>>,
}

impl Observer for Watch<'_, '_> {
    fn after(&mut self, step: &Step<'_>, result: StepTensor<'_>, _: Duration) {
        let shown = step.labelled.iter().try_for_each(|value| {
            let (kernel, stored) = (step.kernel, StepTensor { layout: &value.layout, ..result });
            let sightings = value.labels.iter();
            let sightings = sightings.map(|label| Sighting {
                name: &label.name,
                kernel,
                label,
                stored,
                shape: &value.shape,
            });
            (self.watcher)(&sightings.collect::<Vec<_>>())
        });
        self.failure.replace(shown.err());
    }
}
