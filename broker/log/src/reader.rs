//! Reads records from a segment, checking each.

use std::sync::Arc;

use bytes::Bytes;

use crate::error::{LogError, Result};
use crate::folder::{File, Folder};
use crate::format::batch::{
    BATCH_HEADER_BYTES, BatchHeader, RECORD_HEADER_BYTES, SEGMENT_HEADER_BYTES, checked_record, segment_header,
};
use crate::format::{Place, Record};
use crate::index::Segment;
use crate::limits::READ_BYTES;

const BAD_RECORD: &str = "a record fails its checksum";

pub struct Reader {
    file: Arc<File>,
    segment: Segment,
    /// The bytes last read, and their offset.
    window: (u32, Bytes),
}

/// A batch whose records all passed their checksums.
pub struct Batch {
    pub header: BatchHeader,
    pub payloads: Vec<(Place, Bytes)>,
}

impl Reader {
    pub fn new(folder: &Folder, segment: Segment) -> Result<Self> {
        Ok(Self { file: folder.segment(segment.id)?, segment, window: (0, Bytes::new()) })
    }

    pub fn check_header(&self) -> Result<()> {
        let found = self.file.read(0, SEGMENT_HEADER_BYTES as usize)?;
        let expected = found == segment_header(self.segment.id, self.segment.salt);
        expected.then_some(()).ok_or_else(|| self.damaged(0, "its header is not the one that the manifest lists"))
    }

    pub fn damaged(&self, offset: u32, reason: &'static str) -> LogError {
        self.file.damaged(offset, reason)
    }

    /// The record at `place`, in memory of its own. The same read fetches what follows, up to `ahead_to`.
    pub fn record(&mut self, place: Place, ahead_to: u64) -> Result<Record> {
        let bytes = self.bytes(place.offset, place.length, ahead_to)?;
        if checked_record(&bytes, self.segment.salt, place.offset).is_none_or(|record| record.len() != bytes.len()) {
            return Err(self.damaged(place.offset, BAD_RECORD));
        }
        let payload = match bytes.len() == self.window.1.len() {
            true => bytes.slice(RECORD_HEADER_BYTES..),
            false => Bytes::copy_from_slice(&bytes[RECORD_HEADER_BYTES..]),
        };
        self.decode(place, &payload)
    }

    pub fn decode(&self, place: Place, payload: &Bytes) -> Result<Record> {
        Record::decode(payload).ok_or_else(|| self.damaged(place.offset, "a record has a layout that is not known"))
    }

    pub fn batch(&mut self, offset: u32) -> Result<Batch> {
        let Segment { id, salt, length } = self.segment;
        let header = BatchHeader::decode(&self.bytes(offset, BATCH_HEADER_BYTES, length.into())?, salt, offset);
        let header = header.ok_or_else(|| self.damaged(offset, "a batch's header fails its checksum"))?;
        let bytes = self.bytes(offset, header.length, length.into())?;
        let mut payloads = Vec::new();
        let mut start = BATCH_HEADER_BYTES as usize;
        while start < bytes.len() {
            let offset = offset + start as u32;
            let record =
                checked_record(&bytes[start..], salt, offset).ok_or_else(|| self.damaged(offset, BAD_RECORD))?;
            let place = Place { segment: id, offset, length: record.len() as u32 };
            payloads.push((place, bytes.slice_ref(&record[RECORD_HEADER_BYTES..])));
            start += record.len();
        }
        Ok(Batch { header, payloads })
    }

    /// Whether some later batch says that the byte at `offset` had been synced.
    pub fn was_synced(&mut self, offset: u32) -> Result<bool> {
        let Segment { salt, length, .. } = self.segment;
        let mut start = offset;
        while length - start >= BATCH_HEADER_BYTES {
            let bytes = self.bytes(start, (length - start).min(READ_BYTES as u32), 0)?;
            for candidate in bytes.windows(BATCH_HEADER_BYTES as usize) {
                if BatchHeader::decode(candidate, salt, start).is_some_and(|header| header.synced > offset) {
                    return Ok(true);
                }
                start += 1;
            }
        }
        Ok(false)
    }

    fn bytes(&mut self, offset: u32, length: u32, ahead_to: u64) -> Result<Bytes> {
        let end = u64::from(offset) + u64::from(length);
        if end > self.segment.length.into() {
            return Err(self.damaged(offset, "the data runs past the end of the file"));
        }
        let (start, window) = &self.window;
        if offset < *start || end > u64::from(*start) + window.len() as u64 {
            let ahead_to = ahead_to.min(u64::from(offset) + READ_BYTES as u64).min(self.segment.length.into());
            self.window = (offset, self.file.read(offset, (end.max(ahead_to) - u64::from(offset)) as usize)?);
        }
        let start = (offset - self.window.0) as usize;
        Ok(self.window.1.slice(start..start + length as usize))
    }
}
