use std::sync::OnceLock;

use ingot_graph::{Error, Origin, Result};
use ingot_tensor::{DType, Layout, TensorType};

use crate::{Labelled, Step, check, plan};

/// Names a block of memory in a program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct BufferId(u32);

impl BufferId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Whose memory a buffer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Region {
    /// The caller's input of this index. It is never written.
    Input(usize),
    /// The caller's output of this index.
    Output(usize),
    /// The program's constant of this index. It is never written.
    Constant(usize),
    /// The scratch arena.
    Arena,
}

/// Where a buffer lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    /// Whose memory it is.
    pub region: Region,
    /// Where it starts in that region, in bytes. Only the arena holds more than one buffer.
    pub offset: usize,
    /// Its size.
    pub bytes: usize,
}

/// A strided view of a buffer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Operand {
    /// The buffer that holds the elements.
    pub buffer: BufferId,
    /// Their type.
    pub dtype: DType,
    /// Where they lie in the buffer.
    pub layout: Layout,
}

impl Operand {
    /// Another view of the same buffer.
    #[must_use]
    pub fn with(&self, layout: Layout) -> Self {
        Self { buffer: self.buffer, dtype: self.dtype, layout }
    }
}

/// One step of a program: a kernel of the device, and the memory that it touches.
#[derive(Clone, Debug)]
pub struct Command<K> {
    /// What to do.
    pub kernel: K,
    /// What it reads.
    pub reads: Vec<Operand>,
    /// What it writes.
    pub write: Operand,
    /// The kernel stays right if it writes exactly where its first operand is.
    pub may_overwrite: bool,
    /// The user's nodes whose work it does.
    pub origin: Origin,
    /// Its multiply-adds, for profiles.
    pub multiply_adds: u64,
    /// The user's tensors that are whole in the buffer that it writes, if the graph had labels.
    pub labelled: Vec<Labelled>,
}

/// Collects the buffers and commands of a [`Program`].
#[derive(Debug)]
pub(crate) struct ProgramBuilder<K> {
    buffers: Vec<Placement>,
    commands: Vec<Command<K>>,
}

impl<K> Default for ProgramBuilder<K> {
    fn default() -> Self {
        Self { buffers: Vec::new(), commands: Vec::new() }
    }
}

impl<K> ProgramBuilder<K> {
    /// Adds a buffer that holds one dense tensor.
    pub fn buffer(&mut self, region: Region, ty: &TensorType) -> Operand {
        let buffer = BufferId(self.buffers.len() as u32);
        self.buffers.push(Placement { region, offset: 0, bytes: ty.bytes() });
        Operand { buffer, dtype: ty.dtype, layout: Layout::dense(&ty.shape) }
    }

    /// Whose memory a buffer is.
    pub fn region(&self, buffer: BufferId) -> Region {
        self.buffers[buffer.index()].region
    }

    /// Moves a scratch buffer into the caller's output, if `operand` is all of it, in order.
    pub fn make_output(&mut self, operand: &Operand, index: usize) -> bool {
        let buffer = &mut self.buffers[operand.buffer.index()];
        let whole = operand.layout.shape.elements() * operand.dtype.size() == buffer.bytes;
        let fits = buffer.region == Region::Arena && whole && operand.layout.is_dense();
        if fits {
            buffer.region = Region::Output(index);
        }
        fits
    }

    /// Appends a command, and returns it for further changes.
    pub fn push(&mut self, command: Command<K>) -> &mut Command<K> {
        let index = self.commands.len();
        self.commands.push(command);
        &mut self.commands[index]
    }

    /// The command that was appended last.
    pub fn last_mut(&mut self) -> Option<&mut Command<K>> {
        self.commands.last_mut()
    }

    /// Places the scratch buffers in one arena, and checks the result.
    pub fn finish(mut self) -> Result<Program<K>> {
        let arena_bytes = plan::place(&mut self.buffers, &self.commands);
        check::check(&self.buffers, &self.commands, arena_bytes)
            .map_err(|fault| Error::Internal(format!("bad memory plan: {fault}")))?;
        Ok(Program {
            buffers: self.buffers,
            commands: self.commands,
            arena_bytes,
            live_bytes: OnceLock::new(),
        })
    }
}

/// A flat list of commands over planned memory.
///
/// Every program has been checked: operands lie inside their buffers, and buffers inside the arena; nothing is
/// read before it is written or after it is overwritten; and a command's result overlaps what it reads only as
/// [`Command::may_overwrite`] allows, or in a buffer that it fills one part of.
#[derive(Debug)]
pub struct Program<K> {
    buffers: Vec<Placement>,
    commands: Vec<Command<K>>,
    arena_bytes: usize,
    /// Only observers ask for these, so compiling does not work them out.
    live_bytes: OnceLock<Box<[usize]>>,
}

impl<K> Program<K> {
    /// The commands, in order.
    pub fn commands(&self) -> &[Command<K>] {
        &self.commands
    }

    /// Where a buffer lies.
    pub fn placement(&self, buffer: BufferId) -> Placement {
        self.buffers[buffer.index()]
    }

    /// The size of the scratch arena.
    pub fn arena_bytes(&self) -> usize {
        self.arena_bytes
    }

    /// A command as observers see it, under its kernel's name.
    pub fn step<'a>(&'a self, index: usize, kernel: &'a str) -> Step<'a> {
        let Command { origin, multiply_adds, labelled, .. } = &self.commands[index];
        let live_bytes =
            self.live_bytes.get_or_init(|| plan::live_bytes(&self.buffers, &self.commands))[index];
        Step { kernel, sources: origin.sources(), multiply_adds: *multiply_adds, labelled, live_bytes }
    }

    /// Roughly the memory that the program itself takes.
    pub fn own_bytes(&self) -> usize {
        let operands: usize = self.commands.iter().map(|command| command.reads.capacity()).sum();
        size_of_val(&*self.buffers) + size_of_val(&*self.commands) + operands * size_of::<Operand>()
    }
}
