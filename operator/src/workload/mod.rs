//! Runs a Broker's pods, and finds one that serves.
//!
//! ```text
//! keys ─▶ survey ─▶ scale ─▶ manifests ─▶ volumes ─▶ roll ─▶ report
//! ```
//!
//! A pass never waits for a pod. It takes the step that is safe now, and says what it is waiting for.

mod apply;
#[cfg(test)]
mod fixtures;
mod keys;
mod manifests;
mod pause;
mod pods;
mod poll;
mod quotas;
mod report;
mod roll;
mod scale;
mod template;
mod trust;
mod volumes;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

use k8s_openapi::jiff::Timestamp;
use moorline_admin_client::tls;
use moorline_crds::Broker;
use moorline_model::membership::ClusterView;

use self::apply::Applier;
use self::keys::{Keeper, Keys};
use self::pods::{Member, State};
use self::poll::{Contact, Survey};
use self::quotas::QuotaSync;
use self::roll::Patience;
use self::scale::{Past, Startup};
use self::template::{Defaults, Stamps};
use crate::admin::{Access, Admin};
use crate::cache::{Snapshot, Version};
use crate::context::Context;
use crate::names::Name;
use crate::secrets::Secrets;
use crate::status::{self, NotReady, Reason, Verdict};

pub struct Workload {
    context: Arc<Context>,
    name: Name,
    applier: Applier,
    access: Option<Access>,
    survey: Survey,
    quotas: QuotaSync,
    startup: Startup,
    patience: Patience,
    /// The UIDs of deleted pods that the cache still shows.
    deleted: BTreeSet<String>,
    /// What the last pass left undone, if there was one.
    progress: Option<Verdict>,
}

pub struct Running {
    /// A pod that serves is used even while the Broker is not as it should be.
    pub admin: Result<Admin, NotReady>,
    /// The pods and groups as that pod saw them in this pass.
    pub view: Option<ClusterView>,
    /// What clients should trust, as PEM. A given certificate may come with none.
    pub ca: Result<Option<Vec<u8>>, NotReady>,
    /// Whether all is as the spec says.
    progress: Verdict,
    ready_pods: Option<u64>,
    volume_size: Option<String>,
}

/// What one pass works from.
struct Pass<'a> {
    broker: &'a Broker,
    snapshot: &'a Snapshot,
    keeper: Keeper<'a>,
    keys: Keys,
    stamps: Stamps,
    past: Past,
    contact: Option<Contact>,
}

impl Workload {
    pub fn new(context: Arc<Context>, name: Name) -> Self {
        Self {
            applier: Applier::new(context.clone(), name.clone()),
            access: None,
            survey: Survey::default(),
            quotas: QuotaSync::default(),
            startup: Startup::default(),
            patience: Patience::default(),
            deleted: BTreeSet::new(),
            progress: None,
            context,
            name,
        }
    }

    /// Gives the broker status rights in the `wanted` namespaces and no others. False if that has to be tried again.
    pub async fn grant(&mut self, wanted: &BTreeSet<&str>, granted: &BTreeSet<String>) -> bool {
        self.applier.grant(wanted, granted).await
    }

    /// Returns when a pass is due for what no watch shows: a lost quorum, or a pod that has caught up.
    pub async fn changed(&self) {
        let busy = matches!(self.progress, Some(Err(NotReady { reason: Reason::Updating | Reason::Scaling, .. })));
        self.survey.changed(busy).await;
    }

    pub async fn reconcile(&mut self, broker: &Broker, snapshot: &Snapshot, secrets: &Secrets) -> Running {
        let volume_size = volumes::smallest_request(&snapshot.claims, broker.spec.pod_count());
        let keeper = Keeper { broker, secrets, now: Timestamp::now().as_second() };
        let set = snapshot.stateful_set.as_deref();
        let mut keys = match keeper.gather().await {
            Ok(keys) => keys,
            Err(problem) => {
                let (admin, ca) = (Err(problem.clone()), Err(problem.clone()));
                return Running { admin, view: None, ca, progress: Err(problem), ready_pods: None, volume_size };
            }
        };
        if self.progress == Some(Ok(())) && !status::is_paused(&broker.metadata) {
            keys.trust.forget_former(keeper.now);
        }
        let ca = Ok(keys.trust.bundle());
        let mut stamps = Stamps {
            token_uid: keys.token_uid.clone(),
            metrics_token_uid: keys.metrics_token_uid.clone(),
            peer_secret_digest: tls::fingerprint(keys.peer_secret.as_bytes()),
            founders: broker.spec.pod_count(),
        };

        self.deleted.retain(|uid| snapshot.pods.values().any(|pod| pod.metadata.uid.as_ref() == Some(uid)));
        let known = snapshot.pods.keys().next_back().map_or(0, |node| node + 1);
        let past = Past::read(broker, snapshot, &self.members(snapshot, known, &stamps));
        if let Some(founders) = set.and_then(manifests::founders).filter(|_| past.founded) {
            stamps.founders = founders;
        }
        let members = self.members(snapshot, if past.pods == 0 { stamps.founders } else { past.pods }, &stamps);
        let access = Access::renew(self.access.take(), &keys.token, keys.trust.fingerprints());
        let contact = self.survey.look(self.access.insert(access), &members, past.founded).await;
        let paused = status::is_paused(&broker.metadata);
        let contact = if paused { contact.map_err(pause::explain) } else { contact };
        let view = contact.as_ref().ok().map(|contact| &contact.view);
        self.startup.observe(&members, view, Instant::now());

        let mut pass = Pass { broker, snapshot, keeper, keys, stamps, past, contact: contact.clone().ok() };
        let progress = match paused {
            true => {
                let shared = pass.keeper.share(&pass.keys, members.len() as u32).await;
                let held = pause::progress(&broker.spec, snapshot, &members, report::health(&members, view));
                shared.and(pass.keys.mountable.clone()).and(held).and(pass.keys.unexpired.clone())
            }
            false => self.converge(&mut pass).await,
        };
        self.progress = Some(progress.clone());
        Running {
            admin: contact.map(|contact| contact.admin).map_err(|unserved| report::root_cause(unserved, &progress)),
            view: pass.contact.map(|contact| contact.view),
            ca,
            progress,
            ready_pods: Some(members.iter().filter(|member| member.is_ready()).count() as u64),
            volume_size,
        }
    }

    fn members(&self, snapshot: &Snapshot, count: u32, stamps: &Stamps) -> Vec<Member> {
        let read = |node| {
            let member = Member::read(&self.name, node, snapshot.pods.get(&node).map(Arc::as_ref), stamps);
            match member.uid.as_ref().is_some_and(|uid| self.deleted.contains(uid)) {
                true => Member { state: State::Stopping, address: None, ..member },
                false => member,
            }
        };
        (0..count).map(read).collect()
    }

    /// Takes every step that it can, and returns the weightiest of what remains.
    async fn converge(&mut self, pass: &mut Pass<'_>) -> Verdict {
        let (spec, wanted) = (&pass.broker.spec, pass.broker.spec.pod_count());
        let (mut resized, mut quotas) = (Ok(()), Ok(()));
        if let Some(Contact { admin, view, .. }) = &mut pass.contact {
            quotas = self.quotas.sync(admin, spec).await;
            if view.size != Some(wanted) {
                let answer = admin.resize(wanted).await.map_err(|refusal| self.startup.excuse(refusal));
                resized = answer.map(|answer| *view = answer);
            }
        }
        let view = pass.contact.as_ref().map(|contact| &contact.view);
        let count = scale::pod_count(wanted, &pass.past, view);
        let version = self.apply_all(pass, count).await?;
        let grown = volumes::grow(&self.context.client, &spec.storage.size, &pass.snapshot.claims, wanted).await;

        let members = self.members(pass.snapshot, count, &pass.stamps);
        let default_max_version = self.context.settings.max_cluster_version;
        let max_version = template::max_version(spec, default_max_version);
        let stall = roll::stall(&[&resized, &grown, &quotas, &pass.keys.unexpired], max_version, view);
        let revision = pods::revision(&version, pass.snapshot.stateful_set.as_deref());
        let rolled = self.roll(&members, revision, view, stall).await;
        if rolled.as_ref().is_err_and(|pending| pending.reason.needs_a_person()) {
            return rolled;
        }
        let scaled = scale::progress(wanted, count, view);
        let healthy = report::health(&members, view);
        let (grown, growing) = match grown {
            Err(NotReady { reason: Reason::VolumeGrowing, .. }) => (Ok(()), grown),
            other => (other, Ok(())),
        };
        let unexpired = pass.keys.unexpired.clone();
        let held = report::version_hold(spec, default_max_version, view);
        [resized, grown, quotas, rolled, healthy, scaled, growing, unexpired, held].into_iter().collect()
    }

    /// Returns the version of the StatefulSet.
    async fn apply_all(&mut self, pass: &Pass<'_>, count: u32) -> Result<Version, NotReady> {
        // The list of peers has to cover the StatefulSet as it stays, if it cannot be applied.
        let listed = if pass.keys.mountable.is_ok() { count } else { count.max(pass.past.pods) };
        pass.keeper.share(&pass.keys, listed).await?;
        for manifest in manifests::surroundings(pass.broker) {
            self.applier.apply(manifest).await?;
        }
        pass.keys.mountable.clone()?;
        let current = pass.snapshot.stateful_set.as_deref();
        let settings = &self.context.settings;
        let defaults = Defaults {
            image: &settings.broker_image,
            pull_policy: &settings.broker_image_pull_policy,
            max_cluster_version: settings.max_cluster_version,
        };
        let template = template::pod(pass.broker, &defaults, &pass.stamps);
        let mut set = manifests::stateful_set(pass.broker, count, template, current);
        set.body["metadata"]["annotations"][pause::SPEC_ANNOTATION] = pause::digest(&pass.broker.spec).into();
        self.applier.apply(set).await
    }

    async fn roll(
        &mut self,
        members: &[Member],
        revision: Option<&str>,
        view: Option<&ClusterView>,
        stall: Option<&NotReady>,
    ) -> Verdict {
        let revision =
            revision.ok_or_else(|| Reason::Updating.because("the StatefulSet is taking its new settings"))?;
        let mut verdict = Ok(());
        match roll::next(members, revision, view, stall) {
            Err(waiting) => verdict = Err(waiting),
            Ok(due) => {
                for pod in due {
                    self.applier.delete_pod(pod).await?;
                    tracing::info!(broker = %self.name, pod = pod.name, "replacing a pod");
                    self.deleted.extend(pod.uid.clone());
                    verdict = Err(Reason::Updating.because(format!("pod {} is being replaced", pod.name)));
                }
            }
        }
        self.patience.excuse(verdict, members, Instant::now()).map_err(|mut pending| {
            if roll::pauses_queues(members.len(), view) {
                pending.message += ". Queues with fewer than three members pause while a pod of theirs restarts";
            }
            pending
        })
    }
}
