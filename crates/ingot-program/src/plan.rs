//! The memory planner: gives each scratch buffer an offset in one arena.

use std::cmp::Reverse;

use ingot_tensor::ALIGNMENT;

use crate::{Command, Placement, Region};

/// Bytes that are held from one command to another, by a buffer and those that overwrite it in place.
struct Lease {
    first: usize,
    last: usize,
    bytes: usize,
}

/// Sets the offsets of the arena's buffers, and returns its size.
pub(crate) fn place<K>(buffers: &mut [Placement], commands: &[Command<K>]) -> usize {
    let (leases, lease_of) = leases(buffers, commands);
    let offsets = pack(&leases);
    for (buffer, lease) in buffers.iter_mut().zip(lease_of) {
        match lease {
            Some(lease) => buffer.offset = offsets[lease],
            None if buffer.region == Region::Arena => buffer.bytes = 0,
            None => {}
        }
    }
    leases.iter().zip(offsets).map(|(lease, offset)| offset + lease.bytes).max().unwrap_or(0)
}

/// The bytes that are leased while each command runs.
pub(crate) fn live_bytes<K>(buffers: &[Placement], commands: &[Command<K>]) -> Box<[usize]> {
    let (mut taken, mut freed) = (vec![0; commands.len()], vec![0; commands.len()]);
    for lease in leases(buffers, commands).0 {
        taken[lease.first] += lease.bytes;
        freed[lease.last] += lease.bytes;
    }
    let mut held = 0;
    let step = |(taken, freed): (usize, usize)| {
        let live = held + taken;
        held = live - freed;
        live
    };
    taken.into_iter().zip(freed).map(step).collect()
}

/// The leases in the order that they start, and the lease of each scratch buffer that is written.
fn leases<K>(buffers: &[Placement], commands: &[Command<K>]) -> (Vec<Lease>, Vec<Option<usize>>) {
    let mut last_use = vec![0; buffers.len()];
    for (step, command) in commands.iter().enumerate() {
        for operand in command.reads.iter().chain([&command.write]) {
            last_use[operand.buffer.index()] = step;
        }
    }
    let mut leases: Vec<Lease> = Vec::new();
    let mut lease_of = vec![None; buffers.len()];
    for (step, command) in commands.iter().enumerate() {
        let written = command.write.buffer.index();
        if buffers[written].region != Region::Arena || lease_of[written].is_some() {
            continue;
        }
        let inherited = command.reads.split_first().and_then(|(first, others)| {
            let read = first.buffer.index();
            let in_place = command.may_overwrite
                && last_use[read] == step
                && buffers[read].bytes == buffers[written].bytes
                && (first.dtype, &first.layout) == (command.write.dtype, &command.write.layout)
                && others.iter().all(|other| other.buffer != first.buffer);
            lease_of[read].filter(|_| in_place)
        });
        let lease = inherited.unwrap_or_else(|| {
            leases.push(Lease {
                first: step,
                last: step,
                bytes: buffers[written].bytes.next_multiple_of(ALIGNMENT),
            });
            leases.len() - 1
        });
        leases[lease].last = last_use[written];
        lease_of[written] = Some(lease);
    }
    (leases, lease_of)
}

/// Places the largest leases first, each in the lowest gap among those that are held at the same time.
fn pack(leases: &[Lease]) -> Vec<usize> {
    let mut order: Vec<usize> = (0..leases.len()).collect();
    order.sort_by_key(|&lease| Reverse(leases[lease].bytes));
    let mut offsets = vec![0; leases.len()];
    let mut placed = Timeline::new(leases);
    let mut taken = Vec::new();
    for lease in order {
        taken.clear();
        placed.overlapping(&leases[lease], |other| taken.push((offsets[other], leases[other].bytes)));
        taken.sort_unstable();
        let mut offset = 0;
        for &(start, bytes) in &taken {
            if offset + leases[lease].bytes <= start {
                break;
            }
            offset = offset.max(start + bytes);
        }
        offsets[lease] = offset;
        placed.insert(lease);
    }
    offsets
}

/// Finds the inserted leases that overlap another in time, in steps proportional to their number.
struct Timeline<'a> {
    leases: &'a [Lease],
    /// A binary tree over the leases. Each node holds one past the last step of any inserted lease below it.
    ends: Vec<usize>,
}

impl<'a> Timeline<'a> {
    fn new(leases: &'a [Lease]) -> Self {
        Self { leases, ends: vec![0; 2 * leases.len().next_power_of_two()] }
    }

    fn insert(&mut self, lease: usize) {
        let mut node = self.ends.len() / 2 + lease;
        while node > 0 {
            self.ends[node] = self.ends[node].max(self.leases[lease].last + 1);
            node /= 2;
        }
    }

    fn overlapping(&self, lease: &Lease, mut found: impl FnMut(usize)) {
        self.search(1, 0, self.ends.len() / 2, lease, &mut found);
    }

    fn search(
        &self,
        node: usize,
        leftmost: usize,
        width: usize,
        lease: &Lease,
        found: &mut impl FnMut(usize),
    ) {
        if self.ends[node] <= lease.first || self.leases[leftmost].first > lease.last {
            return;
        }
        if width == 1 {
            return found(leftmost);
        }
        self.search(2 * node, leftmost, width / 2, lease, found);
        self.search(2 * node + 1, leftmost + width / 2, width / 2, lease, found);
    }
}

#[cfg(test)]
mod tests {
    use ingot_tensor::{DType, TensorType};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use crate::{Command, Program, ProgramBuilder, Region};

    /// Each step writes a new buffer of so many bytes, from the buffers so many steps back.
    fn plan(steps: &[(usize, Vec<usize>, bool)]) -> Program<()> {
        let mut builder = ProgramBuilder::default();
        let mut values = vec![builder.buffer(Region::Input(0), &TensorType::new(DType::U8, [64]))];
        for (bytes, back, may_overwrite) in steps {
            let write = builder.buffer(Region::Arena, &TensorType::new(DType::U8, [*bytes]));
            let reads = back.iter().map(|back| values[values.len().saturating_sub(*back)].clone()).collect();
            values.push(write.clone());
            let (may_overwrite, origin) = (*may_overwrite, Default::default());
            builder.push(Command {
                kernel: (),
                reads,
                write,
                may_overwrite,
                origin,
                multiply_adds: 0,
                labelled: Vec::new(),
            });
        }
        builder.finish().unwrap()
    }

    #[test]
    fn a_chain_needs_two_buffers_or_one_in_place() {
        assert_eq!(plan(&vec![(640, vec![1], false); 9]).arena_bytes(), 1280);
        assert_eq!(plan(&vec![(640, vec![1], true); 9]).arena_bytes(), 640);
    }

    #[test]
    fn a_buffer_that_is_read_later_is_not_overwritten() {
        let residual = [(640, vec![1], true), (640, vec![1], true), (640, vec![1, 2], true)];
        assert_eq!(plan(&residual).arena_bytes(), 1280);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn plans_pass_the_checker(steps in prop::collection::vec(
            (prop::sample::select(vec![1usize, 64, 100, 4096]), prop::collection::vec(1..9usize, 0..3), any::<bool>()),
            0..60,
        )) {
            let unshared: usize = steps.iter().map(|step| step.0.next_multiple_of(64)).sum();
            prop_assert!(plan(&steps).arena_bytes() <= unshared);
        }
    }
}
