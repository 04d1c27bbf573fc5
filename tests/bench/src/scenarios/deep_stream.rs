//! A stream of several gigabytes: what it takes to hold, and what it costs a busy queue on the same broker.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};

use super::Scale;
use super::streams::{MEMORY_GOAL, STREAM, read};
use super::work::Work;
use crate::amqp::{Client, Link, Start, code};
use crate::brokers::{Broker, FLOWING_QUEUE, Launcher, Moorline, await_rest, evict_from_page_cache};
use crate::load::{Amount, Key, Load, Manner, Messages, Outcome};
use crate::report::{Goal, Reading, Unit, thousands};

const KEPT_MESSAGES: u64 = 50_000_000;
/// The stream is published in this many parts, and a seek of each kind goes to each.
const PARTS: u64 = 20;
/// The pause on either side of a time that is sought, so that it is plain which message comes first after it.
const TIME_MARGIN: Duration = Duration::from_millis(3);
/// How many messages are read and checked at each end.
const SAMPLE_MESSAGES: u64 = 1_000_000;
const QUEUE_TIME: Duration = Duration::from_secs(3);
/// A log puts some copying off until it has been quiet for two seconds. That counts as written too.
const SETTLING_TIME: Duration = Duration::from_millis(2500);
const SLOW_PER_SECOND: u32 = 1000;

pub fn deep_stream(launcher: &Launcher, scale: Scale) -> Result<Vec<Reading>> {
    let (broker, messages) = (launcher.start()?, Messages::new(true, Key::None));
    let each = scale.count(KEPT_MESSAGES / PARTS);
    let count = each * PARTS;
    let times = fill(&broker, &messages, each)?;
    let publishing_mib = broker.process().peak_mib()?;

    // At once, so that the broker has had no quiet moment in which to prepare.
    let (broker, restarted) = launcher.restart_after_kill(broker)?;
    let load = Load::new(&broker, &messages).consumers(&[Link::reader("last", STREAM, Start::Offset(count))])?;
    load.producer(Some(STREAM))?.behind(count, count).run(Amount::Count(1))?;
    let restart_ms = restarted.elapsed().as_secs_f64() * 1000.0;

    let label = |what: &str| format!("{} kept: {what}", thousands(count));
    let seeks = |what, targets: Vec<(Start, u64)>| -> Result<Reading> {
        let times_ms = seek_times_ms(&broker, &messages, &targets)?;
        let longest = Reading::new(label(what), Unit::Milliseconds, times_ms[times_ms.len() - 1]);
        Ok(longest.against("the median", times_ms[times_ms.len() / 2]).goal(Goal::Under(10.0)))
    };
    let middles = (0..PARTS).map(|part| part * each + each / 2);
    let by_offset = seeks("longest seek by offset", middles.map(|offset| (Start::Offset(offset), offset)).collect())?;
    let by_time = seeks("longest seek by time", times.into_iter().zip((0..).step_by(each as usize)).collect())?;
    let sample = scale.count(SAMPLE_MESSAGES);
    read(&broker, &messages, 0..sample)?;
    read(&broker, &messages, count - sample..count)?;

    let memory = |what, mib: f64| Reading::new(label(what), Unit::Mebibytes, mib).goal(MEMORY_GOAL);
    let mut readings = vec![
        memory("peak memory while publishing", publishing_mib),
        memory("peak memory after a restart, with seeks and reads", broker.process().peak_mib()?),
        by_offset,
        by_time,
        Reading::new(label("serving after kill -9"), Unit::Milliseconds, restart_ms).goal(Goal::Under(3000.0)),
    ];
    readings.extend(queue_beside(&broker, &launcher.start()?, &messages, scale)?);
    Ok(readings)
}

/// Returns the time at which each part began.
fn fill(broker: &Moorline, messages: &Messages, each: u64) -> Result<Vec<Start>> {
    let stream = broker.stream(STREAM)?;
    let publish = |part| {
        std::thread::sleep(TIME_MARGIN);
        let began = Start::Time(SystemTime::UNIX_EPOCH.elapsed()?.as_millis() as u64);
        std::thread::sleep(TIME_MARGIN);
        Load::new(broker, messages).producer(Some(&stream))?.behind(part * each, 0).run(Amount::Count(each))?;
        Ok(began)
    };
    (0..PARTS).map(publish).collect()
}

/// From sending the attach until the first message, shortest first. Each target names the message that has to come.
fn seek_times_ms(broker: &Moorline, messages: &Messages, targets: &[(Start, u64)]) -> Result<Vec<f64>> {
    await_rest(broker)?;
    evict_from_page_cache(broker)?;
    let mut client = Client::open(broker.endpoint(), "seeker")?;
    let seek = |&(start, due): &(Start, u64)| {
        let started = Instant::now();
        let mut link = client.attach(&Link::reader(format!("seek-{due}"), STREAM, start))?;
        let message = client.receive(&mut link, code::ACCEPTED)?;
        let elapsed = started.elapsed();
        messages.check(due, &message).with_context(|| format!("seek to {start:?}"))?;
        client.detach(link, true).map(|()| elapsed.as_secs_f64() * 1000.0)
    };
    let mut times_ms = targets.iter().map(seek).collect::<Result<Vec<_>>>()?;
    times_ms.sort_by(f64::total_cmp);
    Ok(times_ms)
}

/// A busy queue's runs in one setting, together.
#[derive(Default)]
struct QueueRuns {
    outcome: Outcome,
    written_bytes: f64,
}

impl QueueRuns {
    fn add(&mut self, broker: &Moorline, messages: &Messages, publishes: bool, scale: Scale) -> Result<()> {
        let mut load = Work::default().load(broker, messages, FLOWING_QUEUE)?;
        if publishes {
            load = load.next_lane().manner(Manner::steady(SLOW_PER_SECOND)).producer(Some(STREAM))?;
        }
        let before = broker.process().written_bytes()?;
        let mut outcome = load.measure(scale.time(QUEUE_TIME))?;
        outcome.messages = outcome.first_lane_messages;
        std::thread::sleep(SETTLING_TIME.mul_f64(scale.0.min(1.0)));
        await_rest(broker)?;
        self.written_bytes += broker.process().written_bytes()? - before;
        ensure!(self.written_bytes > 0.0, "the kernel counted no writes: put the data folder on a real disk");
        self.outcome = outcome.and(&self.outcome);
        Ok(())
    }

    fn bytes_per_message(&self) -> f64 {
        self.written_bytes / self.outcome.messages as f64
    }
}

/// The three settings run in one order and then in the reverse, so that a machine that changes pace affects each alike.
fn queue_beside(with: &Moorline, without: &Moorline, messages: &Messages, scale: Scale) -> Result<Vec<Reading>> {
    [with, without].into_iter().try_for_each(|broker| Work::default().warm_up(broker, scale))?;
    std::thread::sleep(SETTLING_TIME.mul_f64(scale.0.min(1.0)));
    let (settings, mut runs) = ([(without, false), (with, false), (with, true)], <[QueueRuns; 3]>::default());
    for number in [0, 1, 2, 2, 1, 0] {
        let (broker, publishes) = settings[number];
        runs[number].add(broker, messages, publishes, scale)?;
    }
    let [alone, resting, growing] = runs;
    let growth = format!("gains {} a second", thousands(SLOW_PER_SECOND.into()));
    let readings = [("is at rest", resting), (&growth, growing)].map(|(state, beside)| {
        let label = |what| format!("A busy queue while that stream {state}: {what}");
        [
            Reading::new(label("rate"), Unit::PerSecond, beside.outcome.rate())
                .against("no stream", alone.outcome.rate())
                .goal(Goal::RatioAtLeast(0.9)),
            Reading::new(label("written per message"), Unit::Bytes, beside.bytes_per_message())
                .against("no stream", alone.bytes_per_message())
                .goal(Goal::RatioAtMost(1.2)),
        ]
    });
    Ok(readings.into_iter().flatten().collect())
}
