//! Holds a team's use of the admin API to its namespace's share of the pod.
//!
//! Its connections, and the bodies that they hold, count as those of its AMQP clients do. Only a few of its requests run
//! at once.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::{Body, HttpBody};
use axum::http::header::CONTENT_LENGTH;
use axum::http::{HeaderValue, StatusCode};
use axum::response::Response;
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use moorline_core::{Account, Broker, MemoryUse};
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::problem::Problem;
use crate::limits::{HTTP_BUFFER_BYTES, TEAM_BODY_TIMEOUT, TEAM_OPERATIONS, TEAM_TURN_TIMEOUT, TEAM_VIEWS};

/// By namespace, and by whether they are for operations, so that a long backup leaves the console working.
#[derive(Default)]
pub(super) struct Turns(Mutex<HashMap<(String, bool), Arc<Semaphore>>>);

impl Turns {
    pub async fn take(&self, namespace: &str, operates: bool) -> Result<OwnedSemaphorePermit, Problem> {
        let most = if operates { TEAM_OPERATIONS } else { TEAM_VIEWS };
        let turns = {
            let mut all = self.0.lock();
            all.retain(|_, turns| Arc::strong_count(turns) > 1);
            all.entry((namespace.to_owned(), operates)).or_insert_with(|| Arc::new(Semaphore::new(most))).clone()
        };
        let busy = || format!("the namespace {namespace} has {most} such requests under way on this pod; try again");
        let turn = timeout(TEAM_TURN_TIMEOUT, turns.acquire_owned()).await.ok().and_then(Result::ok);
        turn.ok_or_else(|| Problem(StatusCode::TOO_MANY_REQUESTS, busy()))
    }
}

/// One connection's use of memory. It counts nothing until a team has logged in on it.
#[derive(Clone, Default)]
pub(super) struct Meter(Arc<Mutex<Option<Charge>>>);

struct Charge {
    namespace: String,
    account: Account,
    held: MemoryUse,
    has_to_close: bool,
}

impl Meter {
    /// A proxy may use one connection for several teams, so it is charged to the latest.
    pub fn charge_to(&self, broker: &Broker, namespace: &str, has_tls: bool) -> Result<(), Problem> {
        let mut charge = self.0.lock();
        if charge.as_ref().is_none_or(|charge| charge.namespace != namespace) {
            let account = broker.memory.open_account(namespace, has_tls);
            let account = account.map_err(|error| Problem(StatusCode::TOO_MANY_REQUESTS, error.description))?;
            let held = MemoryUse { link_bytes: HTTP_BUFFER_BYTES, ..MemoryUse::default() };
            *charge = Some(Charge { namespace: namespace.to_owned(), account, held, has_to_close: false });
        }
        Ok(())
    }

    /// Runs a connection, unless the broker is short of memory and this one holds the most.
    pub async fn unless_closed<T>(&self, connection: impl Future<Output = T>) -> Option<T> {
        let mut connection = pin!(connection);
        poll_fn(|cx| {
            let done = connection.as_mut().poll(cx).map(Some);
            self.may_read(cx);
            if self.0.lock().as_ref().is_some_and(|charge| charge.has_to_close) { Poll::Ready(None) } else { done }
        })
        .await
    }

    /// Reads a request's body, as far as memory allows.
    pub async fn read(&self, body: Body, max_bytes: usize) -> Result<Bytes, Problem> {
        let (mut pieces, mut whole) = (body.into_data_stream(), Vec::new());
        let read = async {
            loop {
                self.hold(whole.len(), whole.len());
                poll_fn(|cx| if self.may_read(cx) { Poll::Ready(()) } else { Poll::Pending }).await;
                match pieces.next().await {
                    Some(Ok(piece)) if whole.len() + piece.len() > max_bytes => {
                        return Err(Problem(
                            StatusCode::PAYLOAD_TOO_LARGE,
                            format!("the body has more than {max_bytes} bytes"),
                        ));
                    }
                    Some(Ok(piece)) => whole.extend_from_slice(&piece),
                    Some(Err(error)) => return Err(Problem(StatusCode::BAD_REQUEST, error.to_string())),
                    None => return Ok(()),
                }
            }
        };
        let late = |_| Problem(StatusCode::REQUEST_TIMEOUT, format!("the body has not come in {TEAM_BODY_TIMEOUT:?}"));
        timeout(TEAM_BODY_TIMEOUT, read).await.map_err(late)??;
        self.hold(whole.len(), 0);
        Ok(whole.into())
    }

    /// Hands an answer to the socket a little at a time. So it counts, and the turn lasts, until it has been read.
    pub fn write(self, answer: Response, turn: OwnedSemaphorePermit) -> Response {
        let (mut head, body) = answer.into_parts();
        self.hold(0, 0);
        if body.is_end_stream() {
            return Response::from_parts(head, body);
        }
        head.headers.extend(body.size_hint().exact().map(|bytes| (CONTENT_LENGTH, HeaderValue::from(bytes))));
        let writing = Writing { meter: self, _turn: turn };
        let slices = body.into_data_stream().flat_map(move |piece| match piece {
            Ok(piece) => {
                let bytes = piece.len();
                writing.hold(bytes);
                let slice = move |start| Ok(piece.slice(start..bytes.min(start + HTTP_BUFFER_BYTES)));
                stream::iter((0..bytes).step_by(HTTP_BUFFER_BYTES).map(slice)).left_stream()
            }
            Err(error) => stream::iter([Err(error)]).right_stream(),
        });
        Response::from_parts(head, Body::from_stream(slices))
    }

    fn hold(&self, traffic_bytes: usize, inbound_bytes: usize) {
        if let Some(Charge { held, .. }) = &mut *self.0.lock() {
            *held = MemoryUse { traffic_bytes, inbound_bytes, ..*held };
        }
    }

    fn may_read(&self, cx: &Context) -> bool {
        let Some(charge) = &mut *self.0.lock() else { return true };
        let permission = charge.account.review(cx, charge.held, false);
        charge.has_to_close |= permission.is_err();
        permission.is_ok_and(|permission| permission.to_read)
    }
}

/// An answer on its way out.
struct Writing {
    meter: Meter,
    _turn: OwnedSemaphorePermit,
}

impl Writing {
    fn hold(&self, bytes: usize) {
        self.meter.hold(bytes, 0);
    }
}

impl Drop for Writing {
    fn drop(&mut self) {
        self.hold(0);
    }
}
