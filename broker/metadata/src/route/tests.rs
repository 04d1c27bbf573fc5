use std::time::Instant;

use moorline_amqp::Encoded;
use moorline_amqp::message::annotated;
use moorline_model::{ExchangeKind, GroupId, HashInput, Subscription};
use moorline_routing::Subscriptions;
use moorline_routing::rabbitmq::binding_subscription;

use super::*;
use crate::topology::{Exchange, Holder, QueueKey, QueueName, QueueRecord};

const NAMESPACE: &str = "shop";

#[derive(Default)]
struct Rig {
    table: RwLock<RoutingTable>,
    names: Vec<String>,
}

fn bound(topic: &str, kind: ExchangeKind, key: &str) -> Subscription {
    binding_subscription(topic, kind, key, Value::NULL).unwrap()
}

fn all_of(topic: &str) -> Subscription {
    bound(topic, ExchangeKind::Fanout, "")
}

fn keyed(topic: &str, pattern: &str) -> Subscription {
    bound(topic, ExchangeKind::Topic, pattern)
}

fn with_alternate(address: &str) -> Exchange {
    Exchange { alternate: Some(address.into()), ..Exchange::default() }
}

impl Rig {
    fn exchange(&mut self, name: &str, exchange: Exchange, subscriptions: Vec<Subscription>) {
        let compiled = vec![(None, Subscriptions::compile(&subscriptions).unwrap())];
        let record = TopicRecord { topic: name.into(), exchange: Some(exchange), subscriptions, ..Default::default() };
        self.table.write().set_topic(NAMESPACE.into(), name.into(), Some((record.into(), compiled)));
    }

    fn queue(&mut self, name: &str, subscriptions: Vec<Subscription>) {
        self.node(NAMESPACE, name, GroupId(1), subscriptions);
    }

    fn node(&mut self, namespace: &str, name: &str, group: GroupId, subscriptions: Vec<Subscription>) {
        let compiled = vec![(Some(NAMESPACE.into()), Subscriptions::compile(&subscriptions).unwrap())];
        let key = QueueKey { namespace: namespace.into(), name: QueueName::Queue(name.into()) };
        let (id, holder) = (QueueId(self.names.len() as u64), Holder::Client(Box::default()));
        let record = Arc::new(QueueRecord { key: key.clone(), id, group, subscriptions, holder });
        self.names.push(name.into());
        self.table.write().set_queue(&key, Some((record, compiled)), Instant::now());
    }

    /// The names of the queues that are reached. It stops after every step, as a driver may.
    fn send(&self, exchange: &str, keys: &[&str], message: &[u8]) -> String {
        let first = Hop::first(&self.table.read(), NAMESPACE, exchange, exchange.into());
        let extra = keys[1..].iter().map(|&key| key.into()).collect();
        let mut route = Route::new(NAMESPACE, first, Some(keys[0].into()), extra, fastrand::u64(..), || 0);
        while !route.run(&self.table, message, || false) {}
        route.reached().map(|(queue, _)| self.names[queue.0 as usize].as_str()).collect()
    }
}

#[test]
fn every_hop_sees_the_keys_a_cycle_is_cut_and_a_queue_gets_one_copy() {
    let mut rig = Rig::default();
    rig.exchange("x", Exchange::default(), vec![all_of("z")]);
    rig.exchange("y", Exchange::default(), vec![keyed("x", "eu.*")]);
    rig.exchange("z", Exchange::default(), vec![keyed("y", "*.new"), all_of("z")]);
    rig.queue("a", vec![all_of("x"), all_of("y"), all_of("z")]);
    rig.queue("b", vec![all_of("y")]);
    rig.queue("c", vec![all_of("z")]);
    let reached = ["us.new", "eu.old", "eu.new"].map(|key| rig.send("x", &[key], &[]));
    assert_eq!(reached, ["a", "ab", "abc"]);
    assert_eq!(rig.send("x", &["us.new", "eu.old"], &[]), "abc");
    assert_eq!(rig.send("z", &["us.new"], &[]), "ac");
}

#[test]
fn alternates_chain_and_take_only_what_their_own_exchange_did_not_route() {
    let mut rig = Rig::default();
    rig.exchange("x", with_alternate("y"), vec![]);
    rig.exchange("y", with_alternate("z"), vec![]);
    rig.exchange("z", with_alternate("x"), vec![]);
    rig.exchange("dead end", with_alternate("missing"), vec![keyed("x", "d")]);
    rig.exchange("by name", with_alternate(""), vec![]);
    for (name, exchange) in [("a", "x"), ("b", "y"), ("c", "z")] {
        rig.queue(name, vec![keyed(exchange, name), keyed(exchange, "all"), keyed("y", "d")]);
    }
    let reached = ["a", "b", "c", "all", "d", "other"].map(|key| rig.send("x", &[key], &[]));
    assert_eq!(reached, ["a", "b", "c", "a", "", ""]);
    assert_eq!(rig.send("by name", &["b", "other", "c"], &[]), "bc");
}

#[test]
fn an_onlooker_keeps_nothing_from_the_alternate() {
    let mut rig = Rig::default();
    rig.exchange("x", with_alternate("y"), vec![]);
    rig.exchange("y", Exchange::default(), vec![]);
    rig.node("other", "f", GroupId(1), vec![all_of("x")]);
    rig.node(NAMESPACE, "t", moorline_model::memory_group(moorline_model::NodeId(0)), vec![all_of("x")]);
    rig.queue("a", vec![all_of("y")]);
    assert_eq!(rig.send("x", &["k"], &[]), "fta");
}

#[test]
fn an_alternate_waits_for_the_verdicts_of_costly_filters() {
    let mut rig = Rig::default();
    rig.exchange("x", with_alternate("y"), vec![]);
    rig.exchange("y", Exchange::default(), vec![]);
    let mut by_body = all_of("x");
    by_body.filter.xpaths.insert("/yes".into());
    rig.queue("a", vec![by_body]);
    rig.queue("b", vec![all_of("y")]);
    let body = |xml: &str| [b"\x00\x53\x77", Encoded::string(xml).as_bytes()].concat();
    assert_eq!(["<yes/>", "<no/>"].map(|xml| rig.send("x", &["k"], &body(xml))), ["a", "b"]);
}

#[test]
fn weights_share_the_keys_out_and_a_newcomer_takes_keys_but_moves_no_other() {
    let mut rig = Rig::default();
    let weighing = |weight| vec![bound("x", ExchangeKind::ConsistentHash, weight)];
    rig.queue("a", weighing("1"));
    rig.queue("b", [weighing("3"), weighing("100")].concat());
    let places = |rig: &Rig| Vec::from_iter((0..4000).map(|key| rig.send("x", &[&key.to_string(), "extra"], &[])));
    let before = places(&rig);
    let count = |places: &[String], name| places.iter().filter(|&place| place == name).count();
    assert!((900..1100).contains(&count(&before, "a")) && count(&before, "a") + count(&before, "b") == 4000);
    // Every release has to put these in the same places.
    assert_eq!(before[..16].concat(), "bbabbbabbbbbbabb");
    rig.exchange("y", Exchange::default(), weighing("4"));
    rig.queue("c", vec![all_of("y")]);
    let after = places(&rig);
    assert!((1850..2150).contains(&count(&after, "c")));
    assert!(before.iter().zip(&after).all(|(before, after)| after == before || after == "c"));
}

#[test]
fn a_header_or_chance_can_stand_in_for_the_key() {
    let mut rig = Rig::default();
    let hash = Some(HashInput::Header("x-user".into()));
    rig.exchange("x", Exchange { kind: ExchangeKind::ConsistentHash, hash, ..Exchange::default() }, vec![]);
    rig.exchange("r", Exchange { kind: ExchangeKind::Random, ..Exchange::default() }, vec![]);
    for name in ["a", "b"] {
        rig.queue(name, ["x", "r"].map(|topic| bound(topic, ExchangeKind::Random, "")).into());
    }
    let from = |user| annotated(&[], Encoded::map(&[(Encoded::symbol("x-user"), user)]).as_bytes());
    let spread = |send: &dyn Fn(u32) -> String| HashSet::<_>::from_iter((0..100).map(send)).len();
    assert_eq!(spread(&|n| rig.send("x", &["k"], &from(Encoded::uint(n)))), 2);
    let seven = |n: u32| if n.is_multiple_of(2) { Encoded::uint(7) } else { Encoded::long(7) };
    assert_eq!(spread(&|n| rig.send("x", &[&n.to_string()], &from(seven(n)))), 1);
    assert_eq!(spread(&|n| rig.send("x", &[&n.to_string()], &[])), 1);
    assert_eq!(spread(&|_| rig.send("r", &["k"], &[])), 2);
}

#[test]
fn a_chain_of_ten_thousand_exchanges_is_followed_to_its_end() {
    let mut rig = Rig::default();
    (1..10_000).for_each(|n| rig.exchange(&n.to_string(), Exchange::default(), vec![all_of(&(n - 1).to_string())]));
    rig.queue("a", vec![all_of("9999")]);
    assert_eq!(rig.send("0", &["k"], &[]), "a");
}

#[test]
fn extra_keys_are_a_bounded_list_of_strings() {
    let read = |value: Encoded| extra_keys(value.value()).ok();
    assert_eq!(read(Encoded::list(&[Encoded::string("a")])), Some(vec!["a".into()]));
    let too_many = Encoded::string_array(&vec!["a"; MAX_EXTRA_KEYS + 1]);
    for bad in [Encoded::string("a"), Encoded::list(&[Encoded::uint(1)]), too_many] {
        assert_eq!(read(bad), None);
    }
}

#[test]
fn a_forecast_has_every_queue_that_some_key_reaches() {
    let mut rig = Rig::default();
    rig.exchange("in", with_alternate("rest"), vec![]);
    rig.exchange("rest", Exchange::default(), vec![]);
    rig.exchange("onward", Exchange::default(), vec![keyed("in", "us.*")]);
    rig.queue("eu", vec![keyed("in", "eu.*")]);
    rig.queue("us", vec![all_of("onward")]);
    rig.queue("other", vec![all_of("rest")]);
    rig.queue("apart", vec![all_of("elsewhere")]);
    let forecast = |key: Option<&str>, mut steps| {
        let first = Hop::first(&rig.table.read(), NAMESPACE, "in", "in".into());
        let route = Route::forecast(&rig.table, NAMESPACE, first, key.map(str::to_owned), &mut steps);
        Vec::from_iter(route.reached().map(|(id, _)| rig.names[id.0 as usize].as_str())).join(" ")
    };
    assert_eq!([100, 1].map(|steps| forecast(None, steps)), ["eu us other", "eu"]);
    for key in ["eu.1", "us.1", "asia.1"] {
        assert_eq!(forecast(Some(key), 100), rig.send("in", &[key], &[]));
    }
}
