//! Narrows a layer that diverges down to a node.

use std::sync::Arc;

use ingot::{Error, Options, Result, Tensor};
use rustc_hash::FxHashSet;

use super::layers::Watch;
use super::route::route;
use super::{Cause, Culprit, Difference};
use crate::piece::{Piece, Runner, shrink};

/// A node that makes this part of its layer's error on its own explains it, even within tolerance.
const TELLING_SHARE: f64 = 0.1;

/// A layer to look into.
pub(super) struct Suspect {
    pub(super) layer: usize,
    /// Its nodes, with the inputs on which they showed their own error.
    pub(super) piece: Piece,
    /// That error.
    pub(super) difference: Difference,
}

impl Suspect {
    pub(super) fn narrow(self, watch: Watch<'_>) -> Result<Culprit> {
        let model = &watch.subject.model;
        let (mut tensor, mut difference) = self.worst_node(watch)?;
        let is_telling =
            !difference.passed || difference.size().scaled >= TELLING_SHARE * self.difference.size().scaled;
        let cause = match (self.difference.passed, is_telling) {
            (true, _) => Cause::Accumulation,
            (false, true) => Cause::Node,
            (false, false) => Cause::Fusion,
        };
        let mut fused = Vec::new();
        if cause == Cause::Fusion {
            let mut fails = |piece: &Piece| {
                (watch.progress)(0)?;
                Ok(watch
                    .oracle
                    .run(piece)
                    .is_ok_and(|expected| !watch.agrees(watch.subject, piece, &expected)))
            };
            let smallest = shrink(model, watch.oracle, &self.piece, &mut fails)?.piece;
            fused = smallest.reach(model).nodes;
            tensor = smallest.outputs[smallest.outputs.len() - 1].clone();
            difference = self.difference.clone();
            if !self.piece.outputs.contains(&tensor) {
                difference = watch.measure(&Piece::to(&tensor, smallest.given))?.0;
            }
        }
        let node =
            model.outline().producer(&tensor).ok_or_else(|| Error::Internal("a layer has no node".into()))?;
        Ok(Culprit {
            layer: self.layer,
            node: model.node(node).into(),
            cause,
            fused: fused.into_iter().map(|node| model.node(node).into()).collect(),
            rewrites: if cause == Cause::Accumulation { Vec::new() } else { self.rewrites(watch)? },
            tensor,
            difference,
        })
    }

    /// Turns the layer's fusions off by running each node alone, on the right inputs. Gives the result of the first
    /// that fails, or else of the one with the largest error.
    fn worst_node(&self, watch: Watch<'_>) -> Result<(String, Difference)> {
        let (model, end) = (&watch.subject.model, self.piece.outputs[0].as_str());
        let (outline, nodes) = (model.outline(), self.piece.reach(model).nodes);
        let used: FxHashSet<_> = nodes.iter().flat_map(|&node| outline.reads(node)).chain([end]).collect();
        let is_stop = |name: &&str| {
            used.contains(name) && !self.piece.given.contains_key(*name) && watch.oracle.meets(model, name)
        };
        let tensors: Vec<_> =
            nodes.iter().flat_map(|&node| outline.writes(node)).filter(is_stop).map(String::from).collect();

        let (mut values, mut worst) = (self.piece.given.clone(), None::<(String, Difference)>);
        for leg in route(model, watch.oracle, &self.piece.given, &tensors) {
            let (difference, expected) = watch.measure(&Piece::to(leg.tensor, leg.inputs(&values)))?;
            if !difference.passed {
                return Ok((leg.tensor.into(), difference));
            }
            if worst.as_ref().is_none_or(|(_, worst)| difference.size().is_worse_than(worst.size())) {
                worst = Some((leg.tensor.into(), difference));
            }
            values.insert(leg.tensor.into(), Arc::new(expected));
            leg.release(&mut values);
            (watch.progress)(0)?;
        }
        worst.ok_or_else(|| Error::Internal("a layer has no tensor".into()))
    }

    /// The rewrites without which the layer passes.
    fn rewrites(&self, watch: Watch<'_>) -> Result<Vec<String>> {
        let (subject, expected) = (watch.subject, watch.oracle.run(&self.piece)?);
        let passes = |options| watch.agrees(&Runner { options, ..subject.clone() }, &self.piece, &expected);
        if passes(subject.options.clone()) || !passes(Options { optimize: false, ..subject.options.clone() })
        {
            return Ok(Vec::new());
        }
        let passes_without = |rewrite: &String| {
            let mut options = subject.options.clone();
            options.disabled_rewrites.push(rewrite.clone());
            passes(options)
        };
        Ok(ingot::rewrite_names().map(String::from).filter(passes_without).collect())
    }
}

impl Watch<'_> {
    /// How the one output of a piece differs, and what it should be.
    fn measure(self, piece: &Piece) -> Result<(Difference, Tensor)> {
        let (actual, expected) = (self.subject.run(piece)?.remove(0), self.oracle.run(piece)?.remove(0));
        Ok((Difference::new(&piece.outputs[0], actual.view(), expected.view(), self.check), expected))
    }

    fn agrees(self, runner: &Runner, piece: &Piece, expected: &[Tensor]) -> bool {
        runner
            .run(piece)
            .is_ok_and(|actual| self.check.first_failure(&piece.outputs, &actual, expected).is_none())
    }
}
