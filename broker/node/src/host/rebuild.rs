//! A pod whose log is damaged begins again as an empty one, if its peers hold all that it had.

use std::convert::Infallible;
use std::sync::Arc;

use moorline_log::{Disk, Log, LogError, Salvage, Space};
use moorline_model::membership::GroupView;
use moorline_replication::ClusterError;
use moorline_runtime::blocking;
use tokio::time::sleep;

use super::view::cluster_view;
use super::{Host, can_rebuild};
use crate::limits::REPORT_PERIOD;
use crate::settings::Settings;

/// Opens the pod's log, or sets it aside and opens an empty one. `disk` and `open` may block, and be called twice.
pub async fn open_log<D: Disk>(
    settings: &Settings,
    disk: impl Fn() -> Result<D, LogError> + Clone + Send + 'static,
    open: impl Fn(D) -> Result<Log, LogError> + Clone + Send + 'static,
) -> Result<Log, ClusterError> {
    let (first_disk, first_open) = (disk.clone(), open.clone());
    let unless_marked = move || {
        let folder = first_disk()?;
        (!folder.is_marked_damaged()?).then(|| first_open(folder)).transpose()
    };
    match blocking(unless_marked).await {
        Ok(Some(log)) => return Ok(log),
        Ok(None) => tracing::error!("an earlier run found damage in the log"),
        Err(damage) if damage.is_damage() && settings.peers.len() > 1 => tracing::error!("{}", damage.finding()),
        Err(error) => return Err(error.into()),
    }
    let permission = can_rebuild(settings).await;
    match &permission {
        Ok(()) => tracing::warn!("setting the damaged log aside, to rebuild from the other pods"),
        // Damage that start-up does not read lets the pod run until it is met again, which may give it a majority.
        Err(reason) => tracing::error!(?reason, "this pod cannot rebuild from its peers"),
    }
    let reopen = move || {
        let folder = disk()?;
        if permission.is_ok() {
            folder.set_aside()?;
        }
        open(folder)
    };
    Ok(blocking(reopen).await?)
}

/// Deletes a log that was set aside, once its replacement is complete or needs the space.
pub(super) async fn finish_rebuild(host: Arc<Host>) -> Result<Infallible, ClusterError> {
    let log = host.pod.log.clone();
    if log.has_set_aside()? {
        let name = &host.pod.peers.own.name;
        let is_copied = |group: &GroupView| !group.members.contains(name) || group.in_sync.contains(name);
        while !cluster_view(&host).groups.iter().all(is_copied) && log.status().space == Space::Plenty {
            sleep(REPORT_PERIOD).await;
        }
        blocking(move || log.discard_set_aside()).await?;
        tracing::info!("deleted the damaged log that was set aside");
    }
    std::future::pending().await
}
