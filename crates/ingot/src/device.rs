use std::fmt;
use std::str::FromStr;

use ingot_cpu::default_threads;
use ingot_cuda::{Chip, Gpu};
use ingot_graph::{Error, Result};

use crate::InstructionSet;

/// Where a model runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The tuned kernels of the CPU.
    Cpu,
    /// An NVIDIA GPU, by the driver's number for it.
    Cuda(usize),
    /// A plain interpreter without rewrites: slow, and the yardstick for the others.
    Reference,
    /// The GPU's kernels, compiled for the host by its C++ compiler: very slow, and for testing without a GPU.
    CudaEmulator,
}

impl DeviceKind {
    /// Whether it has memory of its own, which inputs and outputs are copied to and from.
    pub fn is_gpu(self) -> bool {
        matches!(self, Self::Cuda(_) | Self::CudaEmulator)
    }

    /// Waits for the work that other libraries in this process have queued on it, if it is a GPU.
    pub fn synchronize(self) -> Result<()> {
        self.gpu()?.map_or(Ok(()), |gpu| gpu.synchronize())
    }

    /// The device whose memory it computes in.
    pub(crate) fn memory(self) -> Self {
        if self.is_gpu() { self } else { Self::Cpu }
    }

    /// Opens it, if it is a GPU.
    pub(crate) fn gpu(self) -> Result<Option<Gpu>> {
        match self {
            Self::Cuda(ordinal) => Gpu::open(ordinal).map(Some),
            Self::CudaEmulator => Ok(Some(Gpu::emulator())),
            Self::Cpu | Self::Reference => Ok(None),
        }
    }
}

/// The name that options and flags take.
impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu => f.pad("cpu"),
            Self::Cuda(ordinal) => f.pad(&format!("cuda:{ordinal}")),
            Self::Reference => f.pad("reference"),
            Self::CudaEmulator => f.pad("cuda-emulator"),
        }
    }
}

impl FromStr for DeviceKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let numbered = || name.strip_prefix("cuda:")?.parse().ok().map(Self::Cuda);
        let named = [Self::Cpu, Self::Reference, Self::CudaEmulator]
            .into_iter()
            .find(|kind| kind.to_string() == name);
        (name == "cuda").then_some(Self::Cuda(0)).or(named).or_else(numbered).ok_or_else(|| {
            Error::Argument(format!("there is no device {name:?}; use cpu, cuda, cuda:N or reference"))
        })
    }
}

/// A device of this machine.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Which it is.
    pub kind: DeviceKind,
    /// The threads that it uses by default.
    pub threads: usize,
    /// The instruction sets that it can use, the default first.
    pub instruction_sets: Vec<InstructionSet>,
    /// What it is, if it is a GPU.
    pub gpu: Option<Chip>,
}

/// The devices that this machine offers. Asking for a GPU that is not among them says why it is not.
pub fn devices() -> Vec<DeviceInfo> {
    let plain = |kind, gpu| DeviceInfo { kind, threads: 1, instruction_sets: Vec::new(), gpu };
    let (threads, instruction_sets) = (default_threads(), InstructionSet::available().collect());
    let cpu = DeviceInfo { threads, instruction_sets, ..plain(DeviceKind::Cpu, None) };
    let gpu = |ordinal| Some(plain(DeviceKind::Cuda(ordinal), Some(Gpu::describe(ordinal).ok()?)));
    let gpus = (0..Gpu::count().unwrap_or(0)).filter_map(gpu);
    [cpu].into_iter().chain(gpus).chain([plain(DeviceKind::Reference, None)]).collect()
}
