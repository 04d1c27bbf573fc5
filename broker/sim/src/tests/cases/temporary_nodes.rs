//! Temporary queues and topics: who may use them, and how long they last.

use std::time::Duration;

use moorline_amqp::Encoded;
use moorline_model::Resource;
use serde_json::json;
use tokio::time::sleep;

use super::cluster::{
    DELETED, DENIED, Leaving, NOT_FOUND, TestCluster, assert_failure, assert_refused, attach, on_cluster, send,
    take_all,
};
use crate::amqp::{Client, Login, Message, Terminus};
use crate::brokers::resources::{APP, profile};

const KINDS: [&str; 2] = ["temporary-queue", "temporary-topic"];

fn resources() -> Vec<Resource> {
    vec![
        profile("asker", json!({"publish": [], "consume": [], "create": {"temporary": true}})),
        profile("replier", json!({"publish": ["#P2P/>"], "consume": ["#P2P/>"], "create": {}})),
        profile("replier@elsewhere", json!({"publish": ["#P2P/>"], "consume": [], "create": {}})),
    ]
}

/// An asker and a replier, on different pods where there are several.
async fn clients(cluster: &TestCluster) -> Result<(Client, Client), crate::amqp::Failure> {
    Ok((cluster.connect_to(0, Login::new("asker")).await?, cluster.connect("replier").await?))
}

#[test]
fn a_dynamic_terminus_gets_a_temporary_queue_of_its_own() {
    on_cluster(1, resources(), async |cluster| {
        let mut client = cluster.connect("asker").await?;
        let mut addresses = std::collections::BTreeSet::new();
        for (is_sender, address) in [(true, None), (true, Some("")), (false, None), (false, Some(""))] {
            let link = attach(&mut client, is_sender, Terminus::dynamic().address(address)).await?;
            let address = client.address(link);
            assert!(address.starts_with("#P2P/QTMP/"));
            assert_eq!(cluster.queue(&address).await.unwrap()["durable"], false);
            assert!(addresses.insert(address));
        }
        Ok(())
    });
}

#[test]
fn a_temporary_topic_reaches_each_subscriber_and_stores_nothing() {
    on_cluster(3, resources(), async |cluster| {
        let (mut client, mut replier) = clients(cluster).await?;
        for is_sender in [true, false] {
            let creator = attach(&mut client, is_sender, Terminus::dynamic().capability("temporary-topic")).await?;
            let address = client.address(creator);
            assert!(address.starts_with("#P2P/TTMP/"));
            send(&mut replier, &address, &["too early"]).await?;
            let subscribers = [client.receiver(&address).await?, client.receiver(&address).await?];
            send(&mut replier, &address, &["hello"]).await?;
            for subscriber in subscribers {
                assert_eq!(client.drain(subscriber).await?, ["hello"]);
            }
        }
        Ok(())
    });
}

#[test]
fn a_temporary_node_takes_a_right_to_create_and_one_on_disk_another() {
    on_cluster(1, resources(), async |cluster| {
        let (mut client, mut replier) = clients(cluster).await?;
        assert_refused(replier.receiver(Terminus::dynamic()).await, DENIED, "");
        assert_refused(
            client.receiver(Terminus::dynamic().property("durable", Encoded::bool(true))).await,
            DENIED,
            "queues",
        );
        Ok(())
    });
}

#[test]
fn others_publish_by_a_right_and_never_consume() {
    on_cluster(3, resources(), async |cluster| {
        let mut client = cluster.connect_to(0, Login::new("asker").container("same")).await?;
        for kind in KINDS {
            let creator = client.sender(Terminus::dynamic().capability(kind)).await?;
            let address = client.address(creator);
            assert_refused(cluster.connect("asker").await?.sender(&address).await, DENIED, "");
            assert_refused(cluster.connect("replier@elsewhere").await?.sender(&address).await, NOT_FOUND, "");
            for user in ["asker", "replier"] {
                let mut other = cluster.connect_to(1, Login::new(user).container("same")).await?;
                assert_refused(other.receiver(&address).await, DENIED, "");
            }
        }
        Ok(())
    });
}

#[test]
fn a_temporary_queue_ends_with_its_link() {
    on_cluster(3, resources(), async |cluster| {
        for leaving in [Leaving::Close, Leaving::Detach, Leaving::EndSession, Leaving::DropSocket] {
            for is_sender in [true, false] {
                let (mut client, mut replier) = clients(cluster).await?;
                let link = attach(&mut client, is_sender, Terminus::dynamic()).await?;
                let address = client.address(link);
                send(&mut replier, &address, &["never read"]).await?;
                let _connected = leaving.leave(client, link).await?;
                cluster.await_gone(&address).await;
                assert_refused(replier.sender(&address).await, NOT_FOUND, "");
            }
        }
        Ok(())
    });
}

#[test]
fn a_temporary_topic_ends_with_its_link() {
    on_cluster(1, resources(), async |cluster| {
        let mut client = cluster.connect("asker").await?;
        let creator = client.sender(Terminus::dynamic().capability("temporary-topic")).await?;
        client.detach(creator, true).await?;
        assert_refused(client.receiver(&client.address(creator)).await, NOT_FOUND, "");
        Ok(())
    });
}

#[test]
fn delete_on_close_detaches_the_other_links() {
    on_cluster(1, resources(), async |cluster| {
        let mut client = cluster.connect("asker").await?;
        let creator = client.sender(Terminus::dynamic().deleted_on("close")).await?;
        let consumer = client.receiver(&client.address(creator)).await?;
        client.detach(creator, true).await?;
        assert_failure(client.link_end(consumer).await?, DELETED, "");
        cluster.await_gone(&client.address(creator)).await;
        Ok(())
    });
}

#[test]
fn delete_on_no_links_waits_for_the_last_link() {
    on_cluster(3, resources(), async |cluster| {
        let (mut client, mut replier) = clients(cluster).await?;
        let creator = client.receiver(Terminus::dynamic().deleted_on("no-links")).await?;
        let address = client.address(creator);
        let sender = replier.sender(&address).await?;
        client.detach(creator, true).await?;
        replier.send(sender, "never read").await?;
        cluster.await_queue(&address, json!({"messages": 1})).await;
        replier.detach(sender, true).await?;
        cluster.await_gone(&address).await;
        Ok(())
    });
}

#[test]
fn delete_on_no_messages_waits_for_its_link_and_the_last_message() {
    on_cluster(1, resources(), async |cluster| {
        let mut client = cluster.connect("asker").await?;
        let creator = client.sender(Terminus::dynamic().deleted_on("no-messages")).await?;
        let address = client.address(creator);
        client.send(creator, "first").await?;
        assert_eq!(take_all(&mut client, &address).await?, ["first"]);
        client.send(creator, "last").await?;
        client.detach(creator, true).await?;
        let consumer = client.receiver(&address).await?;
        client.grant(consumer, 1);
        let last = client.receive(consumer).await?;
        assert_eq!(last.body, "last");
        client.accept(&last);
        assert_failure(client.link_end(consumer).await?, DELETED, "");
        Ok(())
    });
}

#[test]
fn delete_on_no_links_or_messages_waits_for_both() {
    on_cluster(1, resources(), async |cluster| {
        let mut client = cluster.connect("asker").await?;
        let creator = client.sender(Terminus::dynamic().deleted_on("no-links-or-messages")).await?;
        let address = client.address(creator);
        client.send(creator, "kept without links").await?;
        client.detach(creator, true).await?;
        let consumer = client.receiver(&address).await?;
        assert_eq!(client.drain(consumer).await?, ["kept without links"]);
        sleep(Duration::from_secs(5)).await;
        send(&mut client, &address, &["kept without messages"]).await?;
        assert_eq!(client.drain(consumer).await?, ["kept without messages"]);
        client.detach(consumer, true).await?;
        cluster.await_gone(&address).await;
        Ok(())
    });
}

#[test]
fn a_timeout_keeps_a_temporary_queue_after_its_link_for_just_so_long() {
    on_cluster(3, resources(), async |cluster| {
        let (mut client, mut replier) = clients(cluster).await?;
        let source = Terminus::dynamic().expiry("link-detach", 20);
        let creators = [client.receiver(source.clone()).await?, client.receiver(source).await?];
        for creator in creators {
            client.detach(creator, false).await?;
        }
        let [resumed, abandoned] = creators.map(|creator| client.address(creator));
        sleep(Duration::from_secs(19)).await;
        for address in [&resumed, &abandoned] {
            send(&mut replier, address, &["late"]).await?;
        }
        assert_eq!(take_all(&mut client, &resumed).await?, ["late"]);
        sleep(Duration::from_secs(2)).await;
        assert_eq!(cluster.queue(&abandoned).await, None);
        Ok(())
    });
}

#[test]
fn a_dynamic_node_reads_its_limits() {
    on_cluster(3, resources(), async |cluster| {
        let (mut client, mut replier) = clients(cluster).await?;
        let limited = Terminus::dynamic().property("qpid.max_count", Encoded::long(2));
        let ring = client.receiver(limited.property("qpid.policy_type", Encoded::string("ring"))).await?;
        send(&mut replier, &client.address(ring), &["1", "2", "3"]).await?;
        assert_eq!(client.drain(ring).await?, ["2", "3"]);
        Ok(())
    });
}

#[test]
fn messages_that_no_one_could_ever_consume_do_not_keep_a_temporary_queue() {
    on_cluster(1, resources(), async |cluster| {
        for policy in ["no-messages", "no-links-or-messages"] {
            let mut client = cluster.connect("asker").await?;
            let creator = client.sender(Terminus::dynamic().deleted_on(policy)).await?;
            let address = client.address(creator);
            client.send(creator, "only for this connection").await?;
            client.close().await?;
            cluster.await_gone(&address).await;
        }
        Ok(())
    });
}

#[test]
fn a_paused_pod_holds_up_subscriptions_elsewhere_but_no_temporary_queue() {
    on_cluster(3, resources(), async |cluster| {
        let [coordinator, near, slow] = cluster.coordinator_and_others();
        let pause = Duration::from_secs(1);
        for pod in [coordinator, near] {
            let mut client = cluster.connect_to(pod, Login::new(APP)).await?;
            cluster.set_paused(slow, true);
            let start = cluster.now();
            for kind in KINDS {
                let link = client.sender(Terminus::dynamic().capability(kind)).await?;
                client.detach(link, true).await?;
            }
            assert!(cluster.now() - start < pause / 4);

            let mut subscribing = std::pin::pin!(client.receiver("topic://news"));
            assert!(tokio::time::timeout(pause, &mut subscribing).await.is_err(), "the paused pod would miss it");
            cluster.set_paused(slow, false);
            subscribing.await?;
        }
        Ok(())
    });
}

#[test]
fn a_reply_through_a_pod_that_has_not_yet_heard_of_its_queue_is_accepted() {
    on_cluster(3, resources(), async |cluster| {
        let [coordinator, far, _] = cluster.coordinator_and_others();
        let mut asker = cluster.connect_to(coordinator, Login::new("asker")).await?;
        let mut replier = cluster.connect_to(far, Login::new("replier")).await?;
        let relay = replier.sender(Terminus::default()).await?;
        cluster.delay_network(coordinator, Duration::from_millis(100));
        for _ in 0..10 {
            let replies = asker.receiver(Terminus::dynamic()).await?;
            replier.send(relay, Message::to(&asker.address(replies), "reply")).await?;
            assert_eq!(asker.drain(replies).await?, ["reply"]);
        }
        assert_refused(replier.send(relay, Message::to("#P2P/QTMP/never", "reply")).await, NOT_FOUND, "");
        Ok(())
    });
}

#[test]
fn a_temporary_queue_holds_64_mib_by_default_on_any_pod() {
    on_cluster(3, resources(), async |cluster| {
        let mut client = cluster.connect_to(2, Login::new("asker")).await?;
        let (link, body) = (client.sender(Terminus::dynamic()).await?, "x".repeat(200 << 10));
        for _ in 0..(64 << 20) / body.len() {
            client.send(link, body.as_str()).await?;
        }
        assert_refused(client.send(link, body.as_str()).await, "amqp:resource-limit-exceeded", "maxBytes");
        Ok(())
    });
}
