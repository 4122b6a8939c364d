//! Finds a smaller piece that still fails, by taking runs of nodes out of it: halves, then quarters, down to single
//! nodes. What a node that is taken out computed becomes an input, with the value that the oracle gives it.

use std::sync::Arc;

use ingot::{Model, Result, SourceId};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Oracle, Piece};

/// Enough to find a few bad nodes among 100,000.
pub(crate) const DEFAULT_TRIES: usize = 200;

/// The result of [`shrink`].
pub(crate) struct Shrunk {
    /// A piece that fails.
    pub(crate) piece: Piece,
    /// Whether the search came to its end, so that no single node can be taken out.
    pub(crate) is_minimal: bool,
    /// Why some pieces could not be tried, if the oracle could not compute their inputs.
    pub(crate) obstacle: Option<ingot::Error>,
}

/// Shrinks a piece of `model` that is known to fail. One bad node among n takes about 2 log₂ n calls of `fails`.
/// An error that adds up over many nodes takes several for each of them, so it stops after `most_tries`.
pub(crate) fn shrink(
    model: &Model,
    oracle: Oracle<'_>,
    whole: &Piece,
    most_tries: usize,
    fails: &mut dyn FnMut(&Piece) -> Result<bool>,
) -> Result<Shrunk> {
    let search = Search::new(model, oracle, whole);
    let (mut kept, mut best) =
        (search.units.clone(), Shrunk { piece: whole.clone(), is_minimal: true, obstacle: None });
    let (mut run, mut tries) = (kept.len().div_ceil(2), 0..most_tries);
    while kept.len() > 1 {
        let before = kept.len();
        // From the end, so that of several faults the first is kept.
        for start in (0..before).step_by(run).rev() {
            let rest = [&kept[..start], &kept[kept.len().min(start + run)..]].concat();
            if rest.is_empty() {
                break;
            }
            if tries.next().is_none() {
                return Ok(Shrunk { is_minimal: false, ..best });
            }
            match search.piece(&rest, &best.piece) {
                Ok(piece) if fails(&piece)? => (kept, best.piece) = (rest, piece),
                Ok(_) => {}
                Err(error) => best.obstacle = Some(error),
            }
        }
        if run == 1 && kept.len() == before {
            break;
        }
        run = run.min(kept.len()).div_ceil(2);
    }
    Ok(best)
}

struct Search<'a> {
    model: &'a Model,
    oracle: Oracle<'a>,
    whole: &'a Piece,
    /// The nodes that can be taken out, in order. The others, such as constants, go with whichever read them.
    units: Vec<SourceId>,
    is_unit: FxHashSet<SourceId>,
    /// How often the whole piece reads or returns each value.
    uses: FxHashMap<&'a str, usize>,
}

impl<'a> Search<'a> {
    fn new(model: &'a Model, oracle: Oracle<'a>, whole: &'a Piece) -> Self {
        let mut units = whole.reach(model).nodes;
        let mut uses = reads(model, &units);
        whole.outputs.iter().for_each(|output| *uses.entry(output).or_default() += 1);
        units.retain(|&node| {
            model.outline().writes(node).all(|name| !uses.contains_key(name) || oracle.meets(model, name))
        });
        Self { model, oracle, whole, is_unit: units.iter().copied().collect(), units, uses }
    }

    /// The piece of these units, which are among those of `larger`.
    fn piece(&self, units: &[SourceId], larger: &Piece) -> Result<Piece> {
        let outline = self.model.outline();
        let kept: FxHashSet<_> = units.iter().collect();
        let is_given = |name: &str| {
            larger.given.contains_key(name)
                || outline
                    .producer(name)
                    .is_some_and(|node| self.is_unit.contains(&node) && !kept.contains(&node))
        };
        let results = units.iter().flat_map(|&node| outline.writes(node));
        let results: Vec<_> =
            results.filter(|&name| self.uses.contains_key(name) && !is_given(name)).collect();
        let reach = outline.reach(results.iter().copied(), is_given);
        let inner_uses = reads(self.model, &reach.nodes);
        let outputs = results
            .into_iter()
            .filter(|name| inner_uses.get(name) != self.uses.get(name))
            .map(String::from)
            .collect();

        // Another model may need more of the first values than this one does.
        let mut given = self.whole.given.clone();
        let mut lacking = Piece { given: larger.given.clone(), outputs: Vec::new() };
        for name in reach.inputs {
            match larger.given.get(name) {
                Some(value) => drop(given.insert(name.into(), value.clone())),
                None => lacking.outputs.push(name.into()),
            }
        }
        if !lacking.outputs.is_empty() {
            let values = self.oracle.run(&lacking)?;
            given.extend(lacking.outputs.into_iter().zip(values.into_iter().map(Arc::new)));
        }
        Ok(Piece { given, outputs })
    }
}

/// How often some nodes read each value.
fn reads<'a>(model: &'a Model, nodes: &[SourceId]) -> FxHashMap<&'a str, usize> {
    let mut counts = FxHashMap::default();
    nodes
        .iter()
        .flat_map(|&node| model.outline().reads(node))
        .for_each(|name| *counts.entry(name).or_default() += 1);
    counts
}
