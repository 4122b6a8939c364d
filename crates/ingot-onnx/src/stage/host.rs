//! Runs a node outside the core: at the end of a segment or, if its inputs are constant, at once.

use ingot_graph::{Carry, Constant, Datum, Error, Result};
use ingot_tensor::allowance;
use smallvec::SmallVec;

use super::walk::{Bound, Flow, Walk, check_given, check_rank};
use crate::ops::{Call, Host, Node};
use crate::plan::{Action, Known, Plan, Step};

/// The memory that a node may take while it is lowered. One that needs more is left to the run, which has a budget.
const MAX_FOLDED_BYTES: usize = 1 << 20;

fn run_step(
    run: Host,
    plan: &Plan,
    step: &Step,
    arguments: &[Option<Datum>],
    repeat: u64,
) -> Result<Vec<Datum>> {
    let Action::Lower { operator, opset, attributes } = &step.action else {
        return Err(Error::Internal("only operators run on the host".into()));
    };
    let tensor = |(index, argument): (usize, &Option<Datum>)| match argument {
        Some(Datum::Tensor(tensor)) => Some((index, tensor.clone())),
        _ => None,
    };
    let decided: SmallVec<[_; 4]> = arguments.iter().enumerate().filter_map(tensor).collect();
    let node = Node { decided: &decided, ..Node::new(attributes, *opset, step.outputs.len()) };
    let mut results = run(&Call { operator, node, arguments, repeat })?;
    results.iter().filter_map(Datum::shape).try_for_each(|shape| check_rank(shape))?;
    check_given(plan, &step.outputs, results.len())?;
    results.truncate(step.outputs.len());
    Ok(results)
}

impl Walk<'_> {
    pub fn on_host(
        &mut self,
        step: &Step,
        run: Host,
        may_fold: bool,
        bounds: &[Option<Bound>],
    ) -> Result<Flow> {
        if may_fold
            && let Some(arguments) = self.small_constants(bounds)?
            && let Ok(results) =
                allowance::within(MAX_FOLDED_BYTES, || run_step(run, self.plan, step, &arguments, 0))
        {
            for (slot, result) in step.outputs.iter().zip(results?) {
                let bound = self.known(&Known::from(result));
                self.bind(&[*slot], [bound])?;
            }
            return Ok(Flow::Skip(0));
        }
        let (plan, position) = (self.plan.clone(), self.position);
        let function = move |arguments: &mut [Option<Datum>], repeat| {
            run_step(run, &plan, &plan.steps[position], arguments, repeat)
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
