//! Changes the topology, and records each part of the change in the audit trail.

use std::collections::HashSet;

use moorline_metadata::TopologyCommand;
use moorline_metadata::audit::{Described, Destruction, describe};
use moorline_model::Error;
use moorline_model::admin::Refusal;
use moorline_model::audit::{Caller, Outcome};

use crate::cluster::Cluster;

pub(super) async fn change(
    cluster: &Cluster,
    commands: Vec<TopologyCommand>,
    caller: Option<&Caller>,
) -> Result<Vec<Refusal>, Error> {
    if commands.is_empty() {
        return Ok(Vec::new());
    }
    let described: Vec<_> = cluster.with_topology(|topology| {
        caller.into_iter().flat_map(|caller| commands.iter().flat_map(|it| describe(topology, it, caller))).collect()
    });
    let doomed: Vec<_> = described.iter().filter_map(|it| Some(it.destroys.as_ref()?.queue.clone())).collect();
    // The leaders are asked first, and have the question before the change is committed. Waiting for their answers
    // before proposing would let later changes overtake this one.
    let (depths, changed) = tokio::join!(biased; cluster.depths(&doomed), cluster.change(commands));
    let changed = changed.map_err(Error::from);
    let refused: HashSet<_> = changed.iter().flatten().map(|refusal| &refusal.key).collect();
    for Described { mut record, applies, destroys } in described {
        record.messages = destroys.and_then(|Destruction { queue, keeps_letters }| {
            depths.get(&queue.id).map(|depth| depth.messages + if keeps_letters { 0 } else { depth.dead_letters })
        });
        match (&changed, applies.is_some_and(|key| refused.contains(&key))) {
            (Err(error), _) => record.end(Outcome::Unknown, error),
            // The pod that was asked records all refusals together.
            (_, true) => continue,
            (_, false) => record.outcome = Outcome::Done,
        }
        cluster.audit.write(record);
    }
    changed
}
