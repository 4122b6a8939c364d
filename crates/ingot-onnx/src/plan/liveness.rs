//! Works out between which steps each value must be kept.

use super::{Action, Plan, Slot};

impl Plan {
    pub(super) fn trace_lifetimes(&mut self) {
        // The first and last step of each loop around the step at hand, outermost first.
        let mut loops: Vec<(usize, usize)> = Vec::new();
        for (at, step) in self.steps.iter().enumerate() {
            if let Action::Test(spec) = &step.action {
                loops.push((at, at + spec.body + 1));
            }
            for slot in step.inputs.iter().flatten() {
                let info = &mut self.slots[slot.0 as usize];
                // Every pass reads a value from before the loop. Its state, born at the test, is written anew.
                let outlived = loops.iter().find(|&&(test, _)| info.born < test);
                info.last_read = info.last_read.max(Some(outlived.map_or(at, |&(_, end)| end)));
            }
            for slot in step.outputs.iter().flatten() {
                let info = &mut self.slots[slot.0 as usize];
                if info.born == 0 {
                    info.born = at + 1;
                }
            }
            loops.pop_if(|&mut (_, end)| end == at);
        }
        for slot in &self.results {
            self.slots[slot.0 as usize].last_read = Some(self.steps.len());
        }
    }

    /// Whether anything reads a value.
    pub fn is_read(&self, slot: Slot) -> bool {
        self.slots[slot.0 as usize].last_read.is_some()
    }

    /// Whether a value from before the step at `position` may be read from there on.
    pub fn is_live(&self, slot: Slot, position: usize) -> bool {
        let info = &self.slots[slot.0 as usize];
        info.born <= position && info.last_read.is_some_and(|last| last >= position)
    }

    /// Whether the step at `position` is the test of a loop, each of whose passes has its own value here.
    pub fn changes_at(&self, slot: Slot, position: usize) -> bool {
        self.slots[slot.0 as usize].born == position
            && self.steps.get(position).is_some_and(|step| matches!(step.action, Action::Test(_)))
    }
}
