//! What a device executes, and the parts of compiling that all devices share.
//!
//! A device schedules a graph into a [`ProgramBuilder`]. Finishing it plans one scratch arena and has the plan
//! checked by code that shares nothing with the planner. Weights are derived once, through the [`Memo`].

#![forbid(unsafe_code)]

mod check;
mod device;
mod memo;
mod observer;
mod plan;
mod program;
mod storage;

pub use device::{Device, Executable, Footprint, Precision, RunError};
pub use memo::{Blob, Memo};
pub use observer::{Observer, Step, StepTensor};
pub use program::{BufferId, Command, Operand, Placement, Program, ProgramBuilder, Region};
pub use storage::Storage;
