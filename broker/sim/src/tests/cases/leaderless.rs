//! A group that has no leader, or a slow one, holds up only what needs it.

use std::time::Duration;

use moorline_model::Resource;
use moorline_model::admin::AlarmReason;
use serde_json::json;
use tokio::time::sleep;

use super::cluster::{TestCluster, on_cluster, send, take_all};
use crate::amqp::{Client, Login, Terminus};
use crate::brokers::resources::{APP, queue, topic};

/// Long enough for a few round trips, and far shorter than the fault.
const PROMPTLY: Duration = Duration::from_secs(1);

fn resources() -> Vec<Resource> {
    let single =
        |shard: u32| queue(&format!("single-{shard}"), json!({"policy": {"initialMemberCount": 1, "shard": shard}}));
    vec![queue("healthy", json!({})), single(0), single(1), single(2)]
}

/// The queue whose one member is on this pod.
async fn single_on(cluster: &TestCluster, node: u32) -> String {
    for name in ["single-0", "single-1", "single-2"] {
        if cluster.queue(name).await.unwrap()["leader"] == format!("pod-{node}") {
            return name.to_owned();
        }
    }
    unreachable!("consecutive shards have different leaders")
}

#[test]
fn a_link_without_a_leader_ends_later_and_the_others_go_on() {
    on_cluster(3, resources(), async |cluster| {
        let [near, victim, _] = cluster.coordinator_and_others();
        let (single, mut client) = (single_on(cluster, victim).await, cluster.connect_to(near, Login::new(APP)).await?);
        let stalled = client.sender(&single).await?;
        client.send(stalled, "before").await?;

        cluster.kill(victim);
        let waiting = client.post(stalled, "meanwhile").unwrap();
        client.start_detach(stalled, true);
        sleep(5 * PROMPTLY).await;
        let start = cluster.now();
        send(&mut client, "healthy", &["one", "two"]).await?;
        assert_eq!(take_all(&mut client, "healthy").await?, ["one", "two"]);
        assert!(cluster.now() - start < PROMPTLY);
        assert!(tokio::time::timeout(PROMPTLY, client.link_end(stalled)).await.is_err(), "the detach promises a sync");

        cluster.start(&[victim]).await;
        client.outcome(waiting).await?;
        client.detach(stalled, true).await?;
        assert_eq!(take_all(&mut client, &single).await?, ["before", "meanwhile"]);
        Ok(())
    });
}

#[test]
fn the_end_of_a_session_is_answered_once_its_messages_are_stored() {
    on_cluster(3, resources(), async |cluster| {
        let [near, victim, _] = cluster.coordinator_and_others();
        let (single, mut client) = (single_on(cluster, victim).await, cluster.connect_to(near, Login::new(APP)).await?);
        let stalled = client.sender(&single).await?;
        client.send(stalled, "before").await?;

        cluster.kill(victim);
        client.post(stalled, "meanwhile").unwrap();
        let mut ending = std::pin::pin!(client.end_session());
        assert!(tokio::time::timeout(5 * PROMPTLY, &mut ending).await.is_err());
        cluster.start(&[victim]).await;
        ending.await?;
        assert_eq!(cluster.queue(&single).await.unwrap()["messages"], 2);
        Ok(())
    });
}

#[test]
fn a_queue_that_waits_for_the_disk_holds_up_no_login_and_no_temporary_queue() {
    on_cluster(3, resources(), async |cluster| {
        let mut creators = Vec::new();
        for _ in 0..8 {
            creators.push(cluster.connect(APP).await?);
        }
        (0..3).for_each(|node| cluster.delay_syncs(node, 3 * PROMPTLY / 2));
        let create = async |(number, client): (usize, &mut Client)| client.receiver(&format!("created-{number}")).await;
        let created = futures_util::future::try_join_all(creators.iter_mut().enumerate().map(create));
        let other = async {
            sleep(PROMPTLY / 10).await;
            let start = cluster.now();
            let mut client = cluster.connect(APP).await?;
            client.sender("healthy").await?;
            client.receiver(Terminus::dynamic()).await?;
            assert!(cluster.now() - start < PROMPTLY);
            Ok(())
        };
        tokio::try_join!(created, other)?;
        Ok(())
    });
}

#[test]
fn a_close_waits_for_no_group_that_has_confirmed_all_it_was_sent() {
    on_cluster(3, resources(), async |cluster| {
        let [near, victim, _] = cluster.coordinator_and_others();
        let (single, mut client) = (single_on(cluster, victim).await, cluster.connect_to(near, Login::new(APP)).await?);
        let sender = client.sender(&single).await?;
        client.send(sender, "confirmed").await?;
        client.receiver(&single).await?;

        cluster.kill(victim);
        sleep(5 * PROMPTLY).await;
        tokio::time::timeout(PROMPTLY, client.close()).await.unwrap()
    });
}

#[test]
fn a_lost_connection_that_waits_for_a_leader_frees_its_client_id_at_once() {
    on_cluster(3, resources(), async |cluster| {
        let ([near, victim, other], login) = (cluster.coordinator_and_others(), || Login::new(APP).client_id("sole"));
        let (single, mut client) = (single_on(cluster, victim).await, cluster.connect_to(near, login()).await?);
        let sender = client.sender(&single).await?;
        client.send(sender, "confirmed").await?;

        cluster.kill(victim);
        client.post(sender, "waiting").unwrap();
        client.idle(5 * PROMPTLY).await?;
        drop(client);
        cluster.connect_to(other, login()).await.map(drop)
    });
}

#[test]
fn another_tenants_subscriber_without_a_leader_holds_up_no_confirm_and_says_what_it_misses() {
    let subscriber = |shard: u32| {
        let subscriptions = json!([{"topic": "prices", "namespace": "default"}]);
        queue(
            &format!("theirs-{shard}@other"),
            json!({"subscriptions": subscriptions, "policy": {"initialMemberCount": 1, "shard": shard}}),
        )
    };
    let own = queue("own", json!({"subscriptions": [{"topic": "prices"}]}));
    let resources = vec![
        topic("prices", json!({"allowedNamespaces": ["other"]})),
        own,
        subscriber(0),
        subscriber(1),
        subscriber(2),
    ];
    on_cluster(3, resources, async |cluster| {
        let (leader, [coordinator, ..]) =
            (cluster.queue("own").await.unwrap()["leader"].clone(), cluster.coordinator_and_others());
        let victim = (0..3).find(|&node| node != coordinator && leader != format!("pod-{node}")).unwrap();
        let mut client = cluster.connect_to(coordinator, Login::new(APP)).await?;
        let link = client.sender("topic://prices").await?;
        client.send(link, "before").await?;
        cluster.kill(victim);
        // A pod that ends without closing its sockets is missed only once its last report is 1.5 s old.
        for (body, longest) in [("in flight", 2 * PROMPTLY), ("later", PROMPTLY)] {
            let start = cluster.now();
            client.send(link, body).await?;
            assert!(cluster.now() - start < longest, "{body:?} took {:?}", cluster.now() - start);
            cluster.await_alarm(coordinator, AlarmReason::MessagesMissed, Some("other"), true).await;
        }
        assert_eq!(take_all(&mut client, "own").await?, ["before", "in flight", "later"]);
        client.close().await
    });
}

#[test]
fn a_dead_pod_may_leave_once_its_leaderless_group_is_empty() {
    on_cluster(3, resources(), async |cluster| {
        let name = single_on(cluster, 2).await;
        cluster.kill(2);
        sleep(5 * PROMPTLY).await;
        let leaderless = async || cluster.view(0).await.groups.into_iter().find(|group| group.leader.is_none());
        let group = leaderless().await.unwrap();
        assert!(!group.empty && group.named_queues().unwrap().ends_with(&format!("/{name}")));
        assert!(cluster.resize(2).await.unwrap_err().contains(&name));

        cluster.declare(Vec::new()).await;
        cluster.delete(&name).await;
        assert!(leaderless().await.unwrap().empty);
        cluster.resize(2).await.unwrap();
        while cluster.view(0).await.pods.len() > 2 {
            sleep(PROMPTLY).await;
        }
        assert_eq!(leaderless().await, None);
        Ok(())
    });
}
