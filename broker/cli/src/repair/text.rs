//! A folder's report, for people.

use std::ops::RangeInclusive;

use moorline_client::Table;
use moorline_client::output::line;
use moorline_node::repair::report::{Damage, Gap, Loss, Queue, Report};

/// JSON has them all.
const SHOWN_IDS: usize = 20;

pub fn print(report: &Report) -> anyhow::Result<()> {
    let kind = if report.clustered { "A pod of a cluster" } else { "A lone broker" };
    line(format_args!("{kind} ({}), with {} declared resources.", report.pods.join(", "), report.resources))?;
    let mut segments = Table::new(&["\nFILE", "BYTES", "INTACT RECORDS"]);
    report.segments.iter().for_each(|segment| segments.row(&[&segment.file, &segment.bytes, &segment.records]));
    segments.print()?;

    let mut queues = Table::new(&["\nNAMESPACE", "QUEUE", "MESSAGES", "DEAD LETTERS", "LOST", "MAY COME AGAIN"]);
    for queue in &report.queues {
        let lost = format!("{}{}", queue.lost, if queue.may_have_lost_more { " or more" } else { "" });
        queues.row(&[
            &queue.namespace,
            &queue.name,
            &queue.messages,
            &queue.dead_letters,
            &lost,
            &queue.may_be_delivered_again,
        ]);
    }
    queues.print()?;

    section("Damage", report.damage.iter().map(damage))?;
    section("Lost", report.queues.iter().flat_map(|queue| queue.losses.iter().map(move |it| loss(queue, it))))?;
    section("Lost entries", report.gaps.iter().map(|it| gap(report, it)))?;
    section("Recovered", report.queues.iter().filter(|queue| queue.recovered).map(recovered))?;
    section("Not known", report.unknown.iter().cloned())?;
    section("Cut short", report.torn.iter().map(torn))?;
    let is_whole = report.unknown.is_empty() && report.queues.iter().all(|queue| queue.lost == 0);
    let lost = messages(report.queues.iter().map(|queue| queue.lost).sum());
    line("")?;
    line(match (report.damage.len(), is_whole) {
        (0, _) => "No damage.".to_owned(),
        (_, true) => "Nothing is lost.".to_owned(),
        (_, false) if report.unknown.is_empty() => format!("Lost: {lost}."),
        (_, false) => format!("Known to be lost: {lost}. More may be lost, as is listed above."),
    })
}

fn section(title: &str, lines: impl Iterator<Item = String>) -> anyhow::Result<()> {
    for (position, text) in lines.enumerate() {
        if position == 0 {
            line("")?;
            line(format_args!("{title}:"))?;
        }
        line(format_args!("  {text}"))?;
    }
    Ok(())
}

fn damage(Damage { file, offset, length, reason, held }: &Damage) -> String {
    let span = if *length == 0 { String::new() } else { format!(", {length} bytes") };
    format!("{file} at offset {offset}{span}: {reason}. Contents: {held}")
}

fn torn(Damage { file, offset, .. }: &Damage) -> String {
    format!(
        "{file} ends in an unfinished write at offset {offset}. After a crash that is normal, and nothing in it was \
         confirmed. Damage to the very last write looks the same"
    )
}

fn loss(queue: &Queue, loss: &Loss) -> String {
    let (what, came) = if loss.dead_letters { (" waiting as dead letters", "died") } else { ("", "arrived") };
    let mut text = format!(
        "{}: {}{what}, at position {}, {came} {}",
        name(queue),
        messages(loss.messages),
        span(&loss.positions, |position| position.to_string()),
        span(&loss.arrived_unix_ms, time),
    );
    text.extend(loss.after.iter().map(|id| format!(", after message id {id:?}")));
    text.extend(loss.before.iter().map(|id| format!(", before message id {id:?}")));
    text + &ids(&loss.message_ids)
}

fn gap(report: &Report, gap: &Gap) -> String {
    let mut text = format!("Group {}, entry {}", gap.group, span(&gap.entries, |index| index.to_string()));
    text.extend(gap.after_unix_ms.map(|at| format!(", after {}", time(at))));
    text.extend(gap.before_unix_ms.map(|at| format!(", before {}", time(at))));
    for seen in &gap.appears_to_hold {
        let queue = report.queues.iter().find(|queue| queue.id == seen.queue);
        let queue = queue.map_or_else(|| format!("queue {}", seen.queue), name);
        text +=
            &format!(". It appears to have stored {} in {queue}{}", messages(seen.messages), ids(&seen.message_ids));
    }
    text
}

fn recovered(queue: &Queue) -> String {
    format!("{} is a retained queue with {} whose own queue is not known", name(queue), messages(queue.messages))
}

fn ids(ids: &[String]) -> String {
    let more = ids.len().checked_sub(SHOWN_IDS).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
    match &ids[..ids.len().min(SHOWN_IDS)] {
        [] => String::new(),
        shown => format!("; the damaged bytes, which may be wrong, give the ids {shown:?}{}", more.unwrap_or_default()),
    }
}

fn name(queue: &Queue) -> String {
    format!("{}/{}", queue.namespace, queue.name)
}

fn messages(count: u64) -> String {
    if count == 1 { "1 message".to_owned() } else { format!("{count} messages") }
}

fn span(range: &RangeInclusive<u64>, show: impl Fn(u64) -> String) -> String {
    let (first, last) = (*range.start(), *range.end());
    if first == last { show(first) } else { format!("{} to {}", show(first), show(last)) }
}

fn time(unix_ms: u64) -> String {
    let time = i64::try_from(unix_ms).ok().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
    time.map_or_else(|| format!("{unix_ms} ms after 1970"), |time| time.to_string())
}
