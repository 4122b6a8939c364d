//! New models from the messages of one. Nodes are generic here, so operators that Ingot lacks are edited too.

mod cut;
mod outline;

pub use cut::cut;
pub use outline::{Outline, Reach};
