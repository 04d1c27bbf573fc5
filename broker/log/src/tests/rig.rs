//! The production writer and maintenance on a simulated disk, stepped by the test so that every run is repeatable.

use std::io::IoSlice;
use std::ops::Range;

use bytes::Bytes;
use moorline_model::{BodyRange, ClusterVersion, EntryIndex, GroupId};

use crate::error::Result;
use crate::folder::unpredictable;
use crate::format::Record;
use crate::format::batch::{BATCH_HEADER_BYTES, BatchHeader, SEGMENT_HEADER_BYTES, begins_blank, checked_record};
use crate::maintenance::Maintenance;
use crate::writer::Writer;
use crate::{Config, Disk, Entry, LiveSet, Log, OnSynced, SimulatedDisk};

pub const GROUP: GroupId = GroupId(1);
pub const OTHER: GroupId = GroupId(2);
const MAX_SETTLING_STEPS: usize = 10_000;

pub struct Rig {
    pub disk: SimulatedDisk,
    pub config: Config,
    pub log: Log,
    pub writer: Writer,
    pub maintenance: Maintenance,
}

impl Rig {
    pub fn new(segment_bytes: u64) -> Self {
        Self::open(&SimulatedDisk::default(), &Config { segment_bytes, ..Config::default() }).unwrap()
    }

    pub fn open(disk: &SimulatedDisk, config: &Config) -> Result<Self> {
        let (log, writer, maintenance) = Log::without_threads(disk.clone(), config, unpredictable())?;
        Ok(Self { disk: disk.clone(), config: config.clone(), log, writer, maintenance })
    }

    /// From the next batch on, the log uses cold segments.
    pub fn at_newest_version(self) -> Self {
        self.log.require_version(ClusterVersion::NEWEST);
        self
    }

    pub fn rebooted(&self) -> Self {
        Self::open(&self.disk.reboot(0), &self.config).unwrap()
    }

    /// Runs until nothing is left to write or reclaim.
    pub fn settle(&mut self) {
        let settled = (0..MAX_SETTLING_STEPS).any(|_| !(self.writer.step() | self.maintenance.step()));
        assert!(settled, "maintenance never comes to rest");
    }

    /// The writer syncs a batch while the maintenance thread is still reading for its next write.
    pub fn overtake_maintenance(&mut self) {
        let maintenance_write = self.writer.shared.state.lock().maintenance_write.take();
        self.writer.step();
        self.writer.shared.state.lock().maintenance_write = maintenance_write;
    }

    /// Lets enough time pass for a sync marker to follow the last batch.
    pub fn idle(&mut self) {
        self.settle();
        self.maintenance.tick();
        self.maintenance.tick();
        self.settle();
    }

    /// The copies that wait for quiet make the log busy again, and a busy log has spares.
    pub fn idle_without_spares(&mut self) {
        self.idle();
        while self.spares() > 0 {
            self.idle();
        }
    }

    /// Appends each entry in a batch of its own.
    pub fn fill(&mut self, group: GroupId, indexes: Range<u64>, sizes: &[usize]) {
        for index in indexes {
            self.log.append(group, vec![entry(index, sizes)], must_sync());
            self.settle();
        }
    }

    pub fn compact(&mut self, group: GroupId, through: u64, live: impl IntoIterator<Item = (u64, Range<u32>)>) {
        self.log.save_snapshot(group, format!("snapshot {through}").into(), ranges(live), must_sync());
        self.log.purge(group, EntryIndex(through), format!("id {through}").into(), must_sync());
        self.idle();
    }

    pub fn body(&self, group: GroupId, index: u64, ordinal: u32) -> Option<Vec<u8>> {
        let (first, bodies) = self.log.bodies(group, EntryIndex(index), ordinal).unwrap()?;
        Some(bodies.get(ordinal - first).to_vec())
    }

    pub fn segments(&self) -> Vec<String> {
        self.disk.list().unwrap().into_iter().filter(|name| name.ends_with(".segment")).collect()
    }

    /// Whether an older segment's bytes follow the active one's.
    pub fn has_stale_end(&self) -> bool {
        let length = self.writer.shared.state.lock().index.active.length as usize;
        read_file(&self.disk, &self.segments().pop().unwrap())[length..].iter().any(|&byte| byte != 0)
    }

    /// The segments below the active one that hold only carried records and summaries.
    pub fn cold_segments(&self) -> Vec<String> {
        let is_cold = |name: &String| {
            let records = records(&read_file(&self.disk, name));
            let is_cold = |record: &Record| matches!(record, Record::Carried { .. } | Record::Summary { .. });
            matches!(records.first(), Some(Record::Carried { .. })) && records.iter().all(is_cold)
        };
        let mut sealed = self.segments();
        sealed.pop();
        sealed.into_iter().filter(is_cold).collect()
    }

    pub fn spares(&self) -> usize {
        self.disk.list().unwrap().iter().filter(|name| name.ends_with(".spare")).count()
    }

    /// The size of all files but the manifest.
    pub fn folder_bytes(&self) -> u64 {
        self.disk
            .list()
            .unwrap()
            .iter()
            .filter(|name| !name.starts_with("manifest"))
            .map(|name| self.disk.open(name).unwrap().size().unwrap())
            .sum()
    }
}

pub fn must_sync() -> OnSynced {
    Box::new(|outcome| outcome.unwrap())
}

pub fn body(index: u64, ordinal: u32, size: usize) -> Vec<u8> {
    let mut body = format!("<{index}.{ordinal}>").into_bytes();
    body.resize(size, index as u8);
    body
}

/// An entry with one batch, of bodies with these sizes.
pub fn entry(index: u64, sizes: &[usize]) -> Entry {
    let bodies = sizes.iter().zip(0..).map(|(&size, ordinal)| body(index, ordinal, size)).collect();
    Entry { index: EntryIndex(index), head: Bytes::from(format!("head {index}")), batches: vec![bodies] }
}

pub fn ranges(live: impl IntoIterator<Item = (u64, Range<u32>)>) -> LiveSet {
    LiveSet::new(live.into_iter().map(|(entry, ordinals)| BodyRange { entry: EntryIndex(entry), ordinals })).unwrap()
}

pub fn read_file(disk: &SimulatedDisk, name: &str) -> Vec<u8> {
    let file = disk.open(name).unwrap();
    let mut content = vec![0; file.size().unwrap() as usize];
    file.read_at(0, &mut content).unwrap();
    content
}

pub fn write_at(disk: &SimulatedDisk, name: &str, offset: usize, bytes: &[u8]) {
    disk.open(name).unwrap().write_at(offset as u64, &mut [IoSlice::new(bytes)]).unwrap();
}

pub fn write_file(disk: &SimulatedDisk, name: &str, content: &[u8]) {
    disk.create(name).unwrap();
    write_at(disk, name, 0, content);
}

pub fn records(segment: &[u8]) -> Vec<Record> {
    let salt = u64::from_le_bytes(segment[16..24].try_into().unwrap());
    let (mut records, mut offset) = (Vec::new(), SEGMENT_HEADER_BYTES);
    while let Some(rest) = Some(&segment[offset as usize..]).filter(|rest| !begins_blank(rest)) {
        if BatchHeader::decode(rest, salt, offset).is_some() {
            offset += BATCH_HEADER_BYTES;
        } else {
            let record = checked_record(rest, salt, offset).unwrap();
            records.push(Record::decode(&record[8..].to_vec().into()).unwrap());
            offset += record.len() as u32;
        }
    }
    records
}
