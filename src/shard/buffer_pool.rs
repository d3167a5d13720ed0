//! Write buffers that a shard's replies share. One that was just used is still in the cache.

use std::cell::RefCell;
use std::rc::Rc;

const BUFFERS_MAX: usize = 256;
const BUFFER_BYTES_MAX: usize = 16 * 1024;

#[derive(Clone, Default)]
pub struct BufferPool(Rc<RefCell<Vec<Vec<u8>>>>);

impl BufferPool {
    pub fn take(&self) -> Vec<u8> {
        self.0.borrow_mut().pop().unwrap_or_default()
    }

    pub fn put(&self, mut buffer: Vec<u8>) {
        let mut buffers = self.0.borrow_mut();
        if buffers.len() < BUFFERS_MAX && (1..=BUFFER_BYTES_MAX).contains(&buffer.capacity()) {
            buffer.clear();
            buffers.push(buffer);
        }
    }
}
