//! This crate's bounds and timings.

use std::time::Duration;

/// A large state waits for this many times its own size of log, so that snapshots stay a small part of what is written.
pub(crate) const SNAPSHOT_SPACING: u64 = 4;
/// A quiet group also takes snapshots, so that its few entries pin no segment. It spends about this much on them.
pub(crate) const QUIET_SNAPSHOT_BYTES_PER_SECOND: u64 = 1 << 20;
/// It does not wait for that once its entries keep this much of the other groups' log from being freed.
pub(crate) const PINNED_BYTES: u64 = 1 << 30;
/// How often a group looks for space to give back.
pub const HOUSEKEEPING_PERIOD: Duration = Duration::from_secs(1);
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
pub const RETURN_LEADERSHIP_AFTER: Duration = Duration::from_secs(3);
/// The pause between attempts to reach a leader.
pub const RETRY: Duration = Duration::from_millis(50);
/// Connecting to a peer, with both handshakes.
pub(crate) const DIAL_TIMEOUT: Duration = Duration::from_millis(1500);
/// A call to a peer. One that carries bodies gets longer, at the slowest rate.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(3);
pub(crate) const SLOWEST_BYTES_PER_SECOND: usize = 4 << 20;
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
/// One call to a follower takes no further entry at this size.
pub(crate) const APPEND_BYTES: usize = 4 << 20;
/// One part of a snapshot's transfer ends at either of these.
pub const TRANSFER_PART_BYTES: usize = 2 << 20;
pub const TRANSFER_PART_RUNS: usize = 8192;
/// A transfer that makes no progress for this long is begun again.
pub(crate) const TRANSFER_SILENCE: Duration = Duration::from_secs(10);
/// The pause after a transfer that has failed, in which the group can take a newer snapshot.
pub(crate) const TRANSFER_RETRY: Duration = Duration::from_secs(2);
/// How long an import waits for the log to give back space, and how often it looks.
pub(crate) const RECLAIM_TIMEOUT: Duration = Duration::from_secs(3);
pub(crate) const RECLAIM_POLL: Duration = Duration::from_millis(50);
/// After an import has run out of room, one that seems too large is not tried for this long.
pub(crate) const DOUBTFUL_IMPORT_PERIOD: Duration = Duration::from_secs(600);
/// No more entries than this are kept for a member that is behind, since each takes memory in the log's index.
pub(crate) const RETAINED_ENTRIES: u64 = 1 << 19;
/// The least time that a member gets to catch up from a snapshot, before the log that follows it may be purged.
pub(crate) const CATCH_UP_ALLOWANCE: Duration = Duration::from_secs(5);
/// How many messages go out together on a channel that sends batches, and the size of the pieces that carry them.
pub(crate) const BATCH_MESSAGES: usize = 256;
pub(crate) const PIECE_BYTES: usize = 256 << 10;
