//! Runs a node outside the core: at the end of a segment or, if its inputs are constant, at once.

use ingot_graph::{Carry, Constant, Datum, Error, Graph, Result, Strings};
use ingot_tensor::{Tensor, TensorView};
use smallvec::SmallVec;

use super::walk::{Bound, Flow, Walk};
use crate::MAX_RANK;
use crate::ops::{Call, Host, Node, Operator};
use crate::plan::{Action, Known, Plan, Step};

/// Operators that only move elements, and so can move strings.
const MOVERS: &[&str] = &[
    "Concat",
    "Expand",
    "Flatten",
    "Gather",
    "GatherElements",
    "GatherND",
    "Reshape",
    "ReverseSequence",
    "Slice",
    "Split",
    "Squeeze",
    "Tile",
    "Transpose",
    "Unsqueeze",
    "Where",
];

/// Operators that read only a shape.
const MEASURES: &[&str] = &["Shape", "Size"];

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
        let is_blind = MOVERS.contains(&operator.name) || MEASURES.contains(&operator.name);
        operator.on_host.map(|(_, run)| Self::Row(run)).or(is_blind.then_some(Self::Interpreter))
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
        let mut results = match self {
            Self::Row(run) => run(&Call { node, arguments, repeat })?,
            Self::Interpreter => interpret(operator, node, arguments)?,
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
        if may_fold && let Some(arguments) = self.small_constants(bounds)? {
            for (slot, result) in step.outputs.iter().zip(runner.run(self.plan, step, &arguments, 0)?) {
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

/// Lowers one node for these very values, and runs it. Each string goes through as its place in a list.
fn interpret(operator: &Operator, node: Node, arguments: &[Option<Datum>]) -> Result<Vec<Datum>> {
    let (mut graph, mut texts) = (Graph::new(), Vec::new());
    let (mut inputs, mut tensors) = (Vec::new(), Vec::new());
    let is_strings = |argument: &Option<Datum>| matches!(argument, Some(Datum::Strings(_)));
    let moved = match operator.name {
        "Concat" => 0..arguments.len(),
        "Where" => 1..3,
        _ => 0..1,
    };
    let has_strings = arguments.iter().any(is_strings);
    for (index, argument) in arguments.iter().enumerate() {
        let Some(argument) = argument else {
            inputs.push(None);
            continue;
        };
        let within = |error: Error| error.within(format_args!("input {index}"));
        let numbers = if has_strings && moved.contains(&index) {
            let (strings, first) = (argument.strings().map_err(within)?, texts.len() as i64);
            texts.extend(strings.values());
            Tensor::new(strings.shape().clone(), &(first..texts.len() as i64).collect::<Vec<_>>())?.into()
        } else {
            argument.clone()
        };
        inputs.push(Some(graph.input(numbers.tensor().map_err(within)?.ty().clone())?));
        tensors.push(numbers);
    }
    let results = operator.lower(&mut graph, Node { inputs: &inputs, ..node })?;
    graph.set_outputs(results);
    let views: Vec<TensorView> =
        tensors.iter().map(|numbers| Ok(numbers.tensor()?.view())).collect::<Result<_>>()?;
    let restore = |result: Tensor| {
        if !has_strings || MEASURES.contains(&operator.name) {
            return Ok(result.into());
        }
        // A place that nothing was moved to holds 0, even where there are no strings at all.
        let text = |&place: &i64| texts.get(place as usize).map_or_else(String::new, |&text| text.clone());
        Ok(Strings::new(result.shape().clone(), result.as_slice()?.iter().map(text).collect())?.into())
    };
    ingot_reference::run(&graph, &views)?.into_iter().map(restore).collect()
}
