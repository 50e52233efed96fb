//! Limits how many CPU-heavy tests run at the same time.

use std::sync::{Condvar, Mutex, PoisonError};

const AT_ONCE: usize = 2;
static TAKEN: Mutex<usize> = Mutex::new(0);
static FREED: Condvar = Condvar::new();

pub(crate) struct CpuPermit(());

impl CpuPermit {
    pub(crate) fn take() -> Self {
        let taken = TAKEN.lock().unwrap_or_else(PoisonError::into_inner);
        *FREED.wait_while(taken, |taken| *taken == AT_ONCE).unwrap_or_else(PoisonError::into_inner) += 1;
        Self(())
    }
}

impl Drop for CpuPermit {
    fn drop(&mut self) {
        *TAKEN.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
        FREED.notify_one();
    }
}
