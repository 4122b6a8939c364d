//! What a command can be, and the generators of kernels.
//!
//! A kernel is a C++ template (`NAME.cuh`) after a few generated lines (`NAME.rs`), which say how to read its
//! operands and what to do with a result before it is stored. Sizes and strides are arguments wherever that costs no
//! speed, so that most new shapes compile nothing.

pub(crate) mod attention;
pub(crate) mod map;
pub(crate) mod matrix;
pub(crate) mod product;
pub(crate) mod reduce;
pub(crate) mod resample;
pub(crate) mod rowwise;
mod source;
pub(crate) mod tail;
pub(crate) mod window;

use std::collections::BTreeMap;

use ingot_graph::{Key, Op, UnaryOp, Window};
use ingot_program::{Command, Operand};

use crate::runtime::Address;

/// Comes before every kernel, after a runtime's primitives.
pub(crate) const COMMON: &str = include_str!("common.cuh");

#[derive(Clone, Debug)]
pub(crate) enum Kernel {
    Generated(Launch),
    Library(LibraryCall),
    /// An operator that the interpreter runs on dense operands.
    Host(Op),
}

impl Kernel {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::Generated(launch) => launch.name,
            Self::Library(LibraryCall { window: None, .. }) => "cublaslt",
            Self::Library(_) => "cudnn",
            Self::Host(_) => "host",
        }
    }

    pub(crate) fn is_on_host(&self) -> bool {
        matches!(self, Self::Host(_))
    }

    /// One launch for each kernel that the commands need and that is not `compiled`.
    pub(crate) fn missing_launches(
        commands: &[Command<Self>],
        compiled: impl Fn(&Key) -> bool,
    ) -> Vec<&Launch> {
        let launches = commands.iter().filter_map(|command| match &command.kernel {
            Self::Generated(launch) => Some((launch.key(), launch)),
            _ => None,
        });
        launches.filter(|(key, _)| !compiled(key)).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    pub(crate) fn held_bytes(&self) -> usize {
        if let Self::Generated(launch) = self { launch.generated.len() } else { 0 }
    }
}

/// What a generated kernel works on.
pub(crate) struct Work {
    pub(crate) reads: Vec<Operand>,
    pub(crate) tail: Vec<tail::Link>,
    pub(crate) write: Operand,
}

impl Work {
    /// Without a tail.
    pub(crate) fn new(reads: Vec<Operand>, write: Operand) -> Self {
        Self { reads, tail: Vec::new(), write }
    }
}

/// A generated kernel and how to start it.
#[derive(Clone, Debug)]
pub(crate) struct Launch {
    pub(crate) name: &'static str,
    generated: String,
    templates: &'static [&'static str],
    numbers: Vec<u32>,
    pub(crate) grid: Grid,
    /// The size of the axis that it checks indices against.
    pub(crate) indexed_size: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    pub(crate) clusters: usize,
    /// The blocks of a cluster.
    pub(crate) blocks: usize,
    /// The threads of a block.
    pub(crate) threads: usize,
    /// Not 0 if threads ever wait for each other.
    pub(crate) shared_bytes: usize,
    /// How many blocks must fit the registers of one multiprocessor.
    pub(crate) residents: usize,
}

impl Grid {
    fn new(clusters: usize, threads: usize, shared_bytes: usize) -> Self {
        Self { clusters, blocks: 1, threads, shared_bytes, residents: 1 }
    }

    /// A thread for each of so many independent tasks.
    fn of_tasks(tasks: usize) -> Self {
        const THREADS: usize = 128;
        Self::new(tasks.div_ceil(THREADS), THREADS, 0)
    }
}

impl Launch {
    /// Defines `Arguments`, `THREADS`, `RESIDENTS` and `run(const Arguments&)`.
    pub(crate) fn source(&self) -> String {
        self.generated.clone() + &self.templates.concat()
    }

    /// Launches with the same key can share their compiled code.
    pub(crate) fn key(&self) -> Key {
        Key::of((self.name, &self.generated))
    }

    /// Its `Arguments`, for the addresses of a call.
    pub(crate) fn arguments(&self, addresses: &[Address]) -> Vec<u64> {
        let mut words = addresses.to_vec();
        words.resize(addresses.len() + self.numbers.len().div_ceil(2), 0);
        bytemuck::cast_slice_mut(&mut words[addresses.len()..])[..self.numbers.len()]
            .copy_from_slice(&self.numbers);
        words
    }
}

/// `activation(x × weightsᵀ + bias + residual)`, with the reads in that order, all dense and of one type.
#[derive(Clone, Debug)]
pub(crate) struct LibraryCall {
    /// With this it is a convolution in two dimensions, padded alike on both sides.
    pub(crate) window: Option<Window>,
    /// ReLU, or for a matrix product GELU by tanh.
    pub(crate) activation: Option<UnaryOp>,
}

impl LibraryCall {
    /// The addresses of x, the weights, the bias, the residual, the result and the workspace, and the factor of the
    /// residual. Without one, that is 0 and the result stands in for it.
    pub(crate) fn operands(addresses: &[Address]) -> ([Address; 6], f32) {
        match *addresses {
            [x, weights, bias, residual, result, workspace] => {
                ([x, weights, bias, residual, result, workspace], 1.0)
            }
            [x, weights, bias, result, workspace] => ([x, weights, bias, result, result, workspace], 0.0),
            _ => unreachable!("a library's command has three reads or four"),
        }
    }
}
