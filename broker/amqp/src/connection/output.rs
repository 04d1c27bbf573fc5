//! The buffer that the driver writes from.

use crate::frame::{self, HEAD_BYTES, Layer};
use crate::limits::{LOW_MEMORY_OUTPUT_BYTES, MIN_FRAME_BYTES, PAUSE_TRANSFERS_OUTPUT_BYTES};

pub struct Output {
    pub bytes: Vec<u8>,
    /// How much of `bytes` the driver has written.
    consumed: usize,
    /// The largest frame that the client takes.
    pub max_frame_bytes: usize,
    /// No transfer is written while this much waits.
    pub pause_bytes: usize,
}

impl Default for Output {
    fn default() -> Self {
        Self {
            bytes: Vec::new(),
            consumed: 0,
            max_frame_bytes: MIN_FRAME_BYTES,
            pause_bytes: PAUSE_TRANSFERS_OUTPUT_BYTES,
        }
    }
}

impl Output {
    #[inline]
    pub fn pending(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    #[inline]
    pub fn has_room_for_transfers(&self) -> bool {
        self.pending().len() < self.pause_bytes
    }

    /// In low-memory mode little may wait, and an empty buffer is freed.
    #[inline]
    pub fn set_low_memory(&mut self, low_memory: bool) {
        self.pause_bytes = if low_memory { LOW_MEMORY_OUTPUT_BYTES } else { PAUSE_TRANSFERS_OUTPUT_BYTES };
        if low_memory {
            self.release();
        }
    }

    pub fn consume(&mut self, count: usize) {
        self.consumed += count.min(self.pending().len());
        // Moving the rest only once it is the smaller part keeps the cost per byte constant.
        if self.consumed >= self.pending().len() {
            self.bytes.drain(..self.consumed);
            self.consumed = 0;
        }
    }

    /// Writes a frame that is known to fit. `body` is told the largest frame size.
    pub(super) fn frame(&mut self, channel: u16, body: impl FnOnce(&mut Vec<u8>, usize)) {
        let max_frame_bytes = self.max_frame_bytes;
        let size = self.write(Layer::Amqp, channel, |out| body(out, max_frame_bytes));
        debug_assert!(size <= max_frame_bytes, "a frame of {size} bytes exceeds {max_frame_bytes}");
    }

    /// Writes a frame only if it fits. Returns whether it did.
    #[must_use]
    pub(super) fn try_frame(&mut self, channel: u16, body: impl FnOnce(&mut Vec<u8>)) -> bool {
        let size = self.write(Layer::Amqp, channel, body);
        let fits = size <= self.max_frame_bytes;
        if !fits {
            self.bytes.truncate(self.bytes.len() - size);
        }
        fits
    }

    pub(super) fn sasl_frame(&mut self, body: impl FnOnce(&mut Vec<u8>)) {
        self.write(Layer::Sasl, 0, body);
    }

    fn write(&mut self, layer: Layer, channel: u16, body: impl FnOnce(&mut Vec<u8>)) -> usize {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(&[0; HEAD_BYTES]);
        body(&mut self.bytes);
        let size = self.bytes.len() - start;
        self.bytes[start..start + HEAD_BYTES].copy_from_slice(&frame::head(layer, channel, size));
        size
    }

    /// Frees the allocation, unless output is waiting. Returns whether it did.
    pub fn release(&mut self) -> bool {
        let empty = self.bytes.is_empty();
        if empty {
            self.bytes = Vec::new();
        }
        empty
    }
}
