// SPDX-License-Identifier: GPL-2.0

//! Threads for work on the profiled processes' files, which can hang, as on FUSE or NFS.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

const DEFAULT_MAX_THREADS: usize = 8;
/// If no job has started for this long, the threads are taken to be stuck, and `wake` doubles them.
const STALL_TIME: Duration = Duration::from_millis(200);

/// Ignores poisoning: the data behind these locks stays usable after a panic.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls `job` for one key after another, in another thread. A call that takes longer than
/// `timeout` gives `None`, and a new thread goes on with the next key.
pub fn map_with_timeout<T: Send + 'static>(
    keys: &[u32],
    timeout: Duration,
    job: fn(u32) -> T,
) -> Vec<Option<T>> {
    let mut results = Vec::new();
    while results.len() < keys.len() {
        let (rest, (sender, receiver)) = (keys[results.len()..].to_vec(), mpsc::channel());
        let work = move || rest.into_iter().try_for_each(|key| sender.send(job(key)));
        // If no thread can be started, the channel is closed at once.
        let _ = thread::Builder::new().spawn(work);
        while results.len() < keys.len() {
            results.push(receiver.recv_timeout(timeout).ok());
            if let Some(None) = results.last() {
                break;
            }
        }
    }
    results
}

#[derive(Default)]
struct JobQueue {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    max_threads: Option<usize>,
    busy: usize,
    last_start: Option<Instant>,
}

/// Its threads are never joined, since a job may never end.
#[derive(Clone, Default)]
pub struct Pool {
    queue: Arc<Mutex<JobQueue>>,
    has_jobs: Arc<Condvar>,
}

impl Pool {
    /// The job may not start until the next `wake`, so that many jobs cost only one wake-up.
    pub fn add(&self, job: impl FnOnce() + Send + 'static) {
        lock(&self.queue).jobs.push_back(Box::new(job));
    }

    pub fn set_max_threads(&self, threads: usize) {
        lock(&self.queue).max_threads = Some(threads);
    }

    /// Wakes an idle thread, or starts more if all are stuck. Call it periodically.
    pub fn wake(&self) {
        let mut queue = lock(&self.queue);
        if queue.jobs.is_empty() {
            return;
        }
        let is_stuck = queue.last_start.is_none_or(|it| it.elapsed() > STALL_TIME);
        if queue.busy < queue.threads {
            drop(queue);
            self.has_jobs.notify_one();
        } else if is_stuck {
            let room = queue.max_threads.unwrap_or(DEFAULT_MAX_THREADS) - queue.threads;
            for _ in 0..queue.threads.clamp(1, queue.jobs.len()).min(room) {
                let pool = self.clone();
                queue.threads +=
                    usize::from(thread::Builder::new().spawn(move || pool.work()).is_ok());
            }
        }
    }

    /// The number of jobs that are queued or running.
    pub fn backlog(&self) -> usize {
        let queue = lock(&self.queue);
        queue.jobs.len() + queue.busy
    }

    fn work(&self) {
        let mut queue = lock(&self.queue);
        loop {
            let Some(job) = queue.jobs.pop_front() else {
                let woken = self.has_jobs.wait(queue);
                queue = woken.unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            queue.busy += 1;
            queue.last_start = Some(Instant::now());
            drop(queue);
            // A panic, as in a parser of others' files, must not take the thread with it.
            let _ = catch_unwind(AssertUnwindSafe(job));
            queue = lock(&self.queue);
            queue.busy -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_hangs_costs_only_its_own_result() {
        fn hang_if_zero(key: u32) -> u32 {
            if key == 0 {
                thread::sleep(Duration::MAX);
            }
            key
        }
        let results = map_with_timeout(&[1, 0, 2], Duration::from_secs(2), hang_if_zero);
        assert_eq!(results, [Some(1), None, Some(2)]);
    }

    #[test]
    fn a_job_that_hangs_or_panics_holds_up_no_other() {
        let pool = Pool::default();
        let ((_release, hang), (done, is_done)) = (mpsc::channel::<()>(), mpsc::channel());
        pool.add(move || _ = hang.recv());
        (0..DEFAULT_MAX_THREADS).for_each(|_| pool.add(|| panic!("on purpose")));
        pool.add(move || done.send(()).unwrap());
        let wake_and_wait = |_| {
            pool.wake();
            is_done.recv_timeout(STALL_TIME).is_ok()
        };
        assert!((0..100).any(wake_and_wait));
        assert!(pool.backlog() >= 1);
    }
}
