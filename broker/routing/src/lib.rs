//! Addresses, topic matching, selectors and filters. Nothing here does I/O or reads a clock of its own.
//!
//! ```text
//! address ─▶ Address ─▶ Rights
//!               │ topic
//!               ▼
//!       SubscriptionIndex ─▶ Lookup ─┬─▶ Selection: the queues that match, and those that need a costly Filter
//!               ▲                 Message
//! filter set ─▶ FilterSpec ─▶ Filter: subject, headers, selector, filter expression, XPath
//! ```
//!
//! [`validate`] applies the same parsers to a declared resource.

mod address;
mod budget;
mod filter;
mod index;
pub mod limits;
mod management;
mod message;
mod pattern;
pub mod rabbitmq;
mod rights;
mod selector;
mod subject;
mod syntax;
mod validate;

pub use address::{
    Address, AddressError, AddressKind, Form, NodeType, RESERVED_PREFIX, Side, TEMPORARY_QUEUE_PREFIX,
    TEMPORARY_TOPIC_PREFIX, is_temporary_name, own_queue_name,
};
pub use filter::{FILTER_CAPABILITIES, Filter, FilterBudget, FilterError, read_filters, read_headers_binding};
pub use index::{Lookup, Selection, SubscriptionError, SubscriptionIndex, Subscriptions};
pub use management::{BindingDestination, BindingPath, ManagementPath, PathError, reply_to_address};
pub use message::{Clock, Exceeded, Message};
pub use moorline_xpath::panic_is_contained;
pub use pattern::{Pattern, validate_topic};
pub use rights::{Rights, RightsError};
pub use validate::{Invalid, has_long_name, is_queue_name, rules, validate, validate_policy, validate_spec};

pub use selector::keys_of;
