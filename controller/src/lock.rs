//! Taking a mutex.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// These locks guard plain collections, which a panic elsewhere cannot leave half changed.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
