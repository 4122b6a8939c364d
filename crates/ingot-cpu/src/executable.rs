//! Runs a scheduled program.

use std::sync::Arc;
use std::time::Instant;

use ingot_graph::{Error, Graph, Result, Value};
use ingot_program::{Blob, Executable, Footprint, Observer, Operand, RunError, Step, StepTensor};
use ingot_tensor::{ALIGNMENT, Tensor, TensorType, TensorView};
use smallvec::SmallVec;

use crate::Cpu;
use crate::call::{Call, Commands, Kernel, Memory};

pub(crate) struct CpuProgram {
    cpu: Cpu,
    program: Commands,
    constants: Vec<Arc<Blob>>,
    input_types: Vec<TensorType>,
    output_types: Vec<TensorType>,
    /// Each thread's working memory, which follows the program's buffers in the arena.
    scratch_bytes: usize,
    footprint: Footprint,
}

impl CpuProgram {
    pub(crate) fn new(
        cpu: Cpu,
        graph: &Graph,
        program: Commands,
        constants: Vec<Arc<Blob>>,
        derived_bytes: usize,
    ) -> Self {
        let kernels = || program.commands().iter().map(|command| &*command.kernel);
        let scratch_bytes =
            kernels().map(Kernel::scratch_bytes).max().unwrap_or(0).next_multiple_of(2 * ALIGNMENT);
        let kernel_bytes: usize = kernels().map(|kernel| size_of_val(kernel) + kernel.table_bytes()).sum();
        let footprint = Footprint {
            commands: program.commands().len(),
            arena_bytes: program.arena_bytes() + cpu.threads * scratch_bytes,
            constant_bytes: constants.iter().map(|constant| constant.len()).sum(),
            added_bytes: derived_bytes + program.own_bytes() + kernel_bytes,
        };
        let types = |values: &[Value]| graph.types(values).into_iter().cloned().collect();
        let (input_types, output_types) = (types(graph.inputs()), types(graph.outputs()));
        Self { cpu, program, constants, input_types, output_types, scratch_bytes, footprint }
    }
}

impl Executable for CpuProgram {
    fn footprint(&self) -> Footprint {
        self.footprint
    }

    fn run(
        &self,
        inputs: &[TensorView<'_>],
        outputs: &mut [Tensor],
        arena: &mut [u8],
        mut observer: Option<&mut dyn Observer>,
        check: &mut dyn FnMut() -> Result<()>,
    ) -> Result<(), RunError> {
        let expected = self.input_types.iter().map(|ty| (ty.dtype, &*ty.shape));
        let fits = inputs.iter().map(|input| (input.dtype(), input.shape())).eq(expected)
            && outputs.iter().map(Tensor::ty).eq(&self.output_types)
            && arena.len() >= self.footprint.arena_bytes
            && arena.as_ptr().addr().is_multiple_of(ALIGNMENT);
        if !fits {
            return Err(
                Error::Internal("a program was given other buffers than it was compiled for".into()).into()
            );
        }
        let outputs: SmallVec<[_; 16]> =
            outputs.iter_mut().map(|output| output.bytes_mut().as_mut_ptr()).collect();
        let arena = arena.as_mut_ptr();
        let memory = Memory {
            program: &self.program,
            inputs,
            outputs: &outputs,
            constants: &self.constants,
            arena,
            scratch: (arena.wrapping_add(self.program.arena_bytes()), self.scratch_bytes),
        };
        for (index, command) in self.program.commands().iter().enumerate() {
            check()?;
            let call = Call { memory: &memory, command, cpu: self.cpu };
            // SAFETY: the call is of the kernel's own command, over buffers that were just checked.
            let run = || unsafe { command.kernel.run(&call) };
            match &mut observer {
                None => run(),
                Some(observer) => {
                    observe(&call, self.program.step(index, command.kernel.name()), *observer, run)
                }
            }
            .map_err(|error| RunError { error, origin: command.origin.clone() })?;
        }
        Ok(())
    }
}

fn observe(
    call: &Call<'_>,
    step: Step<'_>,
    observer: &mut dyn Observer,
    run: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let command = call.command;
    fn tensor<'a>(call: &Call<'a>, operand: &'a Operand) -> StepTensor<'a> {
        // SAFETY: the buffer is initialised, and no kernel runs while an observer holds it.
        let bytes = unsafe { &*call.memory.buffer(operand) };
        StepTensor { dtype: operand.dtype, layout: &operand.layout, bytes }
    }
    observer.before(&step, &command.reads.iter().map(|read| tensor(call, read)).collect::<Vec<_>>());
    let start = Instant::now();
    run()?;
    let elapsed = start.elapsed();
    observer.after(&step, tensor(call, &command.write), elapsed);
    Ok(())
}
