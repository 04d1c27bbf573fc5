//! The loop that looks after one Broker and the resources that name it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use kube::api::ApiResource;
use kube::{Client, ResourceExt};
use moorline_crds::{Binding, Broker, api_resource};
use tokio::time::timeout;

use crate::bounds::{
    CONCURRENT_REQUESTS, FIRST_RETRY_DELAY, MAX_STATUS_WRITES_PER_PASS, PASS_TIMEOUT, RESYNC_INTERVAL,
};
use crate::cache::{Cache, Snapshot};
use crate::commands::Settings;
use crate::credentials::Verifiers;
use crate::names::Name;
use crate::secrets::Secrets;
use crate::status::{NotReady, Reason, Report, Verdict};
use crate::topology::{self, Wish};
use crate::tracked::Tracked;
use crate::workload::{Running, Workload};

pub struct Context {
    pub client: Client,
    pub cache: Arc<Cache>,
    pub settings: Settings,
}

pub struct Worker {
    context: Arc<Context>,
    name: Name,
    workload: Workload,
    secrets: Secrets,
    verifiers: Verifiers,
}

/// What a pass has to say about one resource.
struct Finding<'a> {
    tracked: &'a Tracked,
    verdict: Verdict,
    binding: Option<Binding>,
}

impl Worker {
    pub fn new(context: Arc<Context>, name: Name) -> Self {
        Self {
            workload: Workload::new(context.clone(), name.clone()),
            secrets: Secrets::new(context.clone(), name.clone()),
            verifiers: Verifiers::default(),
            context,
            name,
        }
    }

    pub async fn run(mut self) {
        let cache = self.context.cache.clone();
        cache.completion().await;
        let alarm = cache.alarm(&self.name);
        let mut retry_delay = FIRST_RETRY_DELAY;
        while !cache.dismiss(&self.name) {
            let finished = timeout(PASS_TIMEOUT, self.pass(cache.snapshot(&self.name))).await.unwrap_or_else(|_| {
                tracing::warn!(broker = %self.name, "the API server is too slow; starting over");
                false
            });
            let delay = if finished { RESYNC_INTERVAL } else { retry_delay };
            retry_delay = if finished { FIRST_RETRY_DELAY } else { RESYNC_INTERVAL.min(retry_delay * 2) };
            // An event and the end of the delay call for the same thing.
            let _ = timeout(delay, alarm.notified()).await;
        }
    }

    /// False if something is left that no event may come for.
    async fn pass(&mut self, snapshot: Snapshot) -> bool {
        self.secrets.begin_pass();
        let uids: HashSet<_> = snapshot.resources.iter().map(|tracked| tracked.intent.uid.as_str()).collect();
        self.verifiers.retain(|uid| uids.contains(uid));

        // The rights come first, so that the broker's first report on a new resource succeeds.
        let broker = snapshot.broker.as_deref().filter(|broker| broker.metadata.deletion_timestamp.is_none());
        let namespaces = snapshot.resources.iter().map(|tracked| tracked.intent.key.namespace.as_str());
        let users: BTreeSet<_> = namespaces.filter(|name| broker.is_some_and(|broker| broker.allows(name))).collect();
        let granted = self.workload.grant(&users, &snapshot.granted).await;

        let finished = match broker {
            Some(broker) => self.attend(broker, &snapshot).await,
            None => {
                let verdict = Err(Reason::BrokerNotFound.because(format!("Broker {} does not exist", self.name)));
                let finding = |tracked| Finding { tracked, verdict: verdict.clone(), binding: None };
                self.report_resources(snapshot.resources.iter().map(finding).collect()).await
            }
        };
        granted && finished
    }

    async fn attend(&mut self, broker: &Broker, snapshot: &Snapshot) -> bool {
        let Running { admin, verdict } = self.workload.reconcile(broker, snapshot, &self.secrets).await;
        let wishes = snapshot.resources.iter().map(|it| Wish::new(&it.intent, broker, &self.secrets, &self.verifiers));
        let wishes: Vec<_> = stream::iter(wishes.collect::<Vec<_>>()).buffered(CONCURRENT_REQUESTS).collect().await;
        let outcome = match &admin {
            Ok(admin) => topology::converge(&self.context, &self.name, admin, &wishes).await,
            Err(problem) => Err(problem.clone()),
        };

        let verdict = verdict.and(outcome.as_ref().map(drop).map_err(NotReady::clone));
        let unavailable = |problem: &NotReady| {
            Reason::BrokerUnavailable.because(format!("Broker {} is not serving: {}", self.name, problem.message))
        };
        let mut findings = Vec::new();
        for (tracked, wish) in snapshot.resources.iter().zip(wishes) {
            let verdict = match (wish.verdict, &outcome) {
                (Err(problem), _) => Some(Err(problem)),
                (Ok(()), Ok(outcome)) => outcome.verdict(&tracked.intent.key),
                (Ok(()), Err(problem)) => Some(Err(unavailable(problem))),
            };
            findings.extend(verdict.map(|verdict| Finding { tracked, verdict, binding: wish.binding }));
        }

        // No watch tells when an API recovers, or when something in the way has gone.
        let stuck = |verdict: &Verdict| verdict.as_ref().is_err_and(|problem| problem.reason == Reason::ApiError);
        let settled = outcome.map_or(admin.is_err(), |outcome| outcome.is_settled())
            && !stuck(&verdict)
            && !findings.iter().any(|finding| stuck(&finding.verdict));
        let written = tokio::join!(self.report_broker(broker, &verdict), self.report_resources(findings));
        settled && written == (true, true)
    }

    async fn report_broker(&self, broker: &Broker, verdict: &Verdict) -> bool {
        let status = broker.status.clone().unwrap_or_default();
        let generation = broker.metadata.generation.unwrap_or_default();
        let report = Report::new(&status, generation, verdict, None, Timestamp::now());
        let (resource, version) = (ApiResource::erase::<Broker>(&()), broker.resource_version().unwrap_or_default());
        !report.differs_from(&status, None) || report.write(&self.context.client, &resource, &self.name, &version).await
    }

    async fn report_resources(&self, findings: Vec<Finding<'_>>) -> bool {
        let now = Timestamp::now();
        let mut due = Vec::new();
        for Finding { tracked, verdict, binding } in findings {
            let report = Report::new(&tracked.status, tracked.intent.generation, &verdict, binding, now);
            if report.differs_from(&tracked.status, tracked.binding.as_ref()) {
                due.push((tracked, report));
            }
        }
        // Someone is probably waiting for a resource that has just been applied.
        due.sort_by_key(|(tracked, _)| tracked.status.observed_generation == Some(tracked.intent.generation));
        let all_fit = due.len() <= MAX_STATUS_WRITES_PER_PASS;
        let writes = due.into_iter().take(MAX_STATUS_WRITES_PER_PASS).map(|(tracked, report)| async move {
            let (resource, name) = (api_resource(tracked.intent.key.kind), tracked.intent.name());
            report.write(&self.context.client, &resource, &name, &tracked.resource_version).await
        });
        let writes = stream::iter(writes.collect::<Vec<_>>()).buffer_unordered(CONCURRENT_REQUESTS);
        writes.fold(all_fit, |all, written| std::future::ready(all && written)).await
    }
}
