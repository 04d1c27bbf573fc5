//! This crate's bounds and timings.

use std::time::Duration;

/// The least memory that a broker is meant to run in. Its budgets shrink no further.
pub const MIN_MEMORY_BYTES: u64 = 128 << 20;
/// The file descriptors that clients cannot take from the log, the peers and the admin API.
pub(crate) const RESERVED_FILES: usize = 256;
/// A container id or a link name.
pub const MAX_NAME_BYTES: usize = 1024;
/// The definitions of all the queues and subscriptions that clients have created, measured as JSON. A plain one takes
/// about 600 bytes.
pub const MAX_CLIENT_DEFINITION_BYTES: usize = 128 << 20;
/// One resource may be declared for each so many bytes of the memory limit.
pub(crate) const MEMORY_BYTES_PER_RESOURCE: u64 = 2 << 10;
/// How many queues are measured and described at a time, where all are listed.
pub const QUEUES_PER_PAGE: usize = 1024;
/// The credit that a publisher gets. It is renewed when half is used. More is no faster, and keeps others waiting.
pub(crate) const PUBLISHER_CREDIT: u32 = 8192;
/// Under a `publishRate`, a publisher gets this much of the rate as credit at a time.
pub(crate) const RATE_WINDOW: Duration = Duration::from_millis(100);
/// What one transaction may hold: its messages, and a few dozen bytes for each of them and for each run of outcomes.
pub const TRANSACTION_BYTES: usize = 16 << 20;
/// A connection whose transactions hold no more than this can use the memory that is closed to the others.
pub(crate) const SMALL_TRANSACTIONS_BYTES: usize = 256 << 10;
/// From a transaction's first work to its commit.
pub(crate) const TRANSACTION_AGE: Duration = Duration::from_secs(600);
/// On one connection, with those that are being committed.
pub(crate) const OPEN_TRANSACTIONS: usize = 1024;
/// How long a connection still waits for a leader once its client has left, and once the broker wants it closed.
pub(crate) const CLIENT_GONE_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const DISMISSAL_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection's messages go to a group in batches of about this size.
pub(crate) const BATCH_BYTES: usize = 256 << 10;
/// A connection is not read while this much of what it published awaits a sync.
pub const UNCONFIRMED_BYTES: usize = 4 << 20;
/// While all connections together have this much, or less under a low memory limit, each may have only one read's worth.
pub const ALL_UNCONFIRMED_BYTES: usize = 64 << 20;
/// A message that can wait for room does so unless this much more would fit, lest its group's leader refuse it.
pub(crate) const HOLDING_MARGIN_BYTES: u64 = 1 << 20;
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
/// How long a connection routes before the others on its thread have a turn, and after how many messages it looks.
pub(crate) const ROUTING_TURN: Duration = Duration::from_millis(2);
pub(crate) const ROUTING_TURN_CHECK_MESSAGES: usize = 32;
/// How long one message's route through several Topics may take before it leaves the I/O thread.
pub(crate) const INLINE_ROUTE_TIME: Duration = Duration::from_micros(250);
/// How often an open with a client ID that is in use is tried again, and after what pause.
pub(crate) const CLIENT_ID_TRIES: u32 = 25;
pub(crate) const CLIENT_ID_RETRY: Duration = Duration::from_millis(20);
/// How long a closing connection gets to take our last frames.
pub const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a stopping broker waits for its connections.
pub(crate) const SHUTDOWN_GRACE: Duration = Duration::from_secs(5);
/// What an idle connection takes without its links, and besides for TLS.
pub(crate) const CONNECTION_BYTES: usize = 18 << 10;
pub(crate) const TLS_CONNECTION_BYTES: usize = 12 << 10;
/// Traffic is counted in whole units of this. What is left over is part of `CONNECTION_BYTES`.
pub(crate) const TRAFFIC_UNIT_BYTES: usize = 4 << 10;
/// While memory is full, how long the connection that holds most has to halve that, and how often it is looked at.
pub(crate) const MEMORY_TURN: Duration = Duration::from_secs(5);
pub(crate) const MEMORY_CHECK_PERIOD: Duration = Duration::from_millis(20);
/// How long room is kept for a large delivery whose turn has come.
pub(crate) const RESERVATION_TIME: Duration = Duration::from_secs(2);
/// How often a pod measures its backlogs, and how long an alarm about them outlasts the last measurement that raised it.
pub(crate) const PRESSURE_CHECK_PERIOD: Duration = Duration::from_millis(250);
pub(crate) const PRESSURE_ALARM_TIME: Duration = Duration::from_secs(2);
/// Large messages fill the traffic budget for a moment in normal work.
pub(crate) const TRAFFIC_ALARM_DELAY: Duration = Duration::from_secs(1);
/// However little room is left, a namespace may grow by one part in this many of the room at which a shortage begins.
pub(crate) const LEAST_GROWTH_PARTS: u64 = 64;

/// How long a subscriber's alarm outlasts the last message that it missed.
pub(crate) const MISSED_ALARM_TIME: Duration = Duration::from_secs(60);
/// How many later bodies a fetch names, for a pod that has no copy.
pub(crate) const READ_AHEAD_BODIES: usize = 2048;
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
/// The length of the passwords that the operator generates.
pub(crate) const UNGUESSABLE_PASSWORD_BYTES: usize = 32;
/// In how many other namespaces a bare user name is tried, for a client that has yet to name its virtual host.
pub(crate) const MAX_NAMESAKES: usize = 64;
/// Such a login is refused no sooner, so that the time does not tell how many namespaces have the name.
pub(crate) const NAMESAKE_REFUSAL_TIME: Duration = Duration::from_millis(250);
/// Failures are remembered for between one and two of these periods, or for between one and two of this many records.
pub(crate) const FAILURE_PERIOD: Duration = Duration::from_secs(60);
pub(crate) const FAILURE_RECORDS: usize = 8192;
pub(crate) const MAX_SCRAM_MESSAGE_BYTES: usize = 2048;
/// How long a token that no known key has signed waits for its issuer's keys to be read again.
pub(crate) const NEW_KEYS_TIMEOUT: Duration = Duration::from_secs(4);
/// How long a new token for an open connection may wait for its check.
pub(crate) const REFRESH_TIMEOUT: Duration = Duration::from_secs(10);
/// The wall clock may be set, so a connection compares its token's expiry with it at least this often.
pub(crate) const EXPIRY_CHECK_PERIOD: Duration = Duration::from_secs(60);
/// A retained queue stops collecting when one part in this many of the quota is left, which stays for the others.
pub(crate) const QUOTA_RESERVE_PARTS: u64 = 10;
/// How often the refusals of one namespace renew its alarm.
pub(crate) const QUOTA_ALARM_RENEWAL: Duration = Duration::from_secs(1);
/// For how long a measurement of a namespace's bytes lets messages in, and for how long it turns them away.
pub(crate) const QUOTA_SHARE_AGE: Duration = Duration::from_secs(1);
pub(crate) const QUOTA_REFUSAL_AGE: Duration = Duration::from_millis(50);
/// The copies of one queue's dead letters that are routed in one go.
pub(crate) const DEAD_LETTER_COPIES: usize = 16_384;
/// How long a client waits for the dead letters of a queue that it purges, deletes or may end by leaving,
/// and how often it looks.
pub(crate) const LETTER_FLUSH_TIMEOUT: Duration = Duration::from_secs(2);
pub(crate) const LETTER_FLUSH_POLL: Duration = Duration::from_millis(10);
/// A message that has failed this often is sent by itself. Once is too common: any restart of a consumer does that.
pub(crate) const SUSPECT_DELIVERY_COUNT: u32 = 2;
/// How long a connection's deliveries wait for the client to settle all else first, and for how long a client that was
/// too slow at that is not tried again.
pub(crate) const ISOLATION_WAIT: Duration = Duration::from_millis(250);
pub(crate) const ISOLATION_PAUSE: Duration = Duration::from_secs(60);
/// How often a waiting connection looks at whether a group still has its leader. After this long it delivers meanwhile.
pub(crate) const LEADER_CHECK_PERIOD: Duration = Duration::from_millis(100);
/// A connection's links lose their credit once this much of theirs waits for a group without a leader.
pub(crate) const STALLED_CREDIT_BYTES: usize = 1 << 20;
/// The connection is not read once this much does.
pub(crate) const STALLED_BYTES: usize = 12 << 20;
/// A connection waits as a whole once this many of its ended links wait for a leader.
pub(crate) const MAX_STALLED_LINKS: usize = 1024;
/// A queue's view names this many of the queues that its dead-letter exchange leads to.
pub(crate) const DEAD_LETTER_QUEUES_SHOWN: usize = 64;
/// How many Topics and subscribers one request visits in a namespace, to find those or the queues of a topic.
pub const FORECAST_STEPS: usize = 50_000;
/// How often the groups are asked what their queues have dropped, and the least time between two records for one queue.
pub(crate) const DROP_POLL_PERIOD: Duration = Duration::from_secs(1);
pub(crate) const DROP_RECORD_PERIOD: Duration = Duration::from_secs(60);
/// A Stream's status has the lags of this many named readers, with this much of each name.
pub(crate) const STATUS_LAGS: usize = 10;
pub(crate) const STATUS_NAME_CHARS: usize = 128;

/// One lookup for a stream's reader finds at most this many series of messages, and tries a filter on about this much.
pub(crate) const LOOKUP_DELIVERIES: usize = 256;
pub(crate) const LOOKUP_SCAN_BYTES: usize = 1 << 20;
/// How far a pod's clock may be ahead of that of a stream's leader, which stamps the messages.
pub(crate) const CLOCK_SKEW_MS: u64 = 5000;
/// The pause before a lookup that follows a missing body.
pub(crate) const LOOKUP_RETRY: Duration = Duration::from_millis(5);
