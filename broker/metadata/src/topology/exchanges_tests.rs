use moorline_model::admin::Lack;
use moorline_model::{ExchangeSpec, Manager, QueueSpec, TopicSpec};

use super::exchanges::{Exchange, ExchangeBinding};
use super::record::{QueueKey, QueueName, TopicRecord};
use super::*;

const NAMESPACE: &str = "shop";

fn at(version: ClusterVersion) -> Topology {
    Topology { cluster_version: version, ..Topology::default() }
}

fn to(topic: &str) -> Subscription {
    Subscription { topic: topic.into(), ..Subscription::default() }
}

fn create(address: &str, auto_delete: bool) -> TopologyCommand {
    let exchange = Some(Exchange { auto_delete, ..Exchange::default() });
    let record = TopicRecord { topic: address.into(), exchange, ..TopicRecord::default() };
    TopologyCommand::CreateTopic { namespace: NAMESPACE.into(), address: address.into(), record }
}

fn bind(source: &str, destination: &str) -> TopologyCommand {
    let binding = ExchangeBinding { exchange: source.into(), ..ExchangeBinding::default() };
    let (namespace, address) = (NAMESPACE.into(), destination.into());
    TopologyCommand::BindExchange { namespace, address, binding, subscription: to(source) }
}

fn delete(address: &str) -> TopologyCommand {
    TopologyCommand::DeleteTopic { namespace: NAMESPACE.into(), address: address.into() }
}

fn declare(specs: impl IntoIterator<Item = (&'static str, Spec)>) -> TopologyCommand {
    let resource = |(name, spec): (&str, _)| {
        let (namespace, name) = (NAMESPACE.into(), name.into());
        Resource { namespace, name, uid: None, definition_uid: None, manager: Manager::Api, spec }
    };
    TopologyCommand::Declare(Changes { apply: specs.into_iter().map(resource).collect(), ..Changes::default() })
}

/// Each Topic's address, with the topics that it subscribes to.
fn after(topology: &mut Topology, commands: impl IntoIterator<Item = TopologyCommand>) -> String {
    commands.into_iter().for_each(|command| assert_eq!(topology.apply(command), []));
    let sources = |record: &TopicRecord| String::from_iter(record.subscriptions.iter().map(|rule| rule.topic.as_str()));
    topology.topics.iter().map(|((_, address), record)| format!("{address}({})", sources(record))).collect()
}

#[test]
fn a_deleted_exchange_takes_its_bindings_and_then_the_auto_delete_sources_along() {
    let mut topology = at(ClusterVersion::SECOND);
    let exchanges = [create("a", true), create("b", true), create("c", false), create("d", false), create("e", true)];
    let bindings = [bind("a", "b"), bind("b", "c"), bind("b", "c"), bind("c", "d"), bind("e", "c"), bind("e", "d")];
    assert_eq!(after(&mut topology, exchanges.into_iter().chain(bindings)), "a()b(a)c(be)d(ce)e()");
    assert_eq!(after(&mut topology, [delete("c")]), "d(e)e()");
}

#[test]
fn an_exchange_and_a_queue_share_a_name_from_version_two_on() {
    let key = QueueKey { namespace: NAMESPACE.into(), name: QueueName::Queue("a".into()) };
    let queue = TopologyCommand::CreateQueue { key, subscriptions: Vec::new(), creation: Box::default() };
    for (version, expected) in [(ClusterVersion::FIRST, 1), (ClusterVersion::SECOND, 2)] {
        for commands in [[queue.clone(), create("a", false)], [create("a", false), queue.clone()]] {
            let mut topology = at(version);
            after(&mut topology, commands);
            assert_eq!(topology.queues.len() + topology.topics.len(), expected);
        }
    }
}

#[test]
fn a_topic_that_shares_a_queues_address_has_to_stay_an_exchange() {
    let topic = |exchange| {
        Spec::Topic(Box::new(TopicSpec { address: "a".into(), topic: "a".into(), exchange, ..Default::default() }))
    };
    let queue = Spec::Queue(QueueSpec { address: "a".into(), ..QueueSpec::default() });
    let mut topology = at(ClusterVersion::SECOND);
    after(&mut topology, [declare([("a", topic(Some(ExchangeSpec::default()))), ("a", queue)])]);
    let refused = topology.apply(declare([("a", topic(None))]));
    assert_eq!(refused[0].message, r#"the address "a" belongs to Queue shop/a"#);
}

#[test]
fn a_declared_topic_follows_the_topics_that_it_names() {
    let exchange = Some(ExchangeSpec { alternate: Some("a".into()), ..ExchangeSpec::default() });
    let (address, topic) = ("b".to_owned(), "b".to_owned());
    let b = Spec::Topic(Box::new(TopicSpec {
        address,
        topic,
        exchange,
        subscriptions: vec![to("a")],
        ..Default::default()
    }));
    let mut topology = at(ClusterVersion::SECOND);
    assert_eq!(after(&mut topology, [declare([("b", b)]), bind("x", "b"), delete("b")]), "b(a)");
    assert_eq!(topology.listing().resources[0].lacks, [Lack::Alternate("a".into())]);
    let a = Spec::Topic(Box::new(TopicSpec { address: "a".into(), topic: "t".into(), ..TopicSpec::default() }));
    assert_eq!(after(&mut topology, [declare([("a", a)])]), "a()b(t)");
    assert!(topology.listing().resources.iter().all(|listed| listed.lacks.is_empty()));
}
