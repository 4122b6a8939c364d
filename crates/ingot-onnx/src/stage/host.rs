//! Runs a node outside the core: at the end of a segment or, if its inputs are constant, at once.

use ingot_graph::{Carry, Constant, Datum, Error, Result};
use ingot_tensor::allowance;
use smallvec::SmallVec;

use super::walk::{Bound, Flow, Walk};
use crate::MAX_RANK;
use crate::ops::{Call, Host, Node, Operator, lowered};
use crate::plan::{Action, Known, Plan, Step};

/// The memory that a node may take while it is lowered. One that needs more is left to the run, which has a budget.
const MAX_FOLDED_BYTES: usize = 1 << 20;

/// What runs a node on the host.
#[derive(Clone, Copy)]
pub enum Runner {
    /// A function from the table.
    Row(Host),
    /// The node's ordinary lowering, on the reference interpreter.
    Interpreter,
}

impl Runner {
    /// What runs an operator when an input is not a tensor of numbers.
    pub fn for_other_values(operator: &Operator) -> Option<Self> {
        operator.on_host.map(|(_, run)| Self::Row(run))
    }

    fn run(self, plan: &Plan, step: &Step, arguments: &[Option<Datum>], repeat: u64) -> Result<Vec<Datum>> {
        let Action::Lower { operator, opset, attributes } = &step.action else {
            return Err(Error::Internal("only operators run on the host".into()));
        };
        let tensor = |(index, argument): (usize, &Option<Datum>)| match argument {
            Some(Datum::Tensor(tensor)) => Some((index, tensor.clone())),
            _ => None,
        };
        let decided: SmallVec<[_; 4]> = arguments.iter().enumerate().filter_map(tensor).collect();
        let node =
            Node { inputs: &[], decided: &decided, attributes, opset: *opset, outputs: step.outputs.len() };
        let call = Call { node, arguments, repeat };
        let mut results = match self {
            Self::Row(run) => run(&call)?,
            Self::Interpreter => lowered(&call, operator.name, None)?,
        };
        let is_missed = |&index: &usize| step.outputs[index].is_some_and(|slot| plan.is_read(slot));
        if let Some(index) = (results.len()..step.outputs.len()).find(is_missed) {
            return Err(Error::Unsupported(format!("output {index} is not supported")));
        }
        let rank = results.iter().filter_map(Datum::shape).map(|shape| shape.len()).max().unwrap_or(0);
        ingot_graph::ensure!(rank <= MAX_RANK, "its result has {rank} axes, and the limit is {MAX_RANK}");
        results.truncate(step.outputs.len());
        Ok(results)
    }
}

impl Walk<'_> {
    pub fn on_host(
        &mut self,
        step: &Step,
        runner: Runner,
        may_fold: bool,
        bounds: &[Option<Bound>],
    ) -> Result<Flow> {
        if may_fold
            && let Some(arguments) = self.small_constants(bounds)?
            && let Ok(results) =
                allowance::within(MAX_FOLDED_BYTES, || runner.run(self.plan, step, &arguments, 0))
        {
            for (slot, result) in step.outputs.iter().zip(results?) {
                let bound = self.known(&Known::from(result));
                self.bind(&[*slot], [bound])?;
            }
            return Ok(Flow::Skip(0));
        }
        let (plan, position) = (self.plan.clone(), self.position);
        let function = move |arguments: &mut [Option<Datum>], repeat| {
            runner.run(&plan, &plan.steps[position], arguments, repeat)
        };
        let host = self.call(Box::new(function), bounds, &step.outputs)?;
        Ok(Flow::Pause { position: position + 1, needed: Vec::new(), host: Some(host) })
    }

    fn small_constants(&mut self, bounds: &[Option<Bound>]) -> Result<Option<Vec<Option<Datum>>>> {
        let mut arguments = Vec::new();
        for bound in bounds {
            arguments.push(match bound {
                None => None,
                Some(Bound::Outside(Carry::Fixed(datum))) if datum.bytes() <= Constant::SMALL_BYTES => {
                    Some(datum.clone())
                }
                Some(Bound::Tensor(value)) => {
                    match self.graph.as_constant(*value).filter(|constant| constant.is_small()) {
                        Some(constant) => Some(Datum::Tensor(ingot_reference::constant(constant)?)),
                        None => return Ok(None),
                    }
                }
                Some(Bound::Outside(_)) => return Ok(None),
            });
        }
        Ok(Some(arguments))
    }
}
