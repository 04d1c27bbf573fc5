//! Compares what resources ask for with what the broker has. It does no I/O.

use std::collections::BTreeMap;

use moorline_model::admin::{Changes, Listed, Removal};
use moorline_model::{ClusterVersion, DeletionPolicy, Manager, Resource, ResourceKey, Spec};

use super::desired::{Action, DesiredState, with_password};
use crate::bounds::{MAX_CHANGE_BYTES_PER_REQUEST, MAX_CHANGES_PER_REQUEST};

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    /// Those that the broker has not seen under this UID have no `definition_uid` yet.
    pub apply: Vec<Resource>,
    /// Still declared, so their messages stay.
    pub withdraw: Vec<ResourceKey>,
    /// The broker has these and the cache does not. That alone does not prove them deleted.
    pub missing: Vec<Resource>,
    /// Paused, and not as the broker has them.
    pub held_back: Vec<ResourceKey>,
    /// Each with what it has that the cluster's version lacks. An older broker would refuse a whole request for one.
    pub too_new: Vec<(ResourceKey, &'static str)>,
}

pub fn plan(desired: &[DesiredState], listing: &BTreeMap<ResourceKey, Listed>, version: ClusterVersion) -> Plan {
    // What others declared is never removed. Applying takes it over.
    let mut ours: BTreeMap<_, _> = listing.iter().filter(|(_, it)| it.resource.manager == Manager::Operator).collect();
    let mut plan = Plan::default();
    for DesiredState { key, uid, action, retains, .. } in desired {
        let same_uid = ours.get(key).is_some_and(|listed| listed.resource.uid.as_ref() == Some(uid));
        let listed = same_uid.then(|| ours.remove(key)).flatten();
        let mut wanted = match (action, listed) {
            (Action::InForce(resource), _) => {
                let definition_uid = listed.and_then(|listed| listed.resource.definition_uid.clone());
                Some(Resource { definition_uid, ..Resource::clone(resource) })
            }
            (Action::LastGood { password: password @ Some(_) }, Some(listed)) => {
                Some(with_password(listed.resource.clone(), password.clone()))
            }
            (Action::LastGood { .. } | Action::Paused(_), Some(listed)) if *retains => made_to_retain(&listed.resource),
            (Action::Withdrawn, Some(_)) => {
                plan.withdraw.push(key.clone());
                None
            }
            (Action::LastGood { .. } | Action::Paused(_) | Action::Withdrawn, _) => None,
        };
        wanted.iter_mut().for_each(|wanted| wanted.spec.fit_for(version));
        if let Some(setting) = wanted.as_ref().and_then(|wanted| wanted.spec.setting_beyond(version)) {
            plan.too_new.push((key.clone(), setting));
            wanted = None;
        }
        if let Action::Paused(resource) = action
            && wanted.as_ref().or(listed.map(|listed| &listed.resource)).is_none_or(|kept| kept.spec != resource.spec)
        {
            plan.held_back.push(key.clone());
        }
        plan.apply.extend(wanted.filter(|wanted| listed.is_none_or(|listed| !is_in_force(wanted, listed))));
    }
    plan.missing = ours.into_values().map(|listed| listed.resource.clone()).collect();
    plan
}

/// Whether another resource waits for the address or link name of one that is gone, as after a rename. It then takes
/// the messages over, whatever the `deletionPolicy`.
pub fn has_claimant(gone: &Resource, desired: &[DesiredState]) -> bool {
    let mut others =
        desired.iter().filter(|state| state.key.namespace == gone.namespace && state.key.name != gone.name);
    others.any(|state| match (&state.action, &gone.spec) {
        (Action::InForce(other) | Action::Paused(other), own @ (Spec::Queue(_) | Spec::Stream(_))) => {
            other.spec.kind() == own.kind() && other.spec.queue_address() == own.queue_address()
        }
        (Action::InForce(other) | Action::Paused(other), Spec::TopicEndpoint(own)) => {
            matches!(&other.spec, Spec::TopicEndpoint(other) if other.link_name == own.link_name)
        }
        _ => false,
    })
}

fn is_in_force(wanted: &Resource, listed: &Listed) -> bool {
    let wanted = Listed::from(wanted.clone());
    (&wanted.resource, &wanted.password_fingerprint) == (&listed.resource, &listed.password_fingerprint)
}

fn made_to_retain(resource: &Resource) -> Option<Resource> {
    let mut resource = resource.clone();
    match &mut resource.spec {
        Spec::Queue(spec) => spec.deletion_policy = DeletionPolicy::Retain,
        Spec::Stream(spec) => spec.deletion_policy = DeletionPolicy::Retain,
        Spec::TopicEndpoint(spec) => spec.deletion_policy = DeletionPolicy::Retain,
        Spec::Topic(_) | Spec::ClientProfile(_) => return None,
    }
    Some(resource)
}

/// Splits changes into requests that the broker takes. Removals come first, as they may free an address. Each request
/// has the `namespace_uids`, since the broker forgets those of namespaces that hold nothing yet.
pub fn batches(remove: Vec<Removal>, apply: Vec<Resource>, namespace_uids: BTreeMap<String, String>) -> Vec<Changes> {
    let mut batches = Batches::default();
    for removal in remove {
        batches.with_room_for(&removal).remove.push(removal);
    }
    for resource in apply {
        batches.with_room_for(&resource).apply.push(resource);
    }
    if batches.all.is_empty() && !namespace_uids.is_empty() {
        batches.all.push(Changes::default());
    }
    batches.all.into_iter().map(|changes| Changes { namespace_uids: namespace_uids.clone(), ..changes }).collect()
}

#[derive(Default)]
struct Batches {
    all: Vec<Changes>,
    bytes_in_last: usize,
}

impl Batches {
    fn with_room_for(&mut self, change: &impl serde::Serialize) -> &mut Changes {
        let bytes = serde_json::to_vec(change).expect("a change is plain data").len();
        let full = |last: &Changes| last.remove.len() + last.apply.len() >= MAX_CHANGES_PER_REQUEST;
        if self.all.last().is_none_or(full) || self.bytes_in_last + bytes > MAX_CHANGE_BYTES_PER_REQUEST {
            self.all.push(Changes::default());
            self.bytes_in_last = 0;
        }
        self.bytes_in_last += bytes;
        self.all.last_mut().expect("one was just added")
    }
}

#[cfg(test)]
mod tests {
    use moorline_model::{QueueSpec, StreamSpec, Verifier};

    use super::*;

    fn queue(uid: &str, address: &str) -> Resource {
        Resource {
            namespace: "default".into(),
            name: "one".into(),
            uid: Some(uid.into()),
            definition_uid: None,
            manager: Manager::Operator,
            spec: Spec::Queue(QueueSpec { address: address.into(), ..QueueSpec::default() }),
        }
    }

    fn profile(password: &[u8]) -> Resource {
        let profile = Resource { spec: Spec::ClientProfile(Box::default()), ..queue("1", "") };
        with_password(profile, Some(Verifier::new(password, b"1")))
    }

    fn stored(resource: Resource) -> Resource {
        Resource { definition_uid: Some("definition".into()), ..resource }
    }

    fn plan_for(resource: &Resource, action: Action, on_broker: Resource) -> Plan {
        let state = DesiredState {
            key: resource.key(),
            uid: resource.uid.clone().unwrap(),
            action,
            retains: true,
            verdict: Ok(()),
            binding: None,
        };
        plan(&[state], &[(on_broker.key(), on_broker.into())].into(), ClusterVersion::NEWEST)
    }

    fn plan_to_apply(resource: Resource, on_broker: Resource) -> Plan {
        plan_for(&resource, Action::InForce(resource.clone().into()), on_broker)
    }

    #[test]
    fn what_is_in_force_is_left_alone() {
        assert_eq!(plan_to_apply(queue("1", "a"), stored(queue("1", "a"))), Plan::default());
        assert_eq!(plan_to_apply(profile(b"a"), stored(profile(b"a"))), Plan::default());
    }

    #[test]
    fn an_edit_or_a_new_password_is_applied_under_the_same_definition() {
        assert_eq!(plan_to_apply(queue("1", "b"), stored(queue("1", "a"))).apply, [stored(queue("1", "b"))]);
        assert_eq!(plan_to_apply(profile(b"b"), stored(profile(b"a"))).apply, [stored(profile(b"b"))]);
    }

    #[test]
    fn a_successor_leaves_its_predecessor_missing() {
        let expected = Plan { apply: vec![queue("2", "a")], missing: vec![stored(queue("1", "a"))], ..Plan::default() };
        assert_eq!(plan_to_apply(queue("2", "a"), stored(queue("1", "a"))), expected);
    }

    #[test]
    fn an_invalid_edit_keeps_the_last_good_version_but_not_its_password() {
        let queue = queue("1", "a");
        assert_eq!(plan_for(&queue, Action::LastGood { password: None }, queue.clone()), Plan::default());
        let action = Action::LastGood { password: Some(Verifier::new(b"b", b"1")) };
        assert_eq!(plan_for(&profile(b"a"), action, profile(b"a")).apply, [profile(b"b")]);
    }

    #[test]
    fn a_paused_resource_is_left_as_the_broker_has_it() {
        let paused = |on_broker| plan_for(&queue("1", "a"), Action::Paused(queue("1", "a").into()), on_broker);
        assert_eq!(paused(stored(queue("1", "a"))), Plan::default());
        assert_eq!(paused(queue("1", "b")), Plan { held_back: vec![queue("1", "a").key()], ..Plan::default() });
        let login = with_password(profile(b"a"), None);
        assert_eq!(plan_for(&login, Action::Paused(login.clone().into()), profile(b"a")), Plan::default());
    }

    #[test]
    fn a_change_to_retain_gets_past_a_pause_and_an_invalid_edit() {
        let spec = QueueSpec { address: "a".into(), deletion_policy: DeletionPolicy::Delete, ..QueueSpec::default() };
        let deletable = Resource { spec: Spec::Queue(spec), ..queue("1", "a") };
        for action in [Action::Paused(queue("1", "b").into()), Action::LastGood { password: None }] {
            assert_eq!(plan_for(&deletable, action, deletable.clone()).apply, [queue("1", "a")]);
        }
    }

    fn stream(name: &str) -> DesiredState {
        let spec = Spec::Stream(Box::new(StreamSpec { address: "a".into(), ..StreamSpec::default() }));
        let stream = Resource { name: name.into(), spec, ..queue("2", "") };
        let (key, action) = (stream.key(), Action::InForce(stream.into()));
        DesiredState { key, uid: "2".into(), action, retains: false, verdict: Ok(()), binding: None }
    }

    #[test]
    fn a_broker_of_the_first_version_is_sent_no_stream() {
        let planned = |version| plan(&[stream("one")], &BTreeMap::new(), version);
        let held = Plan { too_new: vec![(stream("one").key, "a Stream")], ..Plan::default() };
        assert_eq!((planned(ClusterVersion::FIRST), planned(ClusterVersion::SECOND).apply.len()), (held, 1));
    }

    #[test]
    fn only_a_stream_is_a_claimant_to_a_streams_messages() {
        let Action::InForce(gone) = stream("one").action else { unreachable!() };
        assert!(has_claimant(&gone, &[stream("two")]) && !has_claimant(&queue("1", "a"), &[stream("two")]));
    }

    #[test]
    fn only_another_resource_with_the_same_address_is_a_claimant() {
        let claims = |namespace: &str, name: &str, address| {
            let other = Resource { namespace: namespace.into(), name: name.into(), ..queue("2", address) };
            let (key, action) = (other.key(), Action::InForce(other.into()));
            let state = DesiredState { key, uid: "2".into(), action, retains: false, verdict: Ok(()), binding: None };
            has_claimant(&queue("1", "a"), &[state])
        };
        assert!(claims("default", "two", "a"));
        assert_eq!(
            [claims("default", "one", "a"), claims("default", "two", "b"), claims("far", "two", "a")],
            [false; 3]
        );
    }

    #[test]
    fn a_withdrawn_resource_is_not_taken_for_deleted() {
        let queue = queue("1", "a");
        assert_eq!(
            plan_for(&queue, Action::Withdrawn, queue.clone()),
            Plan { withdraw: vec![queue.key()], ..Plan::default() }
        );
    }

    #[test]
    fn what_others_declared_is_taken_over_but_never_removed() {
        let theirs = Resource { manager: Manager::Api, ..queue("1", "a") };
        assert_eq!(plan(&[], &[(theirs.key(), theirs.clone().into())].into(), ClusterVersion::NEWEST), Plan::default());
        assert_eq!(plan_to_apply(queue("1", "a"), theirs), Plan { apply: vec![queue("1", "a")], ..Plan::default() });
    }

    #[test]
    fn batches_are_bounded_in_number_and_bytes() {
        let sizes =
            |batches: Vec<Changes>| batches.iter().map(|it| (it.remove.len(), it.apply.len())).collect::<Vec<_>>();
        let removal = Removal::retaining(queue("1", "a").key());
        let many = vec![queue("1", "a"); MAX_CHANGES_PER_REQUEST];
        assert_eq!(sizes(batches(vec![removal], many, [].into())), [(1, MAX_CHANGES_PER_REQUEST - 1), (0, 1)]);
        let large = vec![queue("1", &"a".repeat(MAX_CHANGE_BYTES_PER_REQUEST / 3)); 3];
        assert_eq!(sizes(batches(vec![], large, [].into())), [(0, 2), (0, 1)]);
        assert!(batches(vec![], vec![], [].into()).is_empty());
        assert_eq!(sizes(batches(vec![], vec![], [("a".into(), "1".into())].into())), [(0, 0)]);
    }
}
