//! Well-formed frames in any order, between anything that the application may do. Every four bytes are one step.

use std::time::Duration;

use moorline_amqp::{Encoded, Error, Outcome};

use super::application::Application;
use super::wire::*;

const CHANNELS: u8 = 2;
const KINDS_OF_STEP: u8 = 16;

pub fn check(input: &[u8]) {
    let mut application = Application::new();
    application.feed(&[AMQP_HEADER, &open(), &begin(0, 0, 100), &begin(1, u32::MAX - 1, 2)].concat());
    input.as_chunks().0.iter().for_each(|&step| take_step(&mut application, step));

    (0..CHANNELS).for_each(|channel| application.feed(&frame(channel, END, &[], &[])));
    application.read();
    application.check_output(MAX_FRAME_BYTES as usize);
    let memory_in_use = application.engine.memory_in_use();
    assert_eq!(memory_in_use.link_bytes, 0, "a link has outlived its session");
    assert!(application.engine.is_closed() || (memory_in_use.inbound_bytes == 0 && application.links.is_empty()));
}

pub fn seeds() -> Vec<Vec<u8>> {
    let attach = [[0, 0, 0, 0], [0, 2, 1, 0], [0, 3, 3, 0], [0, 4, 8, 0]];
    let others = (1..KINDS_OF_STEP).flat_map(|kind| (0..4).map(move |place| [kind, place, 0, 1 + place]));
    let (early, late): (Vec<_>, Vec<_>) = others.partition(|step| matches!(step[0], 1..=4 | 7..=10));
    late.iter().map(|last| [&attach[..], &early, &[*last], &early].concat().concat()).collect()
}

fn take_step(application: &mut Application, [kind, place, flags, amount]: [u8; 4]) {
    let (channel, handle) = (place % CHANNELS, Encoded::uint(u32::from(place / CHANNELS % 4)));
    let (is_set, amount) = (|bit: u8| flags >> bit & 1 == 1, u32::from(amount));
    let (flag, uint) = (|bit| Encoded::bool(is_set(bit)), Encoded::uint);
    // Both ends of the serial space.
    let serial = |bit| uint(if is_set(bit) { !(amount % 8) } else { amount % 8 });
    let link = application.links.iter().nth(usize::from(place) % application.links.len().max(1)).copied();
    let tokens = u64::from(flags % 16)..u64::from(flags % 16) + u64::from(amount % 8) + 1;
    let mut send =
        |code, fields: &[(usize, Encoded)], payload: &[u8]| application.feed(&frame(channel, code, fields, payload));
    match (kind % KINDS_OF_STEP, link) {
        (0, _) => {
            let target = composite(if is_set(3) { COORDINATOR } else { TARGET }, &[]);
            let source = composite(SOURCE, &[(0, Encoded::string(&"q".repeat(2 * amount as usize)))]);
            let modes = [(3, uint(is_set(2).into())), (4, uint(is_set(1).into()))];
            let rest =
                [(0, Encoded::string("link")), (1, handle), (2, flag(0)), (5, source), (6, target), (9, serial(4))];
            send(ATTACH, &[&modes[..], &rest].concat(), &[]);
        }
        (1 | 2, _) => {
            let session =
                [(0, serial(0)), (1, uint(amount / 8 + 9 * u32::from(!is_set(5)))), (2, uint(0)), (3, uint(9))];
            let link = [(4, handle), (5, serial(1)), (6, uint(amount + 4)), (8, flag(2)), (9, flag(3))];
            send(FLOW, &[&session[..], if is_set(4) { &[] } else { &link }].concat(), &[]);
        }
        (3, _) => {
            let discharge = composite(DISCHARGE, &[(0, transaction())]);
            let control = |body| described(BODY, &body).as_bytes().to_vec();
            let payloads = [control(composite(DECLARE, &[])), message(), control(discharge), vec![0; 500]];
            let state = if is_set(3) { state(6) } else { Encoded::null() };
            let fields = [(0, handle), (1, serial(4)), (4, flag(0)), (5, flag(1)), (7, state), (9, flag(2))];
            send(TRANSFER, &fields, &payloads[amount as usize / 8 % payloads.len()]);
        }
        (4, _) => {
            let range = [(1, serial(2)), (2, uint(amount % 8 + amount / 8))];
            send(
                DISPOSITION,
                &[&[(0, Encoded::bool(!is_set(0))), (3, flag(1)), (4, state(flags >> 5))][..], &range].concat(),
                &[],
            );
        }
        (5, _) => send(DETACH, &[(0, handle), (1, flag(0))], &[]),
        (6, _) => {
            send(END, &[], &[]);
            application.feed(&begin(channel, amount, flags.into()));
        }
        (7, Some(link)) => {
            let body = described(0x75, &Encoded::binary(&vec![0; 9 * amount as usize * (1 + usize::from(flags % 16))]));
            application.send(link, body.as_bytes());
        }
        (8, Some(link)) => application.engine.grant_credit(link, amount),
        (9, Some(link)) => application.engine.recall(link, &[tokens]),
        (10, _) => application.read(),
        (11, Some(link)) => application.engine.settle_incoming(link, tokens, &Outcome::Rejected(Some(long_error()))),
        (12, Some(link)) => {
            application.engine.settle_outgoing_as(link, tokens, is_set(7).then_some(&Outcome::Released))
        }
        (13, Some(link)) => {
            application.engine.detach(link, long_error());
            application.links.remove(&link);
        }
        (14, _) => application.engine.set_low_memory(is_set(0)),
        _ => {
            application.now += Duration::from_millis(10) * amount;
            application.engine.handle_timeout(application.now);
        }
    }
    application.feed(&[]);
}

fn state(choice: u8) -> Encoded {
    match choice {
        0..=4 => composite([ACCEPTED, REJECTED, RELEASED, MODIFIED, RECEIVED][usize::from(choice)], &[]),
        5 => composite(IN_TRANSACTION, &[(0, transaction()), (1, composite(ACCEPTED, &[]))]),
        6 => composite(IN_TRANSACTION, &[(0, transaction())]),
        _ => Encoded::null(),
    }
}

fn transaction() -> Encoded {
    Encoded::binary(&1_u64.to_be_bytes())
}

/// Too long for one of the client's frames.
fn long_error() -> Error {
    Error::new("amqp:not-allowed", "é".repeat(MAX_FRAME_BYTES as usize))
}
