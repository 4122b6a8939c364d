//! The thin layer between a schedule and what runs it.

use std::any::Any;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use ingot_graph::Result;
use ingot_program::Command;

use crate::driver::Driver;
use crate::emulator::Emulator;
use crate::kernels::Kernel;

/// What the scheduler must know of a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Chip {
    /// Its maker's name for it.
    pub name: String,
    /// Its compute capability, as 90 for 9.0.
    pub capability: u32,
    /// Its streaming multiprocessors.
    pub multiprocessors: usize,
    /// The most shared memory that a block may have.
    pub shared_bytes: usize,
    /// All of its memory.
    pub memory_bytes: usize,
}

impl Chip {
    /// Whether blocks can share a task through each other's shared memory, and kernels can start early.
    pub(crate) fn has_clusters(&self) -> bool {
        self.capability >= 90
    }

    /// Whether four warps can multiply as one.
    pub(crate) fn has_warp_groups(&self) -> bool {
        self.capability == 90
    }
}

/// A GPU of this machine, or the emulator of one. Clones are the same GPU.
#[derive(Clone)]
pub struct Gpu(pub(crate) Arc<dyn Runtime>);

impl Gpu {
    /// How many the driver offers.
    pub fn count() -> Result<usize> {
        Driver::count()
    }

    /// Describes the GPU of this number, without taking any of its memory.
    pub fn describe(ordinal: usize) -> Result<Chip> {
        Driver::describe(ordinal)
    }

    /// The GPU of this number.
    pub fn open(ordinal: usize) -> Result<Self> {
        Ok(Self(Driver::open(ordinal)?))
    }

    /// Runs the GPU's kernels on the host, slowly. Compiling for it needs a C++ compiler.
    pub fn emulator() -> Self {
        Self(Emulator::shared())
    }

    /// Its properties.
    pub fn chip(&self) -> &Chip {
        self.0.chip()
    }

    /// Waits for all work on it, that of other libraries in this process too.
    pub fn synchronize(&self) -> Result<()> {
        self.0.await_all()
    }
}

impl PartialEq for Gpu {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// An address that both the host and the GPU may be given, though only one may be able to follow it.
pub(crate) type Address = u64;

/// Where memory lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Device,
    /// On the host, where the GPU can reach it too.
    Pinned,
}

/// Copies and replays go to a queue of the calling thread, and are done once [`Runtime::await_queue`] returns.
pub(crate) trait Runtime: Send + Sync {
    fn chip(&self) -> &Chip;

    /// At least one byte, aligned to 256.
    fn allocate(&self, space: Space, bytes: usize) -> Result<Address>;

    /// # Safety
    /// The memory came from `allocate` with these arguments, and nothing uses it any more.
    unsafe fn free(&self, space: Space, address: Address, bytes: usize);

    /// # Safety
    /// Both ranges are valid until the queue has been awaited.
    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()>;

    fn await_queue(&self) -> Result<()>;

    fn await_all(&self) -> Result<()>;

    /// Compiles each command and chooses its algorithm. What a command that runs on the host gives is never used.
    fn prepare(&self, commands: &[Command<Kernel>]) -> Result<Vec<Arc<Prepared>>>;

    /// The scratch memory that a library needs for a command.
    fn workspace_bytes(&self, _prepared: &Prepared) -> usize {
        0
    }

    /// Records calls for replaying, and with `timed` their duration too.
    fn record(&self, calls: &[Call], timed: bool) -> Result<Box<dyn Recording>>;
}

/// A command as its runtime has prepared it.
pub(crate) type Prepared = dyn Any + Send + Sync;

/// A command and its memory.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) prepared: Arc<Prepared>,
    /// The first element of each read, then of the write, then the command's own scratch: a library's workspace,
    /// or where a kernel reports a bad index.
    pub(crate) addresses: Vec<Address>,
}

pub(crate) trait Recording: Send + Sync {
    /// # Safety
    /// The memory of its calls is still theirs, and stays so until the queue has been awaited.
    unsafe fn replay(&self) -> Result<()>;

    /// How long the last replay took, if it is timed and has been awaited.
    fn elapsed(&self) -> Result<Duration>;
}

/// What these locks guard is whole between any two steps, so a panic elsewhere does not spoil it.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
