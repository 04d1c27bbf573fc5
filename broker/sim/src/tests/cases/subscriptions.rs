//! Subscriptions that live in memory: private ones with their expiry policies, and shared ones.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::cluster::{Leaving, on_cluster, send, take_all};
use crate::amqp::{Login, Terminus};
use crate::brokers::resources::{APP, topic};

const NEWS: &str = "topic://news";
const EXPIRY_POLICIES: [&str; 4] = ["link-detach", "session-end", "connection-close", "never"];
const LEAVINGS: [Leaving; 3] = [Leaving::Close, Leaving::Detach, Leaving::DropSocket];

fn reader() -> Login {
    Login::new(APP).container("reader")
}

/// It is listed as `reader_` and its policy.
fn private(policy: &'static str, timeout_seconds: u32) -> Terminus {
    Terminus::at(NEWS).named(policy).expiry(policy, timeout_seconds)
}

fn shared(name: &str) -> Terminus {
    Terminus::at(NEWS).named(name).capability("shared")
}

#[test]
fn a_closing_detach_ends_it_at_once() {
    on_cluster(1, Vec::new(), async |cluster| {
        let mut client = cluster.connect(APP).await?;
        for policy in EXPIRY_POLICIES {
            let subscriber = client.receiver(private(policy, 600)).await?;
            send(&mut client, NEWS, &["never read"]).await?;
            client.detach(subscriber, true).await?;
            assert!(take_all(&mut client, private(policy, 600)).await?.is_empty());
        }
        Ok(())
    });
}

#[test]
fn it_lasts_until_the_event_that_its_expiry_policy_names() {
    on_cluster(3, Vec::new(), async |cluster| {
        let (mut client, mut publisher) = (cluster.connect_to(0, reader()).await?, cluster.connect(APP).await?);
        let mut after = async |events: usize| {
            send(&mut publisher, NEWS, &[EXPIRY_POLICIES[events - 1]]).await?;
            cluster.await_gone(&format!("reader_{}", EXPIRY_POLICIES[events - 1])).await;
            for policy in &EXPIRY_POLICIES[events..] {
                cluster.await_queue(&format!("reader_{policy}"), json!({"messages": events})).await;
            }
            Ok(())
        };
        for policy in EXPIRY_POLICIES {
            let subscriber = client.receiver(private(policy, 0)).await?;
            client.detach(subscriber, false).await?;
        }
        after(1).await?;
        client.end_session().await?;
        after(2).await?;
        client.close().await?;
        after(3).await?;
        assert_eq!(
            take_all(&mut cluster.connect_to(1, reader()).await?, private("never", 0)).await?,
            EXPIRY_POLICIES[..3]
        );
        Ok(())
    });
}

#[test]
fn it_ends_after_its_timeout_unless_the_subscriber_has_returned() {
    on_cluster(3, Vec::new(), async |cluster| {
        for policy in EXPIRY_POLICIES.into_iter().take(3) {
            let listed = format!("reader_{policy}");
            cluster.connect_to(0, reader()).await?.receiver(private(policy, 5)).await?;
            cluster.await_queue(&listed, json!({"consumers": 0})).await;
            sleep(Duration::from_secs(4)).await;

            let mut returned = cluster.connect_to(1, reader()).await?;
            send(&mut returned, NEWS, &["meanwhile"]).await?;
            let subscriber = returned.receiver(private(policy, 5)).await?;
            sleep(Duration::from_secs(6)).await;
            send(&mut returned, NEWS, &["still subscribed"]).await?;
            assert_eq!(returned.drain(subscriber).await?, ["meanwhile", "still subscribed"]);

            drop(returned);
            sleep(Duration::from_secs(6)).await;
            assert_eq!(cluster.queue(&listed).await, None);
        }
        Ok(())
    });
}

#[test]
fn names_that_are_listed_alike_are_still_separate_subscriptions() {
    on_cluster(1, Vec::new(), async |cluster| {
        let mut subscribers = Vec::new();
        for (container, name) in [("a_b", "c"), ("a", "b_c")] {
            let mut client = cluster.connect_to(0, Login::new(APP).container(container)).await?;
            subscribers.push((client.receiver(Terminus::at(NEWS).named(name)).await?, client));
        }
        send(&mut cluster.connect(APP).await?, NEWS, &["to both"]).await?;
        for (link, mut client) in subscribers {
            assert_eq!(client.drain(link).await?, ["to both"]);
        }
        Ok(())
    });
}

#[test]
fn a_shared_subscription_ends_with_its_last_link_however_that_went() {
    on_cluster(3, Vec::new(), async |cluster| {
        for leaving in LEAVINGS {
            let (mut first, mut last) = (cluster.connect_to(0, Login::new(APP)).await?, cluster.connect(APP).await?);
            let (first_link, last_link) =
                (first.receiver(shared("workers")).await?, last.receiver(shared("workers")).await?);
            first.detach(first_link, true).await?;
            send(&mut first, NEWS, &["for the last"]).await?;
            assert_eq!(last.drain(last_link).await?, ["for the last"]);
            let _connected = leaving.leave(last, last_link).await?;
            cluster.await_gone("workers").await;
        }
        Ok(())
    });
}

#[test]
fn a_timeout_or_expiry_never_keeps_a_shared_subscription() {
    on_cluster(1, Vec::new(), async |cluster| {
        for leaving in LEAVINGS {
            for (policy, timeout_seconds) in [("session-end", 600), ("never", 0)] {
                let name = format!("{leaving:?}-{policy}");
                let (source, mut last) = (shared(&name).expiry(policy, timeout_seconds), cluster.connect(APP).await?);
                let link = last.receiver(source.clone()).await?;
                let _connected = leaving.leave(last, link).await?;
                cluster.await_queue(&name, json!({"consumers": 0})).await;
                let mut client = cluster.connect(APP).await?;
                send(&mut client, NEWS, &["meanwhile"]).await?;
                assert_eq!(take_all(&mut client, source).await?, ["meanwhile"]);
            }
        }
        Ok(())
    });
}

#[test]
fn a_shared_subscription_ends_after_its_timeout() {
    on_cluster(1, Vec::new(), async |cluster| {
        let mut client = cluster.connect(APP).await?;
        take_all(&mut client, shared("workers").expiry("session-end", 10)).await?;
        sleep(Duration::from_secs(9)).await;
        assert!(cluster.queue("workers").await.is_some());
        sleep(Duration::from_secs(2)).await;
        assert_eq!(cluster.queue("workers").await, None);
        Ok(())
    });
}

#[test]
fn a_policy_without_auto_delete_keeps_a_shared_subscription() {
    on_cluster(1, vec![topic("lasting", json!({"subscriptionPolicy": {"autoDelete": false}}))], async |cluster| {
        let (source, mut client) = (shared("workers").address(Some("lasting")), cluster.connect(APP).await?);
        take_all(&mut client, source.clone()).await?;
        send(&mut client, "lasting", &["meanwhile"]).await?;
        assert_eq!(take_all(&mut client, source).await?, ["meanwhile"]);
        Ok(())
    });
}

#[test]
fn a_durable_and_a_non_durable_subscription_of_one_name_are_separate() {
    on_cluster(1, Vec::new(), async |cluster| {
        let (mut one, mut other) = (cluster.connect(APP).await?, cluster.connect(APP).await?);
        let (volatile, durable) =
            (one.receiver(shared("workers")).await?, other.receiver(shared("workers").durable()).await?);
        send(&mut one, NEWS, &["to both"]).await?;
        assert_eq!([one.drain(volatile).await?, other.drain(durable).await?], [["to both"]; 2]);
        Ok(())
    });
}
