//! The buffer that the driver reads into.

use bytes::BytesMut;

use crate::limits::{LOW_MEMORY_READ_BYTES, MAX_READ_BYTES, MIN_READ_BYTES};

pub struct Input {
    pub bytes: BytesMut,
    /// How much room to offer. It grows while reads fill it.
    read_bytes: usize,
    len_before_read: usize,
    /// The size of the whole allocation, of which `bytes` is the unread end.
    pub allocated_bytes: usize,
    pub low_memory: bool,
}

impl Default for Input {
    fn default() -> Self {
        Self {
            bytes: BytesMut::new(),
            read_bytes: MIN_READ_BYTES,
            len_before_read: 0,
            allocated_bytes: 0,
            low_memory: false,
        }
    }
}

impl Input {
    pub fn prepare(&mut self) -> &mut BytesMut {
        // Accepting half the wanted room lets many small reads share one allocation.
        if self.bytes.capacity() - self.bytes.len() < self.read_bytes / 2 {
            self.bytes.reserve(self.read_bytes);
            self.allocated_bytes = self.bytes.capacity();
        }
        self.len_before_read = self.bytes.len();
        &mut self.bytes
    }

    /// Returns whether anything was read since `prepare`.
    pub fn note_read(&mut self) -> bool {
        let read = self.bytes.len().saturating_sub(self.len_before_read);
        self.len_before_read = self.bytes.len();
        if read >= self.read_bytes / 2 {
            self.read_bytes =
                (self.read_bytes * 4).min(if self.low_memory { LOW_MEMORY_READ_BYTES } else { MAX_READ_BYTES });
        }
        read > 0
    }

    /// Frees the allocation, unless much is still undecoded. Returns whether it did.
    pub fn release(&mut self) -> bool {
        let nearly_empty = self.bytes.len() <= MIN_READ_BYTES;
        if nearly_empty {
            self.shrink(MIN_READ_BYTES);
        }
        nearly_empty
    }

    /// Shrinks the allocation to what low-memory mode needs.
    pub fn trim(&mut self) {
        if self.allocated_bytes > 4 * self.bytes.len().max(LOW_MEMORY_READ_BYTES) {
            self.shrink(LOW_MEMORY_READ_BYTES);
        }
    }

    fn shrink(&mut self, read_bytes: usize) {
        self.bytes = BytesMut::from(&self.bytes[..]);
        (self.read_bytes, self.allocated_bytes) = (read_bytes, self.bytes.len());
    }
}
