//! Takes the messages whose bodies are lost out of a group's state, and says which they were.

use std::collections::BTreeMap;

use moorline_amqp::{Data, Sections};
use moorline_log::Entry;
use moorline_log::rescue::{Held, ScannedGroup, ScannedLog};
use moorline_model::{Bodies, EntryIndex, GroupId, QueueId};
use moorline_queue::{Command, Cursor, ExportedRange, Head, QueueSection};
use moorline_replication::decode;
use moorline_replication::offline::{Content, read_entry};

use super::RepairError;
use super::replay::DataReplay;
use super::report::{Gap, Loss, Queue, Sighting};

pub(super) struct Audit<'a> {
    pub remains: &'a ScannedLog,
    pub id: GroupId,
    pub group: &'a ScannedGroup,
}

impl Audit<'_> {
    /// With `all_in_doubt`, the group may have lost its latest entries.
    pub fn queues(&self, replay: &mut DataReplay, all_in_doubt: bool) -> Result<BTreeMap<QueueId, Queue>, RepairError> {
        let (mut queues, mut gone, mut cursor) = (BTreeMap::<_, Queue>::new(), Vec::new(), Some(Cursor::default()));
        // The message before this one, and where its body is if that is intact.
        let mut previous = None;
        while let Some(from) = cursor {
            let page;
            (page, cursor) = replay.state.export_page(from);
            for ExportedRange { queue: id, section, message_range, entry, ordinal } in page {
                let queue = queues.entry(id).or_default();
                let doubts_below = if all_in_doubt { u64::MAX } else { replay.doubts_below(id, section) };
                for (number, ordinal) in message_range.numbers.zip(ordinal..) {
                    let place = self.group.has_body(entry, ordinal).then_some((entry, ordinal));
                    let before = previous.replace((id, section, place)).filter(|it| (it.0, it.1) == (id, section));
                    let loss = queue.losses.last_mut().filter(|_| before.is_some_and(|(.., place)| place.is_none()));
                    if place.is_some() {
                        queue.may_be_delivered_again += u64::from(number < doubts_below);
                        if let Some(loss) = loss {
                            loss.before = self.id_at(place)?;
                        }
                        continue;
                    }
                    let (message_ids, unix_ms) =
                        (Vec::from_iter(self.id_in_damage(entry, ordinal)), message_range.unix_ms);
                    match loss {
                        Some(loss) => loss.extend_to(number, unix_ms, message_ids),
                        None => queue.losses.push(Loss {
                            messages: 1,
                            dead_letters: section == QueueSection::DeadLetters,
                            positions: number..=number,
                            arrived_unix_ms: unix_ms..=unix_ms,
                            after: self.id_at(before.and_then(|(.., place)| place))?,
                            before: None,
                            message_ids,
                        }),
                    }
                    queue.lost += 1;
                    match gone.last_mut() {
                        Some((of, on, _, end)) if (*of, *on, *end) == (id, section, number) => *end += 1,
                        _ => gone.push((id, section, number, number + 1)),
                    }
                }
            }
        }
        gone.into_iter().for_each(|(id, section, start, end)| replay.state.discard(id, section, start..end));
        for (&id, queue) in &mut queues {
            let depth = replay.state.depth(id).unwrap_or_default();
            (queue.messages, queue.dead_letters) = (depth.messages, depth.dead_letters);
            queue.bytes = depth.bytes + depth.dead_letter_bytes;
            queue.may_be_delivered_again = queue.may_be_delivered_again.max(depth.unacknowledged);
        }
        Ok(queues)
    }

    /// Fills in what the gap's damaged entries appear to have stored.
    pub fn look_into(&self, gap: &mut Gap) {
        let mut sightings = BTreeMap::<QueueId, Sighting>::new();
        for entry in self.damaged_entries().filter(|entry| gap.entries.contains(&entry.index.0)) {
            let Ok(Content::Commands(payload)) = read_entry(entry.clone()) else { continue };
            let Ok(Head { commands, .. }) = decode(&payload.commands) else { continue };
            let routes = commands.into_iter().filter_map(|command| match command {
                Command::Enqueue { routes, .. } => Some(routes),
                Command::Restore { .. } | Command::Compact { .. } => Some(Vec::new()),
                _ => None,
            });
            for (routes, bodies) in routes.zip(&payload.batches) {
                for route in routes {
                    let (queue, positions) = (route.queue, route.start..route.end.min(bodies.len()));
                    let seen =
                        sightings.entry(queue).or_insert(Sighting { queue, messages: 0, message_ids: Vec::new() });
                    seen.messages += positions.len() as u64;
                    seen.message_ids.extend(positions.filter_map(|position| message_id(bodies.get(position))));
                }
            }
        }
        gap.appears_to_hold = sightings.into_values().collect();
    }

    fn id_at(&self, place: Option<(EntryIndex, u32)>) -> Result<Option<String>, RepairError> {
        let Some((entry, ordinal)) = place else { return Ok(None) };
        let found = self.remains.bodies(self.group, entry, ordinal)?;
        Ok(found.and_then(|(first, bodies)| message_id(bodies.get(ordinal - first))))
    }

    fn id_in_damage(&self, index: EntryIndex, ordinal: u32) -> Option<String> {
        let within = |first: u32, bodies: &Bodies| {
            ordinal
                .checked_sub(first)
                .filter(|&position| position < bodies.len())
                .and_then(|at| message_id(bodies.get(at)))
        };
        self.remains.damage.iter().find_map(|damage| match &damage.held {
            Held::Entry(group, entry) if (*group, entry.index) == (self.id, index) => {
                let mut next = 0;
                entry.batches.iter().find_map(|bodies| {
                    next += bodies.len();
                    within(next - bodies.len(), bodies)
                })
            }
            Held::Bodies(group, runs) if *group == self.id => {
                runs.iter().filter(|run| run.0 == index).find_map(|(_, first, bodies)| within(*first, bodies))
            }
            _ => None,
        })
    }

    fn damaged_entries(&self) -> impl Iterator<Item = &Entry> {
        self.remains.damage.iter().filter_map(|damage| match &damage.held {
            Held::Entry(group, entry) if *group == self.id => Some(entry),
            _ => None,
        })
    }
}

impl Loss {
    fn extend_to(&mut self, number: u64, unix_ms: u64, message_ids: Vec<String>) {
        self.messages += 1;
        self.positions = *self.positions.start()..=number;
        self.arrived_unix_ms = *self.arrived_unix_ms.start()..=unix_ms;
        self.message_ids.extend(message_ids);
    }
}

fn message_id(message: &[u8]) -> Option<String> {
    let hex = |bytes: &[u8]| {
        bytes
            .iter()
            .flat_map(|byte| [byte >> 4, byte & 15])
            .filter_map(|digit| char::from_digit(digit.into(), 16))
            .collect::<String>()
    };
    match Sections::new(message).properties().message_id()?.data() {
        Data::String(text) => Some(text.to_owned()),
        Data::Unsigned(number) => Some(number.to_string()),
        Data::Binary(bytes) => Some(hex(bytes)),
        Data::Uuid(id) => Some([&id[..4], &id[4..6], &id[6..8], &id[8..10], &id[10..]].map(hex).join("-")),
        _ => None,
    }
}
