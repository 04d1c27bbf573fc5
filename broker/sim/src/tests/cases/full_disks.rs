//! A disk that runs low holds back whoever has filled it, and a pod that was away comes back however full it is.

use std::slice;
use std::time::Duration;

use futures_util::future::try_join_all;
use moorline_model::Resource;
use moorline_model::admin::AlarmReason::{CannotCatchUp, DiskLow, MessagesMissed};
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::cluster::{TestCluster, assert_failure, on_cluster, send, take_all};
use crate::Node;
use crate::amqp::{Client, Failure, Link, Login, Terminus};
use crate::brokers::resources::{APP, profile, queue, topic};

const MIB: u64 = 1 << 20;
const BODY_BYTES: u64 = 128 << 10;
const PROMPTLY: Duration = Duration::from_secs(1);
const OTHER: &str = "app@other";
const WINDOW: u64 = 4;

fn resources() -> Vec<Resource> {
    let prices = json!([{"topic": "prices", "namespace": "other"}]);
    let mut offered = topic("prices", json!({"allowedNamespaces": ["default"]}));
    offered.namespace = "other".to_owned();
    vec![
        queue("large", json!({"subscriptions": prices})),
        queue("small@other", json!({})),
        offered,
        profile(OTHER, json!({})),
    ]
}

fn body(number: u64) -> String {
    format!("{number:08}").repeat(BODY_BYTES as usize / 8)
}

/// Sends until the broker refuses, and returns how many it took.
async fn fill(client: &mut Client, link: Link) -> u64 {
    let mut sent = 0;
    while client.send(link, body(sent).as_str()).await.is_ok() {
        sent += 1;
    }
    sent
}

/// Waits for room, as a real client would.
async fn send_numbered(client: &mut Client, numbers: std::ops::Range<u64>) -> Result<(), Failure> {
    let link = client.sender("large").await?;
    for number in numbers {
        while client.credit(link) == 0 || client.send(link, body(number).as_str()).await.is_err() {
            client.idle(PROMPTLY / 10).await?;
        }
    }
    client.detach(link, true).await
}

async fn consume(client: &mut Client, numbers: std::ops::Range<u64>) -> Result<(), Failure> {
    let link = client.receiver("large").await?;
    client.grant(link, (numbers.end - numbers.start) as u32);
    for number in numbers {
        let delivery = client.receive(link).await?;
        assert!(delivery.body == body(number), "message {number} is missing or damaged");
        client.accept(&delivery);
    }
    client.detach(link, true).await
}

async fn leader_of(cluster: &TestCluster, name: &str) -> u32 {
    cluster.queue(name).await.unwrap()["leader"].as_str().unwrap()["pod-".len()..].parse().unwrap()
}

#[test]
fn the_tenant_that_fills_a_disk_is_held_back_on_every_pod_and_the_others_go_on() {
    on_cluster(3, resources(), async |cluster| {
        cluster.limit_disk(0, Some(16 * MIB));
        sleep(2 * PROMPTLY).await;
        let mut tenant = cluster.connect_to(1, Login::new(APP)).await?;
        let link = tenant.sender("large").await?;
        let sent = fill(&mut tenant, link).await;
        cluster.await_alarm(2, DiskLow, Some("default"), true).await;

        let mut again = cluster.connect_to(2, Login::new(APP)).await?;
        assert!(timeout(PROMPTLY, send(&mut again, "large", &["more"])).await.is_err(), "it got credit");
        let (mut bystander, start) = (cluster.connect_to(2, Login::new(OTHER)).await?, cluster.now());
        send(&mut bystander, "small", &["one", "two"]).await?;
        send(&mut bystander, "topic://prices", &[&body(0), &body(0)]).await?;
        assert!(cluster.now() - start < PROMPTLY);
        cluster.await_alarm(0, MessagesMissed, Some("default"), true).await;
        cluster.await_alarm(0, DiskLow, Some("other"), false).await;

        consume(&mut tenant, 0..sent).await?;
        cluster.await_alarm(2, DiskLow, Some("default"), false).await;
        send(&mut tenant, "large", &["more"]).await
    });
}

/// Sends many at a time until the broker refuses one or gives no credit, and returns how many it took.
async fn flood(cluster: &TestCluster, through: Node) -> Result<u64, Failure> {
    let mut tenant = cluster.connect_to(through, Login::new(APP)).await?;
    let (link, mut confirmed) = (tenant.sender("large").await?, 0);
    loop {
        let (posted, before) =
            (Vec::from_iter((0..WINDOW).filter_map(|_| tenant.post(link, body(0).as_str()))), confirmed);
        for id in posted {
            match tenant.outcome(id).await {
                Ok(()) => confirmed += 1,
                Err(failure) => assert_failure(failure, "amqp:resource-limit-exceeded", "disk is nearly full"),
            }
        }
        if confirmed < before + WINDOW {
            return Ok(confirmed);
        }
    }
}

/// Fills the disks through one pod, faster than the pods report. The queue has just the messages that were confirmed.
async fn assert_filling_leaves_room(cluster: &TestCluster, through: Node) -> Result<(), Failure> {
    cluster.speed_up_network();
    let confirmed: u64 = try_join_all((0..4).map(|_| flood(cluster, through))).await?.iter().sum();
    assert!(confirmed * BODY_BYTES >= 6 * MIB, "only {confirmed} messages fitted");
    sleep(3 * PROMPTLY).await;
    let mut bystander = cluster.connect_to(through, Login::new(OTHER)).await?;
    timeout(10 * PROMPTLY, send(&mut bystander, "small", &["served"])).await.expect("the other tenant has no room")?;
    cluster.await_queue("large", json!({"messages": confirmed})).await;
    Ok(())
}

#[test]
fn a_pod_with_a_slow_disk_does_not_overfill_the_others() {
    for steps_from_leader in [0, 1] {
        on_cluster(3, resources(), async |cluster| {
            let slow = (leader_of(cluster, "large").await + steps_from_leader) % 3;
            (0..3).for_each(|node| cluster.limit_disk(node, Some(16 * MIB)));
            sleep(2 * PROMPTLY).await;
            cluster.delay_syncs(slow, PROMPTLY / 2);
            assert_filling_leaves_room(cluster, slow).await
        });
    }
}

fn on_one_pod() -> [Resource; 3] {
    let single = |name| queue(name, json!({"policy": {"initialMemberCount": 1, "shard": 0}}));
    [single("large"), single("small@other"), profile(OTHER, json!({}))]
}

#[test]
fn a_pod_without_a_copy_does_not_overfill_the_one_that_has_it() {
    on_cluster(3, on_one_pod().into(), async |cluster| {
        let holder = leader_of(cluster, "large").await;
        assert_eq!(leader_of(cluster, "small").await, holder);
        cluster.limit_disk(holder, Some(16 * MIB));
        sleep(2 * PROMPTLY).await;
        assert_filling_leaves_room(cluster, (holder + 1) % 3).await
    });
}

#[test]
fn a_subscriber_misses_what_would_overfill_its_disk_and_its_publisher_goes_on() {
    let [_, small, other] = on_one_pod();
    let subscriptions = json!([{"topic": "news", "namespace": "default"}]);
    let inbox =
        queue("inbox@reader", json!({"policy": {"initialMemberCount": 1, "shard": 0}, "subscriptions": subscriptions}));
    on_cluster(
        3,
        vec![small, other, inbox, topic("news", json!({"allowedNamespaces": ["reader"]}))],
        async |cluster| {
            let holder = leader_of(cluster, "inbox").await;
            cluster.speed_up_network();
            cluster.limit_disk(holder, Some(16 * MIB));
            sleep(2 * PROMPTLY).await;
            let (through, body) = ((holder + 1) % 3, body(0));
            let publish = async |_| {
                let mut publisher = cluster.connect_to(through, Login::new(APP)).await?;
                send(&mut publisher, "topic://news", &[body.as_str(); 24]).await
            };
            try_join_all((0..8).map(publish)).await?;
            cluster.await_alarm(through, MessagesMissed, Some("reader"), true).await;
            let mut bystander = cluster.connect_to(holder, Login::new(OTHER)).await?;
            timeout(PROMPTLY, send(&mut bystander, "small", &["served"])).await.expect("the other tenant has no room")
        },
    );
}

#[test]
fn dead_letters_from_a_pod_without_a_copy_wait_for_room_and_none_is_lost() {
    const LETTERS: u64 = 200;
    let policy = json!({"initialMemberCount": 1, "shard": 1, "messageTtlMs": 1, "deadLetter": {"queue": "large"}});
    let (source, [target, others @ ..]) = (queue("source", json!({"policy": policy})), on_one_pod());
    on_cluster(3, [&others[..], slice::from_ref(&source)].concat(), async |cluster| {
        cluster.speed_up_network();
        cluster.limit_disk(leader_of(cluster, "small").await, Some(16 * MIB));
        let mut tenant = cluster.connect(APP).await?;
        let bodies = Vec::from_iter((0..LETTERS).map(body));
        send(&mut tenant, "source", &Vec::from_iter(bodies.iter().map(String::as_str))).await?;
        cluster.declare([&others[..], &[source.clone(), target]].concat()).await;
        cluster.await_alarm(0, DiskLow, Some("default"), true).await;
        let mut bystander = cluster.connect(OTHER).await?;
        timeout(PROMPTLY, send(&mut bystander, "small", &["served"])).await.expect("the other tenant has no room")?;
        consume(&mut tenant, 0..LETTERS).await
    });
}

#[test]
fn a_full_disk_holds_back_only_what_is_stored_on_it() {
    let single =
        |shard: u32| queue(&format!("single-{shard}"), json!({"policy": {"initialMemberCount": 1, "shard": shard}}));
    on_cluster(3, vec![single(0), single(1)], async |cluster| {
        let full = leader_of(cluster, "single-0").await;
        cluster.limit_disk(full, Some(2 * MIB));
        cluster.await_alarm(full, DiskLow, Some("default"), true).await;
        let mut client = cluster.connect_to(full, Login::new(APP)).await?;
        send(&mut client, "single-1", &["elsewhere"]).await?;
        let replies = client.receiver(Terminus::dynamic()).await?;
        let address = client.address(replies);
        send(&mut client, &address, &["in memory"]).await?;
        assert!(timeout(PROMPTLY, send(&mut client, "single-0", &["here"])).await.is_err(), "it got credit");
        Ok(())
    });
}

#[test]
fn a_pod_catches_up_on_equal_disks_that_are_four_fifths_full() {
    const DISK_BYTES: u64 = 64 * MIB;
    const BACKLOG: u64 = DISK_BYTES / 5 * 4 / BODY_BYTES;
    on_cluster(3, vec![queue("large", json!({}))], async |cluster| {
        (0..3).for_each(|node| cluster.limit_disk(node, Some(DISK_BYTES)));
        let leader = leader_of(cluster, "large").await;
        let (away, mut client) = ((leader + 1) % 3, cluster.connect_to(leader, Login::new(APP)).await?);
        send_numbered(&mut client, 0..BACKLOG).await?;
        sleep(2 * PROMPTLY).await;
        cluster.kill(away);
        consume(&mut client, 0..BACKLOG / 2).await?;
        send_numbered(&mut client, BACKLOG..BACKLOG * 3 / 2).await?;
        cluster.start(&[away]).await;

        // A consumer reads from its own pod's copy.
        consume(&mut cluster.connect_to(away, Login::new(APP)).await?, BACKLOG / 2..BACKLOG * 3 / 2).await
    });
}

#[test]
fn a_pod_whose_disk_is_too_small_says_so_and_catches_up_once_the_backlog_fits() {
    on_cluster(3, resources(), async |cluster| {
        let leader = leader_of(cluster, "large").await;
        let (small, mut client) = ((leader + 1) % 3, cluster.connect_to(leader, Login::new(APP)).await?);
        cluster.kill(small);
        cluster.limit_disk(small, Some(14 * MIB));
        sleep(2 * PROMPTLY).await;
        send_numbered(&mut client, 0..160).await?;
        cluster.restart(small);
        cluster.await_alarm(leader, CannotCatchUp, None, true).await;
        let mut bystander = cluster.connect_to(small, Login::new(OTHER)).await?;
        send(&mut bystander, "small", &["served"]).await?;
        assert_eq!(take_all(&mut bystander, "small").await?, ["served"]);

        consume(&mut client, 0..140).await?;
        cluster.await_whole().await;
        cluster.await_alarm(leader, CannotCatchUp, None, false).await;
        consume(&mut cluster.connect_to(small, Login::new(APP)).await?, 140..160).await
    });
}
