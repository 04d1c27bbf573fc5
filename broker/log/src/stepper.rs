//! A log without threads, clocks or the operating system's randomness, so that a simulation can repeat a run.

use std::task::{Context, Poll};

use fastrand::Rng;
use parking_lot::Mutex;

use crate::error::Result;
use crate::maintenance::Maintenance;
use crate::writer::Writer;
use crate::{Config, Disk, Log};

/// Does the work of the log's threads, one step for each call.
pub struct Stepper {
    writer: Writer,
    maintenance: Maintenance,
}

impl Log {
    /// Lineages and a new folder's node id follow from `seed`, so give each opening its own.
    pub fn open_stepped(disk: impl Disk, config: Config, seed: u64) -> Result<(Self, Stepper)> {
        let rng = Mutex::new(Rng::with_seed(seed));
        let (log, writer, maintenance) = Self::without_threads(disk, &config, Box::new(move || rng.lock().u64(..)))?;
        Ok((log, Stepper { writer, maintenance }))
    }
}

impl Stepper {
    /// Ready while there is a batch to write.
    pub fn poll_batch(&self, context: &mut Context) -> Poll<()> {
        let mut state = self.writer.shared.state.lock();
        if state.queue.is_empty() && state.maintenance_write.is_none() {
            state.stepper = Some(context.waker().clone());
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// Writes and syncs one batch, and runs its callbacks. False if there was none.
    pub fn write(&mut self) -> bool {
        self.writer.step()
    }

    /// Does one piece of reclaiming. False if there was none.
    pub fn reclaim(&mut self) -> bool {
        self.maintenance.step()
    }

    /// Does what is due once a second.
    pub fn tick(&mut self) {
        self.maintenance.tick();
    }
}
