use moorline_model::admin::{Quota, RefusalReason, Removal};
use moorline_model::{Cost, DeletionPolicy, FilterSpec, Manager, Policy, QueueSpec, Templates};

use super::*;

const BUDGET: Cost = Cost { resources: 10, rule_bytes: 10_000 };

fn resource(namespace: &str, name: &str, spec: Spec) -> Resource {
    Resource {
        namespace: namespace.into(),
        name: name.into(),
        uid: None,
        definition_uid: None,
        manager: Manager::Api,
        spec,
    }
}

/// With a selector of that length, unless it is 0.
fn queue(namespace: &str, name: &str, selector_bytes: usize) -> Resource {
    let filter = FilterSpec::from_selector(Some(&"x".repeat(selector_bytes)));
    let subscriptions =
        Vec::from_iter((selector_bytes > 0).then(|| Subscription { topic: "t".into(), filter, ..Default::default() }));
    let spec = QueueSpec {
        address: name.into(),
        subscriptions,
        deletion_policy: DeletionPolicy::Delete,
        ..Default::default()
    };
    resource(namespace, name, Spec::Queue(spec))
}

fn queues(namespace: &str, count: usize) -> Vec<Resource> {
    (0..count).map(|number| queue(namespace, &format!("q{number}"), 0)).collect()
}

fn declare(topology: &mut Topology, budget: Cost, remove: Vec<Removal>, mut apply: Vec<Resource>) -> Vec<Refusal> {
    let (mut admission, mut refused) = (Admission::new(topology, budget), Vec::new());
    remove.iter().for_each(|removal| admission.release(removal));
    apply.retain(|resource| admission.admit(resource).map_err(|refusal| refused.push(refusal)).is_ok());
    refused.extend(topology.apply(TopologyCommand::Declare(Changes { remove, apply, ..Changes::default() })));
    refused
}

#[test]
fn a_namespace_that_takes_all_it_can_leaves_room_for_the_next() {
    let mut topology = Topology::default();
    let refused = declare(&mut topology, BUDGET, vec![], queues("greedy", 10));
    assert_eq!((refused.len(), refused[0].reason), (2, RefusalReason::OverQuota));
    assert!(refused[0].message.contains("namespace greedy has 8 resources") && refused[0].message.contains("8 of 10"));
    assert_eq!(declare(&mut topology, BUDGET, vec![], queues("other", 1)), []);
}

#[test]
fn beyond_the_budget_definitions_stay_and_may_shrink_but_not_grow() {
    let mut topology = Topology::default();
    assert_eq!(declare(&mut topology, BUDGET, vec![], vec![queue("a", "q", 7000)]), []);
    let mut refusals = |bytes| declare(&mut topology, Cost::default(), vec![], vec![queue("a", "q", bytes)]).len();
    assert_eq!([7000, 7001, 5000, 5001].map(&mut refusals), [0, 1, 0, 1]);
}

#[test]
fn a_retained_queue_counts_until_it_is_taken_over_and_a_deleted_one_does_not() {
    let (mut topology, old, new) = (Topology::default(), queue("a", "old", 7000), queue("a", "new", 7000));
    declare(&mut topology, BUDGET, vec![], vec![old.clone()]);
    assert_eq!(declare(&mut topology, BUDGET, vec![Removal::retaining(old.key())], vec![new.clone()]).len(), 1);
    assert_eq!(declare(&mut topology, BUDGET, vec![], vec![new.clone()]).len(), 1);
    assert_eq!(declare(&mut topology, BUDGET, vec![], vec![old.clone()]), []);
    let moved = Resource { name: old.name.clone(), ..new.clone() };
    assert_eq!(declare(&mut topology, BUDGET, vec![], vec![moved]).len(), 1);

    let deletion = Removal { honour_deletion_policy: true, ..Removal::retaining(old.key()) };
    assert_eq!(declare(&mut topology, BUDGET, vec![deletion], vec![new]), []);
}

#[test]
fn a_restore_may_fill_the_whole_budget_and_no_more() {
    let mut source = Topology::default();
    source.apply(TopologyCommand::Declare(Changes { apply: queues("a", 12), ..Changes::default() }));
    let empty = Topology::default();
    let mut admission = Admission::new(&empty, BUDGET);
    assert_eq!(source.queues.values().filter(|record| admission.admit_saved(record, false).is_ok()).count(), 10);
}

#[test]
fn the_least_member_count_refuses_new_resources_and_places_what_clients_create() {
    let single = Policy { initial_member_count: Some(1), ..Policy::default() };
    let lone = |name: &str| {
        resource(
            "a",
            name,
            Spec::Queue(QueueSpec { address: name.into(), policy: single.clone().into(), ..Default::default() }),
        )
    };
    let profile = |name: &str, publish: &str| {
        let templates = Templates { queue: single.clone(), ..Templates::default() };
        let spec = ProfileSpec { templates, publish: vec![publish.into()], ..ProfileSpec::default() };
        resource("a", name, Spec::ClientProfile(Box::new(spec)))
    };
    let mut topology = Topology::default();
    topology.apply(TopologyCommand::Found { cluster_id: 1, raft_id: 1, pod: "pod".into(), node: NodeId(0) });
    declare(&mut topology, BUDGET, vec![], vec![lone("old"), profile("old", "x")]);
    let default = Quota { min_member_count: Some(3), ..Quota::default() };
    topology.apply(TopologyCommand::SetQuotas(Quotas { default, ..Quotas::default() }));

    let apply = vec![lone("old"), profile("old", "y"), lone("new"), profile("new", "x"), queue("a", "plain", 0)];
    let refused = declare(&mut topology, BUDGET, vec![], apply);
    assert_eq!(refused.iter().map(|refusal| &refusal.key.name).collect::<Vec<_>>(), ["new", "new"]);
    assert!(refused[0].message.contains("minMemberCount"));

    let key = |name: &str| QueueKey { namespace: "a".into(), name: QueueName::Queue(name.into()) };
    let creation = Box::new(Creation { asked: single.clone(), ..Creation::default() });
    topology.apply(TopologyCommand::CreateQueue { key: key("made"), subscriptions: vec![], creation });
    let [old, plain, made] = ["old", "plain", "made"].map(|name| topology.queues[&key(name)].group);
    assert!(made == plain && made != old);
}

#[test]
fn a_plain_queue_stays_small() {
    assert!(size_of::<Resource>() <= 208 && size_of::<QueueRecord>() <= 304);
}
