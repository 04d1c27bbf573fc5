//! The properties of the class `basic`, as a content header carries them.

use crate::fault::{Code, Fault};
use crate::limits::MAX_SHORT_STRING_BYTES;
use crate::table::Entries;
use crate::wire::{Reader, Write};

/// The flag of the first property. Each later one has the next lower bit.
const FIRST_FLAG: u16 = 1 << 15;
/// Says that more flags follow, which this class has no use for.
const CONTINUATION_FLAG: u16 = 1;

/// Read in place. The strings need not be UTF-8.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Properties<'a> {
    pub content_type: Option<&'a [u8]>,
    pub content_encoding: Option<&'a [u8]>,
    pub headers: Option<Entries<'a>>,
    pub delivery_mode: Option<u8>,
    pub priority: Option<u8>,
    pub correlation_id: Option<&'a [u8]>,
    pub reply_to: Option<&'a [u8]>,
    pub expiration: Option<&'a [u8]>,
    pub message_id: Option<&'a [u8]>,
    /// Seconds since the Unix epoch.
    pub timestamp: Option<u64>,
    pub r#type: Option<&'a [u8]>,
    pub user_id: Option<&'a [u8]>,
    pub app_id: Option<&'a [u8]>,
    pub cluster_id: Option<&'a [u8]>,
}

impl Properties<'_> {
    /// `bytes` is a content header after its body size: the flags and the property list.
    #[inline]
    pub fn read(bytes: &[u8]) -> Result<Properties<'_>, Fault> {
        let mut reader = Reader(bytes);
        let flags = reader.u16()?;
        let mut list = ListReader { reader, flags };
        let properties = Properties {
            content_type: list.next(Reader::short_string)?,
            content_encoding: list.next(Reader::short_string)?,
            headers: list.next(Reader::long_string)?.map(Entries),
            delivery_mode: list.next(Reader::u8)?,
            priority: list.next(Reader::u8)?,
            correlation_id: list.next(Reader::short_string)?,
            reply_to: list.next(Reader::short_string)?,
            expiration: list.next(Reader::short_string)?,
            message_id: list.next(Reader::short_string)?,
            timestamp: list.next(Reader::u64)?,
            r#type: list.next(Reader::short_string)?,
            user_id: list.next(Reader::short_string)?,
            app_id: list.next(Reader::short_string)?,
            cluster_id: list.next(Reader::short_string)?,
        };
        if flags & CONTINUATION_FLAG != 0 || !list.reader.0.is_empty() {
            return Err(Fault::new(Code::FrameError, "a content header has more than the properties of its class"));
        }
        properties.headers.map_or(Ok(()), Entries::check)?;
        Ok(properties)
    }

    /// Appends the flags and the property list. The table has the entries that `headers` writes, in place of its own.
    /// It is left out if there are none and `self` has no table either. So is a string that is too long.
    #[inline]
    pub(super) fn write(&self, out: &mut Vec<u8>, headers: impl FnOnce(&mut Vec<u8>)) {
        let start = out.len();
        out.extend_from_slice(&[0; 2]);
        let mut list = ListWriter { out, flags: 0, flag: FIRST_FLAG };
        list.string(self.content_type);
        list.string(self.content_encoding);
        list.table(self.headers.is_some(), headers);
        list.fixed(self.delivery_mode.map(u8::to_be_bytes));
        list.fixed(self.priority.map(u8::to_be_bytes));
        list.string(self.correlation_id);
        list.string(self.reply_to);
        list.string(self.expiration);
        list.string(self.message_id);
        list.fixed(self.timestamp.map(u64::to_be_bytes));
        list.string(self.r#type);
        list.string(self.user_id);
        list.string(self.app_id);
        list.string(self.cluster_id);
        let flags = list.flags.to_be_bytes();
        out[start..start + flags.len()].copy_from_slice(&flags);
    }
}

struct ListReader<'a> {
    reader: Reader<'a>,
    /// Shifted, so that the next property's flag is the first.
    flags: u16,
}

impl<'a> ListReader<'a> {
    #[inline(always)]
    fn next<T>(&mut self, read: impl FnOnce(&mut Reader<'a>) -> Result<T, Fault>) -> Result<Option<T>, Fault> {
        let is_present = self.flags & FIRST_FLAG != 0;
        self.flags <<= 1;
        if is_present { read(&mut self.reader).map(Some) } else { Ok(None) }
    }
}

struct ListWriter<'o> {
    out: &'o mut Vec<u8>,
    flags: u16,
    /// The next property's.
    flag: u16,
}

impl ListWriter<'_> {
    #[inline(always)]
    fn string(&mut self, string: Option<&[u8]>) {
        let string = string.filter(|string| string.len() <= MAX_SHORT_STRING_BYTES);
        if let Some(string) = string {
            self.out.push(string.len() as u8);
            self.out.extend_from_slice(string);
        }
        self.advance(string.is_some());
    }

    #[inline(always)]
    fn fixed<const N: usize>(&mut self, bytes: Option<[u8; N]>) {
        if let Some(bytes) = bytes {
            self.out.extend_from_slice(&bytes);
        }
        self.advance(bytes.is_some());
    }

    #[inline(always)]
    fn table(&mut self, even_if_empty: bool, entries: impl FnOnce(&mut Vec<u8>)) {
        let start = self.out.len();
        self.out.sized(entries);
        let is_present = even_if_empty || self.out.len() > start + size_of::<u32>();
        if !is_present {
            self.out.truncate(start);
        }
        self.advance(is_present);
    }

    #[inline(always)]
    fn advance(&mut self, was_present: bool) {
        if was_present {
            self.flags |= self.flag;
        }
        self.flag >>= 1;
    }
}

/// Appends the entries whose names are to be kept, byte for byte.
pub(super) fn copy_entries(mut entries: Entries, out: &mut Vec<u8>, is_kept: impl Fn(&[u8]) -> bool) {
    let mut rest = entries.0;
    while let Some((name, _)) = entries.next() {
        if is_kept(name) {
            out.extend_from_slice(&rest[..rest.len() - entries.0.len()]);
        }
        rest = entries.0;
    }
}
