//! Carries a plan out, as far as the API server and the broker allow. What holds one resource up holds up no other.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Instant;

use futures_util::{StreamExt, stream};
use moorline_crds::Broker;
use moorline_model::admin::{Changes, Listed, Listing, RefusalReason, Removal};
use moorline_model::{ClusterVersion, Resource, ResourceKey};

use super::absence::{self, Absence};
use super::desired::DesiredState;
use super::excess::LargeRefusals;
use super::plan::{self, Plan};
use super::tenancy::Tenancy;
use crate::admin::Admin;
use crate::bounds::CONCURRENT_REQUESTS;
use crate::context::Context;
use crate::metrics::{Source, count_error};
use crate::names::Name;
use crate::status::{NotReady, PAUSE_ANNOTATION, Reason};

pub struct Pass<'a> {
    pub context: &'a Context,
    pub broker: &'a Broker,
    pub admin: &'a Admin,
}

/// What became of the desired states.
#[derive(Default)]
pub struct Outcome {
    pub cluster_id: String,
    cluster_version: ClusterVersion,
    pub retained_queues: u64,
    /// What the broker has now.
    pub listed: BTreeMap<ResourceKey, Listed>,
    pub refused: HashMap<ResourceKey, NotReady>,
    /// Put off until the API server answers, or the cache catches up.
    pub deferred: HashSet<ResourceKey>,
    /// A change may have freed an address that was refused before it, or a request may have failed.
    worth_repeating: bool,
}

impl Outcome {
    pub fn is_settled(&self) -> bool {
        self.deferred.is_empty() && !self.worth_repeating
    }

    /// Takes over a listing, and returns the UID that the broker has for each namespace.
    fn update(&mut self, listing: Listing) -> BTreeMap<String, String> {
        let Listing { cluster_id, cluster_version, resources, retained_queues, namespace_uids } = listing;
        self.retained_queues = retained_queues;
        (self.cluster_id, self.cluster_version) = (cluster_id, cluster_version);
        self.listed = resources.into_iter().map(|listed| (listed.resource.key(), listed)).collect();
        namespace_uids
    }
}

impl Pass<'_> {
    /// Fails only if the broker cannot be asked what it has.
    pub async fn converge(
        &self,
        desired: &[DesiredState],
        retained_uids: &mut HashSet<String>,
        large_refusals: &mut LargeRefusals,
    ) -> Result<Outcome, NotReady> {
        let mut outcome = Outcome::default();
        let known_uids = outcome.update(self.admin.list().await?);
        let Plan { mut apply, withdraw, missing, held_back, too_new } =
            plan::plan(desired, &outcome.listed, outcome.cluster_version);
        *retained_uids = missing.iter().filter_map(|gone| retained_uids.take(gone.uid.as_ref()?)).collect();
        retained_uids
            .extend(missing.iter().filter(|gone| plan::has_claimant(gone, desired)).filter_map(|it| it.uid.clone()));
        let paused = format!("the broker does not have this generation, and {PAUSE_ANNOTATION} keeps it so");
        outcome.refused.extend(held_back.into_iter().map(|key| (key, Reason::ReconcilePaused.because(&paused))));
        for (key, setting) in too_new {
            let version = outcome.cluster_version;
            let message = format!("{setting} needs a newer cluster version than {version}: finish the upgrade first");
            outcome.refused.insert(key, Reason::Invalid.because(message));
        }

        outcome.refused.extend(large_refusals.hold_back(&mut apply, Instant::now()));

        let new = apply.iter().filter(|resource| resource.definition_uid.is_none());
        let arriving: BTreeSet<_> = new.map(|resource| resource.namespace.clone()).collect();
        let (tenancies, mut remove) = tokio::join!(
            self.tenancies(arriving, &known_uids, &outcome.listed),
            self.consult_api_server(&missing, &mut apply, retained_uids)
        );
        // A successor waits for its predecessor's removal, or that one's deletionPolicy would be lost.
        let removed: HashSet<_> = remove.iter().map(|removal| &removal.key).collect();
        outcome.deferred.extend(missing.iter().map(Resource::key).filter(|key| !removed.contains(key)));
        apply.retain(|resource| {
            let key = resource.key();
            match (tenancies.get(&resource.namespace), &resource.definition_uid) {
                (Some(Tenancy::Refused(problem)), _) => drop(outcome.refused.insert(key, problem.clone())),
                (Some(Tenancy::Undecided), _) | (_, None) => drop(outcome.deferred.insert(key)),
                _ => return !outcome.deferred.contains(&key),
            }
            false
        });
        remove.extend(withdraw.into_iter().map(Removal::retaining));

        let own = |(namespace, tenancy)| if let Tenancy::Own { uid } = tenancy { Some((namespace, uid)) } else { None };
        let mut namespace_uids: BTreeMap<_, _> = tenancies.into_iter().filter_map(own).collect();
        namespace_uids.retain(|namespace, uid| known_uids.get(namespace) != Some(uid));
        if self.send(plan::batches(remove, apply, namespace_uids), &mut outcome, large_refusals).await {
            outcome.worth_repeating |= !outcome.refused.is_empty();
            outcome.update(self.admin.list().await?);
        }
        Ok(outcome)
    }

    pub(super) fn broker_name(&self) -> Name {
        Name::of(&self.broker.metadata)
    }

    /// Returns whether the broker took anything.
    async fn send(&self, batches: Vec<Changes>, outcome: &mut Outcome, large_refusals: &mut LargeRefusals) -> bool {
        let (broker, mut changed, mut batches) = (self.broker_name(), false, batches.into_iter());
        while let Some(changes) = batches.next() {
            let refused = match self.admin.change(&changes).await {
                Ok(applied) => applied.refused,
                Err(problem) => {
                    tracing::warn!(%broker, error = problem.message, "the broker did not take its changes");
                    let unsent = [changes].into_iter().chain(batches).flat_map(|changes| changes.apply);
                    outcome.refused.extend(unsent.map(|resource| (resource.key(), problem.clone())));
                    outcome.worth_repeating = true;
                    break;
                }
            };
            changed |= changes.remove.len() + changes.apply.len() > refused.len();
            for Removal { key, honour_deletion_policy, .. } in changes.remove {
                tracing::info!(%broker, resource = %key, honour_deletion_policy, "removed from the broker");
            }
            for refusal in refused {
                let reason = match refusal.reason {
                    RefusalReason::Invalid => Reason::Invalid,
                    RefusalReason::Conflict => Reason::Conflict,
                    RefusalReason::OverQuota => Reason::OverQuota,
                };
                outcome.refused.insert(refusal.key, reason.because(refusal.message));
            }
            for resource in &changes.apply {
                if let Some(problem) = outcome.refused.get(&resource.key()).filter(|it| it.reason == Reason::OverQuota)
                {
                    large_refusals.note(resource, problem, Instant::now());
                }
            }
        }
        changed
    }

    /// Returns the removals that uncached reads justify, and gives each new resource the UID of its definition.
    async fn consult_api_server(
        &self,
        missing: &[Resource],
        apply: &mut [Resource],
        retained_uids: &HashSet<String>,
    ) -> Vec<Removal> {
        let broker = self.broker_name();
        let reads: Vec<_> = missing.iter().map(|resource| absence::confirm(self.context, &broker, resource)).collect();
        let absences: Vec<_> = stream::iter(reads).buffered(CONCURRENT_REQUESTS).collect().await;
        if let Some(error) = absences.iter().find_map(|absence| absence.as_ref().err()) {
            count_error(Source::ApiServer);
            tracing::warn!(%broker, %error, "cannot confirm a deletion; putting it off");
        }

        let new: Vec<_> = apply.iter_mut().filter(|resource| resource.definition_uid.is_none()).collect();
        let kinds: BTreeSet<_> =
            new.iter().map(|it| it.spec.kind()).chain(missing.iter().map(|it| it.spec.kind())).collect();
        let mut definitions = HashMap::new();
        for kind in kinds {
            match absence::definition(&self.context.client, kind).await {
                Ok(definition) => drop(definitions.insert(kind, definition)),
                Err(error) => {
                    count_error(Source::ApiServer);
                    tracing::warn!(%broker, ?kind, %error, "cannot read the definition; putting changes off");
                }
            }
        }
        for resource in new {
            resource.definition_uid = definitions.get(&resource.spec.kind()).and_then(|it| it.as_ref()?.uid.clone());
        }

        let removal = |(resource, absence): (&Resource, kube::Result<Absence>)| {
            let absence = absence.ok().filter(|absence| *absence != Absence::Mistaken)?;
            let definition = definitions.get(&resource.spec.kind())?.as_ref();
            let honour_deletion_policy = absence == Absence::Gone
                && absence::was_deleted_on_purpose(resource, definition)
                && resource.uid.as_ref().is_none_or(|uid| !retained_uids.contains(uid));
            Some(Removal { key: resource.key(), honour_deletion_policy, uid: resource.uid.clone() })
        };
        missing.iter().zip(absences).filter_map(removal).collect()
    }
}
