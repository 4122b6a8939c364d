//! Which values of a graph under construction are still needed, and what took the place of the others.

use rustc_hash::{FxBuildHasher, FxHashSet};

use crate::{Graph, Node, Op, Origin, Value};

/// Reference counts for a graph that is being rebuilt.
///
/// A value's uses are those by live nodes, and those that the unvisited part of the old graph will make.
#[derive(Default)]
pub struct Ledger {
    entries: Vec<Entry>,
    stack: Vec<(Value, u32)>,
}

#[derive(Clone, Copy, Default)]
struct Entry {
    uses: u32,
    /// The node that took over this one's work when it lost its last use.
    heir: Option<Value>,
}

impl Ledger {
    pub fn uses(&self, value: Value) -> u32 {
        self.entries.get(value.index()).map_or(0, |entry| entry.uses)
    }

    /// Adds uses of a value. Its first one makes it a user of its operands.
    pub fn retain(&mut self, graph: &Graph, value: Value, uses: u32) {
        self.entries.resize(graph.nodes().len(), Entry::default());
        self.stack.push((value, uses));
        while let Some((value, uses)) = self.stack.pop() {
            let entry = &mut self.entries[value.index()];
            if entry.uses == 0 {
                self.stack.extend(graph[value].operands.iter().map(|&operand| (operand, 1)));
            }
            entry.uses += uses;
        }
    }

    /// Takes one use from a value. Whatever dies of that leaves its origin to `heir`.
    pub fn release(&mut self, graph: &Graph, value: Value, heir: Value) {
        self.stack.push((value, 1));
        while let Some((value, uses)) = self.stack.pop() {
            let entry = &mut self.entries[value.index()];
            entry.uses -= uses;
            if entry.uses == 0 {
                entry.heir = Some(heir);
                self.stack.extend(graph[value].operands.iter().map(|&operand| (operand, 1)));
            }
        }
    }

    /// Gives the origin of each old node to the live node that does its work now.
    ///
    /// A view only hands on the sources that would otherwise be lost. The transposes around a convolution cancel
    /// far from it, and their source would be smeared over the neighbours.
    pub fn credit_heirs(mut self, graph: &mut Graph, heirs: &[(&Node, Value)]) {
        for &(node, heir) in heirs.iter().filter(|(node, _)| !is_view(&node.op)) {
            graph.credit(self.live_heir(heir), &node.origin);
        }
        let working =
            graph.nodes().filter(|&(value, _)| self.uses(value) > 0 && graph.as_constant(value).is_none());
        let mut held = FxHashSet::with_capacity_and_hasher(heirs.len(), FxBuildHasher);
        held.extend(working.flat_map(|(_, node)| node.origin.sources()).copied());
        for &(node, heir) in heirs.iter().filter(|(node, _)| is_view(&node.op)) {
            for &source in node.origin.sources().iter().filter(|&&source| held.insert(source)) {
                graph.credit(self.live_heir(heir), &Origin::from(source));
            }
        }
    }

    /// Follows a line of heirs to its end, and shortens it for the next time.
    fn live_heir(&mut self, first: Value) -> Value {
        let next = |entry: &Entry| entry.heir.filter(|_| entry.uses == 0);
        let mut last = first;
        while let Some(heir) = next(&self.entries[last.index()]) {
            last = heir;
        }
        let mut value = first;
        while let Some(heir) = next(&self.entries[value.index()]) {
            self.entries[value.index()].heir = Some(last);
            value = heir;
        }
        last
    }
}

/// Whether an operator only presents its operand in another way.
pub fn is_view(op: &Op) -> bool {
    matches!(op, Op::Reshape(_) | Op::Transpose(_) | Op::Broadcast(_))
}
