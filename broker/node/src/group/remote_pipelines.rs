//! The leader's end of the other pods' links.

use std::io;

use moorline_replication::Channel;
use moorline_replication::limits::RETRY;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::Group;
use super::leader_client::{Downward, Item, Upward, pump};
use crate::limits::{LINK_SILENCE, WELCOME_WAIT};
use crate::pod_state::PodState;

/// Serves the pipelines of one run of a pod, until the link breaks or this pod leads no longer.
pub(crate) async fn serve_remote_pipelines(
    group: &Group,
    pod: &PodState,
    incarnation: u64,
    channel: Channel,
) -> io::Result<()> {
    let (mut sender, mut receiver) = channel.split();
    let (remote, events) = mpsc::unbounded_channel();
    let (link, mut welcome) = (remote.downgrade(), false);
    if timeout(WELCOME_WAIT, may_serve(group, pod, incarnation)).await == Ok(true) {
        group.0.core.lock().direct(|leading, _| {
            if leading.remotes.insert(incarnation, remote).is_some() {
                leading.dispatcher.note_absent(incarnation);
            }
            welcome = true;
        });
    }
    if !welcome {
        return sender.send(&false).await;
    }
    // The leader holds the only strong sender, so this fails once the link is replaced or the lead is over.
    let is_current = || link.strong_count() > 0;
    let listen = async {
        loop {
            let Upward { topology_version, items } = receiver.recv_unless_silent(LINK_SILENCE).await?;
            if !items.is_empty() {
                timeout(LINK_SILENCE, pod.reach_version(topology_version)).await?;
            }
            group.0.core.lock().direct(|leading, state| {
                for item in items.into_iter().filter(|_| is_current()) {
                    match item {
                        Item::Resumed => leading.dispatcher.note_resumed(state, incarnation),
                        Item::Requests(id, requests) => {
                            requests
                                .into_iter()
                                .for_each(|request| leading.dispatcher.handle_request(state, id, request));
                        }
                    }
                }
            });
        }
    };
    let speak = async {
        sender.send(&true).await?;
        pump(&mut sender, events, |events: Downward| events).await
    };
    let ended = tokio::select! {
        biased;
        ended = speak => ended,
        ended = listen => ended,
    };
    group.0.core.lock().direct(|leading, _| {
        if is_current() {
            leading.remotes.remove(&incarnation);
            leading.dispatcher.note_absent(incarnation);
        }
    });
    ended
}

/// Waits while this pod is about to lead, or has yet to hear of the remote's run.
async fn may_serve(group: &Group, pod: &PodState, incarnation: u64) -> bool {
    let mut leading = group.leading();
    loop {
        if *leading.borrow_and_update() {
            if pod.published().placement.pods.iter().any(|pod| pod.incarnation == incarnation) {
                return true;
            }
            sleep(RETRY).await;
        } else if group.member().is_some_and(|member| member.is_candidate_or_leader()) {
            drop(timeout(RETRY, leading.changed()).await);
        } else {
            return false;
        }
    }
}
