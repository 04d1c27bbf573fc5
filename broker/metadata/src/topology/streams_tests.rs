use moorline_model::admin::{Quota, Removal};
use moorline_model::{
    AccessType, DeadLetter, DeletionPolicy, Limits, Manager, Policy, QueueSpec, Retention, StreamSpec,
};
use moorline_queue::DeadLettering;

use super::*;

fn resource(spec: Spec) -> Resource {
    let (namespace, name) = ("shop".into(), "history".into());
    Resource { namespace, name, uid: None, definition_uid: None, manager: Manager::Api, spec }
}

fn stream(max_bytes: Option<u64>) -> Resource {
    resource(Spec::Stream(Box::new(StreamSpec {
        address: "history".into(),
        retention: Retention { max_bytes, max_age_ms: None },
        deletion_policy: DeletionPolicy::Delete,
        ..StreamSpec::default()
    })))
}

fn queue() -> Resource {
    resource(Spec::Queue(QueueSpec { address: "history".into(), ..QueueSpec::default() }))
}

fn key() -> QueueKey {
    QueueKey { namespace: "shop".into(), name: QueueName::Queue("history".into()) }
}

fn declare(topology: &mut Topology, resource: &Resource) -> Option<String> {
    let changes = Changes { apply: vec![resource.clone()], ..Changes::default() };
    topology.apply(TopologyCommand::Declare(changes)).pop().map(|refusal| refusal.message)
}

fn remove(topology: &mut Topology, resource: &Resource, honour_deletion_policy: bool) {
    let remove = vec![Removal { key: resource.key(), honour_deletion_policy, uid: None }];
    topology.apply(TopologyCommand::Declare(Changes { remove, ..Changes::default() }));
}

fn created(creation: Creation) -> Topology {
    let mut topology = Topology::default();
    topology.apply(TopologyCommand::CreateQueue { key: key(), subscriptions: vec![], creation: Box::new(creation) });
    topology
}

#[test]
fn neither_kind_takes_the_others_address_however_that_is_held() {
    for (holder, rival, noun) in [(queue(), stream(None), "queue"), (stream(None), queue(), "stream")] {
        let refuses = |topology: &mut Topology, who: &str| {
            let before = topology.queues[&key()].clone();
            let message = declare(topology, &rival).unwrap();
            assert!(message.contains(&format!("belongs to {who}, and a {noun} cannot become")), "{message}");
            assert!(topology.queues[&key()] == before && topology.resources.get(&rival.key()).is_none());
        };
        let mut topology = Topology::default();
        declare(&mut topology, &holder);
        refuses(&mut topology, &holder.key().to_string());
        remove(&mut topology, &holder, false);
        refuses(&mut topology, &format!("a retained {noun}"));
        topology.apply(TopologyCommand::DeleteQueue { key: key() });
        assert_eq!(declare(&mut topology, &rival), None);

        let made = Creation { stream: (noun == "stream").then(Box::default), ..Creation::default() };
        refuses(&mut created(made), &format!("a {noun} that a client created"));
    }
}

#[test]
fn a_stream_keeps_its_id_through_adoption_edits_and_retention_until_it_is_destroyed() {
    let mut topology = created(Creation { stream: Some(Box::default()), ..Creation::default() });
    let id = topology.queues[&key()].id;
    for max_bytes in [Some(5), None] {
        assert_eq!(declare(&mut topology, &stream(max_bytes)), None);
        let record = &topology.queues[&key()];
        assert_eq!((record.id, record.settings().stream.unwrap().max_bytes), (id, max_bytes));
    }
    remove(&mut topology, &stream(None), false);
    assert!(topology.queues[&key()].is_retained() && topology.queues[&key()].is_stream());
    declare(&mut topology, &stream(None));
    assert_eq!((topology.queues[&key()].id, topology.take_updates().1), (id, vec![]));
    remove(&mut topology, &stream(None), true);
    assert!(topology.queues.is_empty());
}

#[test]
fn a_template_caps_a_clients_stream_and_gives_it_nothing_of_a_queues() {
    let template = Policy {
        access_type: Some(AccessType::Exclusive),
        limits: Limits { max_bytes: Some(100), max_messages: Some(1), max_message_bytes: Some(9), ..Limits::default() },
        message_ttl_ms: Some(1),
        dead_letter: Some(Box::new(DeadLetter { queue: Some("dead".into()), ..DeadLetter::default() })),
        ..Policy::default()
    };
    for (asked, kept) in [(None, 100), (Some(500), 100), (Some(50), 50)] {
        let stream = Some(Box::new(Retention { max_bytes: asked, max_age_ms: None }));
        let topology = created(Creation { stream, template: template.clone(), ..Creation::default() });
        let settings = topology.queues[&key()].settings();
        assert_eq!(settings.stream.unwrap().max_bytes, Some(kept));
        assert_eq!(settings.limits, Limits { max_message_bytes: Some(9), ..Limits::default() });
        assert_eq!((settings.message_ttl_ms, settings.delivery_limit), (None, None));
        assert_eq!((settings.access_type, settings.dead_lettering), (AccessType::NonExclusive, DeadLettering::None));
    }
}

#[test]
fn quotas_count_a_stream_as_a_queue() {
    let mut lone = stream(None);
    let Spec::Stream(spec) = &mut lone.spec else { unreachable!() };
    spec.policy = Policy { initial_member_count: Some(1), ..Policy::default() }.into();
    for (default, name) in [
        (Quota { max_queues: Some(0), ..Quota::default() }, "maxQueues"),
        (Quota { min_member_count: Some(3), ..Quota::default() }, "minMemberCount"),
    ] {
        let mut topology = Topology::default();
        topology.apply(TopologyCommand::SetQuotas(Quotas { default, ..Quotas::default() }));
        assert!(declare(&mut topology, &lone).unwrap().contains(name));
    }
}

#[test]
fn a_saved_queue_adds_no_bindings_to_a_stream_of_its_address() {
    let bound = Creation { bindings: vec![ExchangeBinding::default()], ..Creation::default() };
    let mut saved = QueueRecord::clone(&created(bound).queues[&key()]);
    saved.subscriptions.push(Subscription::default());
    let mut topology = created(Creation { stream: Some(Box::default()), ..Creation::default() });
    topology.apply(TopologyCommand::RestoreQueue(Box::new(saved)));
    assert!(topology.queues[&key()].is_stream() && topology.queues[&key()].subscriptions.is_empty());
}
