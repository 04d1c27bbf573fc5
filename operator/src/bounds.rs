//! Every bound of this crate.

use std::time::Duration;

/// How often a broker's topology is compared without an event, which is what finds drift.
pub const RESYNC_INTERVAL: Duration = Duration::from_secs(10);
/// A pass that left work undone is repeated after this, then twice as long each time, up to the resync interval.
pub const FIRST_RETRY_DELAY: Duration = Duration::from_millis(50);
pub const WATCH_RETRY_DELAY: Duration = Duration::from_secs(1);
/// Objects in one page of a list, which is what bounds memory at the start.
pub const LIST_PAGE_OBJECTS: u32 = 250;

/// To the API server, for each Broker.
pub const CONCURRENT_REQUESTS: usize = 16;
/// A pass that hangs on the API server is abandoned after this. Every step can be done again.
pub const PASS_TIMEOUT: Duration = Duration::from_secs(120);
/// More wait for the next pass, so that a new resource is not stuck behind thousands.
pub const MAX_STATUS_WRITES_PER_PASS: usize = 256;
pub const MAX_CONDITION_MESSAGE_BYTES: usize = 1024;

pub const ADMIN_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
pub const ADMIN_REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
pub const MAX_ADMIN_ANSWER_BYTES: usize = 128 << 20;
pub const MAX_CHANGES_PER_REQUEST: usize = 500;
/// Leaves room for the JSON around the changes.
pub const MAX_CHANGE_BYTES_PER_REQUEST: usize = moorline_model::admin::MAX_REQUEST_BYTES / 2;

/// The randomness in a generated password or token.
pub const GENERATED_SECRET_BYTES: usize = 24;
/// How long a broker may take to recover its log before it is restarted.
pub const MAX_STARTUP_SECONDS: u32 = 1800;
