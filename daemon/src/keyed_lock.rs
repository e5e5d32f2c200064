//! A lock for each of any number of keys.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::{Condvar, Mutex, PoisonError};

use portero_tree::lock;

#[derive(Default)]
pub struct KeyedLock<K> {
    held: Mutex<HashSet<K>>,
    released: Condvar,
}

pub struct KeyGuard<'a, K: Eq + Hash> {
    owner: &'a KeyedLock<K>,
    key: K,
}

impl<K: Clone + Eq + Hash> KeyedLock<K> {
    pub fn lock(&self, key: K) -> KeyGuard<'_, K> {
        let free = self.released.wait_while(lock(&self.held), |held| held.contains(&key));
        free.unwrap_or_else(PoisonError::into_inner).insert(key.clone());
        KeyGuard { owner: self, key }
    }
}

impl<K: Eq + Hash> Drop for KeyGuard<'_, K> {
    fn drop(&mut self) {
        lock(&self.owner.held).remove(&self.key);
        self.owner.released.notify_all();
    }
}
