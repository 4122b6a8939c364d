use std::any::Any;

use ingot_graph::{Error, Graph, Origin, Result};
use ingot_tensor::{Tensor, TensorView};

use crate::{Memo, Observer};

/// How a device computes a graph's float32 arithmetic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Precision {
    /// In float32 throughout.
    #[default]
    Bits32,
    /// With the operands of products in 16 bits, and their sums in 32.
    Bits16,
}

impl Precision {
    /// The precision of 32 or 16 bits.
    pub fn from_bits(bits: i64) -> Result<Self> {
        match bits {
            32 => Ok(Self::Bits32),
            16 => Ok(Self::Bits16),
            _ => Err(Error::Argument(format!("precision {bits} is not supported; use 32 or 16"))),
        }
    }

    /// 32 or 16.
    pub fn bits(self) -> u32 {
        match self {
            Self::Bits32 => 32,
            Self::Bits16 => 16,
        }
    }
}

/// Something that runs graphs.
pub trait Device: Send + Sync {
    /// Prepares a graph to run, deriving the constants that `memo` lacks.
    fn compile(&self, graph: &Graph, memo: &Memo) -> Result<Box<dyn Executable>>;

    /// What a graph would cost once compiled, without deriving its constants.
    fn estimate(&self, graph: &Graph) -> Result<Footprint>;
}

/// A graph that is ready to run, from any number of threads at once.
pub trait Executable: Send + Sync {
    /// What it costs.
    fn footprint(&self) -> Footprint;

    /// Fills `outputs` from `inputs`, which have the graph's types.
    ///
    /// `arena` is aligned, holds at least [`Self::host_arena_bytes`], and may contain anything. `check` is called
    /// before each command, and its error ends the run.
    fn run(
        &self,
        inputs: &[TensorView<'_>],
        outputs: &mut [Tensor],
        arena: &mut [u8],
        observer: Option<&mut dyn Observer>,
        check: &mut dyn FnMut() -> Result<()>,
    ) -> Result<(), RunError>;

    /// Like [`Self::run`], on tensors that lie in the device's own memory, if it has any.
    fn run_resident(
        &self,
        _inputs: &[&dyn Resident],
        _outputs: &[&dyn Resident],
        _check: &mut dyn FnMut() -> Result<()>,
    ) -> Result<(), RunError> {
        Err(Error::Internal("this device has no memory of its own".into()).into())
    }

    /// How much of [`Footprint::arena_bytes`] lies in the host's memory.
    fn host_arena_bytes(&self) -> usize {
        self.footprint().arena_bytes
    }

    /// The origins of the commands that the device hands back to the host.
    fn left_to_host(&self) -> Vec<Origin> {
        Vec::new()
    }
}

/// A dense tensor's bytes in the memory of a device, whose executables know its real type.
pub trait Resident: Any + Send + Sync {}

/// Why a run failed, and where.
#[derive(Clone, Debug)]
pub struct RunError {
    /// The cause.
    pub error: Error,
    /// The user's nodes that were running, if that is known.
    pub origin: Origin,
}

impl From<Error> for RunError {
    fn from(error: Error) -> Self {
        Self { error, origin: Origin::default() }
    }
}

/// The costs of an [`Executable`], known before it runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// The number of commands.
    pub commands: usize,
    /// The working memory of one run.
    pub arena_bytes: usize,
    /// The constants that it reads, in the form that it keeps them in.
    pub constant_bytes: usize,
    /// The memory that compiling it added: its commands, and the constants that no other had derived.
    pub added_bytes: usize,
}
