//! Counts the memory that reading a client's JSON takes, and asks for it before it is taken.

use std::cell::Cell;
use std::collections::VecDeque;

use smallvec::{Array, SmallVec};

/// What is asked for first. It covers everything that has a small, fixed bound.
const FIXED_BYTES: usize = 8 << 10;
/// The least by which a request for more exceeds the need, so that there are few requests.
const STEP_BYTES_MIN: usize = 4 << 10;

/// A list starts with room for this many items, or for as many as fit in `FIRST_BYTES_MAX`.
const FIRST_ITEMS_MAX: usize = 4;
const FIRST_BYTES_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OverBudget;

pub struct MemoryBudget<'a> {
    /// This is told a new total, and says whether that much may be held.
    allow: &'a dyn Fn(usize) -> bool,
    kept: Cell<usize>,
    /// The largest amount that one step needs while it runs.
    temporary: Cell<usize>,
    allowed: Cell<usize>,
}

impl<'a> MemoryBudget<'a> {
    pub fn new(allow: &'a dyn Fn(usize) -> bool) -> Self {
        Self {
            allow,
            kept: Cell::new(0),
            temporary: Cell::new(0),
            allowed: Cell::new(0),
        }
    }

    /// Call this before allocating memory that outlives the current step.
    #[inline]
    pub fn keep(&self, bytes: usize) -> Result<(), OverBudget> {
        self.kept.set(self.kept.get() + bytes);
        self.check()
    }

    /// Call this before a step that frees its memory again before the next one starts.
    #[inline]
    pub fn use_briefly(&self, bytes: usize) -> Result<(), OverBudget> {
        self.temporary.set(self.temporary.get().max(bytes));
        self.check()
    }

    /// Counts the unescaping of a text of this length, whose result is dropped again.
    pub fn before_unescaping(&self, len: usize) -> Result<(), OverBudget> {
        // The quoted input, the parser's growing buffer and the result all exist at once.
        self.use_briefly(5 * len)
    }

    /// Counts a `Text` that is made by unescaping, wrapping and escaping one of this length.
    pub fn before_rewriting(&self, len: usize) -> Result<(), OverBudget> {
        // Escaping JSON at most doubles it, and each buffer on the way may be growing.
        self.use_briefly(8 * len + (32 << 10))?;
        self.keep(2 * len + 128)
    }

    /// Grows a list so that `more` items can be added without allocating.
    #[inline]
    pub fn make_room<L: Growable>(&self, list: &mut L, more: usize) -> Result<(), OverBudget> {
        let (len, capacity) = list.len_and_capacity();
        if len + more > capacity {
            let first = (FIRST_BYTES_MAX / L::ITEM_BYTES).min(FIRST_ITEMS_MAX);
            let wanted = (len + more).max(2 * capacity).max(first);
            // The old block lives until its items have been moved.
            self.use_briefly(capacity * L::ITEM_BYTES)?;
            self.keep((wanted - list.heap_capacity()) * L::ITEM_BYTES)?;
            list.reserve_exactly(wanted - len);
        }
        Ok(())
    }

    #[inline]
    fn check(&self) -> Result<(), OverBudget> {
        let needed = FIXED_BYTES + self.kept.get() + self.temporary.get();
        if needed > self.allowed.get() {
            let total = needed + (needed / 16).max(STEP_BYTES_MIN);
            if !(self.allow)(total) {
                return Err(OverBudget);
            }
            self.allowed.set(total);
        }
        Ok(())
    }
}

/// A list whose growth [`MemoryBudget::make_room`] can count.
pub trait Growable {
    const ITEM_BYTES: usize;

    fn len_and_capacity(&self) -> (usize, usize);

    fn reserve_exactly(&mut self, more: usize);

    fn heap_capacity(&self) -> usize {
        self.len_and_capacity().1
    }
}

impl<T> Growable for Vec<T> {
    const ITEM_BYTES: usize = size_of::<T>();

    fn len_and_capacity(&self) -> (usize, usize) {
        (self.len(), self.capacity())
    }

    fn reserve_exactly(&mut self, more: usize) {
        self.reserve_exact(more);
    }
}

impl<T> Growable for VecDeque<T> {
    const ITEM_BYTES: usize = size_of::<T>();

    fn len_and_capacity(&self) -> (usize, usize) {
        (self.len(), self.capacity())
    }

    fn reserve_exactly(&mut self, more: usize) {
        self.reserve_exact(more);
    }
}

impl<A: Array> Growable for SmallVec<A> {
    const ITEM_BYTES: usize = size_of::<A::Item>();

    fn len_and_capacity(&self) -> (usize, usize) {
        (self.len(), self.capacity())
    }

    fn reserve_exactly(&mut self, more: usize) {
        self.reserve_exact(more);
    }

    fn heap_capacity(&self) -> usize {
        if self.spilled() { self.capacity() } else { 0 }
    }
}
