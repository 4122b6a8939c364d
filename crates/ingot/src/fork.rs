//! Keeps `fork` from copying a lock that another thread holds, which nobody in the child would ever release.

#![allow(unsafe_code, reason = "it registers handlers with the C library")]

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, Once, PoisonError, RwLock, RwLockWriteGuard};

/// Shared by whoever holds a lock of Ingot's, and taken whole for the length of a `fork`.
static GATE: RwLock<()> = RwLock::new(());

thread_local! {
    static CLOSED: Cell<Option<RwLockWriteGuard<'static, ()>>> = const { Cell::new(None) };
}

/// Has the C library tell Ingot of every later `fork`.
pub(crate) fn register_handlers() {
    static REGISTER: Once = Once::new();
    extern "C" fn close() {
        CLOSED.set(Some(GATE.write().unwrap_or_else(PoisonError::into_inner)));
    }
    extern "C" fn open() {
        CLOSED.take();
    }
    extern "C" fn start_child() {
        open();
        crate::stream::forget_unfinished();
    }
    #[cfg(unix)]
    // SAFETY: the handlers run in the thread that forks, which is the one that the child has, and only take and
    // release a lock that this thread does not otherwise hold.
    REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(Some(close), Some(open), Some(start_child)) });
}

/// Runs `work`, which may take locks. A `fork` in another thread waits for it. Calls must not nest.
pub(crate) fn without_fork<T>(work: impl FnOnce() -> T) -> T {
    register_handlers();
    let _open = GATE.read().unwrap_or_else(PoisonError::into_inner);
    work()
}

/// Takes a lock, inside [`without_fork`]. Nothing that these locks guard is left half changed by a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
