//! Keeps the broker's topology equal to its manifest files.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use moorline_crds::manifests::{self, Declared};
use moorline_model::{Manager, Spec};
use moorline_server::{Handle, ServerError};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::unfinished::{Shapes, only_adds};
use crate::writers;

/// A change is read once the files have stayed the same for one period.
const POLL_PERIOD: Duration = Duration::from_millis(200);
/// How long files must stay the same before one that was written in place may take anything away. Its writer may be
/// one that cannot be seen, or that opens the file anew for each part.
const REMOVAL_DELAY: Duration = Duration::from_secs(5);
/// Closing a file changes nothing that can be polled cheaply.
const WRITER_POLL_PERIOD: Duration = Duration::from_secs(1);

pub struct Manifests {
    paths: Arc<[PathBuf]>,
    namespace: String,
    broker: Handle,
    /// Of the files as they were last seen, and since when they have been so.
    fingerprint: u64,
    still_since: Instant,
    /// What the passwords were last salted with. It changes once, when the cluster version rises to 2.
    seed: Vec<u8>,
    /// When to read them, unless they have been dealt with.
    due: Option<Instant>,
    /// What the log last said that they wait for.
    awaited: String,
    /// Those that declared something when the files were last good. After a start, that is not known.
    files_in_force: Option<Shapes>,
}

enum Outcome {
    Applied,
    Faulty(Vec<String>),
    /// They changed while they were read.
    Moving,
    Unfinished {
        sign: String,
        retry: Instant,
    },
}

/// The files at one moment.
struct Reading {
    declared: Result<Vec<Declared>, Vec<String>>,
    shapes: Shapes,
    writer: Option<String>,
    fingerprint: u64,
}

impl Manifests {
    /// Applies the files. If they are bad, a broker that has a good topology from an earlier run serves that.
    pub async fn apply(paths: Vec<PathBuf>, namespace: String, broker: Handle) -> anyhow::Result<Self> {
        let had_topology = broker.has_resources_of(Manager::Files);
        let mut manifests = Self {
            paths: paths.into(),
            namespace,
            broker,
            fingerprint: 0,
            still_since: Instant::now(),
            seed: Vec::new(),
            due: None,
            awaited: String::new(),
            files_in_force: None,
        };
        loop {
            manifests.look().await?;
            match manifests.read_and_apply(had_topology).await? {
                Outcome::Moving => sleep(POLL_PERIOD).await,
                Outcome::Faulty(faults) if !had_topology => {
                    bail!("the manifests are not valid:\n{}", faults.join("\n"))
                }
                outcome => {
                    manifests.note(outcome);
                    return Ok(manifests);
                }
            }
        }
    }

    /// Returns only if the broker fails.
    pub async fn follow(mut self) -> anyhow::Result<()> {
        loop {
            sleep(POLL_PERIOD).await;
            self.look().await?;
            if self.seed != self.broker.salt_seed() {
                self.due.get_or_insert_with(Instant::now);
            }
            if self.due.is_some_and(|due| due <= Instant::now()) {
                let outcome = self.read_and_apply(true).await?;
                self.note(outcome);
            }
        }
    }

    async fn look(&mut self) -> anyhow::Result<()> {
        let paths = self.paths.clone();
        let seen = spawn_blocking(move || manifests::fingerprint(&paths)).await?;
        if std::mem::replace(&mut self.fingerprint, seen) != seen {
            self.still_since = Instant::now();
            self.due = Some(self.still_since + POLL_PERIOD);
            self.awaited.clear();
        }
        Ok(())
    }

    fn note(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Applied => self.due = None,
            Outcome::Moving => {}
            Outcome::Faulty(faults) => {
                self.due = None;
                faults.iter().for_each(|fault| tracing::error!("{fault}"));
                tracing::warn!("the manifests are not valid, so the last good topology stays in force");
            }
            Outcome::Unfinished { sign, retry } => {
                self.due = Some(retry);
                if sign != self.awaited {
                    tracing::warn!("the manifests are not applied yet: {sign}");
                }
                self.awaited = sign;
            }
        }
    }

    /// The files are read again for each try, as other pods may have newer ones in force by then.
    async fn read_and_apply(&mut self, awaits_writers: bool) -> anyhow::Result<Outcome> {
        loop {
            match self.try_to_apply(awaits_writers).await {
                Err(error) if matches!(error.downcast_ref(), Some(ServerError::Unavailable(_))) => {
                    tracing::warn!(%error, "cannot apply the manifests yet");
                }
                outcome => return outcome,
            }
        }
    }

    async fn try_to_apply(&mut self, awaits_writers: bool) -> anyhow::Result<Outcome> {
        self.seed = self.broker.salt_seed();
        let (paths, namespace, seed) = (self.paths.clone(), self.namespace.clone(), self.seed.clone());
        let Reading { declared, mut shapes, writer, fingerprint } =
            spawn_blocking(move || Reading::take(&paths, &namespace, &seed, awaits_writers)).await?;
        if fingerprint != self.fingerprint {
            return Ok(Outcome::Moving);
        }
        if let Some(sign) = writer {
            return Ok(Outcome::Unfinished { sign, retry: Instant::now() + WRITER_POLL_PERIOD });
        }
        let emptied = self.files_in_force.as_ref().map(|before| shapes.emptied(Some(before))).unwrap_or_default();
        let mut declared = match declared {
            _ if !emptied.is_empty() => return Ok(Outcome::Faulty(emptied)),
            Err(faults) => return Ok(Outcome::Faulty(faults)),
            Ok(declared) => declared,
        };
        self.keep_passwords(&mut declared);
        if let Some(doubt) = self.doubt(&shapes).filter(|_| self.takes_away(&declared)) {
            return Ok(doubt);
        }

        let resources = declared.iter().map(|declared| declared.resource.clone()).collect();
        for refusal in self.broker.declare_only(Manager::Files, resources).await?.refused.iter() {
            if let Some(Declared { file, line, .. }) = declared.iter().find(|found| found.resource.key() == refusal.key)
            {
                tracing::error!("{}:{line}: {} is refused: {}", file.display(), refusal.key, refusal.message);
            }
        }
        let declaring: HashSet<_> = declared.iter().map(|declared| declared.file.as_path()).collect();
        shapes.retain(|file| declaring.contains(file));
        self.files_in_force = Some(shapes);
        tracing::info!(resources = declared.len(), "read the manifests");
        Ok(Outcome::Applied)
    }

    /// Why valid files might yet be unfinished.
    fn doubt(&self, shapes: &Shapes) -> Option<Outcome> {
        let faults = self.files_in_force.as_ref().map_or_else(|| shapes.emptied(None), |before| shapes.cut(before));
        if !faults.is_empty() {
            return Some(Outcome::Faulty(faults));
        }
        let retry = Some(self.still_since + REMOVAL_DELAY).filter(|retry| *retry > Instant::now())?;
        let file = shapes.first_rewritten(self.files_in_force.as_ref()?)?.display();
        let sign =
            format!("{file} was written in place and takes something away, so it must be still for {REMOVAL_DELAY:?}");
        Some(Outcome::Unfinished { sign, retry })
    }

    fn takes_away(&self, declared: &[Declared]) -> bool {
        let wanted: BTreeMap<_, _> = declared.iter().map(|new| (new.resource.key(), &new.resource.spec)).collect();
        self.broker.with_resources(|in_force| {
            let mut ours = in_force.filter(|old| old.manager == Manager::Files);
            ours.any(|old| wanted.get(&old.key()).is_none_or(|new| !only_adds(&old.spec, new)))
        })
    }

    /// Gives each profile whose manifest omits its password the one that is in force.
    fn keep_passwords(&self, declared: &mut [Declared]) {
        if !declared.iter().any(|declared| declared.keeps_password) {
            return;
        }
        let mut passwords: BTreeMap<_, _> = self.broker.with_resources(|in_force| {
            let passwords = in_force.filter_map(|resource| match &resource.spec {
                Spec::ClientProfile(profile) => Some((resource.key(), profile.password.clone()?)),
                _ => None,
            });
            passwords.collect()
        });
        for Declared { resource, file, line, .. } in declared.iter_mut().filter(|declared| declared.keeps_password) {
            let key = resource.key();
            let Spec::ClientProfile(profile) = &mut resource.spec else { continue };
            profile.password = passwords.remove(&key);
            if profile.password.is_none() {
                let advice = "name a Secret among the manifests in its passwordSecretRef";
                tracing::warn!("{}:{line}: {key} has no password here: {advice}", file.display());
            }
        }
    }
}

impl Reading {
    /// The fingerprint comes last, so that it shows a writer who has come and gone since the one before.
    fn take(paths: &[PathBuf], namespace: &str, seed: &[u8], awaits_writers: bool) -> Self {
        let files = manifests::files(paths);
        let writer = awaits_writers.then(|| writers::find(&files)).flatten();
        let writer = writer.map(|(file, process)| format!("process {process} has {} open for writing", file.display()));
        let declared = if writer.is_some() { Ok(Vec::new()) } else { manifests::read(paths, namespace, seed) };
        Self {
            declared: declared.map_err(|errors| errors.iter().map(ToString::to_string).collect()),
            shapes: Shapes::of(&files),
            writer,
            fingerprint: manifests::fingerprint(paths),
        }
    }
}
