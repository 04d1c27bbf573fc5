//! This crate's bounds and timings.

use std::time::Duration;

/// `explain` says why queues were missed at this many of a route's first topics.
pub(crate) const EXPLAINED_HOPS: usize = 32;
/// How long an HTTP client may take over a request's head, or idle between requests.
pub(crate) const HTTP_HEAD_TIMEOUT: Duration = Duration::from_secs(60);
/// A request's head, and what one read of its body brings.
pub(crate) const HTTP_BUFFER_BYTES: usize = 32 << 10;
/// The rows of a page of the console, of one of its short lists, and the namespaces that it offers to choose from.
pub(crate) const CONSOLE_PAGE_ROWS: usize = 50;
pub(crate) const CONSOLE_TOP_ROWS: usize = 6;
pub(crate) const CONSOLE_NAMESPACES: usize = 500;
/// Of how many queues with waiting messages one request examines the consumers: in one namespace, in all, and at once.
pub(crate) const CONSOLE_EXAMINED_PER_NAMESPACE: usize = 64;
pub(crate) const CONSOLE_EXAMINED: usize = 512;
pub(crate) const CONSOLE_EXAMINED_AT_ONCE: usize = 8;
/// What its picture holds: queues, not counting their dead-letter queues; topics; and the topics of one queue.
pub(crate) const CONSOLE_DRAWN_QUEUES: usize = 24;
pub(crate) const CONSOLE_DRAWN_TOPICS: usize = 32;
pub(crate) const CONSOLE_DRAWN_RULES: usize = 8;
/// What a WebSocket reads ahead to find a frame's header, and the most that we put in one frame.
pub(crate) const WEBSOCKET_READ_BYTES: usize = 1024;
pub(crate) const WEBSOCKET_WRITE_BYTES: usize = 64 << 10;
/// The resources, Topics and queues in one frame of a backup.
pub(crate) const BACKUP_FRAME_ITEMS: usize = 256;
/// How deeply the values in a frame of a backup may nest.
pub(crate) const BACKUP_NESTING: usize = 32;
/// The most messages that a restore takes in one frame, and how long it waits for a group to store them.
pub(crate) const RESTORE_MESSAGES: u64 = 1 << 14;
/// The highest offset that a backup can give a stream. Clients get offsets as signed numbers.
pub(crate) const RESTORED_OFFSET: u64 = 1 << 62;
pub(crate) const RESTORE_TIMEOUT: Duration = Duration::from_secs(30);
/// How much of the queues' metrics is made at a time, and so what a scraper that does not read can hold.
pub(crate) const SAMPLES_PER_PIECE: usize = 16;
/// How many of one stream's named readers get a series, and where their names are cut. With its own 8 series, a stream
/// then has no more than a queue.
pub(crate) const LABELLED_READERS: usize = 10;
pub(crate) const READER_LABEL_CHARS: usize = 100;
/// Lags below this rank the same for labels, since a reader that keeps up has them too.
pub(crate) const ORDINARY_LAG: u64 = 1024;
/// How many resources are put into JSON at a time, and so looked up under one hold of the topology's lock.
pub(crate) const LISTED_PER_PAGE: usize = 256;
/// How long an admin request waits for a queue's leader.
pub(crate) const LEADER_TIMEOUT: Duration = Duration::from_secs(5);
/// How long it waits for a page of messages to be read, or a batch to be stored.
pub(crate) const STORAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// One request of a replay answers after about this long, so that it shows progress and gives up its turn.
pub(crate) const REPLAY_STEP: Duration = Duration::from_secs(1);
/// What a peek shows unless it asks for more, and the most messages that it can ask for.
pub(crate) const PEEK_MESSAGES: usize = 20;
pub(crate) const PEEK_BODY_BYTES: usize = 4096;
pub(crate) const MAX_PEEK_MESSAGES: usize = 1000;
/// A peek answers with what it has once that is this large, or it has searched for this long.
pub(crate) const PEEK_ANSWER_BYTES: usize = 8 << 20;
pub(crate) const PEEK_SEARCH: Duration = Duration::from_secs(2);
/// After this long, an explanation stops working out which part of each filter turns a message away.
pub(crate) const DIAGNOSIS_TIME: Duration = Duration::from_secs(2);
/// The largest message that the admin API sends. It is outside the budget for traffic until it is published.
pub(crate) const SEND_MESSAGE_BYTES: usize = 1 << 20;
/// How long such a message waits for credit, and how long its answer waits for its session to leave.
pub(crate) const SEND_CREDIT_TIMEOUT: Duration = Duration::from_secs(2);
pub(crate) const SEND_LEAVE_TIMEOUT: Duration = Duration::from_secs(1);
/// How many queues the audit record of a redrive or a restore names.
pub(crate) const AUDITED_QUEUES: usize = 8;
/// The requests that one namespace may have under way on a pod: those that only look, and those that need `Operate`.
pub(crate) const TEAM_VIEWS: usize = 8;
pub(crate) const TEAM_OPERATIONS: usize = 3;
/// How long a further one waits for its turn, and how long a request's body may take to arrive.
pub(crate) const TEAM_TURN_TIMEOUT: Duration = Duration::from_secs(10);
pub(crate) const TEAM_BODY_TIMEOUT: Duration = Duration::from_secs(300);
/// The largest body of a route that takes no message and no resources. JSON can take fifty times its size once parsed.
pub(crate) const SMALL_BODY_BYTES: usize = 128 << 10;
/// The same bound for the application properties of a message that is given as JSON.
pub(crate) const JSON_PROPERTIES_BYTES: usize = 64 << 10;
/// A frame of a backup that a team restores: its size, its maps and arrays, and all its values. Each has room for the
/// largest that the broker writes of messages, and for 30,000 subscriptions.
pub(crate) const TEAM_FRAME_BYTES: usize = 24 << 20;
pub(crate) const TEAM_FRAME_CONTAINERS: usize = 100_000;
pub(crate) const TEAM_FRAME_VALUES: usize = 1_000_000;
/// What a record of deaths may add to the largest message.
pub(crate) const DEATHS_BYTES: usize = 256 << 10;
/// Annotations are stored beside a message, and no quota counts them. So a team restores up to this many times the
/// message's own size of them.
pub(crate) const TEAM_ANNOTATION_FACTOR: usize = 16;

/// As for the value of a label in Kubernetes.
pub const MAX_ZONE_BYTES: usize = 63;
