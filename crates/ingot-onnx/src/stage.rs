//! Lowering by specialisation: a walk over a plan's steps with the actual input shapes.

use std::sync::Arc;

use ingot_graph::{
    Carry, Constant, Error, Graph, Key, Op, Result, Segment, Stage, StageInput, Value, ensure,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::MAX_RANK;
use crate::ops::{Compose, Node};
use crate::plan::{Action, Plan, Slot, Step};

/// A place in a plan, with the values that are live there.
pub struct Checkpoint {
    plan: Arc<Plan>,
    /// The first step to lower.
    position: usize,
    /// The values that running gives: the stage's inputs.
    inputs: Vec<Slot>,
    /// The values that earlier lowering worked out.
    constants: Vec<(Slot, Constant)>,
    deciding: Vec<usize>,
}

impl Checkpoint {
    pub fn entry(plan: Arc<Plan>) -> Self {
        let inputs = (0..plan.inputs.len() as u32).map(Slot).collect();
        Self { plan, position: 0, inputs, constants: Vec::new(), deciding: Vec::new() }
    }
}

impl Stage for Checkpoint {
    fn key(&self) -> Key {
        Key::of((self.position, &self.inputs, &self.constants, &self.deciding))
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
        let mut walk = Walk { plan: &self.plan, graph: Graph::new(), values: FxHashMap::default() };
        for (&slot, StageInput { ty, value }) in self.inputs.iter().zip(inputs) {
            let input = walk.graph.input(ty.clone())?;
            walk.values.insert(slot, value.map_or(input, |value| walk.graph.literal(value.to_tensor())));
        }
        for (slot, constant) in &self.constants {
            walk.values.insert(*slot, walk.graph.constant(constant.clone()));
        }
        walk.run(self.position)
    }
}

/// A segment in the making.
struct Walk<'a> {
    plan: &'a Arc<Plan>,
    graph: Graph,
    /// A map and not a table, so that a segment costs nothing for the rest of the model.
    values: FxHashMap<Slot, Value>,
}

/// Where a walk goes after a step.
enum Flow {
    /// On, past so many further steps.
    Skip(usize),
    /// Nowhere: the step needs these values, which only running can give.
    Wait(Vec<Slot>),
}

impl Walk<'_> {
    fn run(mut self, mut position: usize) -> Result<Segment> {
        let plan = self.plan;
        while let Some(step) = plan.steps.get(position) {
            self.graph.set_origin(step.source.into());
            match self.step(step).map_err(|error| error.within(plan.node(step.source)))? {
                Flow::Skip(steps) => position += 1 + steps,
                Flow::Wait(needed) => return self.pause(position, &needed),
            }
        }
        self.graph.set_origin(Default::default());
        self.finish(&plan.results, None)
    }

    fn step(&mut self, step: &Step) -> Result<Flow> {
        let inputs: SmallVec<[_; 4]> = step
            .inputs
            .iter()
            .map(|slot| slot.map(|slot| self.value(slot)).transpose())
            .collect::<Result<_>>()?;
        let deciding = match &step.action {
            Action::Lower { operator, .. } => operator.deciding,
            Action::SkipUnless(_) => &[0],
            Action::Leave(_) => &[],
        };
        let (mut decided, mut needed) = (SmallVec::<[_; 4]>::new(), Vec::new());
        for &index in deciding {
            let Some(&Some(value)) = inputs.get(index) else { continue };
            let ty = self.graph.ty(value);
            ensure!(
                ty.bytes() <= Constant::SMALL_BYTES,
                "input {index} is {ty}, too large to decide a shape or a branch"
            );
            match self.graph.known(value)? {
                Some(tensor) => decided.push((index, tensor)),
                None => needed.extend(step.inputs[index]),
            }
        }
        if !needed.is_empty() {
            return Ok(Flow::Wait(needed));
        }

        let node = Node {
            inputs: &inputs,
            decided: &decided,
            attributes: &[],
            opset: 0,
            outputs: step.outputs.len(),
        };
        match &step.action {
            Action::Lower { operator, opset, attributes } => {
                let results = operator.lower(&mut self.graph, Node { attributes, opset: *opset, ..node })?;
                self.bind(step, results).map(|()| Flow::Skip(0))
            }
            Action::SkipUnless(steps) => Ok(Flow::Skip(if node.number(0)? != 0.0 { 0 } else { *steps })),
            Action::Leave(steps) => {
                self.bind(step, inputs.iter().flatten().copied()).map(|()| Flow::Skip(*steps))
            }
        }
    }

    fn value(&mut self, slot: Slot) -> Result<Value> {
        if let Some(&value) = self.values.get(&slot) {
            return Ok(value);
        }
        let constant = self.plan.constant(slot).ok_or_else(|| Error::Internal("a value was lost".into()))?;
        Ok(*self.values.entry(slot).or_insert(self.graph.constant(constant.clone())))
    }

    fn bind(&mut self, step: &Step, results: impl IntoIterator<Item = Value>) -> Result<()> {
        let mut results = results.into_iter();
        for (index, &slot) in step.outputs.iter().enumerate() {
            match (slot, results.next()) {
                (Some(slot), Some(value)) => {
                    let rank = self.graph.shape(value).len();
                    ensure!(rank <= MAX_RANK, "its result has {rank} axes, and the limit is {MAX_RANK}");
                    self.values.insert(slot, value);
                }
                (Some(slot), None) if self.plan.is_live(slot, 0) => {
                    return Err(Error::Unsupported(format!("output {index} is not supported")));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Ends the segment before the step at `position`, which needs the values in `needed`.
    fn pause(self, position: usize, needed: &[Slot]) -> Result<Segment> {
        let is_carried =
            |&slot: &Slot| self.plan.is_live(slot, position) && self.plan.constant(slot).is_none();
        let mut live: Vec<_> = self.values.keys().copied().filter(is_carried).collect();
        live.sort_unstable();
        let (mut inputs, mut constants) = (Vec::new(), Vec::new());
        for slot in live {
            match self.graph.as_constant(self.values[&slot]) {
                Some(constant) => constants.push((slot, constant.clone())),
                None => inputs.push(slot),
            }
        }
        let deciding = (0..inputs.len()).filter(|&index| needed.contains(&inputs[index])).collect();
        let next = Arc::new(Checkpoint { plan: self.plan.clone(), position, inputs, constants, deciding });
        self.finish(&next.inputs, Some(next.clone()))
    }

    fn finish(mut self, slots: &[Slot], next: Option<Arc<dyn Stage>>) -> Result<Segment> {
        let (mut results, mut outputs) = (Vec::new(), Vec::new());
        for &slot in slots {
            let value = self.value(slot)?;
            if let Op::Input { index, .. } = self.graph[value].op {
                results.push(Carry::Input(index));
            } else {
                results.push(Carry::Output(outputs.len()));
                outputs.push(value);
            }
        }
        self.graph.set_outputs(outputs);
        Ok(Segment { graph: self.graph.without_dead_nodes(), results, next })
    }
}
