//! Keeps a shard from waiting for memory.
//!
//! With hundreds of streams, a stream's state has left the cache by the time its next token comes.
//! Fetching it then takes longer than all the work that is done with it.

mod allocator;

pub use allocator::{Allocator, reuse_recent_blocks};

const LINE_BYTES: usize = 64;

/// Starts to fetch a value into the cache, so that its misses overlap with each other and with
/// those that follow. What it points to is not fetched.
#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    prefetch_bytes(std::ptr::from_ref(value).cast(), size_of_val(value));
}

#[inline]
fn prefetch_bytes(start: *const u8, len: usize) {
    let skew = start.addr() % LINE_BYTES;
    for offset in (0..skew + len).step_by(LINE_BYTES) {
        prefetch_line(start.wrapping_sub(skew).wrapping_add(offset));
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline]
fn prefetch_line(line: *const u8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: every x86-64 has the instruction, which is only a hint and never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(line.cast()) }
}

/// Stable Rust has no such hint here.
#[cfg(not(target_arch = "x86_64"))]
fn prefetch_line(_: *const u8) {}
