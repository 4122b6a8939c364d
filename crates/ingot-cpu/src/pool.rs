//! The process's one thread pool.
//!
//! A job is a number of tasks. Each thread starts on a contiguous share, so it meets the same rows in one layer
//! as in the last, and then takes from the far end of the others' shares. A job ends when its tasks are done,
//! not when its threads report, so a worker that is asleep or descheduled delays nobody.

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::sync::{Mutex, Once};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{hint, ptr};

use crate::float_mode;

/// The most threads that a job can use.
pub(crate) const MAX_THREADS: usize = 256;

/// The most tasks that a job can have.
pub(crate) const MAX_TASKS: usize = (1 << 24) - 1;

/// How long an idle worker spins before it sleeps: longer than the gap between a caller's runs.
const SPIN: Duration = Duration::from_micros(300);

/// Spins between looks at the clock, or offers of the core to another thread.
const SPINS_PER_PAUSE: usize = 256;

type Work<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// Calls `work(task, thread)` for each of `tasks`, on up to `threads` threads.
///
/// `thread` is below `threads`, and no two calls that overlap in time have the same. While another job has the
/// pool, the caller works alone.
pub(crate) fn run(threads: usize, tasks: usize, work: &Work<'_>) {
    let threads = threads.min(tasks);
    if threads > 1 && tasks <= MAX_TASKS {
        let pool = Pool::global();
        if let Ok(mut workers) = pool.workers.try_lock() {
            let finished = pool.run(&mut workers, threads, tasks, work);
            drop(workers);
            return assert!(finished, "a task of the thread pool panicked");
        }
    }
    (0..tasks).for_each(|task| work(task, 0));
}

/// Keeps a value on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// The unclaimed tasks of one thread's share, and how many threads the job has, in one atomic word.
#[derive(Clone, Copy)]
struct Share {
    next: usize,
    end: usize,
    threads: usize,
}

impl Share {
    fn encode(self) -> u64 {
        self.next as u64 | (self.end as u64) << 24 | (self.threads as u64) << 48
    }

    fn decode(word: u64) -> Self {
        Self {
            next: word as usize & MAX_TASKS,
            end: (word >> 24) as usize & MAX_TASKS,
            threads: (word >> 48) as usize,
        }
    }
}

#[derive(Default)]
struct Seat {
    share: AtomicU64,
    asleep: AtomicBool,
}

struct Job {
    /// Written only while no task is unfinished, and read only by a thread that holds one.
    work: UnsafeCell<*const Work<'static>>,
    /// The poster's rounding and flushing mode, which a host program may have changed. Workers take it on.
    float_mode: AtomicU64,
    unfinished: AtomicUsize,
    panicked: AtomicBool,
}

struct Pool {
    /// The threads of seats 1 and up. Whoever holds the lock takes seat 0 and may post a job.
    workers: Mutex<Vec<Thread>>,
    seats: [Padded<Seat>; MAX_THREADS],
    job: Padded<Job>,
}

// SAFETY: only `Job::work` is not `Sync`, and its accesses are ordered by the shares and by `unfinished`.
unsafe impl Sync for Pool {}

static POOL: AtomicPtr<Pool> = AtomicPtr::new(ptr::null_mut());

impl Pool {
    fn global() -> &'static Self {
        loop {
            // SAFETY: the pointer is null, or a pool that is never freed.
            if let Some(pool) = unsafe { POOL.load(Acquire).as_ref() } {
                return pool;
            }
            forget_pool_after_fork();
            let idle: &Work<'static> = &|_, _| {};
            let job = Job {
                work: UnsafeCell::new(idle),
                float_mode: 0.into(),
                unfinished: 0.into(),
                panicked: false.into(),
            };
            let seats = std::array::from_fn(|_| Padded::default());
            let fresh = Box::into_raw(Box::new(Self { workers: Mutex::default(), seats, job: Padded(job) }));
            if POOL.compare_exchange(ptr::null_mut(), fresh, AcqRel, Acquire).is_err() {
                // SAFETY: another thread was first, so nobody has seen this one.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }

    /// Returns whether every task finished without a panic.
    fn run(&'static self, workers: &mut Vec<Thread>, threads: usize, tasks: usize, work: &Work<'_>) -> bool {
        // If the system has no more threads to give, the others take the empty seats' shares.
        while workers.len() + 1 < threads {
            let seat = workers.len() + 1;
            let Ok(worker) =
                thread::Builder::new().name(format!("ingot-{seat}")).spawn(move || self.serve(seat))
            else {
                break;
            };
            workers.push(worker.thread().clone());
        }
        let job = &self.job.0;
        // SAFETY: no task is unfinished, so nobody reads the cell; and this function outlasts every call of `work`.
        unsafe { *job.work.get() = std::mem::transmute::<*const Work<'_>, *const Work<'static>>(work) };
        job.float_mode.store(float_mode::get(), Relaxed);
        job.unfinished.store(tasks, Relaxed);
        for seat in (0..threads).rev() {
            let share = Share { next: tasks * seat / threads, end: tasks * (seat + 1) / threads, threads };
            self.seats[seat].0.share.store(share.encode(), SeqCst);
        }
        for (worker, seat) in workers.iter().zip(&self.seats[1..threads]) {
            if seat.0.asleep.load(SeqCst) && seat.0.asleep.swap(false, SeqCst) {
                worker.unpark();
            }
        }
        self.work(0, threads);
        while !spin_until(|| job.unfinished.load(Acquire) == 0) {
            thread::yield_now();
        }
        !(job.panicked.load(Relaxed) && job.panicked.swap(false, Relaxed))
    }

    /// A worker's life.
    fn serve(&self, seat: usize) {
        let Seat { share, asleep } = &self.seats[seat].0;
        let posted = || Some(Share::decode(share.load(SeqCst))).filter(|share| share.next < share.end);
        loop {
            let idle_since = Instant::now();
            while !spin_until(|| posted().is_some()) {
                if idle_since.elapsed() < SPIN {
                    thread::yield_now();
                    continue;
                }
                asleep.store(true, SeqCst);
                if posted().is_none() {
                    thread::park();
                }
                asleep.store(false, SeqCst);
                break;
            }
            if let Some(share) = posted() {
                self.work(seat, share.threads);
            }
        }
    }

    /// Runs the tasks of one's own share, then those left in the others'.
    fn work(&self, seat: usize, threads: usize) {
        let job = &self.job.0;
        let mut done = 0;
        for owner in (seat..threads).chain(0..seat) {
            while let Some(task) = self.claim(owner, seat) {
                if done == 0 {
                    float_mode::adopt(job.float_mode.load(Relaxed));
                }
                // SAFETY: the claimed task keeps its job from ending, so the cell is stable and its closure alive.
                let work = unsafe { &**job.work.get() };
                if catch_unwind(AssertUnwindSafe(|| work(task, seat))).is_err() {
                    job.panicked.store(true, Relaxed);
                }
                done += 1;
            }
        }
        if done > 0 {
            job.unfinished.fetch_sub(done, Release);
        }
    }

    /// Takes the first task of one's own share, or the last of another's.
    fn claim(&self, owner: usize, seat: usize) -> Option<usize> {
        let mut task = 0;
        let take = |word| {
            let mut share = Share::decode(word);
            // A late worker may meet a newer job that has no seat for it.
            if share.next == share.end || seat >= share.threads {
                return None;
            }
            if owner == seat {
                (task, share.next) = (share.next, share.next + 1);
            } else {
                (task, share.end) = (share.end - 1, share.end - 1);
            }
            Some(share.encode())
        };
        self.seats[owner].0.share.fetch_update(AcqRel, Acquire, take).ok().map(|_| task)
    }
}

/// Spins for a few microseconds at most, and returns whether `ready` came true.
fn spin_until(ready: impl Fn() -> bool) -> bool {
    (0..SPINS_PER_PAUSE).any(|_| {
        ready() || {
            hint::spin_loop();
            false
        }
    })
}

/// A forked child has none of the workers, so it starts a pool of its own.
fn forget_pool_after_fork() {
    static REGISTER: Once = Once::new();
    extern "C" fn forget() {
        POOL.store(ptr::null_mut(), Release);
    }
    #[cfg(unix)]
    // SAFETY: the handler only stores to an atomic, which is safe in a forked child.
    REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(forget)) });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_task_runs_once_on_a_seat_of_its_own() {
        let jobs = || {
            for (threads, tasks) in (0..3000).map(|n| (1 + n % 5, n % 23)) {
                let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                let busy: Vec<_> = (0..threads).map(|_| AtomicBool::new(false)).collect();
                run(threads, tasks, &|task, thread| {
                    assert!(!busy[thread].swap(true, SeqCst));
                    runs[task].fetch_add(1, Relaxed);
                    busy[thread].store(false, SeqCst);
                });
                assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
            }
        };
        thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(jobs)));
    }

    #[test]
    #[cfg(target_arch = "x86_64")]
    fn workers_flush_subnormals_when_the_caller_does() {
        const FLUSH_TO_ZERO: u64 = 1 << 15;
        let (usual, flushed) = (float_mode::get(), AtomicUsize::new(0));
        for (mode, expected) in [(usual, 0), (usual | FLUSH_TO_ZERO, 200), (usual, 0)] {
            float_mode::adopt(mode);
            run(2, 200, &|_, _| {
                thread::sleep(Duration::from_micros(20));
                let half = hint::black_box(f32::MIN_POSITIVE) / 2.0;
                flushed.fetch_add((half.to_bits() == 0).into(), Relaxed);
            });
            assert_eq!(flushed.swap(0, Relaxed), expected);
        }
    }

    #[test]
    fn a_panic_reaches_the_caller_and_spares_the_pool() {
        assert!(catch_unwind(|| run(2, 8, &|task, _| assert_ne!(task, 7))).is_err());
        let total = AtomicUsize::new(0);
        run(2, 8, &|task, _| _ = total.fetch_add(task, Relaxed));
        assert_eq!(total.into_inner(), 28);
    }
}
