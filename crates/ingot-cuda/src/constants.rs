//! A model's weights in the GPU's memory.

use std::sync::{Arc, Mutex, Weak};

use half::f16;
use half::slice::HalfFloatSliceExt;
use ingot_graph::{Constant, Key, Result};
use ingot_tensor::{DType, TensorType};
use rustc_hash::FxHashMap;

use crate::runtime::{Address, lock};
use crate::{Gpu, Memory, parallel};

/// What NVIDIA's libraries like their operands to be aligned to.
pub(crate) const ALIGNMENT: usize = 256;

/// A constant, and whether it is stored in float16 instead of float32.
#[derive(Clone, Debug, Hash)]
pub(crate) struct Derivation {
    pub(crate) constant: Constant,
    pub(crate) halved: bool,
}

impl From<Constant> for Derivation {
    fn from(constant: Constant) -> Self {
        Self { constant, halved: false }
    }
}

impl Derivation {
    pub(crate) fn ty(&self) -> TensorType {
        let ty = self.constant.ty();
        TensorType::new(if self.halved { DType::F16 } else { ty.dtype }, ty.shape.clone())
    }

    pub(crate) fn bytes(&self) -> usize {
        self.ty().bytes()
    }

    fn store(&self, memory: &Memory, offset: usize) -> Result<()> {
        let value = ingot_reference::constant(&self.constant)?;
        if !self.halved {
            return memory.write(offset, value.bytes());
        }
        let mut halves = vec![f16::ZERO; value.shape().elements()];
        halves.convert_from_f32_slice(value.as_slice()?);
        memory.write(offset, bytemuck::cast_slice(&halves))
    }
}

/// A derived constant. Those that were derived together share one allocation.
pub(crate) struct Stored {
    pub(crate) address: Address,
    _memory: Arc<Memory>,
}

/// The constants that some program still uses.
#[derive(Default)]
pub(crate) struct Constants(Mutex<FxHashMap<Key, Weak<Stored>>>);

impl Constants {
    /// Where each of the distinct derivations lies, and how many bytes had to be derived for that.
    pub(crate) fn fetch(&self, gpu: &Gpu, derivations: &[Derivation]) -> Result<(Vec<Arc<Stored>>, usize)> {
        let mut entries = lock(&self.0);
        entries.retain(|_, stored| stored.strong_count() > 0);
        let (mut found, mut missing, mut end) = (Vec::new(), Vec::new(), 0);
        for (index, derivation) in derivations.iter().enumerate() {
            found.push(entries.get(&Key::of(derivation)).and_then(Weak::upgrade));
            if found[index].is_none() {
                missing.push((index, end));
                end += derivation.bytes().next_multiple_of(ALIGNMENT);
            }
        }
        if !missing.is_empty() {
            let memory = Arc::new(gpu.allocate(end)?);
            parallel::map(&missing, |&(index, offset)| derivations[index].store(&memory, offset))?;
            for (index, offset) in missing {
                let address = memory.address() + offset as Address;
                let stored = found[index].insert(Arc::new(Stored { address, _memory: memory.clone() }));
                entries.insert(Key::of(&derivations[index]), Arc::downgrade(stored));
            }
        }
        Ok((found.into_iter().flatten().collect(), end))
    }
}
