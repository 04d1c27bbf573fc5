//! Publishing past subscriptions that do not match. One subscriber matches everything, and checks it.
//! The key changes with each message, and the other subscriptions miss it narrowly, so no one cached answer serves.

use std::time::Duration;

use anyhow::Result;

use super::Scale;
use crate::amqp::{Binding, Connection, Link};
use crate::brokers::{Broker, Launcher, Moorline};
use crate::limits::{LINKS_PER_CONNECTION, SUBSCRIPTIONS_PER_QUEUE};
use crate::load::{Amount, Key, Load, Messages};
use crate::report::{Goal, Reading, Sample, Unit, thousands};

const FEW: u64 = 10;
const MANY: u64 = 100_000;
const PUBLISHING_TIME: Duration = Duration::from_millis(1500);
const EXCHANGE: &str = "amq.topic";

pub fn by_topic(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    compare("topic subscriptions", past_topics, launcher, scale)
}

pub fn by_binding(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    compare("subject bindings", past_bindings, launcher, scale)
}

type Rate = fn(&Moorline, u64, Amount) -> Result<Sample>;

fn compare(what: &str, rate: Rate, launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let rate = |others| rate(&launcher.start()?, others, scale.time(PUBLISHING_TIME));
    let many = scale.count(MANY);
    let label = format!("Publishing past {} {what}", thousands(many));
    let reading = Reading::new(label, Unit::PerSecond, rate(many)?).against(format!("past {FEW}"), rate(FEW)?);
    Ok(vec![reading.goal(Goal::SlowerAtMost(1.5))])
}

fn past_topics(broker: &Moorline, others: u64, amount: Amount) -> Result<Sample> {
    let near_miss = |number| match number % 3 {
        0 => format!("orders/eu/{number:06}/cancelled"),
        1 => format!("orders/*/{number:06}/refunded"),
        _ => format!("orders/us/{number:06}/>"),
    };
    let topics: Vec<_> = (0..others).map(near_miss).collect();
    let names = (0..).map(|number| format!("other-{number}"));
    broker.declare(&names.zip(topics.chunks(SUBSCRIPTIONS_PER_QUEUE)).collect::<Vec<_>>())?;

    let messages = Messages::new(false, Key::To(|number| format!("topic://orders/eu/{number:06}/created")));
    let subscriber = Link::receiver("subscriber", "topic://orders/eu/*/created");
    let load = Load::new(broker, &messages).consumers(&[subscriber])?;
    Ok(load.producer(None)?.near_consumers().measure(amount)?.rate())
}

fn past_bindings(broker: &Moorline, others: u64, amount: Amount) -> Result<Sample> {
    let bound = |name, binding| Link { binding: Some(binding), ..Link::receiver(name, EXCHANGE) };
    let near_miss = |number| match number % 3 {
        0 => Binding::Direct(format!("orders.eu.{number:06}.cancelled")),
        1 => Binding::Topic(format!("orders.*.{number:06}.refunded")),
        _ => Binding::Topic(format!("orders.us.{number:06}.#")),
    };
    let links: Vec<_> = (0..others).map(|number| bound(format!("other-{number}"), near_miss(number))).collect();
    let mut connections = Vec::new();
    for (number, links) in links.chunks(LINKS_PER_CONNECTION).enumerate() {
        let mut connection = Connection::open(broker.endpoint(), &format!("others-{number}"))?;
        connection.attach(links)?;
        connections.push(connection);
        connections.iter_mut().try_for_each(Connection::keep_alive)?;
    }

    let messages = Messages::new(false, Key::Subject(|number| format!("orders.eu.{number:06}.created")));
    let subscriber = bound("subscriber".into(), Binding::Topic("orders.eu.*.created".into()));
    let load = Load::new(broker, &messages).consumers(&[subscriber])?;
    let rate = load.producer(Some(EXCHANGE))?.near_consumers().measure(amount)?.rate();
    // Had the broker dropped any of the links meanwhile, the rate would flatter it.
    connections.iter_mut().try_for_each(Connection::keep_alive)?;
    Ok(rate)
}
