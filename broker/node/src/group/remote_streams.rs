//! The leader's end of the other pods' links.

use std::io;

use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::Group;
use super::uplink::{Downward, Item, Upward, pump};
use crate::host::Host;
use crate::limits::{LINK_SILENCE, RETRY, WELCOME_WAIT};
use crate::peer::Channel;

impl Group {
    /// Serves the streams of one run of a pod, until the link breaks or this pod leads no longer.
    pub(crate) async fn serve_guest(&self, host: &Host, boot: u64, channel: Channel) -> io::Result<()> {
        let (mut sender, mut receiver) = channel.split();
        let (guest, events) = mpsc::unbounded_channel();
        let (link, mut welcome) = (guest.downgrade(), false);
        if timeout(WELCOME_WAIT, self.may_serve(host, boot)).await == Ok(true) {
            self.0.core.lock().direct(|leading, _| {
                if leading.guests.insert(boot, guest).is_some() {
                    leading.dispatcher.note_absent(boot);
                }
                welcome = true;
            });
        }
        if !welcome {
            return sender.send(&false).await;
        }
        // The leader holds the only strong sender, so this fails once the link is replaced or the reign is over.
        let is_current = || link.strong_count() > 0;
        let listen = async {
            loop {
                let Upward { topology_version, items } = receiver.recv_unless_silent(LINK_SILENCE).await?;
                if !items.is_empty() {
                    timeout(LINK_SILENCE, host.reach_version(topology_version)).await?;
                }
                self.0.core.lock().direct(|leading, state| {
                    for item in items.into_iter().filter(|_| is_current()) {
                        match item {
                            Item::Resumed => leading.dispatcher.note_resumed(state, boot),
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
        self.0.core.lock().direct(|leading, _| {
            if is_current() {
                leading.guests.remove(&boot);
                leading.dispatcher.note_absent(boot);
            }
        });
        ended
    }

    /// Waits while this pod is about to lead, or has yet to hear of the guest's run.
    async fn may_serve(&self, host: &Host, boot: u64) -> bool {
        let mut leading = self.leading();
        loop {
            if *leading.borrow_and_update() {
                if host.published().placement.pods.iter().any(|pod| pod.boot == boot) {
                    return true;
                }
                sleep(RETRY).await;
            } else if self.member().is_some_and(|member| member.is_standing()) {
                drop(timeout(RETRY, leading.changed()).await);
            } else {
                return false;
            }
        }
    }
}
