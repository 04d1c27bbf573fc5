//! Which consumer a group's key goes to, across a change of leader.

use serde_json::json;

use super::cluster::{TestCluster, on_cluster, send};
use crate::Node;
use crate::amqp::{Client, Failure, Link, Login, Message};
use crate::brokers::resources::{APP, queue};
use crate::network::address;

const ORDERS: &str = "orders";

struct Consumer {
    client: Client,
    link: Link,
}

impl Consumer {
    async fn join(cluster: &TestCluster, node: Node) -> Result<Self, Failure> {
        let mut client = cluster.connect_to(node, Login::new(APP)).await?;
        let link = client.receiver(ORDERS).await?;
        let mut consumer = Self { client, link };
        consumer.give_credit().await.map(|()| consumer)
    }

    /// Returns once the leader knows of it. The flow is ahead of a message to another queue of the same group.
    async fn give_credit(&mut self) -> Result<(), Failure> {
        self.client.grant(self.link, 100);
        send(&mut self.client, "other", &["after the credit"]).await
    }

    /// The keys that it has been sent, sorted. It accepts them, and has credit again afterwards.
    async fn take_keys(&mut self) -> Result<Vec<String>, Failure> {
        let mut keys = self.client.drain(self.link).await?;
        self.give_credit().await?;
        keys.sort();
        Ok(keys)
    }
}

async fn send_keys(client: &mut Client, keys: &[&str]) -> Result<(), Failure> {
    let link = client.sender(ORDERS).await?;
    for &key in keys {
        client.send(link, Message { group: Some(key), ..key.into() }).await?;
    }
    Ok(())
}

async fn leader(cluster: &TestCluster) -> Node {
    let queue = cluster.queue(ORDERS).await.unwrap();
    (0..3).find(|&node| queue["leader"] == address(node)).unwrap()
}

#[test]
fn keys_stay_with_their_consumers_when_the_leader_changes() {
    let policy = json!({"policy": {"accessType": "NonExclusive"}});
    on_cluster(3, vec![queue(ORDERS, policy), queue("other", json!({}))], async |cluster| {
        let victim = leader(cluster).await;
        let [first, second] = [1, 2].map(|step| (victim + step) % 3);
        let (mut one, mut other) = (Consumer::join(cluster, first).await?, Consumer::join(cluster, second).await?);
        let mut publisher = cluster.connect_to(first, Login::new(APP)).await?;
        send_keys(&mut publisher, &["a", "b", "c", "d", "e", "f"]).await?;
        let before = [one.take_keys().await?, other.take_keys().await?];
        assert_eq!(before.each_ref().map(Vec::len), [3, 3]);
        // With nothing unsettled, only the ties say where a key goes.
        cluster.await_queue(ORDERS, json!({"messages": 0})).await;

        cluster.kill(victim);
        one.give_credit().await?;
        other.give_credit().await?;
        // A leader that tied the keys afresh would split each consumer's three, if they come together.
        let keys: Vec<_> = before.iter().flatten().map(String::as_str).collect();
        send_keys(&mut publisher, &keys).await?;
        assert_eq!([one.take_keys().await?, other.take_keys().await?], before);
        Ok(())
    });
}
