//! Narrows a layer that diverges down to a node.

use std::sync::Arc;

use ingot::{Error, Options, Result, SourceId, Tensor};
use rustc_hash::FxHashSet;

use super::layers::Watch;
use super::route::{route, without_constants};
use super::{Cause, Culprit, Difference};
use crate::piece::{DEFAULT_TRIES, Piece, Runner, shrink};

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

/// Some nodes that were run on both sides, from the same inputs.
struct Trial {
    nodes: Vec<SourceId>,
    tensor: String,
    difference: Difference,
}

impl Suspect {
    pub(super) fn narrow(self, watch: Watch<'_>) -> Result<Culprit> {
        let model = &watch.subject.model;
        let alone = self.worst_node(watch)?;
        let share = alone.difference.size().scaled / self.difference.size().scaled;
        let (cause, Trial { nodes, tensor, difference }) = match alone {
            _ if self.difference.passed => (Cause::Accumulation, alone),
            _ if alone.difference.passed && share < TELLING_SHARE => {
                (Cause::Fusion, self.smallest_fusion(watch)?)
            }
            _ if alone.nodes.len() > 1 => (Cause::Group, alone),
            _ => (Cause::Node, alone),
        };
        let node =
            model.outline().producer(&tensor).ok_or_else(|| Error::Internal("a layer has no node".into()))?;
        let nodes = nodes.into_iter().filter(|_| matches!(cause, Cause::Fusion | Cause::Group));
        Ok(Culprit {
            layer: self.layer,
            node: model.node(node).into(),
            cause,
            nodes: nodes.map(|node| model.node(node).into()).collect(),
            rewrites: if cause == Cause::Accumulation { Vec::new() } else { self.rewrites(watch)? },
            tensor,
            difference,
        })
    }

    /// Turns the layer's fusions off by running each node alone, on the right inputs. Gives the first that fails, or
    /// else the one with the largest error.
    fn worst_node(&self, watch: Watch<'_>) -> Result<Trial> {
        let (model, end) = (&watch.subject.model, self.piece.outputs[0].as_str());
        let (outline, nodes) = (model.outline(), self.piece.reach(model).nodes);
        let used: FxHashSet<_> = nodes.iter().flat_map(|&node| outline.reads(node)).chain([end]).collect();
        let is_stop = |name: &&str| {
            used.contains(name) && !self.piece.given.contains_key(*name) && watch.oracle.meets(model, name)
        };
        let tensors: Vec<_> =
            nodes.iter().flat_map(|&node| outline.writes(node)).filter(is_stop).map(String::from).collect();

        let (mut values, mut worst) = (self.piece.given.clone(), None::<Trial>);
        for leg in route(model, watch.oracle, &self.piece.given, &tensors) {
            let (trial, expected) = watch.trial(&Piece::to(leg.tensor, leg.inputs(&values)))?;
            if !trial.difference.passed {
                return Ok(trial);
            }
            if worst
                .as_ref()
                .is_none_or(|worst| trial.difference.size().is_worse_than(worst.difference.size()))
            {
                worst = Some(trial);
            }
            values.insert(leg.tensor.into(), Arc::new(expected));
            leg.release(&mut values);
        }
        worst.ok_or_else(|| Error::Internal("a layer has no tensor".into()))
    }

    /// The fewest of the layer's nodes that are wrong together.
    fn smallest_fusion(&self, watch: Watch<'_>) -> Result<Trial> {
        let mut fails = |piece: &Piece| {
            (watch.progress)(0)?;
            Ok(watch.oracle.run(piece).is_ok_and(|expected| !watch.agrees(watch.subject, piece, &expected)))
        };
        let Piece { given, outputs } =
            shrink(&watch.subject.model, watch.oracle, &self.piece, DEFAULT_TRIES, &mut fails)?.piece;
        let (trial, _) = watch.trial(&Piece::to(&outputs[outputs.len() - 1], given))?;
        if !trial.difference.passed {
            return Ok(trial);
        }
        // It goes wrong only among the other commands of the program.
        let (nodes, tensor) = (watch.computing(&self.piece), self.piece.outputs[0].clone());
        Ok(Trial { nodes, tensor, difference: self.difference.clone() })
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
    /// Tries a piece with one output, and gives what that should be.
    fn trial(self, piece: &Piece) -> Result<(Trial, Tensor)> {
        (self.progress)(0)?;
        let (actual, expected) = (self.subject.run(piece)?.remove(0), self.oracle.run(piece)?.remove(0));
        let tensor = piece.outputs[0].clone();
        let difference = Difference::new(&tensor, actual.view(), expected.view(), self.check);
        Ok((Trial { nodes: self.computing(piece), tensor, difference }, expected))
    }

    fn computing(self, piece: &Piece) -> Vec<SourceId> {
        without_constants(&self.subject.model, &piece.reach(&self.subject.model).nodes).collect()
    }

    fn agrees(self, runner: &Runner, piece: &Piece, expected: &[Tensor]) -> bool {
        runner
            .run(piece)
            .is_ok_and(|actual| self.check.first_failure(&piece.outputs, &actual, expected).is_none())
    }
}
