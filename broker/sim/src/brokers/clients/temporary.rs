//! A client that makes nodes which should end with it, and another that replies to them at once through any pod.

use std::time::Duration;

use super::context::{Context, leave};
use crate::amqp::{Failure, Login, Message, Terminus};
use crate::brokers::resources::APP;
use crate::up_to;

const PAUSE: Duration = Duration::from_millis(500);

pub async fn use_temporary_nodes(context: Context) {
    while context.is_running() {
        context.attempt("a temporary node", PAUSE, round(&context)).await;
    }
}

async fn round(context: &Context) -> Result<(), Failure> {
    let name = format!("node-{:x}", fastrand::u32(..));
    let on_topic = Terminus::at(&format!("topic://{name}")).named(&name);
    let source = match fastrand::u8(..8) {
        0 => Terminus::dynamic(),
        1 => Terminus::dynamic().capability("temporary-topic"),
        2 => Terminus::dynamic().deleted_on("no-links-or-messages"),
        3 => Terminus::on_demand(&name).deleted_on("close"),
        4 => Terminus::on_demand(&name).deleted_on("no-links"),
        5 => on_topic.capability("shared"),
        6 => on_topic.expiry("connection-close", 0),
        _ => on_topic.expiry("link-detach", 1),
    };
    let (mut owner, mut replier) = (context.connect(Login::new(APP)).await?, context.connect(Login::new(APP)).await?);
    let (relay, link) = (replier.sender(Terminus::default()).await?, owner.receiver(source).await?);
    // The replier's own pod routes this, without asking the coordinator.
    replier.send(relay, Message::to(&owner.address(link), &name)).await?;
    leave(replier).await?;
    owner.grant(link, 1);
    let reply = owner.receive(link).await?;
    assert_eq!(reply.body, name);
    owner.accept(&reply);
    owner.idle(up_to(2 * PAUSE)).await?;
    match fastrand::u8(..4) {
        0 => owner.detach(link, fastrand::bool()).await?,
        1 => owner.end_session().await?,
        _ => {}
    }
    leave(owner).await
}
