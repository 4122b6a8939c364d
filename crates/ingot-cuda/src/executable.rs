//! Runs a scheduled program.
//!
//! The commands between two that run on the host are recorded once for each set of addresses, and then replayed
//! with one call.

use std::any::Any;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use ingot_graph::{Error, Graph, Op, Origin, Result, Value};
use ingot_program::{
    Command, Executable, Footprint, Observer, Operand, Program, Region, Resident, RunError, StepTensor,
};
use ingot_tensor::{Buffer, Tensor, TensorType, TensorView};

use crate::constants::{ALIGNMENT, Stored};
use crate::kernels::Kernel;
use crate::memory::address_of;
use crate::runtime::{Address, Call, Prepared, Recording, lock};
use crate::workspace::Workspace;
use crate::{Cuda, Memory};

/// For how many sets of addresses a program keeps its recordings.
const RECORDED: usize = 16;

/// Kernels read and write up to this many bytes at once.
const ACCESS_BYTES: Address = 16;

/// What follows a program's own buffers in the arena.
pub(crate) struct Arena {
    library_workspace: usize,
    /// The place of each input and then each output, for those that the GPU cannot use where they are.
    staging: Vec<usize>,
    pub(crate) bytes: usize,
}

impl Arena {
    pub(crate) fn new(program: &Program<Kernel>, graph: &Graph, library_bytes: usize) -> Self {
        let mut bytes = 0;
        let mut reserve = |size: usize| {
            let start = bytes;
            bytes += size.next_multiple_of(ALIGNMENT);
            start
        };
        reserve(program.arena_bytes());
        let library_workspace = reserve(library_bytes);
        let ends = graph.inputs().iter().chain(graph.outputs());
        let staging = ends.map(|&value| reserve(graph.ty(value).bytes())).collect();
        Self { library_workspace, staging, bytes }
    }
}

pub(crate) struct CudaProgram {
    cuda: Cuda,
    program: Program<Kernel>,
    prepared: Vec<Arc<Prepared>>,
    constants: Vec<Arc<Stored>>,
    /// The inputs' and then the outputs'.
    types: Vec<TensorType>,
    inputs: usize,
    arena: Arena,
    /// The commands that check indices, each with the size of its axis.
    checking: Vec<(usize, usize)>,
    /// Runs of commands on the GPU, and single ones on the host.
    stretches: Vec<Range<usize>>,
    /// The most recently used last.
    recorded: Mutex<Vec<Arc<Recorded>>>,
    footprint: Footprint,
}

/// Where a run's memory lies.
#[derive(Clone, PartialEq)]
struct Places {
    arena: Address,
    faults: Address,
    /// The inputs and then the outputs.
    ends: Vec<Address>,
}

struct Recorded {
    places: Places,
    /// One for each stretch on the GPU.
    stretches: Vec<Option<Box<dyn Recording>>>,
}

/// An input or output where the caller has it, and whether kernels can use it there.
struct End {
    address: Address,
    usable: bool,
}

impl CudaProgram {
    pub(crate) fn new(cuda: &Cuda, graph: &Graph) -> Result<Self> {
        let (program, derivations) = cuda.schedule(graph)?;
        let commands = program.commands();
        let prepared = cuda.gpu.0.prepare(commands)?;
        let (constants, derived_bytes) = cuda.constants.fetch(&cuda.gpu, &derivations)?;
        let library_bytes = prepared.iter().map(|prepared| cuda.gpu.0.workspace_bytes(&**prepared)).max();
        let arena = Arena::new(&program, graph, library_bytes.unwrap_or(0));
        let checked_size = |(index, command): (usize, &Command<Kernel>)| match &command.kernel {
            Kernel::Generated(launch) => Some((index, launch.indexed_size?)),
            _ => None,
        };
        let mut end = 0;
        let stretches =
            commands.chunk_by(|a, b| !a.kernel.is_on_host() && !b.kernel.is_on_host()).map(|run| {
                end += run.len();
                end - run.len()..end
            });
        let source_bytes: usize = commands.iter().map(|command| command.kernel.held_bytes()).sum();
        let ty = |&value: &Value| graph.ty(value).clone();
        Ok(Self {
            footprint: Footprint {
                commands: commands.len(),
                arena_bytes: arena.bytes,
                constant_bytes: derivations.iter().map(|derivation| derivation.bytes()).sum(),
                added_bytes: derived_bytes + program.own_bytes() + source_bytes,
            },
            checking: commands.iter().enumerate().filter_map(checked_size).collect(),
            stretches: stretches.collect(),
            types: graph.inputs().iter().chain(graph.outputs()).map(ty).collect(),
            inputs: graph.inputs().len(),
            recorded: Mutex::default(),
            cuda: cuda.clone(),
            program,
            prepared,
            constants,
            arena,
        })
    }

    /// # Safety
    /// Each end is valid for its type's bytes, and the outputs overlap nothing.
    unsafe fn run_at(
        &self,
        ends: &[End],
        observer: Option<&mut dyn Observer>,
        check: &mut dyn FnMut() -> Result<()>,
    ) -> Result<(), RunError> {
        let (gpu, runtime) = (&self.cuda.gpu, &self.cuda.gpu.0);
        let mut workspace = self.cuda.workspaces.take(gpu, self.arena.bytes, self.checking.len())?;
        workspace.faults[..self.checking.len() * size_of::<i64>()].fill(0);
        let arena = workspace.arena.address();
        let place =
            |(end, &staging): (&End, &usize)| if end.usable { end.address } else { arena + staging as u64 };
        let places = Places {
            arena,
            faults: address_of(&raw mut *workspace.faults),
            ends: ends.iter().zip(&self.arena.staging).map(place).collect(),
        };
        let stage = |indices: Range<usize>| {
            indices.filter(|&index| !ends[index].usable).try_for_each(|index| {
                let (given, staged) = (ends[index].address, places.ends[index]);
                let (to, from) = if index < self.inputs { (staged, given) } else { (given, staged) };
                // SAFETY: both have the tensor's size, and the queue is awaited below whatever happens.
                unsafe { runtime.copy(to, from, self.types[index].bytes()) }
            })
        };
        let queued = (|| {
            stage(0..self.inputs)?;
            let recorded = match observer {
                Some(observer) => self.observe(&places, observer, check).map(|()| None),
                None => self.replay(&places, check).map(Some),
            }?;
            stage(self.inputs..ends.len())?;
            Ok::<_, RunError>(recorded)
        })();
        runtime.await_queue()?;
        // A bad index comes first, since it may be why a later command failed.
        let outcome = self.first_fault(&workspace).and(queued.map(drop));
        self.cuda.workspaces.put(workspace);
        outcome
    }

    fn first_fault(&self, workspace: &Workspace) -> Result<(), RunError> {
        let indices = workspace.faults.as_chunks().0.iter().map(|&bytes| i64::from_ne_bytes(bytes));
        match indices.zip(&self.checking).find(|&(index, _)| index != 0) {
            Some((index, &(command, size))) => Err(RunError {
                error: Error::Invalid(format!("index {index} is out of range for an axis of size {size}")),
                origin: self.program.commands()[command].origin.clone(),
            }),
            None => Ok(()),
        }
    }

    /// Queues the whole program. What it returns must be kept until the queue has been awaited.
    fn replay(
        &self,
        places: &Places,
        check: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Arc<Recorded>, RunError> {
        let recorded = self.recorded(places)?;
        for (stretch, recording) in self.stretches.iter().zip(&recorded.stretches) {
            check()?;
            match recording {
                // SAFETY: it was recorded for these places, which the run holds.
                Some(recording) => unsafe { recording.replay() }?,
                None => self.run_alone(stretch.start, places).map(drop)?,
            }
        }
        Ok(recorded)
    }

    fn recorded(&self, places: &Places) -> Result<Arc<Recorded>> {
        let mut kept = lock(&self.recorded);
        let recorded = match kept.iter().rposition(|recorded| recorded.places == *places) {
            Some(index) => kept.remove(index),
            None => {
                let record = |stretch: &Range<usize>| {
                    let on_gpu = !self.program.commands()[stretch.start].kernel.is_on_host();
                    let calls: Vec<_> = stretch.clone().map(|index| self.call(index, places)).collect();
                    on_gpu.then(|| self.cuda.gpu.0.record(&calls, false)).transpose()
                };
                let stretches = self.stretches.iter().map(record).collect::<Result<_>>()?;
                Arc::new(Recorded { places: places.clone(), stretches })
            }
        };
        if kept.len() == RECORDED {
            kept.remove(0);
        }
        kept.push(recorded.clone());
        Ok(recorded)
    }

    fn buffer_address(&self, operand: &Operand, places: &Places) -> Address {
        let placement = self.program.placement(operand.buffer);
        match placement.region {
            Region::Input(index) => places.ends[index],
            Region::Output(index) => places.ends[self.inputs + index],
            Region::Constant(index) => self.constants[index].address,
            Region::Arena => places.arena + placement.offset as Address,
        }
    }

    fn address(&self, operand: &Operand, places: &Places) -> Address {
        self.buffer_address(operand, places) + (operand.layout.offset * operand.dtype.size()) as Address
    }

    fn call(&self, index: usize, places: &Places) -> Call {
        let command = &self.program.commands()[index];
        let scratch = match self.checking.binary_search_by_key(&index, |&(command, _)| command) {
            Ok(slot) => places.faults + (slot * size_of::<i64>()) as Address,
            Err(_) => places.arena + self.arena.library_workspace as Address,
        };
        let operands = command.reads.iter().chain([&command.write]);
        let addresses = operands.map(|operand| self.address(operand, places)).chain([scratch]).collect();
        Call { prepared: self.prepared[index].clone(), addresses }
    }

    /// Runs one command to its end, and returns how long it took.
    fn run_alone(&self, index: usize, places: &Places) -> Result<std::time::Duration, RunError> {
        let (command, runtime) = (&self.program.commands()[index], &self.cuda.gpu.0);
        let run = || {
            if let Kernel::Host(op) = &command.kernel {
                let start = Instant::now();
                return self.evaluate(op, command, places).map(|()| start.elapsed());
            }
            let recording = runtime.record(&[self.call(index, places)], true)?;
            // SAFETY: the run holds these places.
            unsafe { recording.replay() }?;
            runtime.await_queue()?;
            recording.elapsed()
        };
        run().map_err(|error| RunError { error, origin: command.origin.clone() })
    }

    /// Runs an operator on the interpreter. Its operands are dense.
    fn evaluate(&self, op: &Op, command: &Command<Kernel>, places: &Places) -> Result<()> {
        let blank = |view: &Operand| Tensor::zeros(TensorType::new(view.dtype, view.layout.shape.clone()));
        let mut operands = Vec::new();
        for read in &command.reads {
            let mut tensor = blank(read)?;
            self.download(tensor.bytes_mut(), self.address(read, places))?;
            operands.push(tensor);
        }
        let mut result = blank(&command.write)?;
        ingot_reference::evaluate(
            op,
            &operands.iter().map(Tensor::view).collect::<Vec<_>>(),
            result.view_mut(),
        )?;
        let to = self.address(&command.write, places);
        // SAFETY: the program's checker has put the result inside its buffer.
        unsafe { self.cuda.gpu.copy_now(to, address_of(result.bytes()), result.bytes().len()) }
    }

    /// Fills `bytes` from an operand or a buffer that is at least as large.
    fn download(&self, bytes: &mut [u8], from: Address) -> Result<()> {
        // SAFETY: the program's checker has put operands inside their buffers, which the run holds.
        unsafe { self.cuda.gpu.copy_now(address_of(&raw mut *bytes), from, bytes.len()) }
    }

    /// Runs the commands one by one, and shows the observer copies of their buffers.
    fn observe(
        &self,
        places: &Places,
        observer: &mut dyn Observer,
        check: &mut dyn FnMut() -> Result<()>,
    ) -> Result<(), RunError> {
        let fetch = |operand: &Operand| {
            let mut bytes = Buffer::zeroed(self.program.placement(operand.buffer).bytes)?;
            self.download(&mut bytes, self.buffer_address(operand, places)).map(|()| bytes)
        };
        fn shown<'a>((operand, bytes): (&'a Operand, &'a Buffer)) -> StepTensor<'a> {
            StepTensor { dtype: operand.dtype, layout: &operand.layout, bytes }
        }
        for (index, command) in self.program.commands().iter().enumerate() {
            check()?;
            let step = self.program.step(index, command.kernel.name());
            let reads: Vec<_> = command.reads.iter().map(fetch).collect::<Result<_>>()?;
            observer.before(&step, &command.reads.iter().zip(&reads).map(shown).collect::<Vec<_>>());
            let elapsed = self.run_alone(index, places)?;
            observer.after(&step, shown((&command.write, &fetch(&command.write)?)), elapsed);
        }
        Ok(())
    }
}

fn mismatch() -> RunError {
    Error::Internal("a program was given other buffers than it was compiled for".into()).into()
}

impl Executable for CudaProgram {
    fn footprint(&self) -> Footprint {
        self.footprint
    }

    fn host_arena_bytes(&self) -> usize {
        0
    }

    fn left_to_host(&self) -> Vec<Origin> {
        let on_host = self.program.commands().iter().filter(|command| command.kernel.is_on_host());
        on_host.map(|command| command.origin.clone()).collect()
    }

    fn run(
        &self,
        inputs: &[TensorView<'_>],
        outputs: &mut [Tensor],
        _: &mut [u8],
        observer: Option<&mut dyn Observer>,
        check: &mut dyn FnMut() -> Result<()>,
    ) -> Result<(), RunError> {
        let given = inputs.iter().copied().chain(outputs.iter().map(Tensor::view));
        let expected = self.types.iter().map(|ty| (ty.dtype, &*ty.shape));
        if inputs.len() != self.inputs || !given.map(|view| (view.dtype(), view.shape())).eq(expected) {
            return Err(mismatch());
        }
        let inputs = inputs.iter().map(|input| address_of(input.bytes()));
        let outputs = outputs.iter_mut().map(|output| address_of(&raw mut *output.bytes_mut()));
        let ends: Vec<_> = inputs.chain(outputs).map(|address| End { address, usable: false }).collect();
        // SAFETY: the tensors have the program's types, and are borrowed for the call.
        unsafe { self.run_at(&ends, observer, check) }
    }

    fn run_resident(
        &self,
        inputs: &[&dyn Resident],
        outputs: &[&dyn Resident],
        check: &mut dyn FnMut() -> Result<()>,
    ) -> Result<(), RunError> {
        let span = |(&resident, ty): (&&dyn Resident, &TensorType)| {
            let memory = (resident as &dyn Any).downcast_ref::<Memory>()?;
            let fits = *memory.gpu() == self.cuda.gpu && memory.bytes() >= ty.bytes();
            fits.then(|| memory.address()..memory.address() + ty.bytes() as Address)
        };
        let counted = inputs.len() == self.inputs && inputs.len() + outputs.len() == self.types.len();
        let spans: Option<Vec<_>> = inputs.iter().chain(outputs).zip(&self.types).map(span).collect();
        let spans = spans.filter(|_| counted).ok_or_else(mismatch)?;
        // An output that lies on an input is written only once all is computed.
        let end = |(index, span): (usize, &Range<Address>)| {
            let overlaps = |other: &Range<Address>| other.start < span.end && span.start < other.end;
            let apart = index < self.inputs || !spans[..index].iter().any(overlaps);
            End { address: span.start, usable: apart && span.start.is_multiple_of(ACCESS_BYTES) }
        };
        // SAFETY: the memory is this GPU's, large enough, and borrowed for the call.
        unsafe { self.run_at(&spans.iter().enumerate().map(end).collect::<Vec<_>>(), None, check) }
    }
}
