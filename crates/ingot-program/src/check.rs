//! The checker of memory plans. It knows nothing of lifetimes: it plays the commands and tracks who owns each
//! byte of the arena.

use std::collections::BTreeMap;

use ingot_tensor::ALIGNMENT;

use crate::{BufferId, Command, Operand, Placement, Region};

/// The first fault of a plan, if it has one.
pub(crate) fn check<K>(
    buffers: &[Placement],
    commands: &[Command<K>],
    arena_bytes: usize,
) -> Result<(), String> {
    let mut state =
        State { buffers, arena_bytes, owners: BTreeMap::new(), status: vec![Status::Blank; buffers.len()] };
    for (step, command) in commands.iter().enumerate() {
        state.play(command).map_err(|fault| format!("command {step} {fault}"))?;
    }
    let unwritten = buffers.iter().zip(&state.status).any(|(buffer, &status)| {
        matches!(buffer.region, Region::Output(_)) && buffer.bytes > 0 && status == Status::Blank
    });
    if unwritten { Err("an output is never written".into()) } else { Ok(()) }
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Blank,
    Written,
    Overwritten,
}

struct State<'a> {
    buffers: &'a [Placement],
    arena_bytes: usize,
    /// The scratch buffers that are intact, by offset.
    owners: BTreeMap<usize, BufferId>,
    status: Vec<Status>,
}

impl State<'_> {
    fn play<K>(&mut self, command: &Command<K>) -> Result<(), &'static str> {
        let Command { reads, write, .. } = command;
        if !reads.iter().chain([write]).all(|operand| self.in_bounds(operand)) {
            return Err("reaches outside a buffer");
        }
        if !reads.iter().all(|read| self.is_readable(read)) {
            return Err("reads a buffer that is unwritten or overwritten");
        }
        self.write(write.buffer)?;
        let in_place = |read: &Operand| {
            command.may_overwrite
                && self.placement(read).offset == self.placement(write).offset
                && (read.dtype, &read.layout) == (write.dtype, &write.layout)
        };
        let safe = |(index, read): (usize, &Operand)| self.is_readable(read) || index == 0 && in_place(read);
        if reads.iter().enumerate().all(safe) { Ok(()) } else { Err("overwrites what it reads") }
    }

    fn placement(&self, operand: &Operand) -> Placement {
        self.buffers[operand.buffer.index()]
    }

    fn in_bounds(&self, operand: &Operand) -> bool {
        let (buffer, extent) = (self.placement(operand), operand.layout.extent());
        let placed = match buffer.region {
            Region::Arena => {
                buffer.offset % ALIGNMENT == 0 && buffer.offset + buffer.bytes <= self.arena_bytes
            }
            _ => buffer.offset == 0,
        };
        placed && extent.start >= 0 && extent.end as usize * operand.dtype.size() <= buffer.bytes
    }

    fn is_readable(&self, operand: &Operand) -> bool {
        matches!(self.placement(operand).region, Region::Input(_) | Region::Constant(_))
            || self.status[operand.buffer.index()] == Status::Written
            || operand.layout.shape.contains(&0)
    }

    fn write(&mut self, id: BufferId) -> Result<(), &'static str> {
        let buffer = self.buffers[id.index()];
        match (buffer.region, self.status[id.index()]) {
            (Region::Input(_) | Region::Constant(_), _) => return Err("writes an input or a constant"),
            (_, Status::Overwritten) => return Err("goes on filling a buffer that was overwritten"),
            (Region::Arena, Status::Blank) if buffer.bytes > 0 => {
                while let Some((&start, &owner)) =
                    self.owners.range(..buffer.offset + buffer.bytes).next_back()
                    && start + self.buffers[owner.index()].bytes > buffer.offset
                {
                    self.owners.remove(&start);
                    self.status[owner.index()] = Status::Overwritten;
                }
                self.owners.insert(buffer.offset, id);
            }
            _ => {}
        }
        self.status[id.index()] = Status::Written;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ingot_tensor::{DType, TensorType};

    use super::*;
    use crate::ProgramBuilder;

    /// Checks `a = f(input); b = f(a); output = f(b, a)` after a change to its right plan.
    fn verdict(change: impl FnOnce(&mut [Placement], &mut [Command<()>])) -> Result<(), String> {
        let regions = [Region::Input(0), Region::Arena, Region::Arena, Region::Output(0)];
        let mut builder = ProgramBuilder::<()>::default();
        let [input, a, b, output] =
            regions.map(|region| builder.buffer(region, &TensorType::new(DType::F32, [32])));
        let mut buffers = regions.map(|region| Placement { region, offset: 0, bytes: 128 });
        buffers[2].offset = 128;
        let mut commands = [(vec![input], a.clone()), (vec![a.clone()], b.clone()), (vec![b, a], output)]
            .map(|(reads, write)| Command {
                kernel: (),
                reads,
                write,
                may_overwrite: true,
                origin: Default::default(),
                multiply_adds: 0,
                labelled: Vec::new(),
            });
        change(&mut buffers, &mut commands);
        check(&buffers, &commands, 256)
    }

    #[test]
    fn each_kind_of_bad_plan_is_found() {
        assert_eq!(verdict(|_, _| {}), Ok(()));
        let faults = [
            (verdict(|buffers, _| buffers[2].offset = 64), "command 1 overwrites what it reads"),
            (
                verdict(|buffers, _| buffers[2].offset = 0),
                "command 2 reads a buffer that is unwritten or overwritten",
            ),
            (verdict(|buffers, _| buffers[2].offset = 192), "command 1 reaches outside a buffer"),
            (
                verdict(|_, commands| commands[0].reads[0].layout.offset = 1),
                "command 0 reaches outside a buffer",
            ),
            (
                verdict(|_, commands| commands.swap(0, 1)),
                "command 0 reads a buffer that is unwritten or overwritten",
            ),
            (
                verdict(|buffers, _| buffers[1].region = Region::Input(1)),
                "command 0 writes an input or a constant",
            ),
            (verdict(|_, commands| commands[2] = commands[1].clone()), "an output is never written"),
        ];
        for (verdict, fault) in faults {
            assert_eq!(verdict, Err(fault.into()));
        }
    }
}
