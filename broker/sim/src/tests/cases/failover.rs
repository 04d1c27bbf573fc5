//! What clients hold, as pods die, stop and fall silent: the coordinator's among them.

use std::time::Duration;

use moorline_amqp::Encoded;
use serde_json::json;
use tokio::time::sleep;

use super::cluster::{DELETED, FORCED, assert_failure, assert_refused, on_cluster, send, take_all};
use crate::amqp::{Login, Message, Terminus};
use crate::brokers::clients::LOCKED;
use crate::brokers::resources::{APP, queue};

fn app() -> Login {
    Login::new(APP)
}

fn durable(name: &str) -> Terminus {
    Terminus::at("dsub://news").named(name)
}

fn shared() -> Terminus {
    Terminus::at("topic://news").named("workers").capability("shared")
}

#[test]
fn what_clients_hold_on_other_pods_outlasts_the_coordinator() {
    on_cluster(3, Vec::new(), async |cluster| {
        let [victim, first, second] = cluster.coordinator_and_others();
        let mut near = cluster.connect_to(first, app().client_id("near")).await?;
        let mut far = cluster.connect_to(second, app()).await?;
        let (replies, news) = (near.receiver(Terminus::dynamic()).await?, near.receiver("topic://news").await?);
        let kept = near.receiver(durable("kept")).await?;
        near.sender(Terminus::on_demand("linked").deleted_on("no-links")).await?;
        send(&mut far, Terminus::on_demand("transient").property("durable", Encoded::bool(false)), &["kept"]).await?;
        let mut lost = cluster.connect_to(victim, app().client_id("lost")).await?;
        lost.receiver(durable("moved")).await?;
        let (relay, reply_to) = (far.sender(Terminus::default()).await?, near.address(replies));

        cluster.kill(victim);
        let mut returned = cluster.connect_to(second, app().client_id("lost")).await?;
        let moved = returned.receiver(durable("moved")).await?;
        assert_refused(cluster.connect_to(second, app().client_id("near")).await, "amqp:invalid-field", "near");
        assert_refused(far.receiver(durable("kept")).await, LOCKED, "");

        cluster.start(&[victim]).await;
        far.send(relay, Message::to(&reply_to, "reply")).await?;
        far.send(relay, Message::to("topic://news", "news")).await?;
        let mut newcomer = cluster.connect_to(victim, app()).await?;
        send(&mut newcomer, "topic://news", &["more"]).await?;
        assert_eq!(near.drain(replies).await?, ["reply"]);
        assert_eq!(
            [near.drain(news).await?, near.drain(kept).await?, returned.drain(moved).await?],
            [["news", "more"]; 3]
        );
        assert_eq!(take_all(&mut newcomer, "/queues/transient").await?, ["kept"]);
        assert!(cluster.queue("linked").await.is_some());

        near.close().await?;
        cluster.await_gone(&reply_to).await;
        cluster.await_gone("linked").await;
        Ok(())
    });
}

#[test]
fn a_pod_that_restarts_takes_only_its_own_nodes_with_it() {
    on_cluster(3, Vec::new(), async |cluster| {
        let [_, victim, other] = cluster.coordinator_and_others();
        let (mut client, mut survivor) =
            (cluster.connect_to(victim, app()).await?, cluster.connect_to(other, app()).await?);
        let replies = client.receiver(Terminus::dynamic()).await?;
        let sender = survivor.sender(&client.address(replies)).await?;
        client.sender(Terminus::on_demand("linked").deleted_on("no-links")).await?;
        client.receiver(shared()).await?;
        let publisher = survivor.sender("topic://news").await?;

        cluster.kill(victim);
        survivor.send(publisher, "to a subscriber that has gone").await?;
        let worker = survivor.receiver(shared()).await?;
        cluster.start(&[victim]).await;
        assert_failure(survivor.link_end(sender).await?, DELETED, "");
        cluster.await_gone("linked").await;
        send(&mut cluster.connect_to(victim, app()).await?, "topic://news", &["afresh"]).await?;
        assert_eq!(survivor.drain(worker).await?, ["afresh"]);
        Ok(())
    });
}

#[test]
fn a_shared_subscription_carries_on_without_the_pod_that_had_it() {
    on_cluster(3, Vec::new(), async |cluster| {
        for is_killed in [true, false] {
            let [home, other, _] = cluster.coordinator_and_others();
            let (mut first, mut client) =
                (cluster.connect_to(home, app()).await?, cluster.connect_to(other, app()).await?);
            first.receiver(shared()).await?;
            let (worker, publisher) = (client.receiver(shared()).await?, client.sender("topic://news").await?);
            client.grant(worker, 10);
            client.send(publisher, "before").await?;
            let (unsettled, before) = (client.receive(worker).await?, cluster.queue("workers").await.unwrap());

            if is_killed {
                cluster.kill(home)
            } else {
                cluster.terminate(home).await
            }
            while cluster.await_queue("workers", json!({"consumers": 1})).await["id"] == before["id"] {
                sleep(Duration::from_millis(20)).await;
            }
            client.send(publisher, "after").await?;
            let after = client.receive(worker).await?;
            // The new queue numbers its messages afresh, so this must not settle `after`.
            client.accept(&unsettled);
            client.release(&after);
            assert_eq!(client.receive(worker).await?.body, "after");
            client.close().await?;
            cluster.start(&[home]).await;
            cluster.await_gone("workers").await;
        }
        Ok(())
    });
}

#[test]
fn a_pod_that_was_given_up_closes_the_clients_whose_claims_were_lost() {
    on_cluster(3, vec![queue("orders", json!({}))], async |cluster| {
        let [coordinator, silent, _] = cluster.coordinator_and_others();
        let mut subscriber = cluster.connect_to(silent, app().container("subscriber")).await?;
        let mut sole = cluster.connect_to(silent, app().client_id("sole")).await?;
        let mut producer = cluster.connect_to(silent, app()).await?;
        subscriber.receiver(Terminus::at("topic://news").named("news")).await?;
        let sender = producer.sender("orders").await?;

        cluster.set_paused(silent, true);
        cluster.await_gone("subscriber_news").await;
        let mut successor = cluster.connect_to(coordinator, app().client_id("sole")).await?;
        cluster.set_paused(silent, false);
        assert_failure(subscriber.connection_end().await, FORCED, "cut off");
        assert_failure(sole.connection_end().await, FORCED, "sole");
        producer.send(sender, "nothing of mine was lost").await?;
        assert_eq!(take_all(&mut successor, "orders").await?, ["nothing of mine was lost"]);
        Ok(())
    });
}

#[test]
fn sigterm_closes_its_clients_and_leaves_no_one_waiting() {
    on_cluster(3, Vec::new(), async |cluster| {
        let [leaver, first, second] = cluster.coordinator_and_others();
        let (mut client, mut subscriber) =
            (cluster.connect_to(leaver, app().client_id("sole")).await?, cluster.connect_to(first, app()).await?);
        let (replies, news) = (client.receiver(Terminus::dynamic()).await?, subscriber.receiver("topic://news").await?);

        cluster.terminate(leaver).await;
        assert_failure(client.connection_end().await, FORCED, "");
        // A pod that had merely gone missing would still have its nodes.
        assert_eq!(cluster.queue(&client.address(replies)).await, None);
        send(&mut cluster.connect_to(second, app().client_id("sole")).await?, "topic://news", &["hello"]).await?;
        assert_eq!(subscriber.drain(news).await?, ["hello"]);
        Ok(())
    });
}

#[test]
fn a_transient_queue_ends_when_all_pods_have_restarted() {
    on_cluster(3, Vec::new(), async |cluster| {
        let transient = Terminus::on_demand("transient").property("durable", Encoded::bool(false));
        send(&mut cluster.connect(APP).await?, transient, &["hello"]).await?;
        assert!(cluster.queue("transient").await.is_some());
        (0..3).for_each(|node| cluster.kill(node));
        cluster.start(&[0, 1, 2]).await;
        cluster.await_gone("transient").await;
        Ok(())
    });
}
