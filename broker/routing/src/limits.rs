//! Every bound of this crate. Stored subscriptions are compiled again at each start, so a bound on what is accepted
//! may rise but never fall.

pub use moorline_xpath::limits::*;

/// A queue's name, a topic or a topic pattern.
pub const MAX_NAME_BYTES: usize = 255;
/// The same, as pods of cluster version 1 have it.
pub const MAX_FIRST_VERSION_NAME_BYTES: usize = 250;
/// The encoded arguments of a queue or a binding.
pub const MAX_ARGUMENT_BYTES: usize = 4096;
pub const MAX_TOPIC_LEVELS: usize = 128;
/// The `KEY` of `/exchanges/X/KEY`, as in RabbitMQ.
pub const MAX_KEY_BYTES: usize = 255;
/// The keys in a message's `x-cc`.
pub const MAX_EXTRA_KEYS: usize = 1024;
/// The subscriptions of a queue, or of a Topic.
pub const MAX_SUBSCRIPTIONS_PER_QUEUE: usize = 1024;
pub const MAX_WEIGHT: u32 = i32::MAX as u32;
/// The patterns in a profile's `publish` list, and again in its `consume` list.
pub const MAX_RIGHTS_PATTERNS: usize = 256;
/// As in Kubernetes.
pub const MAX_RESOURCE_NAME_BYTES: usize = 253;
pub const MAX_NAMESPACE_BYTES: usize = 63;
/// The entries in a Topic's `allowedNamespaces`.
pub const MAX_ALLOWED_NAMESPACES: usize = 1024;
pub const MAX_COMMON_NAME_BYTES: usize = 253;
/// Ten years, for any duration in a policy.
pub const MAX_DURATION_HOURS: u64 = 87_600;
pub const MAX_DELIVERY_LIMIT: i64 = i32::MAX as i64;
pub const MAX_MEMBER_COUNT: u8 = 9;
/// The name of the application property in which a policy finds a key or an id.
pub const MAX_PROPERTY_NAME_BYTES: usize = 255;

/// The filters of all kinds together, on one link or subscription.
pub const MAX_FILTERS: usize = 64;
/// The text and values of those filters together.
pub const MAX_FILTER_SET_BYTES: usize = 64 << 10;
/// A direct or topic binding.
pub const MAX_BINDING_BYTES: usize = 1024;
pub const MAX_HEADERS_PROPERTIES: usize = 64;
pub const MAX_SELECTOR_BYTES: usize = 16 << 10;
/// Parentheses, `NOT`s and signs inside one another.
pub const MAX_SELECTOR_DEPTH: usize = 32;
/// These three are RabbitMQ's limits on filter expressions.
pub const MAX_SQL_CHARACTERS: usize = 4096;
pub const MAX_SQL_TOKENS: usize = 200;
pub const MAX_PROPERTY_FILTER_ENTRIES: usize = 16;
/// The values of a stream filter, which together count as one filter.
pub const MAX_STREAM_VALUES: usize = 256;

/// A step is a few nanoseconds of work. One filter may take this many on an I/O thread.
pub const QUICK_FILTER_STEPS: u64 = 1 << 14;
/// What all the subscriptions together may spend on one message on an I/O thread.
pub const QUICK_SELECTION_STEPS: u64 = 1 << 18;
/// The further steps that a publisher waits for, for one message, off the I/O threads. Each bound is milliseconds of
/// work.
pub const FILTER_BUDGET_STEPS: u64 = 1 << 20;
pub const FILTER_BUDGET_XPATH_STEPS: u64 = 100_000;
/// The steps that are charged for compiling an XPath expression and estimating its cost.
pub(crate) const XPATH_SETUP_STEPS: u64 = 4000;
/// What one filter may spend on one message, XPath apart. A filter that needs more does not match.
pub const MAX_FILTER_STEPS: u64 = 1 << 27;
/// A message up to this size is charged as if it were all metadata, since finding its body would cost more.
pub(crate) const MAX_UNMEASURED_MESSAGE_BYTES: usize = 256;
/// Body sections beyond this many are charged as metadata.
pub(crate) const MAX_MEASURED_SECTIONS: usize = 1024;

pub const MAX_XPATHS: usize = 8;
pub const MAX_XPATH_BYTES: usize = 4096;
pub const MAX_XML_BYTES: usize = 1 << 20;

/// What reading one message's keys may take. That is enough for about 4 KiB of metadata.
pub(crate) const KEY_STEPS: u64 = 8192;
/// The claims that a ClientProfile asks of a token, and the length of each name and value.
pub const MAX_CLAIMS: usize = 8;
pub const MAX_CLAIM_BYTES: usize = 256;
