//! Moves the named readers, and notes what the streams' leader keeps.

use std::sync::Arc;
use std::time::Duration;

use moorline_core::Broker;
use moorline_model::{QueueId, ReaderName};
use moorline_node::{Group, StreamSource};
use moorline_stream::Seek;
use tokio::time::{sleep, timeout};

use super::history::{Move, NAMES, Sample, Stream};
use super::readers::MOST_OFFSETS_BACK;
use super::reading::reader_name;
use super::resources::address;
use crate::brokers::clients::Context;
use crate::up_to;

const BETWEEN_MOVES: Duration = Duration::from_secs(5);
const MOVE_TIMEOUT: Duration = Duration::from_secs(3);
const BETWEEN_SAMPLES: Duration = Duration::from_millis(400);
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn move_readers(context: Context) {
    loop {
        sleep(up_to(BETWEEN_MOVES)).await;
        if !context.is_running() {
            return;
        }
        let name = fastrand::usize(..NAMES.len());
        let (stream, _) = NAMES[name];
        let to = context.history.lock().streams.known_end(stream).saturating_sub(fastrand::u64(..MOST_OFFSETS_BACK));
        let time = context.now()..Duration::MAX;
        let index = context.history.lock().streams.moves.len();
        context.history.lock().streams.moves.push(Move { name, to, time });
        let work = async move |broker: Arc<Broker>| {
            let (name, pipeline) = (reader_name(name), broker.node.cluster.new_pipeline());
            let (_, source) = source_of(&broker, address(stream))?;
            source.move_reader(pipeline, &ReaderName { name, client_id: None }, (to, false)).await.ok()
        };
        if let Ok(Some(Some(_))) = timeout(MOVE_TIMEOUT, context.ports.run(context.any_pod(), work)).await {
            let history = &mut *context.history.lock();
            history.streams.moves[index].time.end = history.now;
        }
    }
}

/// Goes on until the trimmed stream is empty after the last publisher.
pub async fn sample(context: Context) {
    loop {
        let is_over = context.history.lock().streams.published_until.is_some();
        for stream in Stream::ALL {
            let asked_at = context.now();
            let look = async move |broker| timeout(SAMPLE_TIMEOUT, sample_on(broker, stream)).await.ok().flatten();
            let Ok(Some(Some(sample))) = timeout(SAMPLE_TIMEOUT, context.ports.run(context.any_pod(), look)).await
            else {
                continue;
            };
            let (is_empty, time) = (sample.first == sample.end, asked_at..context.now());
            context.history.lock().streams.samples.push(Sample { time, ..sample });
            if is_over && is_empty && stream == Stream::Trimmed {
                return;
            }
        }
        sleep(BETWEEN_SAMPLES).await;
    }
}

/// `None` if the stream changed between the two questions.
async fn sample_on(broker: Arc<Broker>, stream: Stream) -> Option<Sample> {
    let (id, source) = source_of(&broker, address(stream))?;
    let page = source.leader_page(Seek::Offset(0), None).await;
    let depth = source.group().depths(vec![id]).await?.pop()??;
    let (first, end) = (page.first, page.mark.end);
    depth.stream.filter(|extent| (extent.first, extent.end) == (first, end))?;
    // Only a compaction puts messages of different times in one run.
    let has_compacted_run = page.runs.iter().any(|run| run.time_table().is_some());
    Some(Sample { stream, first, end, bytes: depth.bytes, has_compacted_run, ..Sample::default() })
}

pub(super) fn source_of(broker: &Broker, address: &str) -> Option<(QueueId, StreamSource)> {
    find(broker, address).map(|(id, group)| (id, StreamSource::new(group, id)))
}

pub(super) fn find(broker: &Broker, address: &str) -> Option<(QueueId, Group)> {
    let (id, group) = broker.node.cluster.with_topology(|topology| {
        topology.queues.values().find(|it| it.key.name.to_string() == address).map(|it| (it.id, it.group))
    })?;
    Some((id, broker.node.cluster.group(group)?))
}
