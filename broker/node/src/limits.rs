//! This crate's bounds and timings.

use std::time::Duration;

/// How long settlements and delivery marks wait for an enqueue whose sync they can share.
pub(crate) const LAZY_DELAY: Duration = Duration::from_millis(4);
/// A group takes a snapshot after this much log, which bounds what a restart replays.
pub(crate) const SNAPSHOT_AFTER_BYTES: u64 = 32 << 20;
/// How many queues' dead letters, of about 1 MiB each, a pod reads and rewrites at once.
pub(crate) const LETTER_READERS: usize = 2;
/// No more dead letters are sent to a group while it has this much of them unanswered.
pub(crate) const LETTER_PIPELINE_BYTES: usize = 4 << 20;
/// Dead letters whose target did not take them are tried again after the first of these, doubling up to the second.
pub(crate) const FIRST_LETTER_RETRY: Duration = Duration::from_millis(50);
pub(crate) const LAST_LETTER_RETRY: Duration = Duration::from_secs(1);
/// How long dead letters wait for a congested group, before their targets are looked up again.
pub(crate) const LETTER_PIPELINE_TIMEOUT: Duration = Duration::from_secs(5);
/// A move between groups that is still unfinished after this long is taken over by its source's leader.
pub(crate) const MOVE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a leader looks for such moves, and how long a move waits for its turn before it asks again.
pub(crate) const MOVE_CHECK_PERIOD: Duration = Duration::from_secs(1);
pub(crate) const MOVE_TURN_RETRY: Duration = Duration::from_millis(20);
/// How many backups may read a group at once. Each has a copy of its state.
pub(crate) const READ_SNAPSHOTS_PER_GROUP: usize = 4;
/// How long a backup waits for a group to have a leader, and for a page from another pod.
pub(crate) const READ_SNAPSHOT_WAIT: Duration = Duration::from_secs(10);
pub(crate) const READ_SNAPSHOT_CALL_TIMEOUT: Duration = Duration::from_secs(20);
/// A backup that has been silent for this long no longer keeps bodies from being freed.
pub const READ_SNAPSHOT_IDLE: Duration = Duration::from_secs(60);
/// What temporary queues and non-durable subscriptions may hold together. From half of it, each is held to a share.
pub const MEMORY_GROUP_BYTES: u64 = 256 << 20;
/// The memory group looks for bodies to free after taking in at least one part in this many of what it may hold.
pub(crate) const SWEEP_PARTS: u64 = 32;
/// How long a stopping pod waits for its candidates to be elected.
pub(crate) const HAND_OVER_WAIT: Duration = Duration::from_secs(1);
/// How long a change of the topology, a purge or a stop waits for a data group.
pub(crate) const GROUP_WAIT: Duration = Duration::from_secs(3);
/// How often each pod asks each other for its report, and how long after the asking a report is believed.
pub(crate) const REPORT_PERIOD: Duration = Duration::from_millis(500);
pub(crate) const REPORT_LIFETIME: Duration = Duration::from_millis(1500);
/// Between two reports, a peer's room is not taken to fall below one part in this many of its reserve.
pub(crate) const LEAST_ESTIMATE_PARTS: u64 = 16;
/// What a namespace publishes to low disks is remembered for between one and two of these.
pub(crate) const BURST_PERIOD: Duration = Duration::from_secs(1);
/// A namespace's queues have an alarm each up to this many. The rest share one about the whole namespace.
pub(crate) const ALARMS_PER_NAMESPACE: usize = 32;
/// How many alarms a pod tells the others of in each report, and how long the message of one may be.
pub(crate) const ALARMS_PER_REPORT: usize = 256;
pub(crate) const ALARM_MESSAGE_BYTES: usize = 512;
/// How often a pod that has alarms looks for those that have ended.
pub(crate) const ALARM_SWEEP_PERIOD: Duration = Duration::from_secs(1);
/// How many namespaces' missed messages are counted. The one that has missed none for the longest is forgotten.
pub(crate) const MISSED_NAMESPACES: usize = 1024;
/// How many of a leaderless group's queues are named, in all and of one namespace, and how much of each name is given.
pub(crate) const NAMED_QUEUES: usize = 6;
pub(crate) const NAMED_QUEUES_PER_NAMESPACE: usize = 2;
pub(crate) const NAMED_QUEUE_CHARS: usize = 64;
/// How long an alarm lasts after a quota has last refused something. A scrape each minute still sees it.
pub const QUOTA_ALARM_TIME: Duration = Duration::from_secs(60);
/// How often a pod that waits to join says what it waits for, and asks a node that is not in the cluster.
pub(crate) const REMINDER_PERIOD: Duration = Duration::from_secs(5);
/// How long every pod has to be ready for a newer cluster version before it rises. A last pod that fails as it starts
/// then leaves the way back open.
pub const VERSION_RISE_DELAY: Duration = Duration::from_secs(5);
/// How long a new cluster waits for all its founders, so that its first queues start with all their members.
pub(crate) const FOUNDERS_WAIT: Duration = Duration::from_secs(10);
/// How long an empty pod whose list names only itself listens for a cluster that it belongs to.
pub(crate) const CALLERS_WAIT: Duration = Duration::from_secs(2);
/// How long a pod with a damaged log waits for the others to show that they can do without it.
pub(crate) const REBUILD_WAIT: Duration = Duration::from_secs(30);
/// How long a leader may take to say how deep its queues are.
pub(crate) const DEPTHS_TIMEOUT: Duration = Duration::from_secs(1);
/// How many queues a scrape reads while it keeps their group from its work.
pub(crate) const STATS_PER_LOCK: usize = 256;
/// The channels that other pods have opened to the server, and that it has yet to take.
pub(crate) const UNACCEPTED_CHANNELS: usize = 64;
/// A link to a leader says something this often, and is broken after this much silence.
pub(crate) const LINK_PING: Duration = Duration::from_millis(500);
pub(crate) const LINK_SILENCE: Duration = Duration::from_millis(1500);
/// How long a link waits at a pod that is about to lead.
pub(crate) const WELCOME_WAIT: Duration = Duration::from_secs(1);
/// The pipelines' turns, or the events, in one frame of a link.
pub(crate) const FRAME_ITEMS: usize = 32;
/// A consumer waits this long for its pod's copy to have an entry, if that is this close. Then it asks the leader.
pub(crate) const COPY_LAG: Duration = Duration::from_millis(20);
pub(crate) const COPY_LAG_ENTRIES: u64 = 8;
/// A pod without a copy gets about this much of bodies from one call, which is what a consumer sends in one turn.
pub(crate) const READ_AHEAD_BYTES: usize = 256 << 10;
/// A member keeps this much log for another that is behind, or half the folder if that is more.
pub(crate) const RETAINED_LOG_BYTES: u64 = 256 << 20;
/// How often a pod asks the coordinator for a new lease.
pub(crate) const LEASE_RENEWAL: Duration = Duration::from_millis(500);
/// How long a pod waits for its first lease on a channel, or to catch up with the topology.
pub(crate) const FIRST_LEASE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a stopping pod tries to give its lease back.
pub(crate) const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);
/// How soon a pod dials the coordinator again.
pub(crate) const COORDINATOR_RETRY: Duration = Duration::from_millis(50);
/// How often a caller that waits for a group's leader looks for one.
pub const LEADER_POLL: Duration = Duration::from_millis(50);
/// A group that has had no leader for this long is not merely electing one.
pub(crate) const ELECTION_TIME: Duration = Duration::from_secs(3);
/// How often a call that has no coordinator looks at whether it has waited too long.
pub(crate) const CALL_EXPIRY_PERIOD: Duration = Duration::from_millis(100);
/// The history has a point for each period, and an hour of them.
pub const HISTORY_PERIOD_MS: u64 = 10_000;
pub(crate) const HISTORY_POINTS: u32 = 360;
/// How many queues and namespaces have a history. Each takes up to 12 kB.
pub(crate) const HISTORY_SERIES: usize = 512;
/// How many pods keep the history, from the first on, and how long one may take to answer for it.
pub(crate) const HISTORY_PODS: u32 = 3;
pub(crate) const HISTORY_TIMEOUT: Duration = Duration::from_secs(1);
/// Clients choose much of an audit record's text, so each field is cut here.
pub(crate) const AUDIT_TEXT_BYTES: usize = 1024;

/// How often a leader looks for streams that have messages to drop or to compact.
pub(crate) const STREAM_UPKEEP_PERIOD: Duration = Duration::from_millis(500);
/// How many calls a pod makes to one group's leader at a time, for all its streams' readers.
pub(crate) const STREAM_CALLS: usize = 4;
/// How long a leader keeps another pod waiting for a stream to advance, and how often a pod with a copy asks.
pub(crate) const STREAM_POLL_PERIOD: Duration = Duration::from_secs(1);
/// A stream's runs are *mixed* if their entry has this size or more, and they are under one part in this many of it.
pub(crate) const MIXED_ENTRY_BYTES: usize = 128 << 10;
pub(crate) const MIXED_ENTRY_PARTS: usize = 16;
/// A stream with this many mixed runs in this much of its group's log is compacted. That has to come well within the four
/// segments for which a busy log puts off copying, so the leader looks more often meanwhile.
pub(crate) const MIXED_RUNS: usize = 8;
pub(crate) const MIXED_WINDOW_BYTES: usize = 64 << 20;
pub(crate) const MIXED_UPKEEP_PERIOD: Duration = Duration::from_millis(50);
/// The most that a group's leader keeps in copies of mixed runs.
pub(crate) const MIXED_COPY_BYTES: usize = 2 << 20;
