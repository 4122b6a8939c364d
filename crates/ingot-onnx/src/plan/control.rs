//! Lays out branches and loops as steps and jumps.

use std::sync::Arc;

use ingot_graph::{Datum, Dim, Error, Result, SourceId, ValueInfo, ensure};
use ingot_tensor::{Bool, DType, Shape, Tensor, TensorType};

use super::{Action, Attribute, Attributes, Loop, Plan, Slot, Slots, Step};
use crate::ops::{Cell, Node, Operator, recurrent, scan};

/// The steps of a graph, where they find its inputs, and where they leave its outputs.
#[derive(Default)]
pub struct Body {
    pub steps: Vec<Step>,
    pub inputs: Vec<Slot>,
    pub results: Vec<Slot>,
    /// The inputs and then the results, as far as they are declared.
    pub declared: Vec<ValueInfo>,
}

/// A node that is being laid out.
pub struct Layout<'a> {
    pub plan: &'a mut Plan,
    pub source: SourceId,
    pub opset: i64,
    pub attributes: Attributes,
}

/// What every kind of loop comes down to.
struct Passes {
    limit: Option<Slot>,
    /// Whether there is a first pass, and whether there is another.
    conditions: [Option<Slot>; 2],
    /// The body's view of the counter and the condition, and the rank of each.
    controls: [(Slot, usize); 2],
    /// The state before the first pass.
    initial: Vec<Slot>,
    /// Its inputs are the state. Its results are the next state, and then the items to collect.
    body: Body,
    /// Whether the items become one tensor, or stay a sequence.
    stacks: bool,
}

impl Layout<'_> {
    /// `If`: the test, then each branch with a step that leaves it.
    pub fn branch(
        &self,
        condition: Slots,
        outputs: Slots,
        [then, otherwise]: [Body; 2],
    ) -> Result<Vec<Step>> {
        ensure!(matches!(condition[..], [Some(_), ..]), "the condition is missing");
        let arm = |name: &str, Body { mut steps, inputs, results, .. }: Body, skip: usize| {
            ensure!(inputs.is_empty(), "a branch cannot have inputs");
            ensure!(
                results.len() == outputs.len(),
                "{name} has {} outputs, not {}",
                results.len(),
                outputs.len()
            );
            steps.push(self.step(given(&results), outputs.clone(), Action::Leave(skip)));
            Ok(steps)
        };
        let otherwise = arm("else_branch", otherwise, 0)?;
        let then = arm("then_branch", then, otherwise.len())?;
        let test = self.step(condition, Slots::new(), Action::SkipUnless(then.len()));
        Ok([test].into_iter().chain(then).chain(otherwise).collect())
    }

    /// `Loop`.
    pub fn repeat(
        &mut self,
        inputs: &[Option<Slot>],
        outputs: &[Option<Slot>],
        mut body: Body,
    ) -> Result<Vec<Step>> {
        let initial = required(inputs.get(2..).unwrap_or_default())?;
        body.check(2 + initial.len(), 1 + outputs.len().max(initial.len()))?;
        let rank = |index: usize| body.declared[index].shape.as_ref().map_or(0, |dims| dims.len().min(1));
        let controls = [0, 1].map(|index| (body.inputs[index], rank(index)));
        body.inputs.drain(..2);
        let input = |index: usize| inputs.get(index).copied().flatten();
        let conditions = [input(1), Some(body.results.remove(0))];
        Ok(self
            .passes(Passes { limit: input(0), conditions, controls, initial, body, stacks: true }, outputs))
    }

    /// `Scan`.
    pub fn scan(
        &mut self,
        inputs: &[Option<Slot>],
        outputs: &[Option<Slot>],
        body: Body,
    ) -> Result<Vec<Step>> {
        let scanned = self.node().require("num_scan_inputs")?;
        if self.opset >= 9 {
            return self.scan_along(&required(inputs)?, scanned, outputs, body);
        }
        // Every input and output has a batch axis first, which is one more scan around the whole.
        let [None, inputs @ ..] = inputs else {
            return Err(Error::Unsupported(" with sequence_lens".into()));
        };
        let (each, results) = (self.plan.slots_for(inputs.len()), self.plan.slots_for(outputs.len()));
        let steps = self.scan_along(&each, scanned, &given(&results), body)?;
        self.attributes.clear();
        let batch = Body { steps, inputs: each, results, declared: Vec::new() };
        self.scan_along(&required(inputs)?, inputs.len(), outputs, batch)
    }

    fn scan_along(
        &mut self,
        inputs: &[Slot],
        scanned: usize,
        outputs: &[Option<Slot>],
        mut body: Body,
    ) -> Result<Vec<Step>> {
        ensure!(scanned <= inputs.len(), "it has {} inputs, too few to scan {scanned}", inputs.len());
        let (initial, sources) = inputs.split_at(inputs.len() - scanned);
        body.check(inputs.len(), outputs.len().max(initial.len()))?;
        let (state, collected) = outputs.split_at(initial.len().min(outputs.len()));
        let (prepared, stacked) = (self.plan.slots_for(1 + scanned), self.plan.slots_for(collected.len()));
        let counter = self.plan.slot();
        let elements = body.inputs.split_off(initial.len());
        let pick = |(&all, &one)| self.lower(&scan::ELEMENT, given(&[all, counter]), given(&[one]));
        body.steps.splice(..0, prepared[1..].iter().zip(&elements).map(pick));

        let mut steps = vec![self.lower(&scan::INPUTS, given(sources), given(&prepared))];
        let passes = self.counted(prepared[0], counter, initial.to_vec(), body);
        steps.extend(self.passes(passes, &[state, &given(&stacked)].concat()));
        steps.push(self.lower(&scan::OUTPUTS, given(&stacked), collected.into()));
        Ok(steps)
    }

    /// `SequenceMap`.
    pub fn map(
        &mut self,
        inputs: &[Option<Slot>],
        outputs: &[Option<Slot>],
        mut body: Body,
    ) -> Result<Vec<Step>> {
        let inputs = required(inputs)?;
        body.check(inputs.len(), outputs.len())?;
        let (limit, counter) = (self.plan.slot(), self.plan.slot());
        let elements = given(&std::mem::take(&mut body.inputs));
        body.steps
            .insert(0, self.lower(&scan::MAP_ELEMENTS, given(&[&[counter], &inputs[..]].concat()), elements));
        let mut steps = vec![self.lower(&scan::MAP_LENGTH, given(&inputs), given(&[limit]))];
        let passes = Passes { stacks: false, ..self.counted(limit, counter, Vec::new(), body) };
        steps.extend(self.passes(passes, outputs));
        Ok(steps)
    }

    /// `RNN`, `GRU` and `LSTM`: a loop for each direction. [`recurrent`] says what passes between the steps.
    pub fn recurrent(
        &mut self,
        cell: Cell,
        inputs: &[Option<Slot>],
        outputs: &[Option<Slot>],
    ) -> Result<Vec<Step>> {
        let directions = recurrent::directions(&self.node())?;
        let input = |index: usize| inputs.get(index).copied().flatten();
        let wants_all = matches!(outputs, [Some(_), ..]);
        self.attributes.push((recurrent::GATES, Attribute::Int(cell as i64)));
        let (mut steps, mut results) = (Vec::new(), Slots::from_slice(&[input(0), input(4)]));
        for direction in 0..directions {
            self.attributes.push((recurrent::DIRECTION, Attribute::Int(direction as i64)));
            let [limit, projected, weights, valid, counter, item] = [(); 6].map(|()| self.plan.slot());
            let [initial, state, next, last] = [(); 4].map(|()| self.plan.slots_for(cell.states()));
            let prepared = given(&[&[limit, projected, weights, valid], &initial[..]].concat());
            steps.push(self.lower(&recurrent::PREPARE, inputs.into(), prepared));

            let mut reads = given(&[counter, projected, weights]);
            reads.extend([input(4).and(Some(valid)), input(3), input(7)].into_iter().chain(given(&state)));
            let computed = [&next[..], &[item]].concat();
            let step = self.lower(&recurrent::STEP, reads, given(&computed));
            let body = Body { steps: vec![step], inputs: state, results: computed, declared: Vec::new() };
            let all = wants_all.then(|| self.plan.slot());
            let passes = self.counted(limit, counter, initial, body);
            steps.extend(self.passes(passes, &[&given(&last)[..], &[all]].concat()));
            results.extend([all].into_iter().chain(given(&last)));
            self.attributes.pop();
        }
        steps.push(self.lower(&recurrent::FINISH, results, outputs.into()));
        Ok(steps)
    }

    fn counted(&mut self, limit: Slot, counter: Slot, initial: Vec<Slot>, body: Body) -> Passes {
        let controls = [(counter, 0), (self.plan.slot(), 0)];
        Passes { limit: Some(limit), conditions: [None; 2], controls, initial, body, stacks: true }
    }

    /// The steps of a loop whose `outputs` are the last state and then what it collects. [`Action`] explains them.
    fn passes(&mut self, passes: Passes, outputs: &[Option<Slot>]) -> Vec<Step> {
        let Passes {
            limit,
            conditions,
            controls: [(counter, counter_rank), (go, go_rank)],
            initial,
            body,
            stacks,
        } = passes;
        let output = |index: usize| outputs.get(index).copied().flatten();
        let state = initial.len();
        let wanted: Vec<_> = (state..body.results.len()).filter(|&index| output(index).is_some()).collect();
        let lists = self.plan.slots_for(wanted.len());
        let declared = |index: usize| body.declared.iter().rev().nth(body.results.len() - 1 - index);
        let spec = Arc::new(Loop {
            body: body.steps.len(),
            state,
            stacks,
            empties: wanted.iter().map(|&index| no_items(declared(index))).collect(),
            zero: single(0i64, counter_rank),
            flags: [false, true].map(|flag| single(Bool::from(flag), go_rank)),
        });
        let written = given(&[&[counter, go], &body.inputs[..], &lists].concat());
        let entered = [limit, None, conditions[0]].into_iter().chain(given(&initial));
        let items = wanted.iter().map(|&index| Some(body.results[index]));
        let repeated = [limit, Some(counter), conditions[1]].into_iter().chain(given(&body.results[..state]));
        let repeated = repeated.chain(given(&lists)).chain(items).collect();
        let finals = (0..state).chain(wanted.iter().copied()).map(output).collect();

        let mut steps = vec![
            self.step(entered.collect(), written.clone(), Action::Enter(spec.clone())),
            self.step(written[1..].into(), finals, Action::Test(spec.clone())),
        ];
        steps.extend(body.steps);
        steps.push(self.step(repeated, written, Action::Repeat(spec)));
        steps
    }

    fn node(&self) -> Node<'_> {
        Node::new(&self.attributes, self.opset, 0)
    }

    fn step(&self, inputs: Slots, outputs: Slots, action: Action) -> Step {
        Step { source: self.source, inputs, outputs, action }
    }

    fn lower(&self, operator: &'static Operator, inputs: Slots, outputs: Slots) -> Step {
        self.step(
            inputs,
            outputs,
            Action::Lower { operator, opset: self.opset, attributes: self.attributes.clone() },
        )
    }
}

impl Body {
    fn check(&self, inputs: usize, results: usize) -> Result<()> {
        ensure!(self.inputs.len() == inputs, "its body has {} inputs, not {inputs}", self.inputs.len());
        ensure!(self.results.len() >= results, "its body has {} outputs, not {results}", self.results.len());
        Ok(())
    }
}

pub fn given(slots: &[Slot]) -> Slots {
    slots.iter().copied().map(Some).collect()
}

fn required(slots: &[Option<Slot>]) -> Result<Vec<Slot>> {
    slots.iter().copied().collect::<Option<_>>().ok_or_else(|| Error::Invalid("an input is missing".into()))
}

/// One value, as a scalar or a vector.
fn single<T: ingot_tensor::Element>(value: T, rank: usize) -> Datum {
    if rank == 0 { Tensor::scalar(value) } else { Tensor::vector(&[value]) }.into()
}

/// The type of a scan output after no passes, which only the declaration of its items can tell.
fn no_items(item: Option<&ValueInfo>) -> TensorType {
    let dims = item.and_then(|item| item.shape.as_deref()).unwrap_or_default();
    let shape: Shape = [0].into_iter().chain(dims.iter().map(|dim| Dim::size(dim).unwrap_or(0))).collect();
    TensorType::new(item.and_then(|item| item.dtype).unwrap_or(DType::F32), shape)
}
