//! A budget that namespaces share by [`fits_share`], so that none of them can use it up.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use moorline_model::fits_share;
use parking_lot::Mutex;

pub(crate) struct Pool {
    pub budget: usize,
    used: AtomicUsize,
    namespaces: Mutex<BTreeMap<String, Arc<Usage>>>,
}

/// What one namespace has of a pool.
#[derive(Default)]
struct Usage {
    used: AtomicUsize,
    was_refused: AtomicBool,
}

/// What one connection has of a pool. Only that connection's task changes it, and dropping it gives all back.
pub(crate) struct Portion {
    pool: Arc<Pool>,
    namespace: Arc<Usage>,
    held: AtomicUsize,
}

impl Pool {
    pub fn new(budget: usize) -> Arc<Self> {
        Arc::new(Self { budget, used: AtomicUsize::new(0), namespaces: Mutex::default() })
    }

    #[inline]
    pub fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// An empty portion.
    pub fn portion(self: &Arc<Self>, namespace: &str) -> Portion {
        let namespace = self.namespaces.lock().entry(namespace.to_owned()).or_default().clone();
        Portion { pool: self.clone(), namespace, held: AtomicUsize::new(0) }
    }

    /// The namespaces that were refused since the last call. It also forgets those that have no portion left.
    pub fn take_refused(&self) -> Vec<String> {
        let mut refused = Vec::new();
        self.namespaces.lock().retain(|name, usage| {
            refused.extend(usage.was_refused.swap(false, Relaxed).then(|| name.clone()));
            Arc::strong_count(usage) > 1
        });
        refused
    }
}

impl Portion {
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    pub fn held(&self) -> usize {
        self.held.load(Relaxed)
    }

    /// What its whole namespace has.
    #[inline]
    pub fn namespace_used(&self) -> usize {
        self.namespace.used.load(Relaxed)
    }

    pub fn note_refusal(&self) {
        self.namespace.was_refused.store(true, Relaxed);
    }

    /// Takes `amount`, if the namespace could take `spare` more after that.
    #[must_use]
    pub fn take(&self, amount: usize, spare: usize) -> bool {
        let (own, wanted) = (self.namespace_used(), amount + spare);
        let fits = |total: usize| fits_share((own + wanted) as u64, (total + wanted) as u64, self.pool.budget as u64);
        if self.pool.used.fetch_update(Relaxed, Relaxed, |total| fits(total).then(|| total + amount)).is_err() {
            self.note_refusal();
            return false;
        }
        self.namespace.used.fetch_add(amount, Relaxed);
        self.held.fetch_add(amount, Relaxed);
        true
    }

    /// Records what the connection holds now, whether or not that fits. If that is a change, returns what the namespace had
    /// before and after.
    #[inline]
    pub fn set(&self, amount: usize) -> Option<(usize, usize)> {
        let change = Some(amount.wrapping_sub(self.held())).filter(|&change| change != 0)?;
        self.held.store(amount, Relaxed);
        self.pool.used.fetch_add(change, Relaxed);
        let before = self.namespace.used.fetch_add(change, Relaxed);
        Some((before, before.wrapping_add(change)))
    }
}

impl Drop for Portion {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_all(portion: &Portion) -> usize {
        while portion.take(1, 0) {}
        portion.held()
    }

    #[test]
    fn each_namespace_leaves_a_fifth_of_what_it_finds() {
        let pool = Pool::new(1000);
        let portions = ["a", "a", "b", "c"].map(|namespace| pool.portion(namespace));
        assert_eq!(portions.each_ref().map(take_all), [800, 0, 160, 32]);
        drop(portions);
        assert_eq!(take_all(&pool.portion("b")), 800);
    }

    #[test]
    fn a_refusal_is_reported_once_and_a_namespace_without_portions_is_forgotten() {
        let pool = Pool::new(10);
        let modest = pool.portion("modest");
        assert!(modest.take(1, 0) && !pool.portion("greedy").take(9, 0));
        assert_eq!([pool.take_refused(), pool.take_refused()], [vec!["greedy"], vec![]]);
        assert!(pool.namespaces.lock().keys().eq(["modest"]));
    }
}
