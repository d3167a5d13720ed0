//! mimalloc, behind a stack of the small blocks that a shard freed last.
//!
//! mimalloc goes through all the free blocks of a page before it reuses one, and reads each to find
//! the next. So under load nearly every allocation of a request would be a cache miss.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::RefCell;
use std::mem::ManuallyDrop;

use mimalloc::MiMalloc;

use super::prefetch_bytes;

/// Every block of a class is aligned to this, and a multiple of it in size.
const UNIT_BYTES: usize = 16;
const BLOCK_BYTES_MAX: usize = 8 * 1024;
const CLASSES: usize = Class::of_size(BLOCK_BYTES_MAX).index + 1;
/// What a shard keeps of each class.
const KEPT_BLOCKS_MAX: usize = 1024;
const KEPT_BYTES_MAX: usize = 256 * 1024;
/// Each allocation starts to fetch the block that will be taken this many later.
const PREFETCH_DISTANCE: usize = 2;
const PREFETCHED_BYTES_MAX: usize = 1024;

type Stacks = [Vec<*mut u8>; CLASSES];

thread_local! {
    /// A stack never grows, so it keeps nothing until it is given room. An allocator can have no
    /// destructor here, since registering one allocates.
    static RECENT: RefCell<ManuallyDrop<Stacks>> =
        const { RefCell::new(ManuallyDrop::new([const { Vec::new() }; CLASSES])) };
}

/// For a thread that lasts as long as the process: the blocks that it keeps are never given back.
pub fn reuse_recent_blocks() {
    let mut stacks: Stacks = [const { Vec::new() }; CLASSES];
    for size in (UNIT_BYTES..=BLOCK_BYTES_MAX).step_by(UNIT_BYTES) {
        let class = Class::of_size(size);
        stacks[class.index].reserve_exact((KEPT_BYTES_MAX / class.size).min(KEPT_BLOCKS_MAX));
    }
    RECENT.set(ManuallyDrop::new(stacks));
}

pub struct Allocator;

// SAFETY: every block is mimalloc's. A small one is always allocated and freed with the layout of
// its class, so it fits any request of that class, and it is on a stack only while nobody owns it.
unsafe impl GlobalAlloc for Allocator {
    #[inline(never)]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let recent = Class::of(layout).and_then(Class::take);
        // SAFETY: rounding up keeps the size above zero.
        recent.unwrap_or_else(|| unsafe { MiMalloc.alloc(rounded(layout)) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: rounding up keeps the size above zero.
        unsafe { MiMalloc.alloc_zeroed(rounded(layout)) }
    }

    #[inline(never)]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !Class::of(layout).is_some_and(|class| class.keep(block)) {
            // SAFETY: mimalloc made the block with this layout.
            unsafe { MiMalloc.dealloc(block, rounded(layout)) }
        }
    }

    unsafe fn realloc(&self, block: *mut u8, old: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller vouches for the size, and for the block with its old layout. A block
        // with no class is mimalloc's with that very layout, and a new block overlaps no other.
        unsafe {
            let new = Layout::from_size_align_unchecked(size, old.align());
            match (Class::of(old), Class::of(new)) {
                (None, None) => MiMalloc.realloc(block, old, size),
                (from, to) if from == to => block,
                _ => {
                    let moved = self.alloc(new);
                    if !moved.is_null() {
                        block.copy_to_nonoverlapping(moved, size.min(old.size()));
                        self.dealloc(block, old);
                    }
                    moved
                }
            }
        }
    }
}

#[inline]
fn rounded(layout: Layout) -> Layout {
    let of_class = |class: Class| Layout::from_size_align(class.size, UNIT_BYTES).ok();
    Class::of(layout).and_then(of_class).unwrap_or(layout)
}

/// Four sizes to each doubling, as mimalloc has them, so that rounding up wastes nothing more.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Class {
    index: usize,
    size: usize,
}

impl Class {
    #[inline]
    fn of(layout: Layout) -> Option<Self> {
        let is_small = layout.size() <= BLOCK_BYTES_MAX && layout.align() <= UNIT_BYTES;
        is_small.then(|| Self::of_size(layout.size()))
    }

    #[inline]
    const fn of_size(size: usize) -> Self {
        let last_unit = size.saturating_sub(1) / UNIT_BYTES;
        let doublings = (last_unit | 4).ilog2() as usize - 2;
        let step = last_unit >> doublings;
        Self {
            index: 4 * doublings + step,
            size: ((step + 1) << doublings) * UNIT_BYTES,
        }
    }

    #[inline]
    fn take(self) -> Option<*mut u8> {
        RECENT.with_borrow_mut(|stacks| {
            let stack = &mut stacks[self.index];
            if let Some(&later) = stack.iter().nth_back(PREFETCH_DISTANCE) {
                prefetch_bytes(later, self.size.min(PREFETCHED_BYTES_MAX));
            }
            stack.pop()
        })
    }

    /// False if there is no room for it.
    #[inline]
    fn keep(self, block: *mut u8) -> bool {
        RECENT.with_borrow_mut(|stacks| {
            let stack = &mut stacks[self.index];
            let has_room = stack.len() < stack.capacity();
            if has_room {
                stack.push(block);
            }
            has_room
        })
    }
}

#[cfg(test)]
mod tests {
    use std::slice;

    use super::*;

    #[test]
    fn a_class_has_one_size_that_fits_all_its_members() {
        let mut sizes = [None; CLASSES];
        for size in 1..=BLOCK_BYTES_MAX {
            let class = Class::of_size(size);
            assert!((size..size + UNIT_BYTES.max(size / 4 + 1)).contains(&class.size));
            assert_eq!(*sizes[class.index].get_or_insert(class.size), class.size);
        }
    }

    #[test]
    fn a_thread_keeps_blocks_only_once_asked_to_and_only_so_many() {
        let layout = Layout::new::<[u8; BLOCK_BYTES_MAX]>();
        let kept_of_many = || {
            // SAFETY: each block is freed once, with its layout.
            unsafe {
                let blocks: Vec<_> = (0..200).map(|_| Allocator.alloc(layout)).collect();
                for block in blocks {
                    Allocator.dealloc(block, layout);
                }
            }
            RECENT.with_borrow(|stacks| stacks[CLASSES - 1].len())
        };
        assert_eq!(kept_of_many(), 0);
        reuse_recent_blocks();
        assert_eq!(kept_of_many() * BLOCK_BYTES_MAX, KEPT_BYTES_MAX);
    }

    #[test]
    fn blocks_keep_their_bytes_and_alignment_through_any_use() {
        reuse_recent_blocks();
        let mut random = fastrand::Rng::with_seed(1);
        let mut live: Vec<(*mut u8, Layout, u8)> = Vec::new();
        for _ in 0..20_000 {
            let size = 1 << random.usize(..15);
            let size = random.usize(1..=size);
            let old = (random.usize(..64) < live.len())
                .then(|| live.swap_remove(random.usize(..live.len())));
            let align = old.map_or(1 << random.usize(..8), |(_, old, _)| old.align());
            let (layout, fill) = (Layout::from_size_align(size, align).unwrap(), random.u8(..));
            // SAFETY: a block is used within its layout, and read only where it has been written.
            unsafe {
                let holds = |block, len, byte| slice::from_raw_parts(block, len) == vec![byte; len];
                let (block, written, byte) = match (old, random.bool()) {
                    (Some((block, old, byte)), true) => {
                        assert!(holds(block, old.size(), byte));
                        Allocator.dealloc(block, old);
                        continue;
                    }
                    (Some((block, old, byte)), false) => {
                        let moved = Allocator.realloc(block, old, size);
                        (moved, size.min(old.size()), byte)
                    }
                    (None, true) => (Allocator.alloc_zeroed(layout), size, 0),
                    (None, false) => (Allocator.alloc(layout), 0, 0),
                };
                assert!(block.addr() % align == 0 && holds(block, written, byte));
                block.write_bytes(fill, size);
                live.push((block, layout, fill));
            }
        }
    }
}
