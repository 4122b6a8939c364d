//! Work on an iterator's next items while its present one is in use.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::{iter, thread};

/// The items under way for each thread, so that none waits while the consumer is busy.
const ITEMS_PER_THREAD: usize = 2;

/// Like `items.map(work)`, with `threads` threads working a few items ahead. With 0, the consumer works itself.
///
/// `items` is advanced only by the consumer. Dropping the result ends each thread after at most one more item.
pub(crate) fn map_ahead<T: Send + 'static, U: Send + 'static>(
    items: impl Iterator<Item = T>,
    threads: usize,
    work: impl Fn(T) -> U + Send + Sync + 'static,
) -> impl Iterator<Item = U> {
    let (work, (jobs, queue)) = (Arc::new(work), channel());
    let queue = Arc::new(Mutex::new(queue));
    let start = |_| {
        let (work, queue) = (work.clone(), queue.clone());
        thread::Builder::new().spawn(move || serve(&queue, &*work)).ok()
    };
    let window = (0..threads).map_while(start).count() * ITEMS_PER_THREAD;

    let (mut items, mut pending) = (items.fuse(), VecDeque::new());
    iter::from_fn(move || {
        if window == 0 {
            return items.next().map(&*work);
        }
        for item in items.by_ref().take(window - pending.len()) {
            let (reply, result) = sync_channel(1);
            // If the threads are gone, the reply is dropped, which shows below.
            let _ = jobs.send((item, reply));
            pending.push_back(result);
        }
        pending.pop_front().map(|result| result.recv().expect("a thread that works ahead panicked"))
    })
}

fn serve<T, U>(queue: &Mutex<Receiver<(T, SyncSender<U>)>>, work: impl Fn(T) -> U) {
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).recv();
    while let Ok((item, reply)) = next()
        && reply.send(work(item)).is_ok()
    {}
}
