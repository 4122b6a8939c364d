use std::fmt;
use std::str::FromStr;

use ingot_graph::Error;

use crate::InstructionSet;

/// Where a model runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DeviceKind {
    /// The tuned kernels of the CPU.
    Cpu,
    /// A plain interpreter without rewrites: slow, and the yardstick for the others.
    Reference,
}

impl DeviceKind {
    const ALL: [Self; 2] = [Self::Cpu, Self::Reference];

    /// The name that options and flags take.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Reference => "reference",
        }
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DeviceKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|kind| kind.name() == name).ok_or_else(|| {
            Error::Argument(format!(
                "there is no device {name:?}; use {}",
                Self::ALL.map(Self::name).join(" or ")
            ))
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
}

/// The devices that this machine offers.
pub fn devices() -> Vec<DeviceInfo> {
    let instruction_sets = InstructionSet::available().collect();
    vec![
        DeviceInfo { kind: DeviceKind::Cpu, threads: ingot_cpu::default_threads(), instruction_sets },
        DeviceInfo { kind: DeviceKind::Reference, threads: 1, instruction_sets: Vec::new() },
    ]
}
