//! Bounds the memory of work whose needs are not known until it runs.
//!
//! [`Buffer::zeroed`](crate::Buffer::zeroed) draws on the thread's allowance, and so does every new tensor that is not
//! a copy. Code that builds anything else which can outgrow its inputs calls [`draw`] first.

use std::cell::Cell;

use crate::OutOfMemory;

#[derive(Clone, Copy)]
struct Allowance {
    limit: usize,
    drawn: usize,
}

thread_local! {
    static CURRENT: Cell<Option<Allowance>> = const { Cell::new(None) };
}

/// Puts the enclosing allowance back, even after a panic.
struct Restore(Option<Allowance>);

impl Drop for Restore {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

/// A job asked for more than its allowance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overdrawn {
    /// The bytes that it had drawn, and those that it was refused.
    pub needed: usize,
}

/// Runs `job`, which may draw `limit` bytes in all on this thread. What it frees on the way still counts.
pub fn within<T>(limit: usize, job: impl FnOnce() -> T) -> Result<T, Overdrawn> {
    let _enclosing = Restore(CURRENT.replace(Some(Allowance { limit, drawn: 0 })));
    let result = job();
    let needed = CURRENT.get().map_or(0, |allowance| allowance.drawn);
    if needed <= limit { Ok(result) } else { Err(Overdrawn { needed }) }
}

/// Counts bytes that are about to be allocated. Outside [`within`] it always succeeds.
pub fn draw(bytes: usize) -> Result<(), OutOfMemory> {
    let Some(Allowance { limit, drawn }) = CURRENT.get() else { return Ok(()) };
    let drawn = drawn.saturating_add(bytes);
    CURRENT.set(Some(Allowance { limit, drawn }));
    if drawn <= limit { Ok(()) } else { Err(OutOfMemory { bytes }) }
}

/// As [`draw`], for `count` values of a type.
pub fn draw_for<T>(count: usize) -> Result<(), OutOfMemory> {
    draw(count.saturating_mul(size_of::<T>()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Buffer;

    fn allocate(sizes: &[usize]) -> bool {
        sizes.iter().all(|&size| Buffer::zeroed(size).is_ok())
    }

    #[test]
    fn a_job_stops_at_the_first_buffer_that_does_not_fit() {
        assert_eq!(within(100, || allocate(&[60, 40])), Ok(true));
        assert_eq!(within(100, || allocate(&[60, 41, 1000])), Err(Overdrawn { needed: 101 }));
    }

    #[test]
    fn an_allowance_ends_with_its_job() {
        std::panic::catch_unwind(|| within(0, || panic!("the job fails"))).unwrap_err();
        assert!(allocate(&[1000]));
    }
}
