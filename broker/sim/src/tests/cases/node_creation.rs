//! Queues that clients create by attaching: rights, templates and node properties.

use moorline_amqp::Encoded;
use moorline_model::Resource;
use serde_json::json;

use super::cluster::{DENIED, NOT_FOUND, assert_refused, attach, on_cluster, send, take_all};
use crate::amqp::{Login, Message, Terminus};
use crate::brokers::resources::{APP, profile, queue};

fn resources() -> Vec<Resource> {
    let template = json!({"accessType": "NonExclusive", "limits": {"maxMessages": 10, "overflow": "DropOldest"}});
    vec![
        queue("declared", json!({"policy": {"limits": {"maxMessages": 100}}})),
        profile("user", json!({"create": {}})),
        profile("publisher", json!({"create": {"queues": true, "onPublish": true}})),
        profile("templated", json!({"templates": {"queue": template}})),
    ]
}

fn at_most(name: &str, messages: i64) -> Terminus {
    Terminus::on_demand(name).property("qpid.max_count", Encoded::long(messages))
}

#[test]
fn without_the_right_nothing_is_created() {
    on_cluster(1, resources(), async |cluster| {
        let (mut user, mut maker) = (cluster.connect("user").await?, cluster.connect(APP).await?);
        assert_refused(user.receiver("missing").await, NOT_FOUND, "missing");
        for is_sender in [true, false] {
            assert_refused(attach(&mut user, is_sender, Terminus::on_demand("missing")).await, DENIED, "");
        }
        assert_refused(maker.sender("missing").await, NOT_FOUND, "missing");
        let relay = maker.sender(Terminus::default()).await?;
        assert_refused(maker.send(relay, Message::to("missing", "hello")).await, NOT_FOUND, "");
        assert_eq!(cluster.queue("missing").await, None);
        Ok(())
    });
}

#[test]
fn on_publish_lets_a_sender_create_the_queue() {
    on_cluster(3, resources(), async |cluster| {
        let mut publisher = cluster.connect("publisher").await?;
        send(&mut publisher, "first", &["by link"]).await?;
        let relay = publisher.sender(Terminus::default()).await?;
        publisher.send(relay, Message::to("second", "by message")).await?;
        assert_eq!(take_all(&mut publisher, "first").await?, ["by link"]);
        assert_eq!(take_all(&mut publisher, "second").await?, ["by message"]);
        Ok(())
    });
}

#[test]
fn the_template_shapes_a_created_queue_and_a_client_can_only_lower_its_limit() {
    on_cluster(1, resources(), async |cluster| {
        let mut client = cluster.connect("templated").await?;
        for (name, source, granted) in
            [("plain", "plain".into(), 10), ("low", at_most("low", 3), 3), ("high", at_most("high", 1000), 10)]
        {
            client.receiver(source).await?;
            let created = cluster.queue(name).await.unwrap();
            assert_eq!(created["accessType"], "NonExclusive");
            assert_eq!(
                [&created["limits"]["maxMessages"], &created["limits"]["overflow"]],
                [&json!(granted), &json!("DropOldest")]
            );
        }
        Ok(())
    });
}

#[test]
fn create_on_demand_leaves_an_existing_queue_as_it_is() {
    on_cluster(1, resources(), async |cluster| {
        cluster.connect("user").await?.sender(at_most("declared", 1)).await?;
        assert_eq!(cluster.queue("declared").await.unwrap()["limits"]["maxMessages"], 100);
        Ok(())
    });
}

#[test]
fn a_queue_made_on_demand_is_shared_and_durable_unless_its_properties_say_otherwise() {
    on_cluster(1, resources(), async |cluster| {
        let mut client = cluster.connect(APP).await?;
        for (number, (property, value, durable, access)) in [
            ("unknown", true, true, "NonExclusive"),
            ("durable", true, true, "NonExclusive"),
            ("durable", false, false, "NonExclusive"),
            ("exclusive", true, true, "Exclusive"),
        ]
        .into_iter()
        .enumerate()
        {
            for is_sender in [true, false] {
                let name = format!("queue-{number}-{is_sender}");
                let link =
                    attach(&mut client, is_sender, Terminus::on_demand(&name).property(property, Encoded::bool(value)))
                        .await?;
                client.detach(link, true).await?;
                let created = cluster.queue(&name).await.unwrap();
                assert_eq!([&created["durable"], &created["accessType"]], [&json!(durable), &json!(access)], "{name}");
            }
        }
        Ok(())
    });
}

#[test]
fn a_queue_made_on_demand_can_end_with_its_last_link() {
    on_cluster(1, resources(), async |cluster| {
        let (mut client, made) = (cluster.connect(APP).await?, Terminus::on_demand("made"));
        for source in [made.clone().property("auto-delete", Encoded::bool(true)), made.deleted_on("no-links")] {
            let (creator, other) = (client.receiver(source).await?, client.receiver("made").await?);
            client.detach(creator, true).await?;
            send(&mut client, "made", &["still there"]).await?;
            assert_eq!(client.drain(other).await?, ["still there"]);
            client.detach(other, true).await?;
            cluster.await_gone("made").await;
        }
        Ok(())
    });
}

#[test]
fn a_queue_made_on_demand_can_end_with_its_creators_link() {
    on_cluster(1, resources(), async |cluster| {
        let mut client = cluster.connect(APP).await?;
        let creator = client.sender(Terminus::on_demand("made").deleted_on("close")).await?;
        assert!(cluster.queue("made").await.is_some());
        client.detach(creator, true).await?;
        cluster.await_gone("made").await;
        Ok(())
    });
}

#[test]
fn a_malformed_node_property_is_refused_by_name() {
    on_cluster(1, resources(), async |cluster| {
        let mut client = cluster.connect(APP).await?;
        for (key, value) in [("qpid.max_count", Encoded::string("many")), ("qpid.max_size", Encoded::long(-1))] {
            assert_refused(
                client.sender(Terminus::on_demand("made").property(key, value)).await,
                "amqp:invalid-field",
                key,
            );
        }
        assert_eq!(cluster.queue("made").await, None);
        Ok(())
    });
}

#[test]
fn clients_that_race_to_create_a_queue_all_get_the_same_one() {
    on_cluster(3, resources(), async |cluster| {
        let race = async |number: u32| {
            let mut client = cluster.connect_to(number % 3, Login::new(APP)).await?;
            send(&mut client, Terminus::on_demand("made"), &[&number.to_string()]).await
        };
        futures_util::future::try_join_all((0..8).map(race)).await?;
        let mut stored = take_all(&mut cluster.connect(APP).await?, "/queues/made").await?;
        stored.sort();
        assert_eq!(stored, ["0", "1", "2", "3", "4", "5", "6", "7"]);
        Ok(())
    });
}
