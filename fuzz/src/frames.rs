//! Any bytes at all, as what a client sends. The first says into how small pieces the network cuts them.

use moorline_amqp::Encoded;
use moorline_amqp::limits::MAX_FRAME_BYTES;

use super::application::Application;
use super::wire::*;

pub fn check(input: &[u8]) {
    let Some((&piece_bytes, bytes)) = input.split_first() else { return };
    let [whole, cut] = [usize::MAX, usize::from(piece_bytes) + 1].map(|piece_bytes| {
        let mut application = Application::new();
        bytes.chunks(piece_bytes).for_each(|piece| application.feed(piece));
        application.read();
        application
    });
    whole.check_output(MAX_FRAME_BYTES);
    assert!(whole.output == cut.output, "the answer depends on how the input is cut");
}

pub fn seeds() -> Vec<Vec<u8>> {
    let (uint, text, yes) = (Encoded::uint, Encoded::string, || Encoded::bool(true));
    let filter = |number: u64, value| described(0x0000_468c_0000_0000 + number, &value);
    let headers = symbol_map(&[("x-match", text("any")), ("n", uint(1))]);
    let filters = symbol_map(&[("s", filter(4, text("n < 0"))), ("h", filter(2, headers))]);
    let source = [(0, text("q")), (7, filters), (8, composite(RELEASED, &[])), (10, Encoded::symbol("queue"))];
    let attach = |receives, terminus: (usize, Encoded)| {
        frame(0, ATTACH, &[(0, text("link")), (1, uint(0)), (2, Encoded::bool(receives)), terminus, (9, uint(0))], &[])
    };
    let transfer = |id, more, payload: &[u8]| {
        frame(
            0,
            TRANSFER,
            &[(0, uint(0)), (1, uint(id)), (2, Encoded::binary(b"t")), (5, Encoded::bool(more))],
            payload,
        )
    };
    let login = |mechanism, response: &[u8]| {
        [SASL_HEADER, &frame(0, SASL_INIT, &[(0, Encoded::symbol(mechanism)), (1, Encoded::binary(response))], &[])]
            .concat()
    };
    let error = composite(ERROR, &[(0, Encoded::symbol("amqp:x")), (1, text("why"))]);
    let modified = composite(MODIFIED, &[(0, yes()), (2, symbol_map(&[("x-opt-delivery-time", Encoded::long(5))]))]);
    let (start, whole) = ([AMQP_HEADER, &open(), &begin(0, 0, 100)].concat(), message());
    let publisher = attach(false, (6, composite(TARGET, &[(0, text("q"))])));
    let conversations = [
        vec![login("PLAIN", b"\0user\0password"), start.clone(), frame(0, CLOSE, &[(0, error.clone())], &[])],
        vec![
            login("SCRAM-SHA-256", b"n,,"),
            frame(0, SASL_RESPONSE, &[(0, Encoded::binary(b"c="))], &[]),
            start.clone(),
        ],
        vec![start.clone(), publisher.clone(), transfer(0, false, &whole)],
        vec![start.clone(), publisher, transfer(0, true, &whole[..9]), transfer(0, false, &whole[9..])],
        vec![
            start.clone(),
            attach(false, (6, composite(COORDINATOR, &[]))),
            transfer(0, false, described(BODY, &composite(DECLARE, &[])).as_bytes()),
        ],
        vec![
            start,
            attach(true, (5, composite(SOURCE, &source))),
            frame(0, FLOW, &[(1, uint(9)), (2, uint(0)), (3, uint(9)), (4, uint(0)), (6, uint(3)), (8, yes())], &[]),
            frame(0, DISPOSITION, &[(0, yes()), (1, uint(0)), (4, modified)], &[]),
            frame(0, DETACH, &[(0, uint(0)), (1, yes()), (2, error)], &[]),
            frame(0, END, &[], &[]),
        ],
    ];
    conversations.map(|frames| [vec![6], frames.concat()].concat()).into()
}
