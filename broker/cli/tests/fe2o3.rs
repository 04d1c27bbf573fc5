//! The real binary, with fe2o3-amqp as its client.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::types::definitions::ReceiverSettleMode;
use fe2o3_amqp::types::messaging::Modified;
use fe2o3_amqp::{Connection, Receiver, Sender, Session};

/// Dropping it is `kill -9`.
struct Broker {
    process: Child,
    url: String,
}

impl Broker {
    fn start(data: &Path) -> Self {
        let quickstart = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/quickstart");
        let mut process = Command::new(env!("CARGO_BIN_EXE_moorline"))
            .args(["serve", "--amqp", "127.0.0.1:0", "--http", "127.0.0.1:0", "--data-dir"])
            .args([data, &quickstart])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut ready = String::new();
        BufReader::new(process.stdout.take().unwrap()).read_line(&mut ready).unwrap();
        let address = ready.split_whitespace().find_map(|word| word.strip_prefix("amqp=")).unwrap();
        Self { process, url: format!("amqp://any:one@{address}") }
    }

    async fn session(&self) -> (ConnectionHandle<()>, SessionHandle<()>) {
        let mut connection = Connection::open("fe2o3", self.url.as_str()).await.unwrap();
        let session = Session::begin(&mut connection).await.unwrap();
        (connection, session)
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[tokio::test]
async fn confirmed_messages_survive_a_kill_and_acknowledged_ones_do_not() {
    let (data, large) = (tempfile::tempdir().unwrap(), "x".repeat(500_000));
    let broker = Broker::start(data.path());
    let (_connection, mut session) = broker.session().await;
    let mut sender = Sender::attach(&mut session, "out", "orders").await.unwrap();
    for body in ["first", &large, "last"] {
        assert!(sender.send(body).await.unwrap().is_accepted());
    }
    let mut receiver = Receiver::attach(&mut session, "in", "orders").await.unwrap();
    let first = receiver.recv::<String>().await.unwrap();
    receiver.accept(&first).await.unwrap();
    receiver.close().await.unwrap();
    drop(broker);

    let broker = Broker::start(data.path());
    let (_connection, mut session) = broker.session().await;
    let mut receiver = Receiver::attach(&mut session, "in", "orders").await.unwrap();
    for expected in [&large, "last"] {
        assert_eq!(receiver.recv::<String>().await.unwrap().body(), expected);
    }
}

#[tokio::test]
async fn a_failed_delivery_on_a_topic_comes_back_counted() {
    let data = tempfile::tempdir().unwrap();
    let broker = Broker::start(data.path());
    let (mut connection, mut session) = broker.session().await;
    let builder =
        Receiver::builder().name("in").source("topic://prices/>").receiver_settle_mode(ReceiverSettleMode::Second);
    let mut receiver = builder.attach(&mut session).await.unwrap();
    let mut sender = Sender::attach(&mut session, "out", "topic://prices/eur").await.unwrap();
    assert!(sender.send("1.09").await.unwrap().is_accepted());

    let failed = Modified { delivery_failed: Some(true), undeliverable_here: None, message_annotations: None };
    let delivery = receiver.recv::<String>().await.unwrap();
    receiver.modify(&delivery, failed).await.unwrap();
    let again = receiver.recv::<String>().await.unwrap();
    assert_eq!((again.body().as_str(), again.message().header.as_ref().unwrap().delivery_count), ("1.09", 1));
    receiver.accept(&again).await.unwrap();

    receiver.close().await.unwrap();
    sender.close().await.unwrap();
    session.end().await.unwrap();
    connection.close().await.unwrap();
}
