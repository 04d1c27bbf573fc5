//! Exports a stream for a backup, and restores one.
//!
//! A stream that has never had a message takes the backup's offsets. Any other gives new ones to what it lacks. A named
//! reader's position is restored only as far as the offsets were kept, so that no reader skips a message.

use std::ops::Range;

use moorline_model::{Offset, QueueId, ReaderName};
use moorline_stream::{Query, ReaderCommand, Run, Seek};

use super::streams::HostedStream;
use crate::backlog::Arrival;
use crate::limits::EXPORT_PAGE;
use crate::seq_set::SeqSet;
use crate::{ExportedRange, MessageRange, QueueSection, Refusal, SavedStream};

impl HostedStream {
    /// Whole runs from the one at `from` on, and the offset of the next if there is one. A run with a time table is given
    /// its first time.
    pub fn export_page(&self, queue: QueueId, from: Offset) -> (Vec<ExportedRange>, Option<Offset>) {
        let (mut page, mut messages, mut bytes) = (Vec::new(), 0, 0);
        for run in self.stream.runs_from(Seek::Offset(from)) {
            (messages, bytes) = (messages + u64::from(run.count), bytes + u64::from(run.bytes));
            if !page.is_empty() && (messages > EXPORT_PAGE.messages || bytes > EXPORT_PAGE.bytes) {
                return (page, Some(run.first));
            }
            let Run { entry, ordinal, first_unix_ms: unix_ms, .. } = *run;
            let message_range =
                MessageRange { numbers: run.offsets(), origin: self.origin, unix_ms, ..Default::default() };
            page.push(ExportedRange { queue, section: QueueSection::Messages, message_range, entry, ordinal });
        }
        (page, None)
    }

    pub fn saved(&self) -> SavedStream {
        let summary = self.stream.summary();
        let readers = summary.readers.into_iter().map(|(name, reader)| (name, reader.position)).collect();
        SavedStream { end: summary.extent.end, readers }
    }

    /// Shortens `part` until either all or none of it is a repeat: restored before, or exported from this very stream,
    /// which still has it or has dropped it by its retention. Returns which.
    pub fn is_repeat(&self, restored: Option<&SeqSet>, range: &MessageRange, part: &mut Range<Offset>) -> bool {
        if restored.is_some_and(|restored| restored.narrow(part)) {
            return true;
        }
        let run = self.stream.runs_from(Seek::Offset(part.start)).next();
        let (bound, is_repeat) = match run {
            _ if range.origin != self.origin => (part.end, false),
            _ if part.start < self.stream.first() => (self.stream.first(), true),
            // A repair has lost these.
            Some(run) if part.start < run.first => (run.first, false),
            // After a repair that lost entries, other messages may have these offsets.
            Some(run) => (run.end(), (run.first_unix_ms..=run.last_unix_ms).contains(&range.unix_ms)),
            None => (part.end, false),
        };
        part.end = part.end.min(bound);
        is_repeat
    }

    /// Adds the leading messages that fit, from the backup's offset `first` on, and returns how many. A restore only
    /// adds, so it fails where `maxBytes` would drop what the stream has.
    pub fn restore(&mut self, first: Offset, arrival: Arrival, sizes: &[u32]) -> Result<usize, Refusal> {
        let most = self.settings.stream.as_ref().and_then(|retention| retention.max_bytes).unwrap_or(u64::MAX);
        let mut bytes = self.stream.bytes();
        let fits = |size: &&u32| {
            let is_alone = bytes == 0;
            bytes += u64::from(**size);
            is_alone || bytes <= most
        };
        let sizes = &sizes[..sizes.iter().take_while(fits).count()];
        if sizes.is_empty() {
            return Err(Refusal::MaxBytes(most));
        }
        self.stream.begin_at(first);
        let end = self.stream.mark().end;
        let kept_until = self.offsets_kept_until.get_or_insert(end);
        if (first, *kept_until) == (end, end) {
            *kept_until += sizes.len() as Offset;
        }
        self.stream.append(arrival.entry, arrival.ordinal, sizes, arrival.unix_ms);
        Ok(sizes.len())
    }

    /// Follows the stream's last messages. A reader that exists is only ever moved back, and only if messages were added:
    /// it may have started among them while they were being restored.
    pub fn finish_restore(&mut self, saved: &SavedStream, token: u64, unix_ms: u64) {
        self.stream.begin_at(saved.end);
        let kept_until = self.offsets_kept_until.take();
        for (name, position) in &saved.readers {
            let position = kept_until.map_or(*position, |until| until.min(*position));
            if self.position_of(name).is_none_or(|own| kept_until.is_some() && position < own) {
                let command = ReaderCommand::Move { name: name.clone(), token, position, from_oldest: false };
                self.stream.change_reader(&command, unix_ms);
            }
        }
    }

    fn position_of(&self, name: &ReaderName) -> Option<Offset> {
        Some(self.stream.page(&Query { seek: Seek::Nothing, reader: Some(name.clone()) }).reader?.position)
    }
}
