//! Brings a broker's topology in line with its resources: wishes, then a plan, then a few requests.

mod absence;
mod plan;
mod wish;

use std::collections::{BTreeSet, HashMap, HashSet};

use futures_util::{StreamExt, TryStreamExt, stream};
use moorline_model::admin::{RefusalReason, Removal};
use moorline_model::{Resource, ResourceKey};

use self::absence::Absence;
use self::plan::Plan;
pub use self::wish::Wish;
use crate::admin::Admin;
use crate::bounds::CONCURRENT_REQUESTS;
use crate::names::Name;
use crate::status::{NotReady, Reason, Verdict};
use crate::worker::Context;

/// What became of the wishes. Those that it does not mention are in force.
#[derive(Default)]
pub struct Outcome {
    refused: HashMap<ResourceKey, NotReady>,
    /// Put off until the API server answers, or the cache catches up.
    deferred: HashSet<ResourceKey>,
    changed: bool,
}

impl Outcome {
    /// `None` while there is nothing new to say.
    pub fn verdict(&self, key: &ResourceKey) -> Option<Verdict> {
        (!self.deferred.contains(key)).then(|| self.refused.get(key).cloned().map_or(Ok(()), Err))
    }

    /// A change may have freed an address that was refused before it.
    pub fn is_settled(&self) -> bool {
        self.deferred.is_empty() && (self.refused.is_empty() || !self.changed)
    }
}

/// Fails only if the broker does.
pub async fn converge(context: &Context, broker: &Name, admin: &Admin, wishes: &[Wish]) -> Result<Outcome, NotReady> {
    let Plan { mut apply, withdraw, missing } = plan::plan(wishes, admin.list().await?.resources);
    let mut outcome = Outcome::default();
    let mut remove = consult_api_server(context, broker, &missing, &mut apply).await.unwrap_or_else(|error| {
        tracing::warn!(%broker, %error, "cannot check changes against the API server; putting them off");
        outcome.deferred.extend(apply.iter().filter(|new| new.definition_uid.is_none()).map(Resource::key));
        Vec::new()
    });
    // A successor waits for its predecessor's removal, or that one's deletionPolicy would be lost.
    let removed: HashSet<_> = remove.iter().map(|removal| &removal.key).collect();
    outcome.deferred.extend(missing.iter().map(Resource::key).filter(|key| !removed.contains(key)));
    apply.retain(|resource| !outcome.deferred.contains(&resource.key()));
    remove.extend(withdraw.into_iter().map(|key| Removal { key, honour_deletion_policy: false }));

    for changes in plan::batches(remove, apply) {
        let refused = admin.change(&changes).await?.refused;
        outcome.changed |= changes.remove.len() + changes.apply.len() > refused.len();
        for Removal { key, honour_deletion_policy } in changes.remove {
            tracing::info!(%broker, resource = %key, honour_deletion_policy, "removed from the broker");
        }
        for refusal in refused {
            let reason = match refusal.reason {
                RefusalReason::Invalid => Reason::Invalid,
                RefusalReason::Conflict => Reason::Conflict,
            };
            outcome.refused.insert(refusal.key, reason.because(refusal.message));
        }
    }
    Ok(outcome)
}

/// Returns the removals that uncached reads justify, and gives each new resource the UID of its definition.
async fn consult_api_server(
    context: &Context,
    broker: &Name,
    missing: &[Resource],
    apply: &mut [Resource],
) -> kube::Result<Vec<Removal>> {
    let reads: Vec<_> = missing.iter().map(|resource| absence::confirm(context, broker, resource)).collect();
    let absences: Vec<_> = stream::iter(reads).buffered(CONCURRENT_REQUESTS).try_collect().await?;

    let new: Vec<_> = apply.iter_mut().filter(|resource| resource.definition_uid.is_none()).collect();
    let kinds: BTreeSet<_> =
        new.iter().map(|it| it.spec.kind()).chain(missing.iter().map(|it| it.spec.kind())).collect();
    let mut definitions = HashMap::new();
    for kind in kinds {
        definitions.extend(absence::definition(&context.client, kind).await?.map(|definition| (kind, definition)));
    }
    for resource in new {
        resource.definition_uid = definitions.get(&resource.spec.kind()).and_then(|definition| definition.uid.clone());
    }

    let confirmed = missing.iter().zip(absences).filter(|(_, absence)| *absence != Absence::Mistaken);
    let removal = |(resource, absence): (&Resource, Absence)| Removal {
        key: resource.key(),
        honour_deletion_policy: absence == Absence::Gone
            && absence::was_deleted_on_purpose(resource, definitions.get(&resource.spec.kind())),
    };
    Ok(confirmed.map(removal).collect())
}
