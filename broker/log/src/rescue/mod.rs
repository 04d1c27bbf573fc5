//! Reads all that is intact in a folder, however much of it is damaged, and puts a new log in its place.
//!
//! Recovery trusts the manifest and the summaries, and stops at the first fault. This reads every byte instead. A
//! record's checksum covers its segment's salt and its own offset, so one can be recognized anywhere.

mod group;
mod replace;
mod scan;

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use moorline_model::{Bodies, EntryIndex, GroupId};

pub use self::group::ScannedGroup;
pub use self::replace::{Replacement, kept_report};
use crate::Entry;
use crate::disk::LOCK_FILE;
use crate::error::{LogError, Result};
use crate::folder::{MANIFEST, is_log_file, segment_id, segment_name};
use crate::format::batch::{RECORD_HEADER_BYTES, checked_record};
use crate::format::manifest::{Manifest, Unreadable};
use crate::format::{Place, Record, SegmentId};
use crate::salvage::DAMAGED;

/// The result of scanning a folder: its intact records and its damage.
#[derive(Default)]
pub struct ScannedLog {
    path: PathBuf,
    salts: BTreeMap<SegmentId, u64>,
    pub segments: Vec<SegmentFile>,
    pub damage: Vec<Damage>,
    /// Bad bytes at the very end, which no later batch says were synced. A broker sets them aside as it starts.
    pub torn: Option<Damage>,
    pub groups: BTreeMap<GroupId, ScannedGroup>,
}

pub struct SegmentFile {
    pub name: String,
    pub bytes: u64,
    /// The number of intact records.
    pub records: u64,
}

pub struct Damage {
    pub file: String,
    pub offset: u32,
    /// 0 where that is not known.
    pub length: u32,
    pub reason: &'static str,
    pub held: Held,
    segment: SegmentId,
    /// The segment's summary is intact, and names every entry that was there.
    summarized: bool,
}

/// What damaged bytes appear to have been. They failed their checksum, so use this only for reports.
pub enum Held {
    /// Headers or summaries: nothing that a group needs, or that cannot be computed again.
    Framing,
    Entry(GroupId, Entry),
    Snapshot(GroupId),
    /// Runs of bodies, each with its entry and first ordinal.
    Bodies(GroupId, Vec<(EntryIndex, u32, Bodies)>),
    Unknown,
}

impl Damage {
    /// Whether the damaged bytes may have held entries later than the group's last known one.
    pub fn may_hide_end_of(&self, group: &ScannedGroup) -> bool {
        matches!(self.held, Held::Unknown) && !self.summarized && (self.segment, self.offset) > group.last_seen
    }

    fn of_file(file: String, segment: SegmentId, reason: &'static str, held: Held) -> Self {
        Self { file, offset: 0, length: 0, reason, held, segment, summarized: false }
    }
}

/// Keeps a broker from starting on a folder that is being read. It changes nothing there.
pub fn lock_for_reading(folder: &Path) -> Result<Option<File>> {
    let path = folder.join(LOCK_FILE);
    let lock = match File::open(&path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        opened => opened.map_err(|cause| LogError::io("open", &path, cause))?,
    };
    match lock.try_lock_shared() {
        Ok(()) => Ok(Some(lock)),
        Err(TryLockError::WouldBlock) => Err(LogError::InUse { folder: folder.into() }),
        Err(TryLockError::Error(cause)) => Err(LogError::io("lock", path, cause)),
    }
}

/// The names in a folder that has, or had, a log.
fn list(folder: &Path) -> Result<Vec<String>> {
    let name = |entry: std::io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    fs::read_dir(folder)
        .and_then(|entries| entries.map(name).collect())
        .map_err(|cause| LogError::io("list", folder, cause))
}

fn list_log(folder: &Path) -> Result<Vec<String>> {
    let names = list(folder)?;
    let none =
        || LogError::io("find a Moorline log in", folder, std::io::Error::other("it has no manifest and no segment"));
    names.iter().any(|name| is_log_file(name)).then_some(names).ok_or_else(none)
}

impl ScannedLog {
    /// Reads every file, one at a time. `progress` is called with the bytes done and the total.
    pub fn read(folder: &Path, progress: &mut dyn FnMut(u64, u64)) -> Result<Self> {
        let names = list_log(folder)?;
        let mut remains = Self { path: folder.into(), ..Self::default() };
        let manifest = remains.read_manifest()?;
        let mut present: Vec<_> = names.iter().filter_map(|name| segment_id(name)).collect();
        present.sort_unstable();
        let size = |&id: &SegmentId| fs::metadata(folder.join(segment_name(id))).map_or(0, |file| file.len());
        let (total, mut done) = (present.iter().map(size).sum(), 0);
        let mut scan = scan::Scan::new(&mut remains, manifest.as_ref(), &present);
        for id in &present {
            progress(done, total);
            scan.segment(*id)?;
            done += size(id);
        }
        scan.finish();
        progress(total, total);
        if remains.damage.is_empty() && names.iter().any(|name| name == DAMAGED) {
            let reason = "a broker found damage that is not there now, so the disk may be failing";
            remains.damage.push(Damage::of_file(DAMAGED.to_owned(), 0, reason, Held::Framing));
        }
        Ok(remains)
    }

    /// The data of the group's latest intact snapshot.
    pub fn snapshot(&self, group: &ScannedGroup) -> Result<Option<Bytes>> {
        Ok(match group.snapshot.map(|place| self.record(place)).transpose()? {
            Some(Record::Snapshot { data, .. }) => Some(data),
            _ => None,
        })
    }

    /// The intact entries from `first` on, in order. There may be gaps between them.
    pub fn entries(&self, group: &ScannedGroup, first: u64) -> impl Iterator<Item = Result<Entry>> {
        group.entries.range(first..).map(|(_, &(place, _))| match self.record(place)? {
            Record::Entry { entry, .. } => Ok(entry),
            _ => Err(self.changed(place)),
        })
    }

    /// An intact batch that holds the body, and its first ordinal.
    pub fn bodies(&self, group: &ScannedGroup, entry: EntryIndex, ordinal: u32) -> Result<Option<(u32, Bodies)>> {
        let Some(place) = group.place_of(entry, ordinal) else { return Ok(None) };
        let found = self.record(place)?.find(entry, ordinal).map(|(first, bodies)| (first, bodies.clone()));
        found.ok_or_else(|| self.changed(place)).map(Some)
    }

    fn read_manifest(&mut self) -> Result<Option<Manifest>> {
        let file = self.path.join(MANIFEST);
        let reason = match fs::read(&file).map(|bytes| (Manifest::decode(&bytes), bytes)) {
            Ok((Ok(manifest), _)) => return Ok(Some(manifest)),
            Ok((Err(Unreadable::Newer(found)), _)) => return Err(LogError::NewerVersion { file, found }),
            Ok((_, bytes)) if replace::is_placeholder(&bytes) => {
                let cause = std::io::Error::other("a repair was interrupted; run `moorline repair` again to finish it");
                return Err(LogError::io("read", &self.path, cause));
            }
            Ok(_) => "it is not an intact manifest",
            Err(cause) if cause.kind() == ErrorKind::NotFound => "the file is missing",
            Err(cause) if scan::is_bad_sector(&cause) => "the disk cannot read it",
            Err(cause) => return Err(LogError::io("read", file, cause)),
        };
        self.damage.push(Damage::of_file(MANIFEST.to_owned(), 0, reason, Held::Framing));
        Ok(None)
    }

    /// Checks the record again, as a disk that has failed once may do so twice.
    fn record(&self, place: Place) -> Result<Record> {
        let (path, mut bytes) = (self.path.join(segment_name(place.segment)), vec![0; place.length as usize]);
        let read = File::open(&path).and_then(|file| file.read_exact_at(&mut bytes, place.offset.into()));
        read.map_err(|cause| LogError::io("read", path, cause))?;
        checked_record(&bytes, self.salts[&place.segment], place.offset).ok_or_else(|| self.changed(place))?;
        Record::decode(&Bytes::from(bytes).slice(RECORD_HEADER_BYTES..)).ok_or_else(|| self.changed(place))
    }

    fn changed(&self, place: Place) -> LogError {
        let cause = std::io::Error::other(format!(
            "offset {} changed while it was read; copy the folder to a sound disk",
            place.offset
        ));
        LogError::io("trust", self.path.join(segment_name(place.segment)), cause)
    }
}
