use std::sync::Arc;
use std::time::{Duration, Instant};

use moorline_metadata::Need;
use moorline_model::{Error, ErrorKind, GroupId, QueueId, TransactionId};
use moorline_queue::{Acknowledgement, ConsumerId, DeliveryOptions, Seq, Settlement};
use moorline_runtime::now;

use super::open::{Enlisted, OpenTransactions};
use crate::limits::{OPEN_TRANSACTIONS, SMALL_TRANSACTIONS_BYTES, TRANSACTION_AGE, TRANSACTION_BYTES};
use crate::memory::{Pool, TransactionBudget};
use crate::session::draft::{RoutedMessage, Target};

const HOME: GroupId = GroupId(1);
const CONSUMER: ConsumerId = ConsumerId(1);

/// A connection with one open transaction.
struct Client {
    open: OpenTransactions<()>,
    id: TransactionId,
    now: Instant,
}

impl Client {
    fn new(pool: &Arc<Pool>) -> Self {
        Self::of("a", pool)
    }

    fn of(namespace: &str, pool: &Arc<Pool>) -> Self {
        let mut open = OpenTransactions::new(TransactionBudget(pool.portion(namespace)));
        Self { id: open.declare((), 0).unwrap(), open, now: now() }
    }

    fn alone() -> Self {
        Self::new(&Pool::new(4 * TRANSACTION_BYTES))
    }

    fn send(&mut self, group: GroupId, bytes: usize) -> Result<(), Error> {
        let (targets, need) = (
            &[Target { group, queue: QueueId(1), unfiltered: false, nonblocking: false, has_key_settings: false }],
            &Arc::new(Need::OwnTemporary),
        );
        let routed = RoutedMessage {
            message: &vec![0; bytes],
            delivery_options: DeliveryOptions::default(),
            targets,
            addressed: true,
        };
        self.open.send(self.id, &routed, need, |_| false, self.now)
    }

    /// Returns whether the outcome is held.
    fn accept(&mut self, group: GroupId, message: Seq) -> bool {
        let acknowledgement =
            Acknowledgement { consumer: CONSUMER, messages: message..message + 1, settlement: Settlement::Accepted };
        let outcome = Enlisted {
            is_read: false,
            link: (),
            group,
            queue: QueueId(1),
            acknowledgement,
            annotation_bytes: 0,
            awaits_settlement: false,
        };
        self.open.enlist(self.id, outcome, self.now).is_none()
    }

    fn failure(mut self) -> Option<ErrorKind> {
        self.open.close(self.id).unwrap().failure.map(|error| error.kind)
    }
}

#[test]
fn age_counts_from_the_first_work() {
    let mut client = Client::alone();
    client.now += 10 * TRANSACTION_AGE;
    assert!(client.open.expire(client.now).is_empty());
    assert!(client.accept(HOME, 0));
    let deadline = client.now + TRANSACTION_AGE;
    client.now += Duration::from_secs(1);
    client.send(HOME, 1).unwrap();
    assert_eq!(client.open.next_deadline(), Some(deadline));
    assert!(client.open.expire(deadline - Duration::from_millis(1)).is_empty());
    assert_eq!(client.open.expire(deadline).len(), 1);
    assert_eq!((client.open.next_deadline(), client.open.outcomes().count()), (None, 0));
    assert_eq!(client.failure(), Some(ErrorKind::TransactionTimeout));
}

#[test]
fn a_second_raft_group_fails_it_and_a_memory_group_does_not() {
    let mut client = Client::alone();
    client.send(moorline_model::memory_group(moorline_model::NodeId(0)), 1).unwrap();
    client.send(HOME, 1).unwrap();
    assert!(client.accept(HOME, 0) && client.accept(GroupId(2), 1));
    assert!(client.send(HOME, 1).unwrap_err().description.contains("different Raft groups"));
    assert_eq!(client.failure(), Some(ErrorKind::NotAllowed));
}

#[test]
fn one_that_is_too_large_frees_its_messages_and_keeps_its_outcomes() {
    let pool = Pool::new(2 * TRANSACTION_BYTES);
    let mut client = Client::new(&pool);
    assert!(client.accept(HOME, 5) && client.accept(HOME, 6));
    client.send(HOME, TRANSACTION_BYTES - 4096).unwrap();
    assert!(client.send(HOME, 4096).unwrap_err().description.contains("exceeds the limit"));
    assert!(client.open.outcomes().map(|held| &held.acknowledgement.messages).eq([&(5..7)]));
    Client::new(&pool).send(HOME, TRANSACTION_BYTES - 4096).unwrap();
}

#[test]
fn scattered_outcomes_are_bounded_too() {
    let mut client = Client::alone();
    let held = (0..).take_while(|&message| client.accept(HOME, 2 * message)).count();
    assert_eq!(held, TRANSACTION_BYTES / size_of::<Enlisted>());
    assert_eq!(client.failure(), Some(ErrorKind::OverLimit));
}

#[test]
fn large_transactions_share_one_pool_and_leave_room_for_small_ones() {
    let pool = Pool::new(20 * SMALL_TRANSACTIONS_BYTES);
    let mut hog = Client::new(&pool);
    hog.send(HOME, 12 * SMALL_TRANSACTIONS_BYTES - 4096).unwrap();
    assert!(Client::new(&pool).send(HOME, SMALL_TRANSACTIONS_BYTES).unwrap_err().description.contains("memory"));
    Client::new(&pool).send(HOME, SMALL_TRANSACTIONS_BYTES / 2).unwrap();
    drop(hog);
    Client::new(&pool).send(HOME, 11 * SMALL_TRANSACTIONS_BYTES).unwrap();
}

#[test]
fn many_small_transactions_of_one_namespace_leave_room_for_another() {
    let (pool, bytes) = (Pool::new(20 * SMALL_TRANSACTIONS_BYTES), SMALL_TRANSACTIONS_BYTES - 1024);
    let mut crowd = [(); 20].map(|()| Client::new(&pool));
    assert_eq!(crowd.iter_mut().filter_map(|client| client.send(HOME, bytes).ok()).count(), 16);
    Client::of("b", &pool).send(HOME, bytes).unwrap();
}

#[test]
fn a_large_transaction_fits_beside_a_namespace_that_has_used_its_share() {
    let pool = Pool::new(25 * SMALL_TRANSACTIONS_BYTES);
    let mut crowd = [(); 25].map(|()| Client::new(&pool));
    assert!(crowd.iter_mut().any(|client| client.send(HOME, SMALL_TRANSACTIONS_BYTES - 1024).is_err()));
    Client::of("b", &pool).send(HOME, 2 * SMALL_TRANSACTIONS_BYTES).unwrap();
}

#[test]
fn a_transaction_that_can_never_fit_is_not_told_to_try_again() {
    let pool = Pool::new(20 * SMALL_TRANSACTIONS_BYTES);
    let error = Client::new(&pool).send(HOME, 13 * SMALL_TRANSACTIONS_BYTES).unwrap_err().description;
    assert!(
        error.contains("3145728 bytes that the broker's memory limit allows") && !error.contains("again"),
        "{error}"
    );
}

#[test]
fn those_that_are_committing_count_as_open() {
    let mut client = Client::alone();
    assert!(client.open.declare((), OPEN_TRANSACTIONS - 2).is_ok());
    assert!(client.open.declare((), OPEN_TRANSACTIONS - 2).is_err());
}
