//! This crate's bounds and timings.

use std::time::Duration;

/// Anyone who reaches the peer port can test guesses at the secret offline.
pub const MIN_PEER_SECRET_BYTES: usize = 32;

/// The least memory that a broker is meant to run in. Its budgets shrink no further.
pub const MIN_MEMORY_BYTES: u64 = 128 << 20;

/// The file descriptors that clients cannot take from the log, the peers and the admin API.
pub(crate) const RESERVED_FILES: usize = 256;

/// A container id or a link name.
pub const MAX_NAME_BYTES: usize = 1024;

/// The definitions of all the queues and subscriptions that clients have created, measured as JSON. A plain one takes
/// about 600 bytes.
pub const MAX_CLIENT_DEFINITION_BYTES: usize = 128 << 20;

/// The Topics that clients have created, in one namespace.
pub const MAX_CLIENT_TOPICS: usize = 10_000;

/// The credit that a publisher gets. It is renewed when half is used. More is no faster, and keeps others waiting.
pub(crate) const PUBLISHER_CREDIT: u32 = 8192;

/// A connection that has been busy for this long lets the other tasks of its thread run.
pub(crate) const CONNECTION_TURN: Duration = Duration::from_micros(300);

/// Under a `publishRate`, a publisher gets this much of the rate as credit at a time.
pub(crate) const PACED_CREDIT: Duration = Duration::from_millis(100);

/// What one transaction may hold: its messages, and a few dozen bytes for each of them and for each run of outcomes.
pub(crate) const TRANSACTION_BYTES: usize = 16 << 20;

/// A connection whose transactions hold no more than this can use the memory that is closed to the others.
pub(crate) const SMALL_TRANSACTIONS_BYTES: usize = 256 << 10;

/// From a transaction's first work to its commit.
pub(crate) const TRANSACTION_AGE: Duration = Duration::from_secs(600);

/// On one connection, with those that are being committed.
pub(crate) const OPEN_TRANSACTIONS: usize = 1024;

/// The credit of a link to the transaction coordinator, and the largest message on it.
pub(crate) const COORDINATOR_CREDIT: u32 = 256;
pub(crate) const COORDINATOR_MESSAGE_BYTES: u64 = 4096;

/// How long a Qpid JMS consumer that has failed a message is sent no redelivery, unless it asks for credit.
pub(crate) const PARTING_REST: Duration = Duration::from_millis(250);

/// How long a connection still waits for a leader once its client has left, and once the broker wants it closed.
pub(crate) const PARTED_PATIENCE: Duration = Duration::from_secs(10);
pub(crate) const DISMISSED_PATIENCE: Duration = Duration::from_secs(2);

/// A connection's messages go to a group in batches of about this size.
pub(crate) const BATCH_BYTES: usize = 256 << 10;

/// A connection is not read while this much of what it published awaits a sync.
pub const UNCONFIRMED_BYTES: usize = 4 << 20;

/// While all connections together have this much, or less under a low memory limit, each may have only one read's worth.
pub const ALL_UNCONFIRMED_BYTES: usize = 64 << 20;

/// The most messages that are set aside for a consumer and not yet sent, whatever its credit.
pub(crate) const UNSENT_MESSAGES: u32 = 16_384;

/// How much one consumer sends before the next one on its connection has a turn.
pub(crate) const TURN_BYTES: usize = 256 << 10;

/// A connection waits for a sync once its `modified` outcomes have queued this much in annotations.
pub(crate) const UNSYNCED_ANNOTATION_BYTES: usize = 1 << 20;

/// How long a consumer that has met a message too large for it may take to settle the earlier ones.
pub(crate) const LAST_OUTCOMES_TIMEOUT: Duration = Duration::from_secs(60);

/// How long costly filters run for one connection before others have a turn.
pub(crate) const FILTER_TURN: Duration = Duration::from_millis(20);

/// How often a publisher that was held back for lack of disk space or of a lease is looked at again.
pub(crate) const CREDIT_RETRY: Duration = Duration::from_millis(250);

/// How often a queue that ends when it is empty, or abandoned, is looked at.
pub(crate) const EMPTINESS_POLL: Duration = Duration::from_millis(200);

/// How long a connection routes before the others on its thread have a turn, and after how many messages it looks.
pub(crate) const ROUTING_TURN: Duration = Duration::from_millis(2);
pub(crate) const ROUTING_TURN_CHECK_MESSAGES: usize = 32;
/// How long one message's route through several Topics may take before it leaves the I/O thread.
pub(crate) const INLINE_ROUTE_TIME: Duration = Duration::from_micros(250);
/// `explain` says why queues were missed at this many of a route's first topics.
pub(crate) const EXPLAINED_HOPS: usize = 32;

/// How patiently a client ID that is in use is waited for.
pub(crate) const CLIENT_ID_TRIES: u32 = 25;
pub(crate) const CLIENT_ID_RETRY: Duration = Duration::from_millis(20);

/// How long a closing connection gets to take our last frames.
pub(crate) const FAREWELL: Duration = Duration::from_secs(2);

/// How long a stopping broker waits for its connections.
pub(crate) const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);

/// How long an HTTP client may take over a request's head, or idle between requests.
pub(crate) const HTTP_HEAD_TIMEOUT: Duration = Duration::from_secs(60);

/// How long a listener rests after it could not accept, as when the process is out of file descriptors.
pub(crate) const ACCEPT_RETRY: Duration = Duration::from_millis(100);

/// A request's head, and what one read of its body brings.
pub(crate) const HTTP_BUFFER_BYTES: usize = 32 << 10;

/// The rows of a page of the console, of one of its short lists, and the namespaces that it offers to choose from.
pub(crate) const CONSOLE_PAGE_ROWS: usize = 50;
pub(crate) const CONSOLE_TOP_ROWS: usize = 6;
pub(crate) const CONSOLE_NAMESPACES: usize = 500;

/// It draws attention to a queue whose consumer has held a message for this long.
pub(crate) const CONSOLE_HELD_MS: u64 = 60_000;

/// What its picture holds: queues, not counting their dead-letter queues; topics; and the topics of one queue.
pub(crate) const CONSOLE_DRAWN_QUEUES: usize = 24;
pub(crate) const CONSOLE_DRAWN_TOPICS: usize = 32;
pub(crate) const CONSOLE_DRAWN_RULES: usize = 8;

/// What a WebSocket reads ahead to find a frame's header, and the most that we put in one frame.
pub(crate) const WEBSOCKET_READ_BYTES: usize = 1024;
pub(crate) const WEBSOCKET_WRITE_BYTES: usize = 64 << 10;

/// Sockets that wait in the kernel for a listener.
pub(crate) const ACCEPT_BACKLOG: i32 = 4096;

/// From being accepted to the client's open, TLS included.
pub(crate) const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

/// What a socket that has not logged in takes while it is silent, once it has spoken, and besides for TLS.
pub(crate) const SILENT_SOCKET_BYTES: usize = 2 << 10;
pub(crate) const GREETING_BYTES: usize = 10 << 10;
pub(crate) const TLS_GREETING_BYTES: usize = 16 << 10;

/// How long such a socket is safe from newcomers to a full lobby, and how often those look again.
pub(crate) const SILENT_GRACE: Duration = Duration::from_millis(500);
pub(crate) const LOBBY_GRACE: Duration = Duration::from_secs(2);
pub(crate) const LOBBY_RETRY: Duration = Duration::from_millis(10);

/// The resources, Topics and queues in one frame of a backup.
pub(crate) const BACKUP_FRAME_ITEMS: usize = 256;

/// How deeply the values in a frame of a backup may nest.
pub(crate) const BACKUP_NESTING: usize = 32;

/// The most messages that a restore takes in one frame, and how long it waits for a group to store them.
pub(crate) const RESTORE_MESSAGES: u64 = 1 << 14;
pub(crate) const RESTORE_PATIENCE: Duration = Duration::from_secs(30);

/// What an idle connection takes without its links, and besides for TLS. As much waits in TLS or a WebSocket at most.
pub(crate) const CONNECTION_BYTES: usize = 18 << 10;
pub(crate) const TLS_CONNECTION_BYTES: usize = 12 << 10;
pub(crate) const UNFLUSHED_BYTES: usize = 64 << 10;

/// Traffic is counted in whole units of this. What is left over is part of `CONNECTION_BYTES`.
pub(crate) const TRAFFIC_UNIT_BYTES: usize = 4 << 10;

/// While memory is full, how long the connection that holds most has to halve that, and how often it is looked at.
pub(crate) const MEMORY_TURN: Duration = Duration::from_secs(5);
pub(crate) const MEMORY_PATROL: Duration = Duration::from_millis(20);

/// How long room is kept for a large delivery whose turn has come.
pub(crate) const ROOM_PROMISE: Duration = Duration::from_secs(2);

pub(crate) const BACKLOG_CHECK_PERIOD: Duration = Duration::from_millis(250);

/// A fetch of bodies that takes longer, or whose group is seen to have no leader, stops holding up the next.
pub(crate) const LOAD_TURN: Duration = Duration::from_secs(5);
pub(crate) const LOAD_CHECK_PERIOD: Duration = Duration::from_millis(100);

/// After this many failures, logins by one name from one address are checked one in each interval. One that would
/// wait longer than the last of these is told to try later.
pub(crate) const FREE_FAILURES_BY_NAME: u32 = 5;
pub(crate) const GUESS_INTERVAL: Duration = Duration::from_secs(1);
pub(crate) const MAX_GUESS_WAIT: Duration = Duration::from_secs(5);

/// After this many, whatever the names, an address shares one thread with its like, and its refusals are delayed.
pub(crate) const FREE_FAILURES_BY_ADDRESS: u32 = 20;
pub(crate) const REFUSAL_DELAY: Duration = Duration::from_secs(1);
/// In how many other namespaces a bare user name is tried, for a client that has yet to name its virtual host.
pub(crate) const MAX_NAMESAKES: usize = 64;
/// Such a login is refused no sooner, so that the time does not tell how many namespaces have the name.
pub(crate) const NAMESAKE_REFUSAL_TIME: Duration = Duration::from_millis(250);

/// Failures are remembered for between one and two of these periods, or for between one and two of this many records.
pub(crate) const FAILURE_PERIOD: Duration = Duration::from_secs(60);
pub(crate) const FAILURE_RECORDS: usize = 8192;

pub(crate) const MAX_SCRAM_MESSAGE_BYTES: usize = 2048;

pub(crate) const TLS_RELOAD_PERIOD: Duration = Duration::from_secs(1);

/// Peers that are in their handshakes.
pub(crate) const PEER_LOBBY_SEATS: usize = 64;
pub(crate) const PEER_LOBBY_BYTES: usize = 2 << 20;

/// How often a quiet link between pods is probed, and how long it may go unanswered.
pub(crate) const PEER_KEEP_ALIVE: Duration = Duration::from_secs(2);
pub(crate) const PEER_SILENCE: Duration = Duration::from_secs(10);

/// A connection's links to `/management`, of which a client needs two.
pub const MAX_MANAGEMENT_LINKS: usize = 16;

/// The requests that one of them may have unanswered, and the size of each.
pub const MANAGEMENT_CREDIT: u32 = 8;
pub const MAX_MANAGEMENT_REQUEST_BYTES: u64 = 32 << 10;

/// The encoded arguments of a queue or a binding.
pub const MAX_ARGUMENT_BYTES: usize = 4096;

/// How long a retained queue goes on collecting, unless its resource said otherwise.
pub(crate) const COLLECT_AFTER_REMOVAL_MS: u64 = 15 * 60 * 1000;

/// It stops when no more than this part of its namespace's quota is left, which stays for the queues in force.
pub(crate) const QUOTA_RESERVE_PARTS: u64 = 10;

/// How long a pod may route without word from the coordinator. It outlasts an election. It is also the longest that a
/// change waits for a pod that has died, and the silence after which a line counts as broken.
pub(crate) const LEASE: Duration = Duration::from_secs(3);
pub(crate) const LEASE_RENEWAL: Duration = Duration::from_millis(500);

/// How long a new coordinator gives the pods to register, before it decides anything without them.
pub(crate) const GATHERING: Duration = Duration::from_millis(250);

/// How long a pod may be missing before its shared subscriptions start again elsewhere, without their messages.
pub(crate) const RESCUE_PATIENCE: Duration = Duration::from_secs(1);

/// How long a pod may be missing before its nodes in memory, and those that only its clients held, end.
pub(crate) const POD_PATIENCE: Duration = Duration::from_secs(8);

/// How long an open, an attach or an admin request waits for there to be a coordinator.
pub(crate) const COORDINATOR_PATIENCE: Duration = Duration::from_secs(5);

/// How long a pod waits for its first lease on a line, or to catch up with the topology.
pub(crate) const WELCOME_PATIENCE: Duration = Duration::from_secs(10);

/// How long a stopping pod tries to give its lease back.
pub(crate) const GOODBYE_PATIENCE: Duration = Duration::from_secs(1);

/// How soon a pod dials the coordinator again, and how soon that looks again at whether it has its majority.
pub(crate) const LINE_RETRY: Duration = Duration::from_millis(50);
pub(crate) const MAJORITY_RETRY: Duration = Duration::from_millis(5);

/// How much of the queues' metrics is made at a time, and so what a scraper that does not read can hold.
pub(crate) const SAMPLES_PER_PIECE: usize = 16;

/// For how long a measurement of a namespace's bytes lets messages in, and for how long it turns them away.
pub(crate) const QUOTA_SHARE_AGE: Duration = Duration::from_secs(1);
pub(crate) const QUOTA_REFUSAL_AGE: Duration = Duration::from_millis(50);

/// The copies of one queue's dead letters that are routed in one go.
pub(crate) const DEAD_LETTER_COPIES: usize = 16_384;

/// How long a client waits for the dead letters of a queue that it purges, deletes or may end by leaving,
/// and how often it looks.
pub(crate) const LAST_LETTERS_PATIENCE: Duration = Duration::from_secs(2);
pub(crate) const LAST_LETTERS_POLL: Duration = Duration::from_millis(10);

/// How long an admin request waits for a queue's leader, and how often it looks.
pub(crate) const LEADER_PATIENCE: Duration = Duration::from_secs(5);
pub(crate) const LEADER_POLL: Duration = Duration::from_millis(50);

/// How long it waits for a page of messages to be read, or a batch to be stored.
pub(crate) const STORAGE_PATIENCE: Duration = Duration::from_secs(30);

/// What a peek shows unless it asks for more, and the most messages that it can ask for.
pub(crate) const PEEK_MESSAGES: usize = 20;
pub(crate) const PEEK_BODY_BYTES: usize = 4096;
pub(crate) const MAX_PEEK_MESSAGES: usize = 1000;

/// A peek answers with what it has once that is this large, or it has searched for this long.
pub(crate) const PEEK_ANSWER_BYTES: usize = 8 << 20;
pub(crate) const PEEK_SEARCH: Duration = Duration::from_secs(2);

/// After this long, an explanation stops working out which part of each filter turns a message away.
pub(crate) const DIAGNOSIS_TIME: Duration = Duration::from_secs(2);

/// A message that has failed this often is sent by itself. Once is too common: any restart of a consumer does that.
pub(crate) const SUSPECT_DELIVERY_COUNT: u32 = 2;

/// How long a connection's deliveries wait for that, and for how long a client that was too slow is not tried again.
pub(crate) const ISOLATION_WAIT: Duration = Duration::from_millis(250);
pub(crate) const ISOLATION_PAUSE: Duration = Duration::from_secs(60);

/// A group that has had no leader for this long is not merely electing one.
pub(crate) const ELECTION_TIME: Duration = Duration::from_secs(3);
