//! Ingot's back end for NVIDIA GPUs.
//!
//! [`schedule`] turns a graph into commands that are plain data: the source and launch of a generated kernel, a
//! call of cuBLASLt or cuDNN, or an operator that is left to the host. A [`runtime`] compiles and runs them: either
//! the [`driver`], which loads NVIDIA's libraries when they are first needed, or the [`emulator`], which needs only
//! a C++ compiler.

#![allow(unsafe_code, reason = "the driver is a C library")]

mod constants;
mod driver;
mod emulator;
mod executable;
mod kernels;
mod memory;
mod parallel;
mod runtime;
mod schedule;
#[cfg(test)]
mod tests;
mod workspace;

use std::sync::Arc;

pub use driver::search_packages_in;
use ingot_graph::{Graph, Result};
use ingot_program::{Device, Executable, Footprint, Memo, Precision};
pub use kernels::product::Tile;
pub use memory::{Memory, Pinned};
pub use runtime::{Chip, Gpu};
pub use schedule::{Overrides, Sizes};

/// A GPU as the device of one model. It keeps that model's weights and working memory.
#[derive(Clone)]
pub struct Cuda {
    gpu: Gpu,
    precision: Precision,
    overrides: Overrides,
    constants: Arc<constants::Constants>,
    workspaces: Arc<workspace::Workspaces>,
}

impl Cuda {
    /// Computes on `gpu` in this precision.
    pub fn new(gpu: Gpu, precision: Precision) -> Self {
        let (overrides, constants, workspaces) = Default::default();
        Self { gpu, precision, overrides, constants, workspaces }
    }

    /// The same device, with some of the scheduler's choices made for it.
    #[must_use]
    pub fn with_overrides(&self, overrides: Overrides) -> Self {
        Self { overrides, ..self.clone() }
    }

    fn schedule(&self, graph: &Graph) -> Result<schedule::Scheduled> {
        schedule::schedule(graph, self.gpu.chip(), self.precision, self.overrides)
    }
}

impl Device for Cuda {
    /// The memo is in the host's memory, so this device has one of its own.
    fn compile(&self, graph: &Graph, _: &Memo) -> Result<Box<dyn Executable>> {
        Ok(Box::new(executable::CudaProgram::new(self, graph)?))
    }

    fn estimate(&self, graph: &Graph) -> Result<Footprint> {
        let (program, derivations) = self.schedule(graph)?;
        let constant_bytes = derivations.iter().map(constants::Derivation::bytes).sum();
        Ok(Footprint {
            commands: program.commands().len(),
            arena_bytes: executable::Arena::new(&program, graph, 0).bytes,
            constant_bytes,
            added_bytes: constant_bytes + program.own_bytes(),
        })
    }
}
