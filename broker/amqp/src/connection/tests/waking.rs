//! An application that was told to wait sends again only on [`Event::Credit`], so none may go missing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use proptest::prelude::*;

use super::peer::*;
use crate::limits::{LOW_MEMORY_OUTPUT_BYTES, PAUSE_TRANSFERS_OUTPUT_BYTES, SMALL_MESSAGE_BYTES};

const SIZES: [usize; 4] = [10, LOW_MEMORY_OUTPUT_BYTES, 2 * SMALL_MESSAGE_BYTES, PAUSE_TRANSFERS_OUTPUT_BYTES + 9000];

#[derive(Default)]
struct Budget {
    is_spent: AtomicBool,
}

impl SharedBudget for Budget {
    fn take_for_delivery(&self, _: usize) -> bool {
        !self.is_spent.load(Relaxed)
    }

    fn take_for_link(&self, _: usize) -> bool {
        true
    }
}

#[derive(Clone, Debug)]
enum Step {
    Send { link: usize, bytes: usize },
    Write { bytes: usize },
    LowMemory(bool),
    Spent(bool),
    Resume,
    Window(u32),
    Poll,
}

fn step() -> impl Strategy<Value = Step> {
    let size = || prop::sample::select(&SIZES[..]);
    prop_oneof![
        3 => (0..2_usize, size()).prop_map(|(link, bytes)| Step::Send { link, bytes }),
        3 => size().prop_map(|bytes| Step::Write { bytes }),
        2 => any::<bool>().prop_map(Step::LowMemory),
        1 => any::<bool>().prop_map(Step::Spent),
        1 => Just(Step::Resume),
        1 => prop::sample::select(&[0, 30, 1_000_000][..]).prop_map(Step::Window),
        3 => Just(Step::Poll),
    ]
}

fn with_small_frames() -> Peer {
    Peer::begun(open().with(OPEN_MAX_FRAME_SIZE, 4096), begin())
}

#[test]
fn a_link_is_woken_when_its_message_ends_in_output_that_has_been_given_more_room() {
    let mut peer = with_small_frames();
    let link = peer.consumer(0, 2);
    peer.engine.set_low_memory(true);
    peer.engine.send(link, 0, &message(4 * LOW_MEMORY_OUTPUT_BYTES), Stamp::default()).unwrap();
    peer.engine.set_low_memory(false);
    assert_eq!((peer.events(), peer.engine.can_send(link)), (vec![], false));
    peer.read();
    assert_eq!(peer.events(), [Event::Credit { link }]);
}

#[test]
fn a_link_that_was_refused_memory_is_first_when_there_is_some() {
    let (mut peer, budget) = (with_small_frames(), Arc::<Budget>::default());
    let links = [0, 1, 2, 3].map(|handle| peer.consumer(handle, 9));
    peer.engine.set_shared_budget(budget.clone());
    let large = message(PAUSE_TRANSFERS_OUTPUT_BYTES);
    for (token, link) in (0..).zip(links) {
        budget.is_spent.store(true, Relaxed);
        assert_eq!(peer.engine.send(link, token, &large, Stamp::default()), Err(SendError::Blocked));
        budget.is_spent.store(false, Relaxed);
        peer.engine.resume_sending();
        assert_eq!(peer.events()[0], Event::Credit { link });
        peer.engine.send(link, token, &large, Stamp::default()).unwrap();
        peer.read();
        assert_eq!(peer.events().len(), links.len());
    }
}

proptest! {
    #[test]
    fn a_link_that_could_not_send_hears_when_it_can(steps in prop::collection::vec(step(), 0..60)) {
        let (mut peer, budget) = (with_small_frames(), Arc::<Budget>::default());
        let links = [0, 1].map(|handle| peer.consumer(handle, 100));
        peer.engine.set_shared_budget(budget.clone());
        let mut waiting = Vec::new();
        for (token, step) in (0..).zip(steps) {
            match step {
                Step::Send { link, bytes } => {
                    let is_sent = peer.engine.send(links[link], token, &message(bytes), Stamp::default()).is_ok();
                    waiting.extend(Some(links[link]).filter(|&link| !is_sent || !peer.engine.can_send(link)));
                }
                Step::Write { bytes } => peer.engine.consume_output(bytes, peer.now),
                Step::LowMemory(low_memory) => peer.engine.set_low_memory(low_memory),
                Step::Spent(is_spent) => budget.is_spent.store(is_spent, Relaxed),
                Step::Resume => peer.engine.resume_sending(),
                Step::Window(frames) => peer.write(&session_flow(0, frames).frame()),
                Step::Poll => {
                    let events = peer.events();
                    waiting.retain(|&link| !events.contains(&Event::Credit { link }));
                    prop_assert!(!waiting.iter().any(|&link| peer.engine.can_send(link)));
                }
            }
        }
    }
}
