//! Keeps the broker's topology equal to its manifest files.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use moorline_crds::manifests::{self, Declared};
use moorline_model::Manager;
use moorline_server::Handle;

/// A change is read once the files have stayed the same for one period, so that a half-written file is not.
const POLL_PERIOD: Duration = Duration::from_millis(200);

pub struct Manifests {
    paths: Arc<[PathBuf]>,
    namespace: String,
    broker: Handle,
    /// Of the files as they were last read.
    fingerprint: u64,
    /// Those that declared something when the files were last good.
    files_in_force: BTreeSet<PathBuf>,
}

impl Manifests {
    /// Applies the files. If they are bad, a broker that has a good topology from an earlier run serves that.
    pub async fn apply(paths: Vec<PathBuf>, namespace: String, broker: Handle) -> anyhow::Result<Self> {
        let had_topology = broker.has_resources_of(Manager::Files);
        let mut manifests =
            Self { paths: paths.into(), namespace, broker, fingerprint: 0, files_in_force: BTreeSet::new() };
        manifests.fingerprint = manifests.take_fingerprint().await?;
        let faults = manifests.read_and_apply().await?;
        if !faults.is_empty() && !had_topology {
            bail!("the manifests are not valid:\n{}", faults.join("\n"));
        }
        report(&faults);
        Ok(manifests)
    }

    /// Returns only if the broker fails.
    pub async fn follow(mut self) -> anyhow::Result<()> {
        let mut last_seen = self.fingerprint;
        loop {
            tokio::time::sleep(POLL_PERIOD).await;
            let seen = self.take_fingerprint().await?;
            if std::mem::replace(&mut last_seen, seen) == seen && seen != self.fingerprint {
                self.fingerprint = seen;
                report(&self.read_and_apply().await?);
            }
        }
    }

    async fn take_fingerprint(&self) -> anyhow::Result<u64> {
        let paths = self.paths.clone();
        Ok(tokio::task::spawn_blocking(move || manifests::fingerprint(&paths)).await?)
    }

    /// Returns what is wrong with the files.
    async fn read_and_apply(&mut self) -> anyhow::Result<Vec<String>> {
        let (paths, namespace, seed) =
            (self.paths.clone(), self.namespace.clone(), self.broker.cluster_id().to_be_bytes());
        let in_force = self.files_in_force.clone();
        let read = move || {
            refuse_emptied(&in_force)?;
            let declared = manifests::read(&paths, &namespace, &seed);
            refuse_emptied(&in_force)?;
            declared.map_err(|errors| errors.iter().map(ToString::to_string).collect())
        };
        let declared = match tokio::task::spawn_blocking(read).await? {
            Ok(declared) => declared,
            Err(faults) => return Ok(faults),
        };
        self.files_in_force = declared.iter().map(|declared| declared.file.clone()).collect();
        let resources = declared.iter().map(|declared| declared.resource.clone()).collect();
        for refusal in self.broker.declare_only(Manager::Files, resources).await?.refused.iter() {
            if let Some(Declared { file, line, .. }) = declared.iter().find(|found| found.resource.key() == refusal.key)
            {
                tracing::error!("{}:{line}: {} is refused: {}", file.display(), refusal.key, refusal.message);
            }
        }
        tracing::info!(resources = declared.len(), "read the manifests");
        Ok(Vec::new())
    }
}

/// A shell empties a file before the command that is redirected to it has written anything.
fn refuse_emptied(files: &BTreeSet<PathBuf>) -> Result<(), Vec<String>> {
    let emptied = files.iter().filter(|file| file.metadata().is_ok_and(|metadata| metadata.len() == 0));
    let advice = "the file has been emptied; to retire what it declared, delete it or leave a comment in it";
    let faults: Vec<_> = emptied.map(|file| format!("{}: {advice}", file.display())).collect();
    if faults.is_empty() { Ok(()) } else { Err(faults) }
}

fn report(faults: &[String]) {
    for fault in faults {
        tracing::error!("{fault}");
    }
    if !faults.is_empty() {
        tracing::warn!("the manifests are not valid, so the last good topology stays in force");
    }
}
