//! A model with its names and operators resolved, so that lowering it again is quick.
//!
//! Subgraphs are laid out in line between jumps, as a compiler would. A place in the model, however deeply
//! nested, is then just the index of a step.

mod attributes;
mod order;
mod resolve;

use std::collections::BTreeMap;

pub use attributes::{Attribute, Attributes};
use ingot_graph::{Constant, Error, Result, SourceId, SourceNode, ValueInfo};
use smallvec::SmallVec;

use crate::ops::Operator;
use crate::read::Totals;

const DEFAULT_DOMAIN: &str = "ai.onnx";

/// A named value of the model or of one of its subgraphs. The model's inputs come first, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub u32);

/// A node's inputs or outputs, of which optional ones may be left out.
pub type Slots = SmallVec<[Option<Slot>; 3]>;

#[derive(Default)]
pub struct Plan {
    pub inputs: Vec<ValueInfo>,
    pub outputs: Vec<ValueInfo>,
    /// Where the outputs are once the steps are done.
    pub results: Vec<Slot>,
    pub steps: Vec<Step>,
    slots: Vec<SlotInfo>,
    /// Every node, subgraphs included, by [`SourceId`].
    pub nodes: Vec<SourceNode>,
    /// With any of these, the steps are incomplete and must not be walked.
    pub gaps: Vec<Gap>,
    pub totals: Totals,
}

#[derive(Default)]
struct SlotInfo {
    constant: Option<Constant>,
    /// The last step that reads it. The results are read after all steps.
    last_read: Option<usize>,
}

pub struct Step {
    pub source: SourceId,
    pub inputs: Slots,
    pub outputs: Slots,
    pub action: Action,
}

pub enum Action {
    /// Lowers an operator.
    Lower { operator: &'static Operator, opset: i64, attributes: Attributes },
    /// Skips so many steps unless the one input is true.
    SkipUnless(usize),
    /// Ends a subgraph: hands each input to its output, then skips so many steps.
    Leave(usize),
}

/// Something in the model that Ingot lacks.
pub struct Gap {
    /// What is lacking, such as an operator's name.
    pub feature: String,
    /// What needs it.
    pub user: String,
    pub node: Option<SourceId>,
}

impl Plan {
    pub fn node(&self, id: SourceId) -> &SourceNode {
        &self.nodes[id.0 as usize]
    }

    /// The value of an initializer or a `Constant` node.
    pub fn constant(&self, slot: Slot) -> Option<&Constant> {
        self.slots[slot.0 as usize].constant.as_ref()
    }

    /// Whether anything from the step at `position` on may read a value.
    pub fn is_live(&self, slot: Slot, position: usize) -> bool {
        self.slots[slot.0 as usize].last_read.is_some_and(|last| last >= position)
    }

    pub fn check_supported(&self) -> Result<()> {
        if self.gaps.is_empty() {
            return Ok(());
        }
        let mut users = BTreeMap::<&str, Vec<&str>>::new();
        for gap in &self.gaps {
            users.entry(&gap.feature).or_default().push(&gap.user);
        }
        let list: String =
            users.iter().map(|(feature, users)| format!("\n  {feature}: {}", users.join(", "))).collect();
        Err(Error::Unsupported(format!("the model uses what Ingot does not support:{list}")))
    }
}

/// The full name of an operator domain.
pub fn domain_name(domain: &str) -> &str {
    if domain.is_empty() { DEFAULT_DOMAIN } else { domain }
}
