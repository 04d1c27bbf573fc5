//! This crate's bounds and timings.

use std::time::Duration;

/// How long settlements and delivery marks wait for an enqueue whose sync they can share.
pub(crate) const LAZY_DELAY: Duration = Duration::from_millis(4);

/// A group takes a snapshot after this much log, which bounds what a restart replays.
pub(crate) const SNAPSHOT_AFTER_BYTES: u64 = 32 << 20;

/// A large state waits for this many times its own size of log, so that snapshots stay a small part of what is written.
pub(crate) const SNAPSHOT_SPACING: u64 = 4;

/// A quiet group also takes snapshots, so that its few entries pin no segment. It spends about this much on them.
pub(crate) const QUIET_SNAPSHOT_BYTES_PER_SECOND: u64 = 1 << 20;

/// It does not wait for that once its entries keep this much of the other groups' log from being freed.
pub(crate) const PINNED_BYTES: u64 = 1 << 30;

/// How many queues' dead letters, of about 1 MiB each, a pod reads and rewrites at once.
pub(crate) const LETTER_READERS: usize = 2;

/// No more dead letters are sent to a group while it has this much of them unanswered.
pub(crate) const LETTER_LANE_BYTES: usize = 4 << 20;

/// Dead letters whose target did not take them are tried again after the first of these, doubling up to the second.
pub(crate) const FIRST_LETTER_RETRY: Duration = Duration::from_millis(50);
pub(crate) const LAST_LETTER_RETRY: Duration = Duration::from_secs(1);

/// How long dead letters wait for a congested group, before their targets are looked up again.
pub(crate) const LETTER_LANE_TIMEOUT: Duration = Duration::from_secs(5);

/// A move between groups that is still unfinished after this long is taken over by its source's leader.
pub(crate) const MOVE_TIMEOUT: Duration = Duration::from_secs(10);

/// How often a leader looks for such moves, and how long a move waits for its turn before it asks again.
pub(crate) const MOVE_CHECK_PERIOD: Duration = Duration::from_secs(1);
pub(crate) const MOVE_TURN_RETRY: Duration = Duration::from_millis(20);

/// How many backups may read a group at once. Each has a copy of its state.
pub(crate) const CUTS_PER_GROUP: usize = 4;

/// How long a backup waits for a group to have a leader, and for a page from another pod.
pub(crate) const CUT_WAIT: Duration = Duration::from_secs(10);
pub(crate) const CUT_CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// A backup that has been silent for this long no longer keeps bodies from being freed.
pub const CUT_IDLE: Duration = Duration::from_secs(60);

/// How often a group looks for space to give back.
pub(crate) const HOUSEKEEPING_PERIOD: Duration = Duration::from_secs(1);

/// What temporary queues and non-durable subscriptions may hold together. From half of it, each is held to a share.
pub const MEMORY_GROUP_BYTES: u64 = 256 << 20;

/// What one of them may hold, where no setting says.
pub const MEMORY_QUEUE_BYTES: u64 = 64 << 20;

/// The memory group looks for bodies to free after taking in at least one part in this many of what it may hold.
pub(crate) const SWEEP_PARTS: u64 = 32;

/// How many pods a queue asks for. Apply reads it, so it is part of the stored format.
pub(crate) const DEFAULT_MEMBERS: u8 = 3;

/// How many pods vote on the topology. More would only slow each change.
pub(crate) const TOPOLOGY_VOTERS: usize = 5;

/// Node numbers lie below this.
pub const MAX_NODES: u32 = 1 << 16;

/// How often a leader sends a heartbeat, which is most of what an idle pod does.
pub(crate) const HEARTBEAT: Duration = Duration::from_millis(200);

/// Answers that take longer than half the lease cannot keep it up.
pub(crate) const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(350);

/// A follower votes for no one else for this long after it has heard its leader.
pub(crate) const LEADER_LEASE: Duration = Duration::from_millis(700);

/// After the lease it waits between this and the lease again, and then asks for votes.
pub(crate) const ELECTION_TIMEOUT: Duration = Duration::from_millis(400);

/// After saving a vote, a member gives that election this many times as long as the sync took. Another's sync may have
/// to wait for one that is under way.
pub(crate) const ELECTION_PAUSE_SYNCS: u32 = 2;

/// A vote is answered after a sync, and is not asked for again.
pub(crate) const VOTE_TIMEOUT: Duration = Duration::from_secs(20);

/// Leaders are spread over the pods only while an entry is stored within this time.
pub(crate) const QUICK_SYNC: Duration = Duration::from_millis(200);

/// How often the member that should lead asks for votes at its start.
pub(crate) const CAMPAIGN_TRIES: u32 = 8;

/// A member is in sync if it has what was committed this long ago, and has answered since.
pub(crate) const IN_SYNC_WITHIN: Duration = Duration::from_millis(1500);

/// How long the member that should lead has to be in sync before it is given the leadership.
pub(crate) const RETURN_LEADERSHIP_AFTER: Duration = Duration::from_secs(3);

/// How long a stopping pod waits for its heirs to be elected.
pub(crate) const HAND_OVER_WAIT: Duration = Duration::from_secs(1);

/// How long a change of the topology, a purge or a stop waits for a data group.
pub(crate) const GROUP_WAIT: Duration = Duration::from_secs(3);

/// The pause between attempts to reach a leader.
pub(crate) const RETRY: Duration = Duration::from_millis(50);

/// How often each pod asks each other for its report, and how long after the asking a report is believed.
pub(crate) const SURVEY_PERIOD: Duration = Duration::from_millis(500);
pub(crate) const REPORT_LIFETIME: Duration = Duration::from_millis(1500);

/// How often a pod that waits to join says what it waits for, and asks a node that is not in the cluster.
pub(crate) const REMINDER_PERIOD: Duration = Duration::from_secs(5);

/// How long every pod has to be ready for a newer cluster version before it rises. A last pod that fails as it starts
/// then leaves the way back open.
pub(crate) const VERSION_RISE_DELAY: Duration = Duration::from_secs(5);

/// How long a new cluster waits for all its founders, so that its first queues start with all their members.
pub(crate) const FOUNDERS_WAIT: Duration = Duration::from_secs(10);

/// How long an empty pod whose list names only itself listens for a cluster that it belongs to.
pub(crate) const CALLERS_WAIT: Duration = Duration::from_secs(2);

/// How long a pod with a damaged log waits for the others to show that they can do without it.
pub(crate) const REBUILD_WAIT: Duration = Duration::from_secs(30);

/// Connecting to a peer, with both handshakes.
pub(crate) const DIAL_TIMEOUT: Duration = Duration::from_millis(1500);

/// A call to a peer. One that carries bodies gets longer, at the slowest rate.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(3);
pub(crate) const SLOWEST_BYTES_PER_SECOND: usize = 4 << 20;
pub(crate) const DEPTHS_TIMEOUT: Duration = Duration::from_secs(1);

/// How many queues a scrape reads while it keeps their group from its work.
pub(crate) const FIGURES_PER_LOCK: usize = 256;

/// Calls to one peer at a time, the channels that are being opened for them, and those that are kept open.
pub(crate) const CALLS_IN_FLIGHT: usize = 256;
pub(crate) const DIALS_IN_FLIGHT: usize = 4;
pub(crate) const IDLE_CHANNELS: usize = 32;

/// The largest message between pods, and the largest before they have greeted each other.
pub(crate) const FRAME_BYTES: usize = 256 << 20;
pub(crate) const OPENING_BYTES: usize = 16 << 10;

/// A channel gives back a buffer that has grown beyond the first, and reads at least the second.
pub(crate) const CHANNEL_IDLE_BYTES: usize = 64 << 10;
pub(crate) const CHANNEL_READ_BYTES: usize = 8 << 10;

/// The channels that other pods have opened to the server, and that it has yet to take.
pub(crate) const UNACCEPTED_CHANNELS: usize = 64;

/// A link to a leader says something this often, and is broken after this much silence.
pub(crate) const LINK_PING: Duration = Duration::from_millis(500);
pub(crate) const LINK_SILENCE: Duration = Duration::from_millis(1500);

/// How long a link waits at a pod that is about to lead.
pub(crate) const WELCOME_WAIT: Duration = Duration::from_secs(1);

/// The streams' turns, or the events, in one frame of a link.
pub(crate) const FRAME_ITEMS: usize = 32;

/// A consumer waits this long for its pod's copy to have an entry, if that is this close. Then it asks the leader.
pub(crate) const COPY_LAG: Duration = Duration::from_millis(20);
pub(crate) const COPY_LAG_ENTRIES: u64 = 8;

/// One call to a follower takes no further entry at this size.
pub(crate) const APPEND_BYTES: usize = 4 << 20;

/// A member keeps this much log for another that is behind, or half the folder if that is more.
pub(crate) const RETAINED_LOG_BYTES: u64 = 256 << 20;

/// One part of a snapshot's transfer ends at either of these.
pub(crate) const TRANSFER_PART_BYTES: usize = 2 << 20;
pub(crate) const TRANSFER_PART_RUNS: usize = 8192;

/// A transfer that makes no progress for this long is begun again.
pub(crate) const TRANSFER_SILENCE: Duration = Duration::from_secs(10);

/// The least time that a member gets to catch up from a snapshot, before the log that follows it may be purged.
pub(crate) const CATCH_UP_ALLOWANCE: Duration = Duration::from_secs(5);
