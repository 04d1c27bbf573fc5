//! The summary that ends a sealed segment: what in it was still needed, so that start-up reads no bodies.

use moorline_model::GroupId;

use super::codec::{Decoder, Encode};
use super::{Holder, Place, SegmentId};

/// One group's part of a summary.
#[derive(Debug, PartialEq, Eq)]
pub struct Section {
    pub group: GroupId,
    pub entries: Vec<Holder>,
    /// The lineage of the carried records.
    pub lineage: u64,
    pub carried: Vec<Holder>,
}

/// Both lists are in the order of their entries.
pub fn encode_section(
    out: &mut Vec<u8>,
    group: GroupId,
    entries: impl ExactSizeIterator<Item = Holder>,
    lineage: u64,
    carried: &[Holder],
) {
    out.number(group.0);
    out.count(entries.len());
    let (mut next_index, mut next_offset) = (0, 0);
    for Holder { entries, place, bodies } in entries {
        out.number(entries.start - next_index);
        out.number(place.offset - next_offset);
        out.number(place.length);
        out.number(bodies);
        (next_index, next_offset) = (entries.end, place.offset + place.length);
    }
    out.fixed(lineage);
    out.count(carried.len());
    for Holder { entries, place, bodies } in carried {
        out.number(entries.start);
        out.number(entries.end);
        out.number(place.offset);
        out.number(place.length);
        out.number(*bodies);
    }
}

/// `summary` is where the summary itself is. Everything that it names must lie before it.
pub fn decode(encoded: &[u8], summary: Place) -> Option<Vec<Section>> {
    let mut input = Decoder(encoded);
    let mut sections = Vec::new();
    while !input.0.is_empty() {
        let section = decode_section(&mut input, summary.segment)?;
        let sound = |holder: &Holder| !holder.entries.is_empty() && holder.place.end() <= summary.offset.into();
        if !section.entries.iter().chain(&section.carried).all(sound) {
            return None;
        }
        sections.push(section);
    }
    Some(sections)
}

fn decode_section(input: &mut Decoder, segment: SegmentId) -> Option<Section> {
    let group = input.group()?;
    let (mut next_index, mut next_offset) = (0u64, 0u32);
    let entries = input.list(|input| {
        let index = next_index.checked_add(input.number()?)?;
        let place = Place { segment, offset: next_offset.checked_add(input.small()?)?, length: input.small()? };
        (next_index, next_offset) = (index.checked_add(1)?, place.offset.checked_add(place.length)?);
        Some(Holder { entries: index..next_index, place, bodies: input.small()? })
    })?;
    let lineage = input.fixed()?;
    let carried = input.list(|input| {
        let entries = input.number()?..input.number()?;
        let place = Place { segment, offset: input.small()?, length: input.small()? };
        Some(Holder { entries, place, bodies: input.small()? })
    })?;
    Some(Section { group, entries, lineage, carried })
}
