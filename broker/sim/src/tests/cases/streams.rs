//! Readers of a stream that meet a missing leader, a compaction, retention and a lost volume.

use std::time::Duration;

use moorline_amqp::Encoded;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::cluster::{DELETED, TestCluster, assert_refused, on_cluster, send, take_all};
use crate::CLOCK_SKEW;
use crate::Node;
use crate::amqp::{Client, Failure, Login, Terminus};
use crate::brokers::resources::{APP, stream};
use crate::network::address;

const EVENTS: &str = "events";

fn from(start: &str) -> Terminus {
    Terminus::at(EVENTS).starting(Encoded::symbol(start))
}

async fn leader_and_others(cluster: &TestCluster) -> [Node; 3] {
    let stream = cluster.queue(EVENTS).await.unwrap();
    let leader = (0..3).find(|&node| stream["leader"] == address(node)).unwrap();
    [0, 1, 2].map(|step| (leader + step) % 3)
}

/// Sends them one at a time, so that each is a run. They are large enough to roll the log.
async fn send_numbered(client: &mut Client, numbers: std::ops::Range<usize>) -> Result<Vec<String>, Failure> {
    let bodies = Vec::from_iter(numbers.map(|number| format!("{number:2000}")));
    send(client, EVENTS, &Vec::from_iter(bodies.iter().map(String::as_str))).await.map(|()| bodies)
}

#[test]
fn next_misses_nothing_if_it_is_answered_without_a_leader_on_a_pod_whose_clock_is_ahead() {
    on_cluster(3, vec![stream(EVENTS, json!({"policy": {"initialMemberCount": 1}}))], async |cluster| {
        let [leader, other, _] = leader_and_others(cluster).await;
        cluster.set_skew(leader, Duration::ZERO);
        cluster.set_skew(other, CLOCK_SKEW);
        let mut client = cluster.connect_to(other, Login::new(APP)).await?;
        send(&mut client, EVENTS, &["long before"]).await?;
        cluster.set_paused(leader, true);
        client.idle(Duration::from_secs(10)).await?;

        let (reader, sender) = (client.receiver(from("next")).await?, client.sender(EVENTS).await?);
        cluster.set_paused(leader, false);
        client.send(sender, "after the attach").await?;
        assert_eq!(client.drain(reader).await?, ["after the attach"]);
        Ok(())
    });
}

#[test]
fn a_named_reader_that_comes_and_goes_without_a_leader_exists_afterwards() {
    on_cluster(3, vec![stream(EVENTS, json!({"policy": {"initialMemberCount": 1}}))], async |cluster| {
        let [leader, other, _] = leader_and_others(cluster).await;
        let mut client = cluster.connect_to(other, Login::new(APP)).await?;
        cluster.set_paused(leader, true);
        client.idle(Duration::from_secs(10)).await?;

        let named = || from("next").named_reader("brief");
        let link = client.receiver(named()).await?;
        let resume = async {
            sleep(Duration::from_secs(1)).await;
            cluster.set_paused(leader, false);
        };
        tokio::join!(biased; client.detach(link, false), resume).0?;
        send(&mut client, EVENTS, &["after the detach"]).await?;
        assert_eq!(take_all(&mut client, named()).await?, ["after the detach"]);
        Ok(())
    });
}

#[test]
fn hundreds_of_idle_streams_read_through_a_pod_without_a_copy_delay_none_of_them() {
    let names = Vec::from_iter((1..400).map(|number| format!("idle-{number}")).chain([EVENTS.to_owned()]));
    let streams = names.iter().map(|name| stream(name, json!({"policy": {"initialMemberCount": 1}}))).collect();
    on_cluster(3, streams, async move |cluster| {
        let [_, other, _] = leader_and_others(cluster).await;
        let (mut client, mut readers) = (cluster.connect_to(other, Login::new(APP)).await?, Vec::new());
        for name in &names {
            readers.push(client.receiver(name.as_str()).await?);
        }
        readers.iter().for_each(|&reader| client.grant(reader, 1));
        for (name, &reader) in names.iter().zip(&readers).step_by(57) {
            client.idle(Duration::from_millis(370)).await?;
            send(&mut client, name, &["news"]).await?;
            let confirmed_at = Instant::now();
            assert_eq!(client.receive(reader).await?.body, "news");
            assert!(confirmed_at.elapsed() < Duration::from_millis(200), "{name}: {:?}", confirmed_at.elapsed());
        }
        Ok(())
    });
}

#[test]
fn a_reader_that_waits_across_compactions_and_a_lost_volume_misses_nothing() {
    on_cluster(3, vec![stream(EVENTS, json!({}))], async |cluster| {
        let [leader, waiting, victim] = leader_and_others(cluster).await;
        let mut publisher = cluster.connect_to(leader, Login::new(APP)).await?;
        let mut sent = send_numbered(&mut publisher, 0..2).await?;
        let mut client = cluster.connect_to(waiting, Login::new(APP)).await?;
        let reader = client.receiver(from("first")).await?;
        client.grant(reader, 1);
        assert_eq!(client.receive(reader).await?.body, sent[0]);

        cluster.lose_volume(victim);
        sent.extend(send_numbered(&mut publisher, 2..100).await?);
        cluster.restart(victim);
        for first in (100..300).step_by(20) {
            sent.extend(send_numbered(&mut publisher, first..first + 20).await?);
            sleep(Duration::from_millis(300)).await;
        }
        cluster.await_whole().await;
        assert_eq!(client.drain(reader).await?, sent[1..]);
        assert_eq!(take_all(&mut cluster.connect_to(victim, Login::new(APP)).await?, from("first")).await?, sent);
        Ok(())
    });
}

#[test]
fn a_named_reader_that_retention_overtakes_is_told_once() {
    on_cluster(3, vec![stream(EVENTS, json!({"retention": {"maxBytes": 5000}}))], async |cluster| {
        let (mut client, named) = (cluster.connect(APP).await?, || from("first").named_reader("slow"));
        assert!(take_all(&mut client, named()).await?.is_empty());
        let sent = send_numbered(&mut client, 0..5).await?;
        let link = client.receiver(named()).await?;
        assert_refused(client.await_drain(link).await, DELETED, "offsets 0 to 2");
        assert_eq!(take_all(&mut client, named()).await?, sent[3..]);
        Ok(())
    });
}
