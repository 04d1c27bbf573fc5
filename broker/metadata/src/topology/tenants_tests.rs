use moorline_model::admin::{Lack, Quota, RefusalReason, Removal};
use moorline_model::{Manager, QueueSpec, TopicEndpointSpec, TopicSpec};

use super::declare::queue_key;
use super::*;

fn resource(namespace: &str, name: &str, spec: Spec) -> Resource {
    let (namespace, name) = (namespace.into(), name.into());
    Resource { namespace, name, uid: None, definition_uid: None, manager: Manager::Api, spec }
}

fn offer(topic: &str, to: &str) -> Resource {
    let (address, topic, allowed_namespaces) = ("feed".into(), topic.into(), vec![to.into()]);
    resource(
        "pricing",
        "feed",
        Spec::Topic(Box::new(TopicSpec { address, topic, allowed_namespaces, ..Default::default() })),
    )
}

fn queue(name: &str, foreign_topics: &[&str]) -> Resource {
    let foreign =
        |topic: &&str| Subscription { topic: (*topic).into(), namespace: Some("pricing".into()), ..Default::default() };
    let subscriptions = foreign_topics.iter().map(foreign).collect();
    resource("shop", name, Spec::Queue(QueueSpec { address: name.into(), subscriptions, ..Default::default() }))
}

fn declare(topology: &mut Topology, apply: &[Resource], remove: &[Resource]) -> Vec<RefusalReason> {
    let remove = remove.iter().map(|gone| Removal::retaining(gone.key())).collect();
    let changes = Changes { apply: apply.to_vec(), remove, ..Changes::default() };
    topology.apply(TopologyCommand::Declare(changes)).into_iter().map(|refusal| refusal.reason).collect()
}

fn topics(topology: &Topology) -> Vec<&str> {
    topology.queues.values().flat_map(|record| &record.subscriptions).map(|rule| &*rule.topic).collect()
}

#[test]
fn a_subscription_has_to_lie_inside_a_topic_that_allows_its_namespace() {
    let mut topology = Topology::default();
    declare(&mut topology, &[queue("q", &["prices/eur/*", "prices/>", "feed", "secrets"])], &[]);
    assert!(topics(&topology).is_empty());

    declare(&mut topology, &[offer("prices/eur/>", "shop")], &[]);
    assert_eq!(topics(&topology), ["prices/eur/*", "prices/eur/>"]);
    let lack = |topic: &str| Lack::Consent { namespace: "pricing".into(), topic: topic.into() };
    assert_eq!(topology.listing().resources[0].lacks, [lack("prices/>"), lack("secrets")]);

    declare(&mut topology, &[offer("prices/>", "*")], &[]);
    assert_eq!(topics(&topology), ["prices/eur/*", "prices/>", "prices/>"]);
    declare(&mut topology, &[offer("prices/>", "billing")], &[]);
    assert!(topics(&topology).is_empty());
}

#[test]
fn a_client_cannot_bring_back_what_a_topic_endpoint_lost_the_consent_for() {
    let (topic, namespace) = (Some("prices/eur".into()), Some("pricing".into()));
    let endpoint = TopicEndpointSpec { link_name: "e".into(), topic, namespace, ..Default::default() };
    let mut topology = Topology::default();
    declare(
        &mut topology,
        &[resource("shop", "e", Spec::TopicEndpoint(Box::new(endpoint))), offer("prices/>", "shop")],
        &[],
    );
    let record = topology.queues.values().next().unwrap().clone();
    assert_eq!(record.subscriptions[0].namespace.as_deref(), Some("pricing"));

    declare(&mut topology, &[], &[offer("prices/>", "shop")]);
    let (key, subscription) = (record.key.clone(), record.subscriptions[0].clone());
    topology.apply(TopologyCommand::Choose { key, subscription, client_id: "c".into(), keeps_letters: false });
    assert!(topics(&topology).is_empty());
    assert_eq!(topology.queues[&record.key].id, record.id);
}

#[test]
fn a_retained_queue_collects_only_what_its_namespace_is_still_allowed() {
    let (mut topology, pruned) = (Topology::default(), queue("q", &["prices/eur", "prices/usd"]));
    declare(&mut topology, &[pruned.clone(), offer("prices/>", "shop")], &[]);
    let key = queue_key(&pruned).unwrap();
    let collect = |topology: &mut Topology| {
        topology.apply(TopologyCommand::Collect { key: key.clone(), until_unix_ms: Some(9) });
    };
    let state = |topology: &Topology| {
        let record = &topology.queues[&key];
        (record.collects_until_unix_ms(), record.active_subscriptions().len())
    };
    collect(&mut topology);
    assert_eq!(state(&topology), (None, 2), "it is in force");
    declare(&mut topology, &[], std::slice::from_ref(&pruned));
    assert_eq!(state(&topology), (None, 0));
    collect(&mut topology);
    assert_eq!(state(&topology), (Some(9), 2));
    declare(&mut topology, &[offer("prices/eur", "shop")], &[]);
    assert_eq!(state(&topology), (Some(9), 1));
    declare(&mut topology, &[], &[offer("prices/eur", "shop")]);
    assert_eq!(state(&topology), (None, 0));
    declare(&mut topology, &[pruned, offer("prices/>", "shop")], &[]);
    assert_eq!(state(&topology), (None, 2));
}

#[test]
fn the_quota_refuses_only_what_would_add_a_queue() {
    let mut topology = Topology::default();
    declare(&mut topology, &[queue("a", &[]), queue("b", &[])], &[]);
    let default = Quota { max_queues: Some(1), ..Quota::default() };
    topology.apply(TopologyCommand::SetQuotas(Quotas { default, ..Quotas::default() }));

    let elsewhere = Resource { namespace: "billing".into(), ..queue("c", &[]) };
    assert_eq!(declare(&mut topology, &[queue("a", &["edited"]), elsewhere], &[]), []);
    let retired = [queue("a", &[]), queue("b", &[])];
    assert_eq!(declare(&mut topology, &[queue("c", &[])], &retired), [RefusalReason::OverQuota]);
    assert_eq!(declare(&mut topology, &retired, &[]), []);
}
