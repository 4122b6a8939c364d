//! Lowering by specialisation: a walk over a plan's steps with the actual input shapes.

mod arithmetic;
mod host;
mod repeat;
mod walk;

use std::sync::Arc;

use ingot_graph::{Error, Key, Result, Segment, Stage, StageInput};

use crate::plan::{Known, Plan, Slot};
use walk::Walk;

/// A place in a plan, with the values that are live there.
pub struct Checkpoint {
    plan: Arc<Plan>,
    /// The first step to lower.
    position: usize,
    /// The values that running gives: the stage's inputs.
    inputs: Vec<Slot>,
    /// The values that earlier lowering worked out.
    constants: Vec<(Slot, Known)>,
    deciding: Vec<usize>,
    /// Whether graphs get labels.
    labels: bool,
}

impl Checkpoint {
    pub fn entry(plan: Arc<Plan>, labels: bool) -> Self {
        let inputs = (0..plan.inputs.len() as u32).map(Slot).collect();
        Self { plan, position: 0, inputs, constants: Vec::new(), deciding: Vec::new(), labels }
    }
}

impl Stage for Checkpoint {
    fn key(&self) -> Key {
        Key::of((self.position, &self.inputs, &self.constants, &self.deciding, self.labels))
    }

    fn deciding_inputs(&self) -> &[usize] {
        &self.deciding
    }

    fn lower(&self, inputs: &[StageInput<'_>]) -> Result<Segment> {
        self.plan.check_supported()?;
        let decided = (0..inputs.len()).filter(|&index| inputs[index].value.is_some());
        if inputs.len() != self.inputs.len() || !decided.eq(self.deciding.iter().copied()) {
            return Err(Error::Internal("a stage was lowered with inputs that are not its own".into()));
        }
        Walk::new(self, inputs)?.run()
    }
}
