//! A request over RabbitMQ's management link.

use anyhow::{Context, Result};

use super::decode::{described, readable, split_value};
use super::encode::Value::{Binary, Bool, Described, Null, Text, Uint};
use super::encode::{Layer, Value, composite, frame};
use super::{Connection, Endpoint, Link, code};

const SENDER_HANDLE: u32 = 1;

/// Creates what `path` names, and returns the encoded body of the answer.
pub fn put(endpoint: &Endpoint, path: &str, body: Value) -> Result<Vec<u8>> {
    let mut connection = Connection::open(endpoint, "management")?;
    let link = |sends| Link { sends, paired: true, ..Link::receiver("management", "/management") };
    let delivery_count = connection.attach(&[link(false)])?;
    connection.send(link(true).attach(SENDER_HANDLE));
    connection.await_frame(code::ATTACH, |_| ())?;
    connection.grant_credit(0, delivery_count, 1);
    // The sender's credit.
    connection.await_frame(code::FLOW, |_| ())?;

    let properties = composite(code::PROPERTIES, [Text("request"), Null, Text(path), Text("PUT"), Text("$me")]);
    let request = [properties.encode(), Described(code::VALUE, Box::new(body)).encode()].concat();
    let transfer = composite(code::TRANSFER, [Uint(SENDER_HANDLE), Uint(0), Binary(&[]), Uint(0), Bool(true)]);
    connection.stream.output.extend(frame(Layer::Amqp, &transfer, &request));
    let answer = connection.await_frame(code::TRANSFER, |transfer| transfer.payload.to_vec())?;
    connection.close()?;
    value_section(&answer).map(Vec::from).with_context(|| format!("{path} was answered with: {}", readable(&answer)))
}

fn value_section(mut message: &[u8]) -> Option<&[u8]> {
    loop {
        match described(message)? {
            (code::VALUE, value) => return Some(value),
            (_, section) => message = split_value(section)?.1,
        }
    }
}
