//! Prometheus metrics, read afresh at each scrape. `docs/monitoring.md` lists them.

mod alarms;
mod labelling;
mod pod;
mod queues;

use std::convert::Infallible;
use std::iter;

use axum::Extension;
use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use futures_util::stream;
use moorline_model::metrics::CONTENT_TYPE;
use moorline_net::Arrival;

pub(crate) use self::labelling::Labelling;
use super::guard::Guard;
use super::{Problem, Ready};

/// Anyone may ask. So scrapes take turns, and the queues' text, which can run to megabytes, is made as it is sent.
pub(super) async fn scrape(
    Ready(broker): Ready,
    Extension(arrival): Extension<Arrival>,
    Extension(guard): Extension<Guard>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, Problem> {
    let shows_names = guard.shows_names(&arrival, &headers)?;
    let mut labelling = guard.readiness.labelling.clone().lock_owned().await;
    let gather = move || {
        let totals = labelling.collect_totals(&broker);
        (pod::page(&broker, &totals, shows_names).into_text(), if shows_names { totals.labelled } else { Vec::new() })
    };
    let gathered = tokio::task::spawn_blocking(gather).await;
    let (pod, labelled) = gathered.map_err(|error| Problem(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    arrival.permit.set_bytes(|bytes| bytes + pod.len() + size_of_val(&labelled[..]));
    let pieces = iter::once(pod).chain(queues::pieces(labelled)).map(Ok::<_, Infallible>);
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], Body::from_stream(stream::iter(pieces))))
}
