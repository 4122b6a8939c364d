//! Builds a [`Plan`], and checks the model's structure on the way.

use ingot_graph::{Constant, Error, Result, SourceId, SourceNode, ensure};
use ingot_tensor::Tensor;
use rustc_hash::{FxHashMap, FxHashSet};

use super::order::topological;
use super::{
    Action, Attribute, Attributes, DEFAULT_DOMAIN, Gap, Plan, Slot, SlotInfo, Slots, Step, domain_name,
};
use crate::ops::{Lowering, NEWEST_OPSET, Operator};
use crate::proto::{GraphProto, ModelProto, NodeProto, ValueInfoProto};
use crate::read::{Weights, value_info};

/// The steps of a graph, and where they leave its outputs.
struct Body {
    steps: Vec<Step>,
    results: Vec<Slot>,
}

struct Resolver<'a> {
    plan: Plan,
    weights: Weights<'a>,
    /// The version of the default domain, if the model imports it.
    opset: Option<i64>,
    /// The names of each enclosing graph, innermost last.
    scopes: Vec<FxHashMap<&'a str, Slot>>,
}

impl Plan {
    pub fn new<'a>(model: &'a ModelProto, weights: Weights<'a>) -> Result<Self> {
        let graph = model.graph.as_ref().ok_or_else(|| Error::Invalid("the model has no graph".into()))?;
        ensure!(!graph.output.is_empty(), "the model has no outputs");
        let default = model.opset_import.iter().filter(|opset| domain_name(opset.domain()) == DEFAULT_DOMAIN);
        let implied = model.opset_import.is_empty().then_some(1);
        let opset = default.map(|opset| opset.version()).max().or(implied);

        let mut resolver = Resolver { plan: Self::default(), weights, opset, scopes: Vec::new() };
        if let Some(opset) = opset.filter(|&opset| opset > NEWEST_OPSET) {
            resolver.lacks(format!("opsets after {NEWEST_OPSET}"), format!("the model has opset {opset}"));
        }
        resolver.signature(graph)?;
        let Body { steps, results } = resolver.graph(graph)?;

        let mut plan = Self { steps, results, totals: resolver.weights.totals, ..resolver.plan };
        let reads =
            plan.steps.iter().enumerate().flat_map(|(at, step)| step.reads().map(move |slot| (slot, at)));
        for (slot, at) in reads.chain(plan.results.iter().map(|&slot| (slot, plan.steps.len()))) {
            plan.slots[slot.0 as usize].last_read = Some(at);
        }
        Ok(plan)
    }
}

impl Step {
    fn reads(&self) -> impl Iterator<Item = Slot> {
        self.inputs.iter().flatten().copied()
    }
}

impl<'a> Resolver<'a> {
    fn signature(&mut self, graph: &GraphProto) -> Result<()> {
        for (input, fault) in fed_inputs(graph).map(value_info) {
            let user = format!("input {:?}", input.name);
            match fault {
                Some(Error::Unsupported(feature)) => self.lacks(feature, user),
                Some(error) => return Err(error.within(user)),
                None => {}
            }
            self.plan.inputs.push(input);
        }
        for (output, fault) in graph.output.iter().map(value_info) {
            if let Some(Error::Unsupported(feature)) = fault {
                self.lacks(feature, format!("output {:?}", output.name));
            }
            self.plan.outputs.push(output);
        }
        Ok(())
    }

    fn lacks(&mut self, feature: String, user: String) {
        self.plan.gaps.push(Gap { feature, user, node: None });
    }

    fn graph(&mut self, graph: &'a GraphProto) -> Result<Body> {
        self.scopes.push(FxHashMap::default());
        for input in fed_inputs(graph) {
            self.define(input.name())?;
        }
        self.initializers(graph)?;

        // Every name is defined before any is looked up, as nodes may be out of order.
        let first = self.plan.nodes.len();
        self.plan.nodes.extend(graph.node.iter().map(describe));
        let within = |index: usize| move |error: Error| error.within(describe(&graph.node[index]));
        let mut producers = FxHashMap::default();
        for (index, node) in graph.node.iter().enumerate() {
            for name in node.output.iter().filter(|name| !name.is_empty()) {
                producers.insert(self.define(name).map_err(within(index))?, index);
            }
        }
        let (mut blocks, mut needs) = (Vec::new(), Vec::new());
        for (index, node) in graph.node.iter().enumerate() {
            let steps = self.node(node, SourceId((first + index) as u32)).map_err(within(index))?;
            needs.push(
                steps.iter().flat_map(Step::reads).filter_map(|slot| producers.get(&slot).copied()).collect(),
            );
            blocks.push(steps);
        }
        let cycle =
            |index| within(index)(Error::Invalid("it is part of a cycle: it needs its own output".into()));
        let order = topological(&needs).map_err(cycle)?;
        let steps = order.into_iter().flat_map(|index| std::mem::take(&mut blocks[index])).collect();

        let results =
            graph.output.iter().map(|output| self.lookup(output.name(), "output")).collect::<Result<_>>()?;
        self.scopes.pop();
        Ok(Body { steps, results })
    }

    fn initializers(&mut self, graph: &'a GraphProto) -> Result<()> {
        let user = |name: &str| format!("initializer {name:?}");
        for tensor in &graph.initializer {
            let slot = self.define(tensor.name())?;
            match self.weights.constant(tensor) {
                Ok(constant) => self.plan.slots[slot.0 as usize].constant = Some(constant),
                Err(Error::Unsupported(feature)) => self.lacks(feature, user(tensor.name())),
                Err(error) => return Err(error.within(user(tensor.name()))),
            }
        }
        for tensor in graph.sparse_initializer.iter().filter_map(|sparse| sparse.values.as_ref()) {
            self.define(tensor.name())?;
            self.lacks("sparse values".into(), user(tensor.name()));
        }
        Ok(())
    }

    fn define(&mut self, name: &'a str) -> Result<Slot> {
        let slot = Slot(self.plan.slots.len() as u32);
        self.plan.slots.push(SlotInfo::default());
        let earlier = self.scopes.last_mut().and_then(|scope| scope.insert(name, slot));
        ensure!(earlier.is_none(), "the value {name:?} is defined twice");
        Ok(slot)
    }

    fn lookup(&self, name: &str, role: &str) -> Result<Slot> {
        let slot = self.scopes.iter().rev().find_map(|scope| scope.get(name).copied());
        slot.ok_or_else(|| {
            Error::Invalid(format!("{role} {name:?} is not defined by any input, initializer or node"))
        })
    }

    fn slots(&self, names: &[String], role: &str) -> Result<Slots> {
        names.iter().map(|name| (!name.is_empty()).then(|| self.lookup(name, role)).transpose()).collect()
    }

    /// The steps of one node. One that Ingot lacks has none, and is noted as a gap.
    fn node(&mut self, node: &'a NodeProto, source: SourceId) -> Result<Vec<Step>> {
        let mut bodies = Vec::new();
        for attribute in &node.attribute {
            for graph in attribute.g.as_deref().into_iter().chain(&attribute.graphs) {
                bodies.push((attribute.name(), self.graph(graph)?));
            }
        }
        match self.steps(node, source, bodies) {
            Err(Error::Unsupported(detail)) => {
                let SourceNode { name, operator } = self.plan.node(source);
                let feature = format!("{}{detail}", operator.escape_debug());
                self.plan.gaps.push(Gap { feature, user: format!("node {name:?}"), node: Some(source) });
                Ok(Vec::new())
            }
            steps => steps,
        }
    }

    /// Fails with [`Error::Unsupported`] holding the words that follow the operator's name.
    fn steps(&mut self, node: &NodeProto, source: SourceId, bodies: Vec<(&str, Body)>) -> Result<Vec<Step>> {
        let (inputs, outputs) = (self.slots(&node.input, "input")?, self.slots(&node.output, "output")?);
        let (operator, opset) = self.operator(node)?;
        let extra = inputs.iter().skip(operator.inputs).flatten().count();
        ensure!(extra == 0, "it has {} inputs, but takes at most {}", inputs.len(), operator.inputs);
        let attributes = self.attributes(node, operator)?;
        match operator.lowering {
            Lowering::Constant => {
                let [Some(slot)] = outputs[..] else {
                    return Err(Error::Invalid("it must have one output".into()));
                };
                self.plan.slots[slot.0 as usize].constant = Some(constant(&attributes)?);
                Ok(Vec::new())
            }
            Lowering::If => {
                let takes_inputs = |graph: &GraphProto| fed_inputs(graph).next().is_some();
                let mut branches = node.attribute.iter().filter_map(|attribute| attribute.g.as_deref());
                ensure!(!branches.any(takes_inputs), "a branch cannot have inputs");
                branch(source, inputs, outputs, bodies)
            }
            _ => Ok(vec![Step {
                source,
                inputs,
                outputs,
                action: Action::Lower { operator, opset, attributes },
            }]),
        }
    }

    fn operator(&self, node: &NodeProto) -> Result<(&'static Operator, i64)> {
        let known = Operator::named(node.op_type()).filter(|_| domain_name(node.domain()) == DEFAULT_DOMAIN);
        let operator = known.ok_or_else(|| Error::Unsupported(String::new()))?;
        match self.opset {
            None => Err(Error::Invalid("the model imports no opset for its domain".into())),
            Some(opset) if opset < operator.since => {
                Err(Error::Unsupported(format!(" before opset {}", operator.since)))
            }
            Some(opset) => Ok((operator, opset)),
        }
    }

    /// A node's attributes, graphs aside.
    fn attributes(&mut self, node: &NodeProto, operator: &Operator) -> Result<Attributes> {
        let with = |what: String| Error::Unsupported(format!(" with {what}"));
        let mut attributes = Attributes::new();
        for proto in &node.attribute {
            let name = operator.attributes().find(|&name| name == proto.name());
            let name = name.ok_or_else(|| with(format!("attribute {:?}", proto.name())))?;
            ensure!(attributes.iter().all(|(other, _)| *other != name), "attribute {name:?} is given twice");
            if matches!(operator.lowering, Lowering::If) {
                continue;
            }
            match Attribute::read(proto, &mut self.weights) {
                Err(Error::Unsupported(feature)) => return Err(with(feature)),
                attribute => attributes.push((name, attribute?)),
            }
        }
        Ok(attributes)
    }
}

/// The inputs that a graph must be given. Old files list their initializers as inputs too.
fn fed_inputs(graph: &GraphProto) -> impl Iterator<Item = &ValueInfoProto> {
    let sparse = graph.sparse_initializer.iter().filter_map(|sparse| sparse.values.as_ref());
    let stored: FxHashSet<_> = graph.initializer.iter().chain(sparse).map(|tensor| tensor.name()).collect();
    graph.input.iter().filter(move |input| !stored.contains(input.name()))
}

fn describe(node: &NodeProto) -> SourceNode {
    let mut names = node.name.iter().chain(&node.output);
    let operator = match domain_name(node.domain()) {
        DEFAULT_DOMAIN => node.op_type().to_owned(),
        domain => format!("{domain}.{}", node.op_type()),
    };
    SourceNode { name: names.find(|name| !name.is_empty()).cloned().unwrap_or_default(), operator }
}

/// The value of a `Constant` node.
fn constant(attributes: &Attributes) -> Result<Constant> {
    Ok(Constant::literal(match &attributes[..] {
        [(_, Attribute::Tensor(constant))] => return Ok(constant.clone()),
        [(_, Attribute::Int(value))] => Tensor::scalar(*value),
        [(_, Attribute::Ints(values))] => Tensor::vector(values),
        [(_, Attribute::Float(value))] => Tensor::scalar(*value),
        [(_, Attribute::Floats(values))] => Tensor::vector(values),
        _ => return Err(Error::Invalid("it must have exactly one value".into())),
    }))
}

/// Lays out an `If`: the test, then each branch with a step that leaves it.
fn branch(
    source: SourceId,
    condition: Slots,
    outputs: Slots,
    mut bodies: Vec<(&str, Body)>,
) -> Result<Vec<Step>> {
    ensure!(matches!(condition[..], [Some(_), ..]), "the condition is missing");
    let mut arm = |name: &str, skip: usize| {
        let index = bodies.iter().position(|(other, _)| *other == name);
        let index = index.ok_or_else(|| Error::Invalid(format!("attribute {name:?} is missing")))?;
        let Body { mut steps, results } = bodies.swap_remove(index).1;
        ensure!(
            results.len() == outputs.len(),
            "{name} has {} outputs, not {}",
            results.len(),
            outputs.len()
        );
        let inputs = results.into_iter().map(Some).collect();
        steps.push(Step { source, inputs, outputs: outputs.clone(), action: Action::Leave(skip) });
        Ok(steps)
    };
    let otherwise = arm("else_branch", 0)?;
    let then = arm("then_branch", otherwise.len())?;
    let test =
        Step { source, inputs: condition, outputs: Slots::new(), action: Action::SkipUnless(then.len()) };
    Ok([test].into_iter().chain(then).chain(otherwise).collect())
}
