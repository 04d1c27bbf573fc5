//! What a profile's patterns allow, and what keeps namespaces apart.

use moorline_model::Resource;
use serde_json::json;

use super::cluster::{DENIED, NOT_FOUND, assert_failure, assert_refused, on_cluster, send, take_all};
use crate::amqp::{Client, Login, Message, Terminus};
use crate::brokers::resources::{APP, profile, queue, topic, topic_endpoint};

fn resources() -> Vec<Resource> {
    let publish = json!(["queue://orders", "topic://orders/>"]);
    let consume = json!(["queue://orders*", "topic://orders/>", "topic://stock/*/low"]);
    let mut resources = vec![
        topic("order-feed", json!({"topic": "orders/feed"})),
        topic("disguised", json!({"address": "orders/disguised", "topic": "payroll/feed"})),
        topic_endpoint("payslips", json!({"topic": "payroll/slips"})),
        profile("app@billing", json!({})),
        profile("nobody", json!({"publish": [], "consume": [], "create": {}})),
        profile("shop", json!({"publish": publish, "consume": consume})),
    ];
    resources.extend(["orders", "orders-eu", "payroll", "orders@billing"].map(|name| queue(name, json!({}))));
    resources
}

async fn assert_denied(client: &mut Client, terminus: impl Into<Terminus> + Clone) {
    assert_refused(client.sender(terminus.clone()).await, DENIED, "");
    assert_refused(client.receiver(terminus).await, DENIED, "");
}

#[test]
fn a_profile_denies_what_it_does_not_list() {
    on_cluster(1, resources(), async |cluster| {
        let mut nobody = cluster.connect("nobody").await?;
        for address in ["orders", "topic://orders/new", "amq.topic", "missing"] {
            assert_denied(&mut nobody, address).await;
        }
        Ok(())
    });
}

#[test]
fn publishing_and_consuming_are_separate_rights() {
    on_cluster(1, resources(), async |cluster| {
        let mut shop = cluster.connect("shop").await?;
        shop.receiver("orders-eu").await?;
        assert_refused(shop.sender("orders-eu").await, DENIED, "orders-eu");
        Ok(())
    });
}

#[test]
fn every_spelling_has_the_right_and_none_gets_round_it() {
    on_cluster(1, resources(), async |cluster| {
        let mut shop = cluster.connect("shop").await?;
        for address in [
            "payroll",
            "QUEUE://payroll",
            "amqp://host/payroll",
            "#P2P/QUE/payroll",
            "/queues/%70ayroll",
            "topic://orders",
        ] {
            assert_denied(&mut shop, address).await;
        }
        for address in ["#P2P/QUE/orders", "/queues/%6Frders", "amqp://host/Queue://orders"] {
            send(&mut shop, address, &["hello"]).await?;
            assert_eq!(take_all(&mut shop, address).await?, ["hello"]);
        }
        Ok(())
    });
}

#[test]
fn a_topics_address_is_checked_as_its_topic() {
    on_cluster(1, resources(), async |cluster| {
        let mut shop = cluster.connect("shop").await?;
        let subscriber = shop.receiver("order-feed").await?;
        send(&mut shop, "order-feed", &["hello"]).await?;
        assert_eq!(shop.drain(subscriber).await?, ["hello"]);
        assert_denied(&mut shop, "topic://orders/disguised").await;
        Ok(())
    });
}

#[test]
fn each_to_is_checked() {
    on_cluster(1, resources(), async |cluster| {
        let (mut shop, mut admin) = (cluster.connect("shop").await?, cluster.connect(APP).await?);
        let relay = shop.sender(Terminus::default()).await?;
        assert_refused(shop.send(relay, Message::to("payroll", "no")).await, DENIED, "");
        shop.send(relay, Message::to("orders", "yes")).await?;
        assert!(take_all(&mut admin, "payroll").await?.is_empty());
        assert_eq!(take_all(&mut admin, "orders").await?, ["yes"]);
        Ok(())
    });
}

#[test]
fn a_subscription_has_to_lie_inside_a_consume_pattern() {
    on_cluster(1, resources(), async |cluster| {
        let mut shop = cluster.connect("shop").await?;
        for pattern in ["orders/>", "orders/*", "orders/eu*/>", "stock/*/low", "stock/a*/low"] {
            let link = shop.receiver(&format!("topic://{pattern}")).await?;
            assert_eq!(shop.address(link), format!("topic://{pattern}"));
        }
        for pattern in [">", "*/new", "orders*/new", "stock/>", "stock/a/*", "stock/a/low*"] {
            for prefix in ["topic://", "dsub://"] {
                assert_refused(shop.receiver(&format!("{prefix}{pattern}")).await, DENIED, "");
            }
        }
        Ok(())
    });
}

#[test]
fn a_right_to_create_does_not_widen_the_patterns() {
    on_cluster(1, resources(), async |cluster| {
        assert_denied(&mut cluster.connect("shop").await?, Terminus::on_demand("made")).await;
        assert_eq!(cluster.queue("made").await, None);
        Ok(())
    });
}

#[test]
fn a_subscriptions_name_does_not_give_access_to_its_topic() {
    on_cluster(1, resources(), async |cluster| {
        send(&mut cluster.connect(APP).await?, "topic://payroll/slips", &["private"]).await?;
        let mut shop = cluster.connect("shop").await?;
        assert!(shop.receiver(Terminus::at("dsub://orders/new").named("payslips")).await.is_err());
        assert_refused(shop.receiver(Terminus::at("dsub://payroll/slips").named("payslips")).await, DENIED, "");
        cluster.await_queue("payslips", json!({"messages": 1, "unacknowledged": 0})).await;
        Ok(())
    });
}

#[test]
fn each_namespace_is_its_own_address_space() {
    on_cluster(1, resources(), async |cluster| {
        let (mut own, mut billing) = (cluster.connect(APP).await?, cluster.connect("app@billing").await?);
        for address in ["orders", "topic://events", "amq.fanout"] {
            let (own_link, billing_link) = (own.receiver(address).await?, billing.receiver(address).await?);
            send(&mut own, address, &["default"]).await?;
            send(&mut billing, address, &["billing"]).await?;
            assert_eq!([own.drain(own_link).await?, billing.drain(billing_link).await?], [["default"], ["billing"]]);
        }
        assert_refused(billing.sender("payroll").await, NOT_FOUND, "");
        Ok(())
    });
}

#[test]
fn a_change_of_rights_reaches_live_links_on_every_pod() {
    on_cluster(3, resources(), async |cluster| {
        let mut shop = cluster.connect_to(1, Login::new("shop")).await?;
        let (kept, relay) = (shop.sender("order-feed").await?, shop.sender(Terminus::default()).await?);
        let revoked = [shop.sender("orders").await?, shop.receiver("orders").await?];
        shop.send(relay, Message::to("orders", "allowed so far")).await?;

        let (rights, mut changed) = (json!(["queue://payroll", "topic://orders/>"]), resources());
        changed.retain(|resource| resource.name != "shop");
        changed.push(profile("shop", json!({"publish": rights, "consume": rights})));
        cluster.declare(changed).await;
        for link in revoked {
            assert_failure(shop.link_end(link).await?, DENIED, "");
        }
        assert_refused(shop.send(relay, Message::to("orders", "no longer")).await, DENIED, "");
        shop.send(kept, "still allowed").await?;
        send(&mut shop, "payroll", &["now allowed"]).await?;
        Ok(())
    });
}
