//! Holds clients to their profile's limits and to their namespace's quota, over all pods.

use std::cmp::Reverse;

use moorline_amqp::Error;
use moorline_metadata::QueueKey;
use moorline_model::ProfileLimits;
use moorline_queue::StreamId;

use super::Registry;
use super::ledger::Tally;
use crate::clients::Identity;
use crate::coordination::Order;
use crate::refusal::over_limit;

impl Registry<'_> {
    pub(super) fn check_room_for_connection(&self, client: &Identity) -> Result<(), Error> {
        self.check_connections(client, 1)
    }

    pub(super) fn check_room_for_link(&self, client: &Identity) -> Result<(), Error> {
        self.check_links(client, 1)
    }

    pub fn check_room_for_definitions(&self) -> Result<(), Error> {
        let most_bytes = self.broker.memory.budgets.definition_bytes;
        if self.broker.directory.read().client_definition_bytes() < most_bytes {
            return Ok(());
        }
        let most = most_bytes >> 20;
        Err(over_limit(format!("clients' queues and subscriptions take the limit of {most} MiB; delete some")))
    }

    /// What would replace a node of the same key takes no more room.
    pub(super) fn check_room_for_node(&self, client: &Identity, key: &QueueKey) -> Result<(), Error> {
        self.check_room_for_definitions()?;
        let limit = self.limits_of(&client.namespace, &client.profile).max_endpoints;
        let directory = self.broker.directory.read();
        if directory.named(&key.namespace, &key.name).is_some() {
            return Ok(());
        }
        let namespace = directory.namespace(&key.namespace);
        let made = namespace.map_or(0, |namespace| namespace.endpoints_of(&client.profile));
        within_profile(client, made + 1, limit, "maxEndpoints", "queues and subscriptions of its own")?;
        let quota = directory.quotas().of(&key.namespace).max_queues;
        let queues = namespace.map_or(0, |namespace| namespace.counted_queues());
        within_quota(client, queues + 1, quota, "maxQueues", "queues and subscriptions")
    }

    /// Ends the newest connections and links, as far as the limits no longer allow them. Nothing is deleted.
    pub(super) fn enforce_limits(&mut self) {
        let mut clients: Vec<_> = self.ledger.holdings.values().map(|holding| holding.client.clone()).collect();
        clients.sort_unstable_by_key(|client| Reverse((client.since_unix_ms, client.stream)));
        // A profile's excess goes first, as that may be enough for its namespace.
        for check in [Self::check_profile_connections, Self::check_connections] {
            for client in &clients {
                if let Err(error) = check(self, client, 0) {
                    self.dismiss(client.stream, error);
                }
            }
        }
        let mut links = Vec::new();
        for held in self.ledger.holdings.values().filter(|held| self.check_links(&held.client, 0).is_err()) {
            let client = &held.client;
            links.extend(
                held.links.iter().map(|(&link, claim)| (claim.since_unix_ms, (client.stream, link), client.clone())),
            );
        }
        links.sort_unstable_by_key(|&(since, key, _)| Reverse((since, key)));
        for (_, key, client) in links {
            if let Err(error) = self.check_links(&client, 0) {
                self.evict(key, error).into_iter().for_each(|id| self.review_soon(id));
            }
        }
    }

    pub(super) fn dismiss(&mut self, connection: StreamId, error: Error) {
        let Some(holding) = self.ledger.holdings.get(&connection) else { return };
        self.coordinator.order(self.broker, &holding.client, Order::Dismiss(error));
        self.ledger.remove_client(connection).into_iter().for_each(|id| self.review_soon(id));
    }

    fn check_connections(&self, client: &Identity, more: u64) -> Result<(), Error> {
        self.check_profile_connections(client, more)?;
        let open = self.ledger.tenants.get(&client.namespace).map_or(0, |tenant| tenant.connections);
        let quota = self.broker.directory.read().quotas().of(&client.namespace).max_connections;
        within_quota(client, open + more, quota, "maxConnections", "connections")
    }

    fn check_profile_connections(&self, client: &Identity, more: u64) -> Result<(), Error> {
        let limit = self.limits_of(&client.namespace, &client.profile).max_connections;
        within_profile(
            client,
            self.count(client, |tally| tally.connections) + more,
            limit,
            "maxConnections",
            "connections",
        )
    }

    fn check_links(&self, client: &Identity, more: u64) -> Result<(), Error> {
        let limit = self.limits_of(&client.namespace, &client.profile).max_links;
        within_profile(client, self.count(client, |tally| tally.links) + more, limit, "maxLinks", "links")
    }

    fn count(&self, client: &Identity, what: fn(&Tally) -> u64) -> u64 {
        self.ledger.tally(client).map_or(0, what)
    }

    fn limits_of(&self, namespace: &str, profile: &str) -> ProfileLimits {
        self.broker.directory.read().profile(namespace, profile).map(|profile| profile.limits).unwrap_or_default()
    }
}

fn within_profile(client: &Identity, count: u64, limit: Option<u64>, field: &str, what: &str) -> Result<(), Error> {
    let Some(most) = limit.filter(|&most| count > most) else { return Ok(()) };
    Err(over_limit(format!("the ClientProfile {:?} may have {most} {what}, by its limits.{field}", client.profile)))
}

fn within_quota(client: &Identity, count: u64, quota: Option<u64>, field: &str, what: &str) -> Result<(), Error> {
    let Some(most) = quota.filter(|&most| count > most) else { return Ok(()) };
    Err(over_limit(format!("the namespace {} may have {most} {what}, by the broker's quota {field}", client.namespace)))
}
