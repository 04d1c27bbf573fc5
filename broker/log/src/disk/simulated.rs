//! An in-memory disk for tests, on which any unsynced change may be lost.

use std::collections::BTreeMap;
use std::io::{self, IoSlice};
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::{Disk, DiskFile, Volume};

/// Far smaller than a real sector, so that short writes tear too.
const SECTOR_BYTES: usize = 16;
const DEFAULT_CAPACITY_BYTES: u64 = 1 << 40;

/// An in-memory [`Disk`] whose power can be cut at any operation. Clones share one disk.
#[derive(Clone, Default)]
pub struct SimulatedDisk(Arc<Mutex<Machine>>);

#[derive(Clone, Default)]
struct Machine {
    files: Vec<Contents>,
    names: BTreeMap<String, usize>,
    durable_names: BTreeMap<String, usize>,
    unsynced_names: Vec<NameChange>,
    operations: u64,
    last_operation: Option<u64>,
    off: bool,
    ignores_syncs: bool,
    capacity_bytes: Option<u64>,
}

/// A creation, a removal or, with both parts, a rename.
#[derive(Clone)]
struct NameChange {
    remove: Option<String>,
    add: Option<(String, usize)>,
}

#[derive(Clone, Default)]
struct Contents {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
    sync_failed: bool,
}

#[derive(Clone)]
enum Change {
    Write(usize, Vec<u8>),
    Truncate(usize),
}

impl SimulatedDisk {
    /// Lets this many more writes, syncs and folder changes succeed. From the next one on, everything fails.
    pub fn cut_power_after(&self, operations: u64) {
        let mut machine = self.0.lock();
        machine.last_operation = Some(machine.operations + operations);
    }

    /// How many writes, syncs and folder changes have succeeded.
    pub fn operations(&self) -> u64 {
        self.0.lock().operations
    }

    /// Cuts the power, and returns a new disk with what survived. `seed` decides what becomes of each unsynced change.
    pub fn reboot(&self, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut machine = self.stop();
        for change in std::mem::take(&mut machine.unsynced_names) {
            if rng.bool() {
                change.apply(&mut machine.durable_names);
            }
        }
        machine.names = machine.durable_names.clone();
        for file in &mut machine.files {
            for change in std::mem::take(&mut file.unsynced) {
                change.tear(&mut file.durable, &mut rng);
            }
            file.visible = file.durable.clone();
        }
        Self(Arc::new(Mutex::new(machine)))
    }

    /// Ends the process but not the machine: on the new disk, unsynced changes are visible and still unsynced.
    /// As on Linux, writes whose sync failed stay readable, and no later sync stores them.
    pub fn restart_process(&self) -> Self {
        let mut machine = self.stop();
        for file in &mut machine.files {
            if std::mem::take(&mut file.sync_failed) {
                file.unsynced.retain(|change| matches!(change, Change::Truncate(_)));
            }
        }
        Self(Arc::new(Mutex::new(machine)))
    }

    /// Makes syncs succeed without storing anything, to show that a checker notices.
    pub fn ignore_syncs(&self) {
        self.0.lock().ignores_syncs = true;
    }

    /// Makes the next reboot lose every unsynced change whole, which leaves recovery no sign of the loss.
    pub fn drop_write_cache(&self) {
        let mut machine = self.0.lock();
        machine.unsynced_names.clear();
        machine.files.iter_mut().for_each(|file| file.unsynced.clear());
    }

    /// Flips one bit of what a file has stored, as a failing disk does. `seed` chooses it. Returns its offset.
    pub fn flip_bit(&self, name: &str, seed: u64) -> Option<u64> {
        let mut machine = self.0.lock();
        let file = machine.find(name).ok()?;
        let Contents { visible, durable, .. } = &mut machine.files[file];
        let bit = Rng::with_seed(seed).choice(0..visible.len().min(durable.len()) * 8)?;
        visible[bit / 8] ^= 1 << (bit % 8);
        durable[bit / 8] ^= 1 << (bit % 8);
        Some(bit as u64 / 8)
    }

    /// Writes that would take the files past this size fail.
    pub fn set_capacity(&self, bytes: u64) {
        self.0.lock().capacity_bytes = Some(bytes);
    }

    fn stop(&self) -> Machine {
        let mut machine = self.0.lock();
        machine.off = true;
        Machine { off: false, operations: 0, last_operation: None, ..machine.clone() }
    }

    fn powered(&self) -> io::Result<MutexGuard<'_, Machine>> {
        let machine = self.0.lock();
        if machine.off { Err(power_cut()) } else { Ok(machine) }
    }
}

fn power_cut() -> io::Error {
    io::Error::other("the power is cut")
}

impl Machine {
    fn count_operation(&mut self) -> io::Result<()> {
        if self.last_operation == Some(self.operations) {
            self.off = true;
            return Err(power_cut());
        }
        self.operations += 1;
        Ok(())
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn change_name(&mut self, change: NameChange) -> io::Result<()> {
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
        self.count_operation()
    }

    fn change_file(&mut self, file: usize, change: Change) -> io::Result<()> {
        let file = &mut self.files[file];
        change.apply(&mut file.visible);
        file.unsynced.push(change);
        self.count_operation()
    }

    fn volume(&self) -> Volume {
        let total_bytes = self.capacity_bytes.unwrap_or(DEFAULT_CAPACITY_BYTES);
        let used = self.names.values().map(|&file| self.files[file].visible.len() as u64).sum();
        Volume { total_bytes, free_bytes: total_bytes.saturating_sub(used) }
    }
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, usize>) {
        if let Some(name) = &self.remove {
            names.remove(name);
        }
        names.extend(self.add.clone());
    }
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write(offset, data) => overwrite(file, *offset, data),
            Self::Truncate(size) => file.resize(*size, 0),
        }
    }

    fn tear(&self, file: &mut Vec<u8>, rng: &mut Rng) {
        match (self, rng.u8(..5)) {
            (_, 0) => {}
            (Self::Write(offset, data), 1) => overwrite(file, *offset, &data[..rng.usize(..=data.len())]),
            (Self::Write(offset, data), outcome @ (2 | 3)) => {
                // The file grew, and the sectors that did not arrive hold zeros or junk.
                file.resize_with(file.len().max(offset + data.len()), || if outcome == 2 { 0 } else { rng.u8(..) });
                let lost_one_in = rng.usize(2..=2 + data.len() / SECTOR_BYTES);
                for (number, sector) in data.chunks(SECTOR_BYTES).enumerate() {
                    if rng.usize(..lost_one_in) != 0 {
                        overwrite(file, offset + number * SECTOR_BYTES, sector);
                    }
                }
            }
            _ => self.apply(file),
        }
    }
}

fn overwrite(file: &mut Vec<u8>, offset: usize, data: &[u8]) {
    file.resize(file.len().max(offset), 0);
    let (over, beyond) = data.split_at(data.len().min(file.len() - offset));
    file[offset..offset + over.len()].copy_from_slice(over);
    file.extend_from_slice(beyond);
}

impl Disk for SimulatedDisk {
    fn path(&self) -> &Path {
        Path::new("simulated")
    }

    fn list(&self) -> io::Result<Vec<String>> {
        Ok(self.powered()?.names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let mut machine = self.powered()?;
        let file = machine.files.len();
        machine.files.push(Contents::default());
        machine.change_name(NameChange { remove: None, add: Some((name.into(), file)) })?;
        Ok(Box::new(SimulatedFile { disk: self.clone(), file }))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(SimulatedFile { disk: self.clone(), file: self.powered()?.find(name)? }))
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut machine = self.powered()?;
        let file = machine.find(from)?;
        machine.change_name(NameChange { remove: Some(from.into()), add: Some((to.into(), file)) })
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut machine = self.powered()?;
        machine.find(name)?;
        machine.change_name(NameChange { remove: Some(name.into()), add: None })
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.powered()?;
        machine.count_operation()?;
        if !machine.ignores_syncs {
            machine.durable_names = machine.names.clone();
            machine.unsynced_names.clear();
        }
        Ok(())
    }

    fn volume(&self) -> io::Result<Volume> {
        Ok(self.powered()?.volume())
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    file: usize,
}

impl DiskFile for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.powered()?.files[self.file].visible.len() as u64)
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let machine = self.disk.powered()?;
        let found = machine.files[self.file].visible.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(found.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, offset: u64, slices: &mut [IoSlice<'_>]) -> io::Result<()> {
        let data = slices.iter().map(|slice| &**slice).collect::<Vec<_>>().concat();
        let mut machine = self.disk.powered()?;
        let growth = (offset + data.len() as u64).saturating_sub(machine.files[self.file].visible.len() as u64);
        if growth > machine.volume().free_bytes {
            return Err(io::ErrorKind::StorageFull.into());
        }
        machine.change_file(self.file, Change::Write(offset as usize, data))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.powered()?.change_file(self.file, Change::Truncate(size as usize))
    }

    fn sync(&self) -> io::Result<()> {
        let mut machine = self.disk.powered()?;
        let outcome = machine.count_operation();
        let stores = outcome.is_ok() && !machine.ignores_syncs;
        let file = &mut machine.files[self.file];
        file.sync_failed = outcome.is_err();
        if stores {
            std::mem::take(&mut file.unsynced).iter().for_each(|change| change.apply(&mut file.durable));
        }
        outcome
    }

    fn block_bytes(&self) -> usize {
        2 * SECTOR_BYTES
    }
}
