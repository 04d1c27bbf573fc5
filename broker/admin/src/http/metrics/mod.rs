//! Prometheus metrics, read afresh at each scrape. `docs/monitoring.md` lists them.

mod alarms;

mod namespaces;
mod pod;
mod queues;
mod streams;

use std::convert::Infallible;
use std::iter;

use axum::Extension;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use futures_util::stream;
use moorline_model::metrics::CONTENT_TYPE;
use moorline_net::Arrival;

use super::guard::Guard;
use super::problem::Problem;
use super::stream_labels::LabelledStream;

/// Anyone may ask. So scrapes take turns, and the queues' text, which can run to megabytes, is made as it is sent.
pub(super) async fn scrape(
    State(guard): State<Guard>,
    Extension(arrival): Extension<Arrival>,

    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let (broker, shows_names) = (guard.readiness.broker()?, guard.shows_names(&arrival, &headers)?);
    let mut labelling = guard.readiness.labelling.clone().lock_owned().await;
    let certificate_expiry = guard.readiness.tls.as_ref().and_then(|tls| tls.expiry());
    let gather = move || {
        let totals = labelling.collect_totals(&broker);
        let mut page = pod::page(&broker, &totals, certificate_expiry, shows_names);
        namespaces::write(&broker, &totals, shows_names && labelling.shows_namespaces(), &mut page);
        (page.into_text(), if shows_names { (totals.labelled, totals.streams) } else { Default::default() })
    };
    let gathered = tokio::task::spawn_blocking(gather).await;
    let (pod, (labelled, streams)) =
        gathered.map_err(|error| Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let stream_bytes: usize = streams.iter().map(LabelledStream::footprint_bytes).sum();
    arrival.permit.set_bytes(|bytes| bytes + pod.len() + size_of_val(&labelled[..]) + stream_bytes);
    let pieces =
        iter::once(pod).chain(queues::pieces(labelled)).chain(streams::pieces(streams)).map(Ok::<_, Infallible>);
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], Body::from_stream(stream::iter(pieces))))
}
