//! The registry on its own, with a topology that applies a change only when the test says so.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use moorline_metadata::{Ending, Identity, Lifetime, LifetimePolicy, RoutingTable, Storage, Topology, TopologyCommand};
use moorline_model::admin::{Alarm, AlarmReason, Quota, Quotas};
use moorline_model::{ClusterVersion, Error, ErrorKind, FilterSpec, LinkId, NodeId, Pod, QueueId, Role};
use moorline_queue::{Depth, PipelineId};
use moorline_routing::{Address, Side};

use crate::attach_request::{
    Addressed, AttachRequest, Attached, IfMissing, Purpose, QueueOptions, SubscriptionRequest, Target, Version1Attach,
};
use crate::call::{Call, Join, Leave, Release};
use crate::effect::{Done, Effect, Input, Now, TaskId, Work};
use crate::holdings::{Holding, Sharing};
use crate::limits::{COORDINATOR_TIMEOUT, LEASE, MAJORITY_RETRY, POD_TIMEOUT};
use crate::pod_client::PodClient;
use crate::protocol::{ChannelId, ClientCommand, Kind, Registration, TableUpdate, ToCoordinator, ToPod, decode};
use crate::registry::{Registry, Start};

const OWN: usize = 0;
const OTHER: usize = 1;

struct NoVersion1;

impl Version1Attach for NoVersion1 {
    fn request(&self, _: &[u8]) -> Result<AttachRequest, Error> {
        Err(Error::internal("no pod here has version 1"))
    }

    fn answer(&self, _: &[u8], _: Attached) -> Result<Bytes, Error> {
        Err(Error::internal("no pod here has version 1"))
    }
}

/// Two pods, of which the first coordinates.
struct Rig {
    registry: Registry,
    now: Now,
    topology: Topology,
    work: Vec<(TaskId, Work)>,
    /// What each pod has been sent.
    sent: [Vec<ToPod>; 2],
    alarms: Vec<Alarm>,
    last_number: u64,
    has_resigned: bool,
}

impl Rig {
    fn new() -> Self {
        Self::with_budget(1 << 20)
    }

    fn with_budget(definition_bytes: usize) -> Self {
        let now = Now { instant: Instant::now(), unix_ms: 1, leads: true, version: ClusterVersion::NEWEST };
        let pods: Vec<_> = (0..2)
            .map(|n| Pod { node: NodeId(n), raft_id: n.into(), name: String::new(), incarnation: n.into() })
            .collect();
        let mut topology = Topology::default();
        topology.apply(TopologyCommand::Found { cluster_id: 1, raft_id: 0, pod: String::new(), node: NodeId(0) });
        let (table, absences, version1) = (RoutingTable::default(), BTreeMap::new(), Arc::new(NoVersion1));
        let start = Start {
            node: NodeId(0),
            table,
            topology_version: 0,
            pods,
            absences,
            definition_bytes,
            version1,
            random: 0,
        };
        let (work, sent, alarms, last_number, has_resigned) = Default::default();
        let mut rig =
            Self { registry: Registry::new(now, start), now, topology, work, sent, alarms, last_number, has_resigned };
        for pod in [OWN, OTHER] {
            rig.register(pod, Registration::default());
        }
        rig
    }

    fn register(&mut self, pod: usize, registration: Registration) {
        self.handle(Input::Registered {
            channel: ChannelId(pod as u64),
            node: NodeId(pod as u32),
            incarnation: pod as u64,
            registration,
        });
    }

    fn handle(&mut self, input: Input) {
        for effect in self.registry.handle(self.now, input) {
            match effect {
                Effect::Send(channel, message) => self.sent[channel.0 as usize].push(message),
                Effect::Start(task, work, _) => self.work.push((task, work)),
                Effect::Alarm(alarm) => self.alarms.push(alarm),
                Effect::Resign => self.has_resigned = true,
                Effect::Close(_) => {}
            }
        }
    }

    fn say(&mut self, pod: usize, message: ToCoordinator) {
        self.handle(Input::Message(ChannelId(pod as u64), message));
    }

    fn pass(&mut self, time: Duration) {
        self.now.instant += time;
        self.handle(Input::Timeout);
    }

    /// The pod confirms the last barrier that it was asked about.
    fn confirm(&mut self, pod: usize) {
        let barrier = self.sent[pod]
            .iter()
            .rev()
            .find_map(|sent| if let ToPod::Confirm(number) = sent { Some(*number) } else { None });
        self.say(pod, ToCoordinator::Confirmed(barrier.unwrap()));
    }

    fn call<C: Call>(&mut self, pod: usize, call: C) -> u64 {
        self.last_number += 1;
        let kind: Kind = C::KIND;
        self.say(pod, ToCoordinator::Call { number: self.last_number, kind, retried: false, call: call.encode() });
        self.last_number
    }

    /// `None` until the call is answered.
    fn answer(&self, call: u64) -> Option<Result<Bytes, ErrorKind>> {
        self.sent.iter().flatten().find_map(|sent| match sent {
            ToPod::Answer(number, outcome) if *number == call => {
                Some(outcome.clone().map_err(|error| Error::from(error).kind))
            }
            _ => None,
        })
    }

    fn is_granted(&self, call: u64) -> bool {
        self.answer(call).is_some_and(|answer| answer.is_ok())
    }

    fn apply(&mut self, commands: Vec<TopologyCommand>) {
        commands.into_iter().for_each(|command| drop(self.topology.apply(command)));
        let (updates, _) = self.topology.take_updates();
        self.handle(Input::Topology(self.topology.version, updates));
    }

    /// Finishes the work at this place among what is under way. Every queue is empty.
    fn finish(&mut self, place: usize) {
        let (task, work) = self.work.remove(place);
        let done = match work {
            Work::Change(commands) => {
                self.apply(commands);
                Done::Changed(Ok(Vec::new()))
            }
            Work::Measure(records) => {
                Done::Measured(records.iter().map(|record| (record.id, Depth::default())).collect())
            }
            Work::Declare { .. } | Work::Resize(_) => unreachable!("no test asks for that"),
        };
        self.handle(Input::Done(task, done));
    }

    fn join(&mut self, pod: usize, namespace: &str, client_id: &str) -> (Arc<Identity>, u64) {
        let client = Arc::new(Identity {
            pipeline: PipelineId { incarnation: pod as u64, number: self.last_number },
            node: NodeId(pod as u32),
            peer: ([127, 0, 0, 1], 1).into(),
            namespace: namespace.to_owned(),
            profile: String::new(),
            container_id: client_id.to_owned(),
            has_client_id: true,
            since_unix_ms: 1,
            vhost: None,
            protocol: Default::default(),
            subject: None,
        });
        (client.clone(), self.call(pod, Join(client)))
    }

    /// Attaches a consumer, and has its queue created.
    fn consume(&mut self, client: &Arc<Identity>, address: &str, lifetime: Lifetime) -> u64 {
        self.consume_or(IfMissing::Create, client, address, lifetime)
    }

    fn consume_or(&mut self, if_missing: IfMissing, client: &Arc<Identity>, address: &str, lifetime: Lifetime) -> u64 {
        self.attach(if_missing, client, address, lifetime, Sharing::Consumer)
    }

    /// Attaches to the queue `jobs`, and waits for the answer.
    fn share(&mut self, client: &Arc<Identity>, lifetime: Lifetime, sharing: Sharing) -> u64 {
        let call = self.attach(IfMissing::Create, client, "jobs", lifetime, sharing);
        self.settle();
        call
    }

    fn release(&mut self, client: &Identity, call: u64) {
        let link = LinkId { serial: call, slot: 0 };
        self.call(client.node.0 as usize, Release { client: client.pipeline, link, closes: true });
        self.settle();
    }

    fn attach(
        &mut self,
        if_missing: IfMissing,
        client: &Arc<Identity>,
        address: &str,
        lifetime: Lifetime,
        sharing: Sharing,
    ) -> u64 {
        let addressed = Addressed {
            address: Address::parse(address, Side::Source, None).unwrap().into_owned(),
            if_missing,
            creates_topic: false,
            options: Ok(QueueOptions { lifetime, ..QueueOptions::default() }),
            browses: false,
            subscription: SubscriptionRequest::default(),
            sharing,
            streams: Default::default(),
        };
        let request = AttachRequest {
            client: client.clone(),
            link: LinkId { serial: self.last_number + 1, slot: 0 },
            name: address.to_owned(),
            role: Role::Receiver,
            address: Some(address.to_owned()),
            steals: false,
            filter: FilterSpec::default(),
            target: Target::Address(Box::new(addressed)),
        };
        self.call(client.node.0 as usize, request)
    }

    fn queue_of(&self, call: u64) -> QueueId {
        let Attached { purpose: Purpose::Consume { queue, .. }, .. } =
            decode(&self.answer(call).unwrap().unwrap()).unwrap()
        else {
            panic!("it is no consumer")
        };
        queue
    }

    /// Finishes all work, with both pods keeping up.
    fn settle(&mut self) {
        while !self.work.is_empty() {
            self.finish(0);
        }
        [OWN, OTHER].into_iter().for_each(|pod| self.confirm(pod));
    }
}

fn until_unused() -> Lifetime {
    Lifetime { policy: Some(LifetimePolicy { ending: Ending::NoLinks, timeout_seconds: 0 }), ..Lifetime::default() }
}

#[test]
fn a_change_that_never_ends_holds_up_only_the_calls_about_the_same_queue() {
    let mut rig = Rig::new();
    let (slow, _) = rig.join(OWN, "shop", "slow");
    let stuck = rig.consume(&slow, "orders", Lifetime::default());
    let (other, login) = rig.join(OTHER, "shop", "other");
    let (same, different) =
        (rig.consume(&other, "orders", Lifetime::default()), rig.consume(&other, "invoices", Lifetime::default()));
    assert_eq!(rig.work.len(), 2, "the second call for `orders` starts no change of its own");
    rig.finish(1);
    rig.confirm(OWN);
    assert_eq!([login, different, stuck, same].map(|call| rig.is_granted(call)), [true, true, false, false]);

    rig.settle();
    assert_eq!(rig.queue_of(stuck), rig.queue_of(same));
}

#[test]
fn queues_that_are_being_created_count_against_the_quota() {
    let mut rig = Rig::new();
    rig.apply(vec![TopologyCommand::SetQuotas(Quotas {
        default: Quota { max_queues: Some(2), ..Quota::default() },
        ..Quotas::default()
    })]);
    let [(shop, _), (billing, _)] = ["shop", "billing"].map(|namespace| rig.join(OWN, namespace, "app"));
    let calls = [(&shop, "a"), (&shop, "b"), (&shop, "c"), (&billing, "a")]
        .map(|(client, name)| rig.consume(client, name, Lifetime::default()));
    rig.settle();
    assert_eq!(calls.map(|call| rig.answer(call).unwrap().err()), [None, None, Some(ErrorKind::OverLimit), None]);
}

#[test]
fn a_namespace_that_has_used_its_share_of_the_definitions_gets_an_alarm_and_leaves_room() {
    let mut rig = Rig::with_budget(20_000);
    let [(shop, _), (billing, _)] = ["shop", "billing"].map(|namespace| rig.join(OWN, namespace, "app"));
    let mut creates = |client, name: &str| {
        let call = rig.consume(client, name, Lifetime::default());
        rig.settle();
        rig.is_granted(call)
    };
    assert!((0..200).any(|number| !creates(&shop, &number.to_string())));
    assert!(creates(&billing, "first"));
    let raised = Vec::from_iter(rig.alarms.iter().map(|alarm| (alarm.reason, alarm.namespace.as_deref())));
    assert_eq!(raised, [(AlarmReason::QuotaReached, Some("shop"))]);
}

#[test]
fn a_change_is_answered_once_every_pod_with_a_lease_has_it_or_has_lost_that() {
    for confirms in [true, false] {
        let mut rig = Rig::new();
        rig.say(OTHER, ToCoordinator::Renew);
        let (client, _) = rig.join(OWN, "shop", "app");
        let call = rig.consume(&client, "orders", Lifetime::default());
        rig.finish(0);
        rig.pass(LEASE - Duration::from_millis(1));
        assert_eq!(rig.answer(call), None);
        assert_eq!(rig.registry.next_timeout(), Some(rig.now.instant + Duration::from_millis(1)));
        if confirms {
            rig.confirm(OTHER)
        } else {
            rig.pass(Duration::from_millis(1))
        }
        assert!(rig.is_granted(call));
    }
}

#[test]
fn a_temporary_queue_waits_for_the_other_pods_only_while_some_may_be_of_version_1() {
    for (version, is_prompt) in [(ClusterVersion::FIRST, false), (ClusterVersion::SECOND, true)] {
        let mut rig = Rig::new();
        rig.now.version = version;
        rig.say(OTHER, ToCoordinator::Renew);
        let (client, _) = rig.join(OWN, "shop", "app");
        let in_memory = Lifetime { storage: Storage::Memory, ..until_unused() };
        let call = rig.consume_or(IfMissing::CreateTemporary, &client, "#P2P/QTMP/replies", in_memory);
        assert_eq!(rig.is_granted(call), is_prompt);
        rig.confirm(OTHER);
        assert!(rig.is_granted(call));
    }
}

#[test]
fn a_coordinator_without_its_majority_answers_nothing_and_then_resigns() {
    let mut rig = Rig::new();
    rig.now.leads = false;
    let (_, login) = rig.join(OWN, "shop", "app");
    rig.say(OTHER, ToCoordinator::Renew);
    rig.pass(LEASE);
    assert!(
        rig.answer(login).is_none()
            && !rig.has_resigned
            && !rig.sent[OTHER].iter().any(|sent| matches!(sent, ToPod::Lease))
    );
    rig.pass(MAJORITY_RETRY);
    assert!(rig.has_resigned);
}

#[test]
fn a_consumer_that_comes_while_its_queue_is_being_ended_gets_a_new_one() {
    let mut rig = Rig::new();
    let (client, _) = rig.join(OWN, "shop", "app");
    let first = rig.consume(&client, "jobs", until_unused());
    rig.settle();
    rig.call(OWN, Release { client: client.pipeline, link: LinkId { serial: first, slot: 0 }, closes: false });
    let second = rig.consume(&client, "jobs", until_unused());
    assert_eq!(rig.answer(second), None);
    rig.settle();
    assert_ne!(rig.queue_of(first), rig.queue_of(second));
    assert_eq!(rig.topology.queues.len(), 1);
}

#[test]
fn a_queue_whose_client_left_while_it_was_being_created_is_ended() {
    let mut rig = Rig::new();
    let (client, _) = rig.join(OWN, "shop", "app");
    rig.consume(&client, "jobs", until_unused());
    rig.call(OWN, Leave(client.pipeline));
    rig.finish(0);
    assert_eq!(rig.topology.queues.len(), 1);
    rig.settle();
    assert!(rig.topology.queues.is_empty());
}

#[test]
fn a_missing_pods_client_id_yields_at_once_and_its_queue_lasts_until_it_is_given_up() {
    let mut rig = Rig::new();
    let (client, _) = rig.join(OTHER, "shop", "app");
    rig.consume(&client, "jobs", until_unused());
    rig.settle();
    let (_, refused) = rig.join(OWN, "shop", "app");
    rig.handle(Input::Disconnected(ChannelId(OTHER as u64)));
    let (_, admitted) = rig.join(OWN, "shop", "app");
    assert_eq!([refused, admitted].map(|call| rig.answer(call).unwrap().err()), [Some(ErrorKind::ClientIdInUse), None]);

    rig.pass(POD_TIMEOUT - Duration::from_millis(1));
    assert!(rig.work.is_empty());
    rig.pass(Duration::from_millis(1));
    rig.settle();
    assert!(rig.topology.queues.is_empty());

    rig.register(OTHER, Registration { holdings: vec![Holding::new(client)], ..Registration::default() });
    assert!(rig.sent[OTHER].iter().any(|sent| matches!(sent, ToPod::Command(_, ClientCommand::Dismiss(_)))));
}

#[test]
fn a_pod_repeats_its_unanswered_calls_after_its_registration_but_for_those_of_a_client_that_has_left() {
    let (mut rig, mut pod) = (Rig::new(), PodClient::default());
    let ([(stays, _), (leaves, _)], now) = (["a", "b"].map(|id| rig.join(OWN, "shop", id)), rig.now.instant);
    pod.connect(now, Registration::default());
    for client in [&stays, &leaves] {
        pod.call(now, &Join(client.clone()), ());
    }
    pod.disconnect(now);
    pod.call(now, &Leave(leaves.pipeline), ());
    let again = pod.connect(now, Registration::default());
    assert!(matches!(again[..], [ToCoordinator::Register(_), ToCoordinator::Call { number: 1, retried: true, .. }]));

    pod.disconnect(now);
    assert_eq!(pod.connect(now + COORDINATOR_TIMEOUT, Registration::default()).len(), 1);
}

#[test]
fn a_pod_is_told_to_forget_the_queues_of_a_pod_that_the_coordinator_never_knew() {
    let (mut rig, departed) = (Rig::new(), NodeId(7));
    rig.register(OTHER, Registration { homes: [departed].into(), ..Registration::default() });
    let is_cleared = |sent: &ToPod| matches!(sent, ToPod::Update(TableUpdate::Home { node, nodes, .. }) if *node == departed && nodes.is_empty());
    assert!(rig.sent[OTHER].iter().any(is_cleared));
}

#[test]
fn an_exclusive_consumer_meets_no_other_but_lets_getters_in() {
    let mut rig = Rig::new();
    let (client, _) = rig.join(OWN, "shop", "app");
    let first = rig.share(&client, Lifetime::default(), Sharing::Consumer);
    let refused = rig.share(&client, Lifetime::default(), Sharing::ExclusiveConsumer);
    assert_eq!(rig.answer(refused), Some(Err(ErrorKind::Locked)));
    rig.release(&client, first);
    let calls = [Sharing::Getter, Sharing::ExclusiveConsumer, Sharing::Consumer, Sharing::Getter]
        .map(|sharing| rig.share(&client, Lifetime::default(), sharing));
    assert_eq!(calls.map(|call| rig.is_granted(call)), [true, true, false, true]);
    rig.release(&client, calls[1]);
    let later = rig.share(&client, Lifetime::default(), Sharing::Consumer);
    assert!(rig.is_granted(later));
}

#[test]
fn an_exclusive_consumer_that_registers_again_keeps_others_out() {
    let mut rig = Rig::new();
    let [(holder, _), (other, _)] = [(OTHER, "holder"), (OWN, "other")].map(|(pod, id)| rig.join(pod, "shop", id));
    let call = rig.share(&holder, Lifetime::default(), Sharing::ExclusiveConsumer);
    let Attached { claim, .. } = decode(&rig.answer(call).unwrap().unwrap()).unwrap();
    let mut holding = Holding::new(holder);
    holding.links.insert(LinkId { serial: call, slot: 0 }, claim);
    rig.register(OTHER, Registration { holdings: vec![holding], had_lease: true, ..Registration::default() });
    let refused = rig.share(&other, Lifetime::default(), Sharing::Consumer);
    assert_eq!(rig.answer(refused), Some(Err(ErrorKind::Locked)));
}

#[test]
fn a_getter_puts_expiry_off_and_does_not_set_auto_delete_off() {
    let mut rig = Rig::new();
    let (client, _) = rig.join(OWN, "shop", "app");
    let lifetime = Lifetime { ends_with_consumers: true, expires_ms: Some(100), ..Lifetime::default() };
    let getter = rig.share(&client, lifetime, Sharing::Getter);
    rig.pass(Duration::from_millis(200));
    rig.release(&client, getter);
    assert_eq!(rig.topology.queues.len(), 1);
    rig.pass(Duration::from_millis(100));
    rig.settle();
    assert!(rig.topology.queues.is_empty());
}
