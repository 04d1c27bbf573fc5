//! How a segment is framed: a header, then batches of checksummed records.

use std::io::IoSlice;

use bytes::Bytes;
use crc32fast::Hasher;

use super::codec::Decoder;
use super::{Place, Record, SEGMENT_VERSION, SegmentId};
use crate::limits::OWN_SLICE_BYTES;

pub const SEGMENT_HEADER_BYTES: u32 = 24;
pub const BATCH_HEADER_BYTES: u32 = 20;
pub const RECORD_HEADER_BYTES: usize = 8;
/// Stands in place of the next batch's header, where a segment is written over an older one.
pub const END_MARK: [u8; BATCH_HEADER_BYTES as usize] = [0; _];

/// Whether these bytes are an end mark, or as much of one as the file has room for.
pub fn begins_blank(bytes: &[u8]) -> bool {
    bytes.iter().take(END_MARK.len()).all(|&byte| byte == 0)
}

/// The manifest repeats all of this, so a header is checked by comparing it.
pub fn segment_header(segment: SegmentId, salt: u64) -> Vec<u8> {
    [&b"MOORLSEG"[..], &SEGMENT_VERSION.to_le_bytes(), &segment.to_le_bytes(), &salt.to_le_bytes()].concat()
}

/// Starts a checksum. Since it covers the salt and the offset, bytes from another segment or offset fail it.
fn checksum(salt: u64, offset: u32, length: u32) -> Hasher {
    let mut prefix = [0; 16];
    prefix[..8].copy_from_slice(&salt.to_le_bytes());
    prefix[8..12].copy_from_slice(&offset.to_le_bytes());
    prefix[12..].copy_from_slice(&length.to_le_bytes());
    let mut hasher = Hasher::new();
    hasher.update(&prefix);
    hasher
}

pub struct BatchHeader {
    /// The length of the whole batch, this header included.
    pub length: u32,
    /// Everything before this offset had been synced when the batch was written.
    pub synced: u32,
}

impl BatchHeader {
    fn checksum(&self, salt: u64, offset: u32) -> u32 {
        let mut hasher = checksum(salt, offset, self.length);
        hasher.update(&self.synced.to_le_bytes());
        hasher.finalize()
    }

    /// A header begins with the salt, which no client knows, so a message body cannot pass for one.
    pub fn decode(bytes: &[u8], salt: u64, offset: u32) -> Option<Self> {
        let mut input = Decoder(bytes.strip_prefix(&salt.to_le_bytes())?);
        let header = Self { length: input.fixed_small()?, synced: input.fixed_small()? };
        let sound = header.length >= BATCH_HEADER_BYTES && header.synced <= offset;
        (sound && input.fixed_small()? == header.checksum(salt, offset)).then_some(header)
    }
}

/// The record at the start of `bytes`, header included, if it is whole and its checksum holds.
pub fn checked_record(bytes: &[u8], salt: u64, offset: u32) -> Option<&[u8]> {
    let mut input = Decoder(bytes);
    let (length, expected) = (input.fixed_small()?, input.fixed_small()?);
    let record = bytes.get(..length as usize)?;
    let mut hasher = checksum(salt, offset, length);
    hasher.update(record.get(RECORD_HEADER_BYTES..)?);
    (hasher.finalize() == expected).then_some(record)
}

/// Lays records out for one vectored write.
pub struct BatchBuilder {
    salt: u64,
    place: Place,
    buffer: Vec<u8>,
    /// Long data that is not copied into `buffer`, each with the offset in `buffer` at which it belongs.
    inserts: Vec<(usize, Bytes)>,
}

impl BatchBuilder {
    /// Everything before `offset` must have been synced.
    pub fn new(segment: SegmentId, salt: u64, offset: u32) -> Self {
        let place = Place { segment, offset, length: BATCH_HEADER_BYTES };
        Self { salt, place, buffer: vec![0; BATCH_HEADER_BYTES as usize], inserts: Vec::new() }
    }

    pub fn length(&self) -> u32 {
        self.place.length
    }

    pub fn push(&mut self, record: &Record) -> Place {
        let start = self.buffer.len();
        self.buffer.extend_from_slice(&[0; RECORD_HEADER_BYTES]);
        record.encode_fields(&mut self.buffer);
        let length = (self.buffer.len() - start + record.bulk().map(Bytes::len).sum::<usize>()) as u32;
        let offset = self.place.offset + self.place.length;

        let mut hasher = checksum(self.salt, offset, length);
        hasher.update(&self.buffer[start + RECORD_HEADER_BYTES..]);
        for data in record.bulk() {
            hasher.update(data);
            if data.len() < OWN_SLICE_BYTES {
                self.buffer.extend_from_slice(data);
            } else {
                self.inserts.push((self.buffer.len(), data.clone()));
            }
        }
        self.fill(start, [length, hasher.finalize()]);
        self.place.length += length;
        Place { segment: self.place.segment, offset, length }
    }

    pub fn finish(&mut self) -> Vec<IoSlice<'_>> {
        let header = BatchHeader { length: self.place.length, synced: self.place.offset };
        self.buffer[..8].copy_from_slice(&self.salt.to_le_bytes());
        self.fill(8, [header.length, header.synced, header.checksum(self.salt, self.place.offset)]);

        let mut slices = Vec::with_capacity(self.inserts.len() * 2 + 1);
        let mut start = 0;
        for (end, data) in &self.inserts {
            slices.extend([IoSlice::new(&self.buffer[start..*end]), IoSlice::new(data)]);
            start = *end;
        }
        slices.push(IoSlice::new(&self.buffer[start..]));
        slices
    }

    fn fill<const N: usize>(&mut self, start: usize, numbers: [u32; N]) {
        self.buffer[start..start + N * 4].copy_from_slice(numbers.map(u32::to_le_bytes).as_flattened());
    }
}
