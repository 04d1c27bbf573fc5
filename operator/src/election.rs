//! Lets one operator of several act, by a Lease.

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::bounds::{
    LEASE_DURATION, LEASE_POLL_INTERVAL, LEASE_RENEW_DEADLINE, LEASE_RENEWAL_INTERVAL, LEASE_REQUEST_TIMEOUT,
};
use crate::context::Settings;
use crate::metrics::{Source, count_error};
use crate::release;

pub struct Election {
    api: Api<Lease>,
    name: String,
    status_role: String,
    candidate: Candidate,
}

struct Candidate {
    identity: String,
    /// The Lease as last read, and since when it has been so. Expiry goes by this, so that clocks need not agree.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Election {
    pub fn new(client: Client, Settings { lease, identity, status_role, .. }: &Settings) -> Self {
        Self {
            api: Api::namespaced(client, &lease.namespace),
            name: lease.name.clone(),
            status_role: status_role.clone(),
            candidate: Candidate { identity: identity.clone(), seen: None },
        }
    }

    /// Never returns. `leading` turns false some seconds before another operator could take over.
    pub async fn campaign(&mut self, leading: &watch::Sender<bool>) {
        loop {
            let Some(mut renewed) = self.attempt().await else {
                sleep(LEASE_POLL_INTERVAL).await;
                continue;
            };
            tracing::info!(identity = self.candidate.identity, "leading");
            leading.send_replace(true);
            while let Ok(at) = timeout_at(renewed + LEASE_RENEW_DEADLINE, self.renew()).await {
                renewed = at;
            }
            leading.send_replace(false);
            tracing::warn!("cannot renew the Lease; standing by");
        }
    }

    /// Spares the next operator the wait for the Lease to expire.
    pub async fn resign(&self) {
        let release = async {
            let mut lease = self.api.get(&self.name).await?;
            if let Some(spec) = lease.spec.as_mut().filter(|spec| self.candidate.holds(spec)) {
                spec.holder_identity = None;
                self.api.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        if !matches!(timeout(LEASE_REQUEST_TIMEOUT, release).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the Lease; it will expire");
        }
    }

    async fn renew(&mut self) -> Instant {
        sleep(LEASE_RENEWAL_INTERVAL).await;
        loop {
            if let Some(at) = self.attempt().await {
                return at;
            }
            sleep(LEASE_POLL_INTERVAL).await;
        }
    }

    /// When the attempt began, if it took or kept the Lease.
    async fn attempt(&mut self) -> Option<Instant> {
        let began = Instant::now();
        match timeout(LEASE_RENEW_DEADLINE, self.write()).await.inspect_err(|_| count_error(Source::Lease)).ok()? {
            Ok(held) => held.then_some(began),
            Err(kube::Error::Api(status)) if status.code == 409 => None,
            Err(error) => {
                count_error(Source::Lease);
                tracing::warn!(%error, "cannot reach the Lease");
                None
            }
        }
    }

    async fn write(&mut self) -> kube::Result<bool> {
        let metadata = ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() };
        let mut lease = self.api.get_opt(&self.name).await?.unwrap_or(Lease { metadata, spec: None });
        lease.spec = self.candidate.claim(lease.spec.unwrap_or_default(), Instant::now(), Timestamp::now());
        match (&lease.spec, &lease.metadata.resource_version) {
            (None, _) => return Ok(false),
            (Some(_), Some(_)) => self.api.replace(&self.name, &PostParams::default(), &lease).await?,
            (Some(_), None) => {
                // Uninstalling takes the holder's right to release it, and the next installation would wait for it.
                let owner = release::owner(&self.api.clone().into_client(), &self.status_role).await?;
                lease.metadata.owner_references = Some(vec![owner]);
                self.api.create(&PostParams::default(), &lease).await?
            }
        };
        Ok(true)
    }
}

impl Candidate {
    fn holds(&self, lease: &LeaseSpec) -> bool {
        lease.holder_identity.as_ref() == Some(&self.identity)
    }

    /// What to write, unless another holds the Lease.
    fn claim(&mut self, mut lease: LeaseSpec, now: Instant, wall_clock: Timestamp) -> Option<LeaseSpec> {
        let since = self.seen.take().filter(|(seen, _)| *seen == lease).map_or(now, |(_, since)| since);
        self.seen = Some((lease.clone(), since));
        if !self.holds(&lease) {
            if lease.holder_identity.is_some_and(|holder| !holder.is_empty()) && now < since + LEASE_DURATION {
                return None;
            }
            lease.holder_identity = Some(self.identity.clone());
            lease.acquire_time = Some(MicroTime(wall_clock));
            lease.lease_transitions = Some(lease.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        lease.renew_time = Some(MicroTime(wall_clock));
        lease.lease_duration_seconds = Some(LEASE_DURATION.as_secs() as i32);
        Some(lease)
    }
}

/// Runs `work` while this operator leads, and starts it afresh each time that it does again.
pub async fn while_leading<F: Future<Output = ()>>(mut leading: watch::Receiver<bool>, work: impl Fn() -> F) {
    while leading.wait_for(|leading| *leading).await.is_ok() {
        tokio::select! {
            biased;
            _ = leading.wait_for(|leading| !leading) => {}
            () = work() => return,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_lease_passes_on_only_when_released_or_unchanged_for_its_duration() {
        let start = Instant::now();
        let claim = |candidate: &mut Candidate, lease: &LeaseSpec, second: u64| {
            let wall_clock = Timestamp::from_second(second as i64).unwrap();
            candidate.claim(lease.clone(), start + Duration::from_secs(second), wall_clock)
        };
        let [mut one, mut two] = ["one", "two"].map(|name| Candidate { identity: name.into(), seen: None });
        let first = claim(&mut one, &LeaseSpec::default(), 0).unwrap();
        assert_eq!(claim(&mut two, &first, 100), None);
        let renewed = claim(&mut one, &first, 110).unwrap();
        assert_eq!(claim(&mut two, &renewed, 120), None);
        assert_eq!(claim(&mut two, &renewed, 134), None);
        let taken = claim(&mut two, &renewed, 135).unwrap();
        assert_eq!((taken.holder_identity.as_deref(), taken.lease_transitions), (Some("two"), Some(1)));
        assert_eq!(claim(&mut one, &taken, 136), None);
        assert!(claim(&mut one, &LeaseSpec { holder_identity: None, ..taken }, 137).is_some());
    }
}
