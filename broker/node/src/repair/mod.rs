//! Inspects and repairs the data folder of a broker that is stopped.
//!
//! ```text
//! folder ─▶ intact records ─▶ replay ─▶ plan ─┬─▶ report
//!                                             └─▶ a new log ─▶ in the old one's place
//! ```

mod losses;
mod plan;
mod replay;
pub mod report;
mod rewrite;

use std::io;
use std::path::{Path, PathBuf};

use moorline_log::LogError;
use moorline_log::rescue::{Replacement, ScannedLog, kept_report, lock_for_reading};
use moorline_model::NodeId;
use moorline_replication::ClusterError;

use self::plan::Plan;
use self::report::Report;

#[derive(Debug, thiserror::Error)]
pub enum RepairError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error(transparent)]
    Unreadable(#[from] io::Error),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
    #[error(
        "the folder is one pod's of a cluster, and was not changed. A pod that had lost what it once confirmed must not \
         vote again. Start it: if the other pods hold all that it had, it rebuilds from them by itself. Only if a \
         majority of the volumes is lost for good, stop all the pods and repair the best folder with --alone"
    )]
    Clustered,
    #[error(
        "the repair keeps the original files, and needs {needed_bytes} bytes beside them where {free_bytes} are free. \
         Enlarge the volume, or copy the folder to a larger one. Nothing was changed"
    )]
    NoRoom { needed_bytes: u64, free_bytes: u64 },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Reading,
    Writing,
}

/// Hears how many bytes of a stage are done, and of how many.
pub type Progress<'a> = &'a mut dyn FnMut(Stage, u64, u64);

pub enum Outcome {
    /// There is no damage, and nothing was changed.
    Sound(Report),
    Repaired {
        report: Report,
        originals: PathBuf,
    },
    /// An earlier repair had been interrupted before it could say what was lost.
    Finished {
        /// As it was rendered then, if that can still be read.
        report: Option<Vec<u8>>,
        originals: PathBuf,
    },
}

/// Says what a repair would save and lose. It writes nothing.
pub fn inspect(folder: &Path, progress: Progress) -> Result<Report, RepairError> {
    let _lock = lock_for_reading(folder)?;
    let remains = ScannedLog::read(folder, &mut |done, total| progress(Stage::Reading, done, total))?;
    Ok(Plan::make(&remains)?.report)
}

/// With `alone`, a cluster member's folder becomes that of the only pod of a new cluster, which has that node number.
/// `render` gives the report as it is kept with the original files.
pub fn repair(
    folder: &Path,
    alone: Option<NodeId>,
    render: impl FnOnce(&Report) -> Vec<u8>,
    progress: Progress,
) -> Result<Outcome, RepairError> {
    let replacement = Replacement::lock(folder)?;
    let finished = |originals: PathBuf| Outcome::Finished { report: kept_report(&originals), originals };
    if let Some(originals) = replacement.resume()? {
        return Ok(finished(originals));
    }
    let remains = ScannedLog::read(folder, &mut |done, total| progress(Stage::Reading, done, total))?;
    let mut plan = Plan::make(&remains)?;
    let own_node = plan.topology.placement.pods.first().map(|pod| pod.node).unwrap_or_default();
    match (plan.report.clustered, alone) {
        (true, None) if !remains.damage.is_empty() => return Err(RepairError::Clustered),
        (true, Some(_)) => {}
        _ if remains.damage.is_empty() && alone.is_none_or(|node| node == own_node) => {
            return Ok(replacement.tidy()?.map_or(Outcome::Sound(plan.report), finished));
        }
        _ => {}
    }
    replacement.abandon()?;
    // A message for several queues is counted for each, and stored once.
    let held_bytes: u64 = plan.report.queues.iter().map(|queue| queue.bytes).sum();
    let needed_bytes = held_bytes.min(remains.segments.iter().map(|segment| segment.bytes).sum());
    let free_bytes = replacement.free_bytes()?;
    if free_bytes < needed_bytes {
        return Err(RepairError::NoRoom { needed_bytes, free_bytes });
    }
    let log = replacement.begin()?;
    let written = rewrite::write(&mut plan, &remains, &log, alone.unwrap_or(own_node), progress);
    log.close();
    if let Err(error) = written {
        replacement.abandon()?;
        return Err(error);
    }
    let originals = replacement.commit(&render(&plan.report))?;
    Ok(Outcome::Repaired { report: plan.report, originals })
}
