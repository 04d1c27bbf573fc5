//! Adds batches to the active segment in the way that makes their syncs cheapest.
//!
//! It writes whole blocks, which the disk can take without the page cache. After small batches it preallocates zeros,
//! so that most syncs have no new length or block to record. Recovery takes those zeros for the end of the log.

use std::io::IoSlice;
use std::iter;
use std::sync::Arc;

use crate::error::Result;
use crate::folder::File;
use crate::format::batch::END_MARK;
use crate::limits::{PREALLOCATED_BLOCKS, SMALL_BATCH_BLOCKS};

static ZEROS: [u8; 4096] = [0; 4096];

/// What follows a batch in the file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Zeros,
    /// The file ends with the batch, because no other is expected soon.
    Nothing,
}

pub struct Appender {
    file: Arc<File>,
    block_bytes: usize,
    /// Where the batches end, and where the file does.
    length: usize,
    file_length: usize,
    /// Up to this offset, the bytes after the batches may be left from an older segment.
    stale_length: usize,
    /// The bytes of small batches since the file last ended with a batch, less those of large ones. Zeros that a large
    /// batch overwrites save little, and double what is written.
    small_bytes: usize,
    /// What the last block holds, unless it is full.
    tail: Vec<u8>,
}

impl Appender {
    /// The batches end at `length`. If the file does not, an end mark has to follow them.
    pub fn new(file: Arc<File>, length: u32) -> Result<Self> {
        let (block_bytes, end) = (file.block_bytes(), length as usize);
        let tail = file.read(length - (end % block_bytes) as u32, end % block_bytes)?.to_vec();
        let file_length = file.size()? as usize;
        Ok(Self { file, block_bytes, length: end, file_length, stale_length: file_length, small_bytes: 0, tail })
    }

    pub fn write(&mut self, batch: &[IoSlice<'_>], ending: Ending) -> Result<()> {
        let end = self.length + batch.iter().map(|slice| slice.len()).sum::<usize>();
        self.small_bytes = match self.is_small(end) {
            true => (self.small_bytes + end - self.length).min(2 * PREALLOCATED_BLOCKS * self.block_bytes),
            false => self.small_bytes.saturating_sub(end - self.length),
        };
        let padded_end = if ending == Ending::Zeros { self.padded(end) } else { end };
        let zeros = (end..padded_end).step_by(ZEROS.len()).map(|at| &ZEROS[..ZEROS.len().min(padded_end - at)]);
        let kept = iter::once(&self.tail[..]).chain(batch.iter().map(|slice| &slice[..]));
        let mut slices: Vec<_> = kept.clone().chain(zeros).map(IoSlice::new).collect();
        self.file.write((self.length - self.tail.len()) as u32, &mut slices)?;
        self.tail = last_bytes(kept, end % self.block_bytes);
        (self.length, self.file_length) = (end, self.file_length.max(padded_end));
        if ending == Ending::Nothing {
            if self.file_length > end {
                self.file.truncate(end as u32)?;
            }
            (self.file_length, self.stale_length, self.small_bytes) = (end, end, 0);
        }
        Ok(())
    }

    pub fn has_stale_end(&self) -> bool {
        self.length < self.stale_length
    }

    pub fn sync(&self) -> Result<()> {
        self.file.sync()
    }

    fn is_small(&self, batch_end: usize) -> bool {
        batch_end - self.length < SMALL_BATCH_BLOCKS * self.block_bytes
    }

    /// Where a write stops whose batch ends at `end`. The zeros grow with the traffic, so a quiet log gets few.
    fn padded(&self, end: usize) -> usize {
        let preallocated = if end > self.file_length && self.is_small(end) { self.small_bytes / 2 } else { 0 };
        let mark = if end < self.stale_length { END_MARK.len() } else { 0 };
        (end + preallocated.max(mark)).next_multiple_of(self.block_bytes)
    }
}

fn last_bytes<'a>(parts: impl DoubleEndedIterator<Item = &'a [u8]>, count: usize) -> Vec<u8> {
    let (mut bytes, mut missing) = (vec![0; count], count);
    for part in parts.rev() {
        let taken = part.len().min(missing);
        bytes[missing - taken..missing].copy_from_slice(&part[part.len() - taken..]);
        missing -= taken;
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SimulatedDisk;
    use crate::folder::{Folder, unpredictable};
    use crate::index::Segment;

    #[test]
    fn the_file_holds_the_batches_and_then_only_zeros_and_seldom_grows() {
        let folder = Folder::new(SimulatedDisk::default(), unpredictable());
        let segment = Segment::empty(1, 7);
        let file = Arc::new(folder.create_segment(segment).unwrap());
        let content = || file.read(0, file.size().unwrap() as usize).unwrap();
        let (mut expected, mut appender) = (content().to_vec(), Appender::new(file.clone(), segment.length).unwrap());
        let mut sizes = Vec::new();
        for number in 1..=1000_usize {
            let batch = vec![number as u8 | 1; number % 50];
            let (first, second) = batch.split_at(batch.len() / 3);
            appender.write(&[IoSlice::new(first), IoSlice::new(second)], Ending::Zeros).unwrap();
            expected.extend(batch);
            let content = content();
            assert!(content.starts_with(&expected) && content[expected.len()..].iter().all(|&byte| byte == 0));
            sizes.push(content.len());
        }
        sizes.dedup();
        assert!(sizes.len() < 30, "it grew {} times", sizes.len());

        appender.write(&[IoSlice::new(b"last")], Ending::Nothing).unwrap();
        assert_eq!(content(), [&expected[..], b"last"].concat());
    }

    #[test]
    fn small_batches_between_large_ones_preallocate_next_to_nothing() {
        let folder = Folder::new(SimulatedDisk::default(), unpredictable());
        let segment = Segment::empty(1, 7);
        let file = Arc::new(folder.create_segment(segment).unwrap());
        let mut appender = Appender::new(file.clone(), segment.length).unwrap();
        for size in [1000, 40].repeat(20) {
            appender.write(&[IoSlice::new(&vec![1; size])], Ending::Zeros).unwrap();
            assert!(file.size().unwrap() as usize - appender.length < 2 * file.block_bytes());
        }
    }
}
