//! Compares the tensors inside a model while its real program runs.
//!
//! Each time that the program holds a tensor of the model, the other side computes the same one from those before
//! it, twice: from its own, which gives the total error, and from the program's, which gives the layer's own.

use std::sync::Arc;
use std::thread;

use ingot::{Error, Result, Session, Tensor, TensorView};
use rustc_hash::FxHashSet;

use super::culprit::Suspect;
use super::route::{Leg, route, without_constants};
use super::{Check, CompareReport, Difference, Layer, LayerReport, Progress};
use crate::piece::{Oracle, Piece, Runner, Values};

#[derive(Clone, Copy)]
pub(super) struct Watch<'a> {
    /// The watchable session of `subject`.
    pub(super) session: &'a Session,
    pub(super) subject: &'a Runner,
    pub(super) oracle: Oracle<'a>,
    pub(super) check: &'a Check,
    pub(super) progress: Progress<'a>,
}

impl<'a> Watch<'a> {
    /// Goes through one sample, as far as it leads to the outputs in `report`.
    pub(super) fn compare(self, inputs: &Values, report: &mut CompareReport) -> Result<LayerReport> {
        let model = &self.subject.model;
        let views: Vec<_> = model.inputs().iter().map(|input| inputs[&input.name].view()).collect();
        let tensors = self.sighted(&views, &self.shared(report)?)?;
        let legs = route(model, self.oracle, inputs, &tensors);
        let mut walk = Walk {
            watch: self,
            legs: &legs,
            actual: inputs.clone(),
            expected: inputs.clone(),
            layers: Vec::new(),
            suspect: None,
            obstacle: None,
        };
        let outputs = self.session.run_watching(&views, &mut |sightings| {
            sightings.iter().try_for_each(|seen| walk.visit(seen.name, Some(seen.kernel), || seen.tensor()))
        })?;
        for (output, tensor) in model.outputs().iter().zip(outputs) {
            walk.visit(&output.name, None, || Ok(tensor))?;
        }

        let Walk { layers, suspect, obstacle, .. } = walk;
        if layers.len() < legs.len() {
            let cause = obstacle
                .map_or("the model took another way in its second run".into(), |error| error.to_string());
            report.problems.push(format!(
                "only {} of {} layers were compared: {cause}",
                layers.len(),
                legs.len()
            ));
        }
        let outputs_failed = !report.failed_samples.is_empty();
        let diverges = layers.iter().any(|layer| !layer.passed || outputs_failed && !layer.total.passed);
        if outputs_failed && !diverges {
            report.notes.push(
                "the layers agree though the outputs do not: the other side differs only when it runs whole"
                    .into(),
            );
        }
        let culprit = suspect.filter(|_| diverges).map(|suspect| suspect.narrow(self)).transpose()?;
        Ok(LayerReport { layers, culprit })
    }

    /// The tensors that both sides have, on the way to the outputs that were compared, or else to any.
    fn shared(self, report: &CompareReport) -> Result<FxHashSet<&'a str>> {
        let (model, outline) = (&self.subject.model, self.subject.model.outline());
        let compared: FxHashSet<_> = report.outputs.iter().map(|output| output.name.as_str()).collect();
        let outputs = model.outputs().iter().map(|output| output.name.as_str());
        let outputs: FxHashSet<_> =
            outputs.filter(|name| compared.is_empty() || compared.contains(name)).collect();
        let nodes = outline.reach(outputs.iter().copied(), |_| false).nodes;
        let tensors =
            || nodes.iter().flat_map(|&node| outline.writes(node)).filter(|name| outline.is_activation(name));
        let shared: FxHashSet<_> = tensors().filter(|name| self.oracle.meets(model, name)).collect();
        if shared.is_subset(&outputs) && tensors().any(|name| !outputs.contains(name)) {
            return Err(Error::Argument(format!(
                "--layers needs tensors inside the model that {} has under the same names, and there is none",
                report.expected
            )));
        }
        Ok(shared)
    }

    /// Those of them that a run will show, in order. Knowing them ahead tells how long to keep each.
    fn sighted(self, inputs: &[TensorView<'_>], shared: &FxHashSet<&str>) -> Result<Vec<String>> {
        let mut names = Vec::new();
        self.session.run_watching(inputs, &mut |sightings| {
            // They are views of one another, so one is enough.
            names.extend(sightings.iter().find_map(|seen| shared.get(seen.name).copied()));
            Ok(())
        })?;
        names.extend(
            self.subject.model.outputs().iter().filter_map(|output| shared.get(&*output.name).copied()),
        );
        let mut seen = FxHashSet::default();
        Ok(names.into_iter().filter(|&name| seen.insert(name)).map(String::from).collect())
    }
}

/// Both sides' way along the route.
struct Walk<'a> {
    watch: Watch<'a>,
    legs: &'a [Leg<'a>],
    actual: Values,
    expected: Values,
    layers: Vec<Layer>,
    /// The first layer that failed or, until one does, the one with the largest error of its own.
    suspect: Option<Suspect>,
    /// What ended the walk after a layer had failed. Wrong values can make a later node fail to run at all.
    obstacle: Option<Error>,
}

impl Walk<'_> {
    /// Takes the next leg, if it leads to this tensor.
    fn visit(
        &mut self,
        name: &str,
        kernel: Option<&str>,
        tensor: impl FnOnce() -> Result<Tensor>,
    ) -> Result<()> {
        let Some(leg) =
            self.legs.get(self.layers.len()).filter(|leg| leg.tensor == name && self.obstacle.is_none())
        else {
            return Ok(());
        };
        match self.take(leg, kernel, tensor()?).map_err(|error| error.within(format_args!("layer {name:?}")))
        {
            Err(error) if self.has_failed() => self.obstacle = Some(error),
            outcome => outcome?,
        }
        (self.watch.progress)(0)
    }

    fn has_failed(&self) -> bool {
        self.suspect.as_ref().is_some_and(|suspect| !suspect.difference.passed)
    }

    fn take(&mut self, leg: &Leg<'_>, kernel: Option<&str>, actual: Tensor) -> Result<()> {
        let Watch { subject, oracle, check, .. } = self.watch;
        let differ = |actual: &Tensor, expected: &Tensor| {
            Difference::new(leg.tensor, actual.view(), expected.view(), check)
        };
        let [from_actual, from_expected] =
            [&self.actual, &self.expected].map(|values| Piece::to(leg.tensor, leg.inputs(values)));
        // A third tensor, from one side's nodes and the other side's inputs, splits the error in two.
        let (expected, own, inherited, piece) = match oracle {
            Oracle::Runner(runner) => {
                let [expected, mixed] = run_both(runner, &from_expected, &from_actual)?;
                let (own, inherited) = (differ(&actual, &mixed), differ(&mixed, &expected));
                (expected, own, inherited, from_actual)
            }
            Oracle::Saved(_) => {
                let (expected, mixed) =
                    (oracle.run(&from_expected)?.remove(0), subject.run(&from_expected)?.remove(0));
                let (own, inherited) = (differ(&mixed, &expected), differ(&actual, &mixed));
                (expected, own, inherited, from_expected)
            }
        };
        self.layers.push(Layer {
            tensor: leg.tensor.into(),
            nodes: without_constants(&subject.model, &leg.nodes)
                .map(|node| subject.model.node(node).into())
                .collect(),
            kernel: kernel.map(String::from),
            dtype: actual.dtype().name(),
            shape: actual.shape().to_vec(),
            passed: own.passed,
            total: differ(&actual, &expected).size(),
            own: own.size(),
            inherited: inherited.size(),
        });
        if !self.has_failed()
            && self.suspect.as_ref().is_none_or(|suspect| own.size().is_worse_than(suspect.difference.size()))
        {
            self.suspect = Some(Suspect { layer: self.layers.len() - 1, piece, difference: own });
        }
        for (values, tensor) in [(&mut self.actual, actual), (&mut self.expected, expected)] {
            values.insert(leg.tensor.into(), Arc::new(tensor));
            leg.release(values);
        }
        Ok(())
    }
}

/// The one output of a piece for two sets of inputs. They run side by side, as the reference uses a single thread.
fn run_both(runner: &Runner, first: &Piece, second: &Piece) -> Result<[Tensor; 2]> {
    let prepared = runner.prepare(first)?;
    if first.given == second.given {
        let output = prepared.run(&first.given)?.remove(0);
        return Ok([output.clone(), output]);
    }
    let run_second =
        || if prepared.takes(&second.given) { prepared.run(&second.given) } else { runner.run(second) };
    let (first, second) = thread::scope(|scope| {
        let second = scope.spawn(run_second);
        (prepared.run(&first.given), second.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    Ok([first?.remove(0), second?.remove(0)])
}
