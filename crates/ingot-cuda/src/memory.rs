//! Memory that a GPU can use.

use std::any::Any;
use std::ops::{Deref, DerefMut};
use std::{ptr, slice};

use ingot_graph::{Error, Result};
use ingot_program::Resident;

use crate::Gpu;
use crate::runtime::{Address, Space};

/// Bytes in a GPU's memory. Each copy is complete when its call returns.
pub struct Memory {
    address: Address,
    bytes: usize,
    gpu: Gpu,
    _owner: Box<dyn Any + Send + Sync>,
}

/// Bytes in the host's memory that a GPU copies from and to at full speed.
pub struct Pinned(Allocation);

struct Allocation {
    gpu: Gpu,
    space: Space,
    address: Address,
    bytes: usize,
}

impl Allocation {
    fn new(gpu: &Gpu, space: Space, bytes: usize) -> Result<Self> {
        Ok(Self { gpu: gpu.clone(), space, address: gpu.0.allocate(space, bytes.max(1))?, bytes })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: it was allocated so, and whoever queues work on memory awaits it before letting go.
        unsafe { self.gpu.0.free(self.space, self.address, self.bytes.max(1)) }
    }
}

pub(crate) fn address_of(bytes: *const [u8]) -> Address {
    bytes.cast::<u8>().expose_provenance() as Address
}

impl Gpu {
    /// Takes some of its memory, which may hold anything.
    pub fn allocate(&self, bytes: usize) -> Result<Memory> {
        let owner = Allocation::new(self, Space::Device, bytes)?;
        Ok(Memory { address: owner.address, bytes, gpu: self.clone(), _owner: Box::new(owner) })
    }

    /// Takes and zeroes some of the host's memory.
    pub fn allocate_pinned(&self, bytes: usize) -> Result<Pinned> {
        let allocation = Allocation::new(self, Space::Pinned, bytes)?;
        // SAFETY: the host can write these bytes, and nobody else has them.
        unsafe { ptr::with_exposed_provenance_mut::<u8>(allocation.address as usize).write_bytes(0, bytes) };
        Ok(Pinned(allocation))
    }

    /// Uses memory of another library's.
    ///
    /// # Safety
    /// The bytes are this GPU's, and stay valid until `owner` is dropped.
    pub unsafe fn adopt(&self, address: u64, bytes: usize, owner: Box<dyn Any + Send + Sync>) -> Memory {
        Memory { address, bytes, gpu: self.clone(), _owner: owner }
    }

    /// # Safety
    /// Both ranges are valid.
    pub(crate) unsafe fn copy_now(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: they stay so, as the queue is awaited here.
        unsafe { self.0.copy(to, from, bytes) }?;
        self.0.await_queue()
    }
}

impl Memory {
    /// The GPU that it lies on.
    pub fn gpu(&self) -> &Gpu {
        &self.gpu
    }

    /// Its address there.
    pub fn address(&self) -> u64 {
        self.address
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Copies from the host, to `offset` and on.
    pub fn write(&self, offset: usize, from: &[u8]) -> Result<()> {
        // SAFETY: one range is checked and the other is borrowed.
        unsafe { self.gpu.copy_now(self.range(offset, from.len())?, address_of(from), from.len()) }
    }

    /// Copies to the host, from `offset` on.
    pub fn read(&self, offset: usize, to: &mut [u8]) -> Result<()> {
        // SAFETY: one range is checked and the other is borrowed.
        unsafe { self.gpu.copy_now(address_of(&raw mut *to), self.range(offset, to.len())?, to.len()) }
    }

    /// Copies all of `from`, which lies on the same GPU, to the start.
    pub fn copy_from(&self, from: &Self) -> Result<()> {
        if from.gpu != self.gpu {
            return Err(Error::Argument("a copy between two GPUs must go through the host".into()));
        }
        // SAFETY: one range is checked and the other is whole.
        unsafe { self.gpu.copy_now(self.range(0, from.bytes)?, from.address, from.bytes) }
    }

    fn range(&self, offset: usize, bytes: usize) -> Result<Address> {
        match offset.checked_add(bytes) {
            Some(end) if end <= self.bytes => Ok(self.address + offset as Address),
            _ => Err(Error::Argument(format!(
                "{bytes} bytes from offset {offset} reach past device memory of {} bytes",
                self.bytes
            ))),
        }
    }
}

impl Resident for Memory {}

impl Pinned {
    fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.0.address as usize)
    }
}

impl Deref for Pinned {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and owned, and the GPU touches them only during a call that borrows them.
        unsafe { slice::from_raw_parts(self.start(), self.0.bytes) }
    }
}

impl DerefMut for Pinned {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above.
        unsafe { slice::from_raw_parts_mut(self.start(), self.0.bytes) }
    }
}
