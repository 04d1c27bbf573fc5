//! Clients that together want more connections, queues and bytes than their namespace may have.

use std::time::Duration;

use super::context::{Context, OVER_LIMIT, leave, unless_refused};
use crate::amqp::{Failure, Login, Terminus};
use crate::brokers::checkers::TENANT_MESSAGE_BYTES;
use crate::brokers::history::Claim;
use crate::brokers::resources::{BACKLOG, TENANT};
use crate::up_to;

const PAUSE: Duration = Duration::from_millis(1000);
const LONGEST_HOLD: Duration = Duration::from_millis(2500);

pub async fn exceed_quotas(context: Context) {
    while context.is_running() {
        context.attempt("a tenant", PAUSE, round(&context)).await;
    }
}

async fn round(context: &Context) -> Result<(), Failure> {
    let Some(mut client) = unless_refused(OVER_LIMIT, context.connect(Login::new(TENANT)).await)? else {
        return Ok(());
    };
    let connection = context.hold(Claim::TenantConnection);
    let temporary = unless_refused(OVER_LIMIT, client.receiver(Terminus::dynamic()).await)?;
    let queue = temporary.map(|_| context.hold(Claim::TenantQueue));
    let (backlog, body) = (client.sender(BACKLOG).await?, "x".repeat(TENANT_MESSAGE_BYTES));
    while unless_refused(OVER_LIMIT, client.send(backlog, body.as_str()).await)?.is_some() {
        context.history.lock().tenant_bytes += body.len();
        if fastrand::bool() {
            break;
        }
    }
    client.idle(up_to(LONGEST_HOLD)).await?;
    drop((connection, queue));
    leave(client).await
}
