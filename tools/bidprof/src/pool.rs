// SPDX-License-Identifier: GPL-2.0

//! Threads for work on other users' files, any of which may be slow or never answer.

use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

const MAX_THREADS: usize = 8;
/// When no job has been begun for this long, those that wait get another thread.
const PATIENCE: Duration = Duration::from_millis(200);

/// What a panic left behind is still good enough: no lock here guards an invariant.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    threads: usize,
    busy: usize,
    last_begun: Option<Instant>,
}

/// Nothing ever waits for one of its threads.
#[derive(Clone, Default)]
pub struct Pool(Arc<(Mutex<State>, Condvar)>);

impl Pool {
    /// The job may wait until the next `kick`, so that many cost one wake-up.
    pub fn add(&self, job: impl FnOnce() + Send + 'static) {
        lock(&self.0.0).jobs.push_back(Box::new(job));
    }

    pub fn kick(&self) {
        let mut state = lock(&self.0.0);
        if state.jobs.is_empty() {
            return;
        }
        let is_stuck = state.last_begun.is_none_or(|it| it.elapsed() > PATIENCE);
        if state.busy < state.threads {
            drop(state);
            self.0.1.notify_one();
        } else if is_stuck && state.threads < MAX_THREADS {
            let pool = self.clone();
            state.threads += usize::from(thread::Builder::new().spawn(move || pool.work()).is_ok());
        }
    }

    /// The jobs that are not done.
    pub fn backlog(&self) -> usize {
        let state = lock(&self.0.0);
        state.jobs.len() + state.busy
    }

    fn work(&self) {
        let (mutex, wake) = &*self.0;
        let mut state = lock(mutex);
        loop {
            let Some(job) = state.jobs.pop_front() else {
                state = wake.wait(state).unwrap_or_else(PoisonError::into_inner);
                continue;
            };
            state.busy += 1;
            state.last_begun = Some(Instant::now());
            drop(state);
            job();
            state = lock(mutex);
            state.busy -= 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_job_that_hangs_holds_up_no_other() {
        let pool = Pool::default();
        let ((_release, hang), (done, is_done)) = (mpsc::channel::<()>(), mpsc::channel());
        pool.add(move || _ = hang.recv());
        pool.add(move || done.send(()).unwrap());
        let kick_and_wait = |_| {
            pool.kick();
            is_done.recv_timeout(PATIENCE).is_ok()
        };
        assert!((0..100).any(kick_and_wait));
        assert!(pool.backlog() >= 1);
    }
}
