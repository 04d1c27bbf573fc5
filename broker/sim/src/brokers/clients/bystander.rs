//! A client that stays on one pod, and has to get on with its work while another pod is away.

use std::time::Duration;

use tokio::time::sleep;

use super::context::Context;
use crate::amqp::{Client, Failure, Link, Login, Terminus};
use crate::brokers::checkers::LONGEST_ROUND;
use crate::brokers::resources::{APP, UNREPLICATED, queue_of};
use crate::{Node, up_to};

const CREDIT: u32 = 10_000;

struct Connection {
    client: Client,
    sender: Link,
    receiver: Link,
    /// Made in turn to each queue that has one member.
    unreplicated: Vec<Link>,
}

pub async fn stand_by(context: Context, node: Node) {
    let mut kept = None;
    while context.is_running() {
        sleep(LONGEST_ROUND / 6 + up_to(LONGEST_ROUND / 6)).await;
        kept = match context.ports.listening().contains(&node) {
            true => context.attempt("a bystander", Duration::ZERO, round(&context, node, kept)).await,
            false => None,
        };
    }
}

async fn connect(context: &Context, node: Node) -> Result<Connection, Failure> {
    let (mut client, own) = (context.ports.connect(node, &Login::new(APP)).await?, queue_of(node));
    let (sender, receiver) = (client.sender(&own).await?, client.receiver(&own).await?);
    client.grant(receiver, CREDIT);
    Ok(Connection { client, sender, receiver, unreplicated: Vec::new() })
}

async fn round(context: &Context, node: Node, kept: Option<Connection>) -> Result<Connection, Failure> {
    let mut connection = match kept {
        Some(kept) => kept,
        None => connect(context, node).await?,
    };
    let Connection { client, sender, receiver, unreplicated } = &mut connection;

    // This message and this detach may wait for a leader. The connection's other links may not.
    if let Some(&last) = unreplicated.last() {
        client.post(last, "unreplicated");
        client.start_detach(last, true);
    }
    unreplicated.push(client.sender(UNREPLICATED[unreplicated.len() % UNREPLICATED.len()]).await?);

    let body = fastrand::u64(..).to_string();
    client.send(*sender, body.as_str()).await?;
    loop {
        let delivery = client.receive(*receiver).await?;
        client.accept(&delivery);
        if delivery.body == body {
            break;
        }
    }

    let mut newcomer = context.ports.connect(node, &Login::new(APP)).await?;
    newcomer.receiver(Terminus::dynamic()).await?;
    newcomer.close().await?;
    let history = &mut *context.history.lock();
    history.rounds.push((node, history.now));
    Ok(connection)
}
