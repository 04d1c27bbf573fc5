//! Queues that AMQP 0-9-1 clients declare: counts, purges, priorities, limits and expiry, through every pod.

use std::time::Duration;

use tokio::time::sleep;

use super::cluster::{TestCluster, on_cluster};
use crate::amqp::Failure;
use crate::amqp091::Argument::{self, Number, Text};
use crate::amqp091::{Client, Delivery, Event, Message};

const QUEUE: &str = "work";
const DEAD: &str = "dead";
const TO_DEAD: [(&str, Argument); 2] =
    [("x-dead-letter-exchange", Text("")), ("x-dead-letter-routing-key", Text(DEAD))];
/// Long enough for a dead letter to be forwarded.
const FORWARDING: Duration = Duration::from_millis(500);

fn message(body: &str) -> Message<'_> {
    Message { queue: QUEUE, body, ..Message::default() }
}

/// A client with confirms, which has declared both queues.
async fn declare(cluster: &TestCluster, arguments: &[(&str, Argument<'_>)]) -> Result<Client, Failure> {
    let mut client = cluster.connect_0_9_1(0).await?;
    client.declare(DEAD, &[]).await?;
    client.declare(QUEUE, &[arguments, &TO_DEAD].concat()).await?;
    client.select_confirms().await.map(|()| client)
}

/// Returns whether the broker took it.
async fn send(client: &mut Client, message: Message<'_>) -> Result<bool, Failure> {
    client.publish(message);
    Ok(matches!(client.next_event().await?, Event::Confirmed { is_ack: true, .. }))
}

async fn receive(client: &mut Client) -> Result<Delivery, Failure> {
    match client.next_event().await? {
        Event::Delivered(delivery) => Ok(delivery),
        other => panic!("{other:?} is no delivery"),
    }
}

async fn take_all(client: &mut Client, queue: &str) -> Result<String, Failure> {
    let mut bodies = String::new();
    while let Some(delivery) = client.get(queue).await? {
        client.ack(delivery.tag, false);
        bodies += &delivery.body;
    }
    Ok(bodies)
}

#[test]
fn counts_are_exact_at_once_through_every_pod_and_a_purge_leaves_what_is_held() {
    on_cluster(3, vec![], async |cluster| {
        declare(cluster, &[]).await?;
        for node in 0..3 {
            let mut client = cluster.connect_0_9_1(node).await?;
            ["a", "b", "c"].into_iter().for_each(|body| client.publish(message(body)));
            assert_eq!(client.counts(QUEUE).await?, (3, 0));
            client.consume(QUEUE, 1).await?;
            let held = receive(&mut client).await?;
            assert_eq!(client.counts(QUEUE).await?, (2, 1));
            assert_eq!(client.purge(QUEUE).await?, 2);
            client.cancel().await?;
            client.nack(held.tag, true);
            assert_eq!(client.counts(QUEUE).await?, (1, 0));
            assert_eq!(take_all(&mut client, QUEUE).await?, "a");
            client.close().await?;
        }
        Ok(())
    });
}

#[test]
fn priorities_run_from_the_declared_highest_down_to_none() {
    on_cluster(1, vec![], async |cluster| {
        let mut client = declare(cluster, &[("x-max-priority", Number(10))]).await?;
        for (body, priority) in
            [("e", None), ("f", Some(0)), ("d", Some(1)), ("c", Some(9)), ("a", Some(10)), ("b", Some(99))]
        {
            send(&mut client, Message { priority, ..message(body) }).await?;
        }
        assert_eq!(take_all(&mut client, QUEUE).await?, "abcdef");
        Ok(())
    });
}

#[test]
fn a_length_limit_leaves_out_what_a_consumer_holds() {
    for (overflow, left, dead) in [("drop-head", "cd", "b"), ("reject-publish", "bc", "")] {
        on_cluster(3, vec![], async |cluster| {
            let mut client = declare(cluster, &[("x-max-length", Number(2)), ("x-overflow", Text(overflow))]).await?;
            let mut consumer = cluster.connect_0_9_1(1).await?;
            consumer.consume(QUEUE, 1).await?;
            send(&mut client, message("a")).await?;
            receive(&mut consumer).await?;
            for body in ["b", "c", "d"] {
                assert_eq!(send(&mut client, message(body)).await?, body != "d" || overflow == "drop-head");
            }
            assert_eq!(take_all(&mut client, QUEUE).await?, left);
            consumer.close().await?;
            sleep(FORWARDING).await;
            assert_eq!([take_all(&mut client, QUEUE).await?, take_all(&mut client, DEAD).await?], ["a", dead]);
            Ok(())
        });
    }
}

#[test]
fn an_expiration_of_zero_reaches_only_a_waiting_consumer_and_is_lost_in_a_dead_letter() {
    on_cluster(3, vec![], async |cluster| {
        let mut client = declare(cluster, &[]).await?;
        let lasting = |body, expiration| Message { expiration: Some(expiration), ..message(body) };
        send(&mut client, lasting("a", "0")).await?;
        let mut consumer = cluster.connect_0_9_1(1).await?;
        consumer.consume(QUEUE, 1).await?;
        consumer.counts(QUEUE).await?;
        for message in [lasting("b", "0"), lasting("c", "0"), lasting("d", "4294967297")] {
            send(&mut client, message).await?;
        }
        assert_eq!(receive(&mut consumer).await?.body, "b");
        sleep(FORWARDING).await;
        assert_eq!([take_all(&mut client, QUEUE).await?, take_all(&mut client, DEAD).await?], ["d", "ac"]);
        Ok(())
    });
}

#[test]
fn a_cancelled_consumer_settles_its_messages_under_a_new_leader() {
    for killed in 0..3 {
        on_cluster(3, vec![], async |cluster| {
            let mut client = declare(cluster, &[("x-message-ttl", Number(1000 << 27))]).await?;
            let mut consumer = cluster.connect_0_9_1((killed + 1) % 3).await?;
            consumer.consume(QUEUE, 3).await?;
            let mut tags = Vec::new();
            for body in ["a", "b", "c"] {
                send(&mut client, message(body)).await?;
                tags.push(receive(&mut consumer).await?.tag);
            }
            consumer.cancel().await?;
            cluster.kill(killed);
            sleep(Duration::from_secs(10)).await;
            assert_eq!(consumer.counts(QUEUE).await?, (0, 0));
            consumer.ack(tags[0], false);
            consumer.nack(tags[1], false);
            consumer.close().await?;
            sleep(FORWARDING).await;
            let mut client = cluster.connect_0_9_1((killed + 2) % 3).await?;
            assert_eq!([take_all(&mut client, QUEUE).await?, take_all(&mut client, DEAD).await?], ["c", "b"]);
            Ok(())
        });
    }
}
