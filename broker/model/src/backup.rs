//! A backup's file, as `docs/backup.md` lays it out, and what the admin API says of it.
//!
//! Each frame ends with a digest of itself and all before it, so none can be changed, moved or left out unnoticed.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes, BytesMut};
use ring::digest::{Context, SHA256, SHA256_OUTPUT_LEN};
use serde::{Deserialize, Serialize};

/// `GET` answers a whole backup.
pub const BACKUP_PATH: &str = "/api/v1/backup";
/// `POST` takes the payload of one frame with [`RestoreQuery`], and answers [`Restored`].
pub const RESTORE_PATH: &str = "/api/v1/restore";

pub const VERSION: u32 = 1;
pub const MAX_PAYLOAD_BYTES: usize = 64 << 20;

/// How every backup begins, whatever its version.
pub const MAGIC: &[u8; 8] = b"MOORLBAK";
const OPENING_BYTES: usize = MAGIC.len() + size_of::<u32>();
/// A frame's kind and length.
const HEAD_BYTES: usize = 1 + size_of::<u32>();

type Digest = [u8; SHA256_OUTPUT_LEN];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// [`Contents`], as JSON.
    Contents = 1,
    Topology = 2,
    Profiles = 3,
    Messages = 4,
    End = 5,
    /// Sent in place of the end frame: why the broker could not finish.
    Failure = 6,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Frame {
    pub kind: FrameKind,
    pub payload: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Contents {
    /// Identifies the broker that was backed up. A restore uses it to recognize repeats.
    pub source: String,
    pub taken_unix_ms: u64,
    pub resources: u64,
    /// Includes subscriptions.
    pub queues: u64,
    pub messages: u64,
    pub dead_letters: u64,
    /// The size of the messages and the dead letters.
    pub bytes: u64,
    /// Whether the profiles have their password verifiers.
    pub passwords: bool,
    /// Unset for a backup of the whole broker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The queues, as `NAMESPACE/NAME`, whose messages it lacks because their group had no leader.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub lacks: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct BackupQuery {
    pub without_passwords: bool,
    pub namespace: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RestoreQuery {
    pub version: u32,
    /// As [`Contents::source`].
    pub source: String,
    /// Defer the ClientProfiles, if declaring them would close an open broker to the rest of the restore's requests.
    #[serde(default)]
    pub stay_open: bool,
    /// Only this namespace, and with `queue` only the queue or the subscriptions of that name in it.
    pub namespace: Option<String>,
    pub queue: Option<String>,
    /// Answers what would be done, and changes nothing.
    #[serde(default)]
    pub dry_run: bool,
    /// Also declares the ClientProfiles.
    #[serde(default)]
    pub logins: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Restored {
    /// How many resources and queues were created.
    pub resources: u64,
    pub queues: u64,
    /// The counts of messages include dead letters.
    pub messages: u64,
    /// Messages that were still in their queue, or had been restored to it before.
    pub already_there: u64,
    pub refused_messages: u64,
    /// The messages that each queue gets, by `NAMESPACE/NAME`.
    pub by_queue: BTreeMap<String, u64>,
    /// The resources, Topics and queues of the backup that were within the namespace and queue asked for.
    pub matched: u64,
    /// What a restore does not bring back, in words.
    pub left_out: Vec<String>,
    /// The resources whose existing version was kept, in words.
    pub kept: Vec<String>,
    /// What could not be restored, in words.
    pub refused: Vec<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub put_off: bool,
}

#[derive(Default)]
pub struct Writer {
    /// `None` before the first frame.
    last: Option<Digest>,
}

impl Writer {
    /// The next bytes of the file. `None` if the payload is too long.
    pub fn frame(&mut self, kind: FrameKind, payload: &[u8]) -> Option<Bytes> {
        let length = u32::try_from(payload.len()).ok().filter(|_| payload.len() <= MAX_PAYLOAD_BYTES)?;
        let mut bytes = Vec::with_capacity(OPENING_BYTES + HEAD_BYTES + payload.len() + SHA256_OUTPUT_LEN);
        if self.last.is_none() {
            bytes.extend(MAGIC.iter().chain(&VERSION.to_le_bytes()));
        }
        let start = bytes.len();
        bytes.push(kind as u8);
        bytes.extend(length.to_le_bytes());
        bytes.extend_from_slice(payload);
        let digest = *self.last.insert(digest_of(&self.last.unwrap_or_default(), &bytes[start..]));
        bytes.extend(digest);
        Some(bytes.into())
    }
}

/// Takes a file in pieces of any size, and gives out the frames that pass their check. It holds one frame at a time.
#[derive(Default)]
pub struct Reader {
    unread: BytesMut,
    /// The file offset of the first unread byte.
    offset: u64,
    last: Digest,
    ended: bool,
}

impl Reader {
    pub fn push(&mut self, bytes: &[u8]) {
        self.unread.extend_from_slice(bytes);
    }

    /// `None` if it needs more bytes.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, String> {
        if self.ended && !self.unread.is_empty() {
            return Err(format!("it goes on after its end, at offset {}", self.offset));
        }
        if self.offset == 0 && !self.take_opening()? {
            return Ok(None);
        }
        let Some(&[code, a, b, c, d]) = self.unread.first_chunk::<HEAD_BYTES>() else { return Ok(None) };
        let (length, offset) = (u32::from_le_bytes([a, b, c, d]) as usize, self.offset);
        let damaged = || format!("it is damaged in the frame at offset {offset}");
        let kinds = [FrameKind::Topology, FrameKind::Profiles, FrameKind::Messages, FrameKind::End, FrameKind::Failure];
        let expected = if offset == OPENING_BYTES as u64 { &[FrameKind::Contents] } else { &kinds[..] };
        let kind = expected
            .iter()
            .copied()
            .find(|&kind| kind as u8 == code && length <= MAX_PAYLOAD_BYTES)
            .ok_or_else(damaged)?;
        if self.unread.len() < HEAD_BYTES + length + SHA256_OUTPUT_LEN {
            return Ok(None);
        }
        let frame = self.unread.split_to(HEAD_BYTES + length).freeze();
        self.last = digest_of(&self.last, &frame);
        if self.unread.split_to(SHA256_OUTPUT_LEN)[..] != self.last {
            return Err(damaged());
        }
        (self.offset, self.ended) = (offset + (frame.len() + SHA256_OUTPUT_LEN) as u64, kind == FrameKind::End);
        let payload = frame.slice(HEAD_BYTES..);
        match kind {
            FrameKind::Failure => Err(format!("the broker could not finish it: {}", String::from_utf8_lossy(&payload))),
            kind => Ok(Some(Frame { kind, payload })),
        }
    }

    /// Call it when there are no more bytes and no more frames.
    pub fn finish(&self) -> Result<(), String> {
        let size = self.offset + self.unread.len() as u64;
        self.ended
            .then_some(())
            .ok_or_else(|| format!("it is cut short after {size} bytes, or damaged at offset {}", self.offset))
    }

    fn take_opening(&mut self) -> Result<bool, String> {
        if !self.unread.iter().zip(MAGIC).all(|(found, expected)| found == expected) {
            return Err("it is not a Moorline backup".to_owned());
        }
        if self.unread.len() < OPENING_BYTES {
            return Ok(false);
        }
        self.unread.advance(MAGIC.len());
        self.offset = OPENING_BYTES as u64;
        match self.unread.get_u32_le() {
            VERSION => Ok(true),
            other => Err(format!(
                "it has format {other}, and this moorline reads format {VERSION}; use the version that wrote it"
            )),
        }
    }
}

fn digest_of(previous: &Digest, frame: &[u8]) -> Digest {
    let mut context = Context::new(&SHA256);
    context.update(previous);
    context.update(frame);
    context.finish().as_ref().try_into().expect("a digest has its algorithm's length")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frames() -> [Bytes; 4] {
        let mut writer = Writer::default();
        let kinds = [FrameKind::Contents, FrameKind::Messages, FrameKind::Messages, FrameKind::End];
        kinds.map(|kind| writer.frame(kind, b"payload").unwrap())
    }

    fn count_frames(file: &[u8]) -> Result<usize, String> {
        let (mut reader, mut count) = (Reader::default(), 0);
        for piece in file.chunks(7) {
            reader.push(piece);
            while reader.next_frame()?.is_some() {
                count += 1;
            }
        }
        reader.finish().map(|()| count)
    }

    #[test]
    fn no_bit_can_change_and_no_end_can_be_missing() {
        let file = frames().concat();
        assert_eq!(count_frames(&file), Ok(4));
        for bit in 0..file.len() * 8 {
            let mut changed = file.clone();
            changed[bit / 8] ^= 1 << (bit % 8);
            assert!(count_frames(&changed).is_err() && count_frames(&file[..bit / 8]).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn no_frame_can_be_left_out_or_added() {
        let [contents, first, second, end] = frames();
        assert!(count_frames(&[&contents[..], &second, &end].concat()).is_err());
        assert!(count_frames(&[&contents[..], &first, &second, &end, &end].concat()).is_err());
    }
}
