//! A profile's limits, and the quotas that the broker's owner gives namespaces.

use std::time::Duration;

use moorline_model::Resource;
use serde_json::json;

use super::cluster::{assert_failure, assert_refused, on_cluster, send, take_all};
use crate::amqp::{Login, Message, Terminus};
use crate::brokers::clients::OVER_LIMIT;
use crate::brokers::resources::{APP, profile, queue};

fn limited(limits: serde_json::Value) -> Vec<Resource> {
    vec![profile("limited", json!({"limits": limits})), queue("orders", json!({}))]
}

fn tenants() -> Vec<Resource> {
    let roomy = || json!({"policy": {"limits": {"maxBytes": 1 << 30}}, "subscriptions": [{"topic": "news"}]});
    let generous = profile("generous@shop", json!({"limits": {"maxConnections": 100}}));
    let queues = ["first@shop", "second@shop", "first@billing"].map(|name| queue(name, roomy()));
    [profile("app@shop", json!({})), profile("app@billing", json!({})), generous].into_iter().chain(queues).collect()
}

#[test]
fn max_connections_refuses_the_next_and_lowering_it_closes_the_newest() {
    on_cluster(3, limited(json!({"maxConnections": 2})), async |cluster| {
        let (mut oldest, newest) = (cluster.connect("limited").await?, cluster.connect("limited").await?);
        assert_refused(cluster.connect_to(0, Login::new("limited")).await, OVER_LIMIT, "limits.maxConnections");
        cluster.connect(APP).await?;
        newest.close().await?;
        let mut newest = cluster.connect("limited").await?;

        cluster.declare(limited(json!({"maxConnections": 1}))).await;
        assert_failure(newest.connection_end().await, OVER_LIMIT, "");
        send(&mut oldest, "orders", &["still here"]).await?;
        Ok(())
    });
}

#[test]
fn max_links_counts_all_connections_and_lowering_it_detaches_the_newest() {
    on_cluster(3, limited(json!({"maxLinks": 3})), async |cluster| {
        let (mut first, mut second) = (cluster.connect("limited").await?, cluster.connect("limited").await?);
        let (oldest, relay) = (first.sender("orders").await?, first.sender(Terminus::default()).await?);
        let newest = second.receiver("orders").await?;
        assert_refused(second.receiver("created").await, OVER_LIMIT, "limits.maxLinks");
        assert_eq!(cluster.queue("created").await, None);
        second.detach(newest, true).await?;
        let newest = second.receiver("topic://news").await?;

        cluster.declare(limited(json!({"maxLinks": 1}))).await;
        assert_failure(first.link_end(relay).await?, OVER_LIMIT, "");
        assert_failure(second.link_end(newest).await?, OVER_LIMIT, "");
        first.send(oldest, "still here").await?;
        Ok(())
    });
}

#[test]
fn max_endpoints_counts_whatever_the_profile_has_created() {
    on_cluster(
        1,
        vec![profile(
            "limited",
            json!({"limits": {"maxEndpoints": 3}, "create": {"queues": true, "topicEndpoints": true, "temporary": true, "onPublish": true}}),
        )],
        async |cluster| {
            let mut client = cluster.connect("limited").await?;
            take_all(&mut client, "made").await?;
            take_all(&mut client, Terminus::at("dsub://news").named("kept")).await?;
            let temporary = client.receiver(Terminus::dynamic()).await?;
            for source in ["another".into(), "dsub://news".into(), "topic://news".into(), Terminus::dynamic()] {
                assert_refused(client.receiver(source).await, OVER_LIMIT, "limits.maxEndpoints");
            }
            let relay = client.sender(Terminus::default()).await?;
            assert_refused(client.send(relay, Message::to("another", "no")).await, OVER_LIMIT, "");
            take_all(&mut client, Terminus::at("dsub://replaced").named("kept")).await?;
            take_all(&mut cluster.connect(APP).await?, "another").await?;

            client.detach(temporary, true).await?;
            take_all(&mut client, "third").await?;
            cluster.kill(0);
            cluster.start(&[0]).await;
            assert_refused(
                cluster.connect("limited").await?.receiver("fourth").await,
                OVER_LIMIT,
                "limits.maxEndpoints",
            );
            Ok(())
        },
    );
}

#[test]
fn the_quota_of_connections_covers_all_profiles_of_one_namespace() {
    on_cluster(3, tenants(), async |cluster| {
        let (oldest, mut newest) = (cluster.connect("app@shop").await?, cluster.connect("generous@shop").await?);
        cluster
            .set_quotas(json!({"default": {"maxConnections": 1}, "namespaces": {"billing": {"maxConnections": 2}}}))
            .await;
        assert_failure(newest.connection_end().await, OVER_LIMIT, "");
        assert_refused(cluster.connect("generous@shop").await, OVER_LIMIT, "quota maxConnections");
        for mut client in [oldest, cluster.connect("app@billing").await?, cluster.connect("app@billing").await?] {
            send(&mut client, "first", &["hello"]).await?;
        }
        Ok(())
    });
}

#[test]
fn the_quota_of_bytes_covers_every_copy_whatever_the_queues_allow() {
    on_cluster(1, tenants(), async |cluster| {
        let body = "x".repeat(10_000);
        cluster.set_quotas(json!({"default": {"maxBytes": 10 * body.len() + 5000}})).await;
        let mut shop = cluster.connect("app@shop").await?;
        let (publisher, direct) = (shop.sender("topic://news").await?, shop.sender("first").await?);
        shop.idle(Duration::from_millis(20)).await?;
        let posted: Vec<_> = (0..50).map(|_| shop.post(publisher, body.as_str()).unwrap()).collect();
        for (number, id) in posted.into_iter().enumerate() {
            assert_eq!(shop.outcome(id).await.is_ok(), number < 5, "message {number}");
        }
        assert_refused(shop.send(direct, body.as_str()).await, OVER_LIMIT, "quota maxBytes");
        send(&mut cluster.connect("app@billing").await?, "first", &[body.as_str(); 10]).await?;

        assert_eq!(take_all(&mut shop, "second").await?.len(), 5);
        while shop.send(direct, body.as_str()).await.is_err() {}
        Ok(())
    });
}

#[test]
fn a_quota_that_refuses_raises_an_alarm_on_every_pod_for_a_while() {
    on_cluster(3, tenants(), async |cluster| {
        cluster.set_quotas(json!({"namespaces": {"shop": {"maxConnections": 1, "maxBytes": 10}}})).await;
        let mut shop = cluster.connect("app@shop").await?;
        assert_refused(cluster.connect("app@shop").await, OVER_LIMIT, "quota maxConnections");
        assert_refused(send(&mut shop, "first", &["more than ten bytes"]).await, OVER_LIMIT, "quota maxBytes");
        for (wait_seconds, expected) in [(1, &["maxBytes", "maxConnections"][..]), (61, &[])] {
            tokio::time::sleep(Duration::from_secs(wait_seconds)).await;
            for node in 0..3 {
                let alarms = cluster.view(node).await.alarms;
                assert_eq!(Vec::from_iter(alarms.iter().filter_map(|alarm| alarm.quota.as_deref())), expected);
            }
        }
        Ok(())
    });
}
