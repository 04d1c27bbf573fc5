//! A fast path for the lists that come with every message: a transfer, a disposition and a header.
//!
//! It reads and checks in one pass, but knows only the forms that clients usually write. `None` does not mean that the
//! input is invalid: the caller falls back to the general reader.

use super::Kind;
use super::code;

pub(crate) struct Usual<'a> {
    fields: &'a [u8],
    /// How many fields are left. Fields beyond the count read as null.
    remaining: u32,
}

impl<'a> Usual<'a> {
    /// The composite of this kind that `bytes` starts with, and what follows it.
    #[inline(always)]
    pub fn split(kind: Kind, bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        match *bytes.strip_prefix(&[code::DESCRIBED, code::SMALL_ULONG, kind as u8])? {
            [code::LIST8, size, ref rest @ ..] => {
                let (list, after) = rest.split_at_checked(size.into())?;
                let (&count, fields) = list.split_first()?;
                Some((Self { fields, remaining: count.into() }, after))
            }
            [code::LIST32, a, b, c, d, ref rest @ ..] => {
                let (list, after) = rest.split_at_checked(u32::from_be_bytes([a, b, c, d]) as usize)?;
                let (&count, fields) = list.split_first_chunk()?;
                Some((Self { fields, remaining: u32::from_be_bytes(count) }, after))
            }
            [code::LIST0, ref after @ ..] => Some((Self { fields: &[], remaining: 0 }, after)),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn number(&mut self) -> Option<Option<u32>> {
        match self.code()? {
            code::UINT => self.take().map(|bytes| Some(u32::from_be_bytes(bytes))),
            code::UINT0 => Some(Some(0)),
            code::SMALL_UINT | code::UBYTE => self.take().map(|[byte]| Some(byte.into())),
            code::NULL => Some(None),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn bool(&mut self) -> Option<Option<bool>> {
        match self.code()? {
            code::FALSE => Some(Some(false)),
            code::TRUE => Some(Some(true)),
            code::NULL => Some(None),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn flag(&mut self) -> Option<bool> {
        self.bool().map(Option::unwrap_or_default)
    }

    #[inline(always)]
    pub fn null(&mut self) -> Option<()> {
        (self.code()? == code::NULL).then_some(())
    }

    #[inline(always)]
    pub fn skip_tag(&mut self) -> Option<()> {
        match self.code()? {
            code::BINARY8 => self.take().and_then(|[size]| self.fields.split_off(..usize::from(size))).map(drop),
            code::NULL => Some(()),
            _ => None,
        }
    }

    /// A composite of this kind that has no fields.
    #[inline(always)]
    pub fn empty(&mut self, kind: Kind) -> Option<()> {
        self.remaining = self.remaining.checked_sub(1)?;
        let (inner, after) = Self::split(kind, self.fields)?;
        self.fields = after;
        inner.end()
    }

    /// Whether all the fields have been read, with no bytes left over.
    #[inline(always)]
    pub fn end(self) -> Option<()> {
        (self.remaining == 0 && self.fields.is_empty()).then_some(())
    }

    #[inline(always)]
    fn code(&mut self) -> Option<u8> {
        let Some(remaining) = self.remaining.checked_sub(1) else { return Some(code::NULL) };
        self.remaining = remaining;
        self.take().map(|[code]| code)
    }

    #[inline(always)]
    fn take<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (&bytes, rest) = self.fields.split_first_chunk()?;
        self.fields = rest;
        Some(bytes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::frame::disposition::{ClientDeliveryState, Disposition};
    use crate::frame::performative;
    use crate::frame::transfer::Transfer;
    use crate::message::Header;
    use crate::{Outcome, Value};

    /// As Proton, Qpid JMS and rhea write them, each with a byte of payload.
    const SAMPLES: [&[u8]; 7] = [
        b"\x00\x53\x14\xc0\x0b\x04\x43\x70\0\0\x01\0\xa0\x01t\x43!",
        b"\x00\x53\x14\xd0\0\0\0\x12\0\0\0\x0b\x52\x01\x43\xa0\x01t\x43\x42\x41\x40\x40\x42\x42\x41!",
        b"\x00\x53\x15\xc0\x0b\x05\x41\x52\x07\x52\x09\x41\x00\x53\x24\x45!",
        b"\x00\x53\x15\xd0\0\0\0\x0d\0\0\0\x06\x41\x43\x40\x42\x00\x53\x24\x45\x42!",
        b"\x00\x53\x70\xc0\x02\x01\x41!",
        b"\x00\x53\x70\xc0\x0c\x05\x41\x50\x09\x70\0\0\x03\xe8\x42\x52\x02!",
        b"\x00\x53\x70\x45!",
    ];

    /// Whether a shortcut was taken.
    fn agrees_with_the_general_reader(bytes: &[u8]) -> bool {
        if let Some((transfer, size)) = Transfer::read_usual(bytes) {
            let (fields, general_size) = performative(bytes).unwrap();
            assert_eq!((Transfer::read(fields), general_size), (Ok((transfer, None)), size));
        } else if let Some(disposition) = Disposition::read_acceptance(bytes) {
            let verdict = ClientDeliveryState { outcome: Some(Outcome::Accepted), transaction: None };
            assert_eq!(Disposition::read(performative(bytes).unwrap().0), Ok((disposition, verdict, None)));
        } else if let Some((header, rest)) = Header::split_usual(bytes) {
            let (section, general_rest) = Value::split(bytes).unwrap();
            assert_eq!((Header::read(Kind::of(section).unwrap().1), general_rest), (Some(header), rest));
        } else {
            return false;
        }
        true
    }

    #[test]
    fn the_usual_forms_take_the_shortcut_and_no_changed_byte_makes_it_disagree() {
        for sample in SAMPLES {
            assert!(agrees_with_the_general_reader(sample), "{sample:x?}");
            for position in 0..sample.len() {
                agrees_with_the_general_reader(&sample[..position]);
                for byte in 0..=u8::MAX {
                    let mut changed = sample.to_vec();
                    changed[position] = byte;
                    agrees_with_the_general_reader(&changed);
                }
            }
        }
    }

    proptest! {
        #[test]
        fn nor_do_several(sample in prop::sample::select(&SAMPLES[..]), changes: [(prop::sample::Index, u8); 3]) {
            let mut changed = sample.to_vec();
            changes.iter().for_each(|(position, byte)| *position.get_mut(&mut changed) = code::NULL + byte % 0x14);
            agrees_with_the_general_reader(&changed);
        }
    }
}
