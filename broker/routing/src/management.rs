//! The paths of RabbitMQ's management link.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::AddressError;
use crate::address::{REPLY_TO_PREFIX, TEMPORARY_QUEUE_PREFIX, decode};
use crate::limits::{MAX_KEY_BYTES, MAX_NAME_BYTES};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Names are percent-decoded, and may be empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ManagementPath {
    Queue(String),
    Messages(String),
    Exchange(String),
    Bindings,
    /// The bindings that differ only in their arguments.
    BindingSearch(BindingPath),
    Binding(BindingPath),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BindingDestination {
    Queue(String),
    Exchange(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BindingPath {
    pub exchange: String,
    pub destination: BindingDestination,
    pub key: String,
    /// A digest of the arguments, which is empty if there are none.
    pub digest: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PathError {
    #[error(
        "the path is none of /queues/Q, /queues/Q/messages, /exchanges/X and /bindings; a slash in a name is written %2F"
    )]
    Unknown,
    #[error("a binding is named by src, key, and dstq or dste")]
    Incomplete,
    #[error(transparent)]
    Name(#[from] AddressError),
}

impl ManagementPath {
    pub fn parse(path: &str) -> Result<Self, PathError> {
        // In a query, a space may be written as a plus sign.
        if let Some(query) = path.strip_prefix("/bindings?") {
            return BindingPath::parse(&query.replace('+', " "), '&').map(Self::BindingSearch);
        }
        Ok(match path.splitn(5, '/').collect::<Vec<_>>()[..] {
            ["", "queues", queue] => Self::Queue(name(queue)?),
            ["", "queues", queue, "messages"] => Self::Messages(name(queue)?),
            ["", "exchanges", exchange] => Self::Exchange(name(exchange)?),
            ["", "bindings"] => Self::Bindings,
            ["", "bindings", binding] => Self::Binding(BindingPath::parse(binding, ';')?),
            _ => return Err(PathError::Unknown),
        })
    }
}

impl BindingPath {
    fn parse(text: &str, separator: char) -> Result<Self, PathError> {
        let field = |wanted| text.split(separator).find_map(|field| field.strip_prefix(wanted));
        let required = |wanted| field(wanted).ok_or(PathError::Incomplete);
        Ok(Self {
            exchange: name(required("src=")?)?,
            destination: match field("dste=") {
                Some(exchange) => BindingDestination::Exchange(name(exchange)?),
                None => BindingDestination::Queue(name(required("dstq=")?)?),
            },
            key: decode(required("key=")?, MAX_KEY_BYTES, AddressError::KeyTooLong)?.into_owned(),
            digest: name(field("args=").unwrap_or_default())?,
        })
    }

    /// The path at which the binding is deleted.
    pub fn location(&self) -> String {
        let (field, destination) = match &self.destination {
            BindingDestination::Queue(name) => ("dstq", name),
            BindingDestination::Exchange(name) => ("dste", name),
        };
        let [exchange, destination, key, digest] =
            [&self.exchange, destination, &self.key, &self.digest].map(|text| utf8_percent_encode(text, RESERVED));
        format!("/bindings/src={exchange};{field}={destination};key={key};args={digest}")
    }
}

/// The address of a temporary queue, as RabbitMQ's clients expect it.
pub fn reply_to_address(queue: &str) -> String {
    format!("/queues/{REPLY_TO_PREFIX}{}", queue.trim_start_matches(TEMPORARY_QUEUE_PREFIX))
}

fn name(text: &str) -> Result<String, AddressError> {
    decode(text, MAX_NAME_BYTES, AddressError::TooLong).map(Into::into)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_one_percent_decoded_segment() {
        assert_eq!(ManagementPath::parse("/queues/a%2Fmessages"), Ok(ManagementPath::Queue("a/messages".into())));
        assert_eq!(ManagementPath::parse("/queues/a+b/messages"), Ok(ManagementPath::Messages("a+b".into())));
        assert_eq!(ManagementPath::parse("/queues/a/b"), Err(PathError::Unknown));
        assert_eq!(ManagementPath::parse("/exchanges/%FF"), Err(AddressError::NotUtf8.into()));
    }

    #[test]
    fn a_location_leads_back_to_its_binding() {
        for destination in [BindingDestination::Queue("é/q".into()), BindingDestination::Exchange("dstq=".into())] {
            let path = BindingPath { exchange: "a;b".into(), destination, key: "#.x y+".into(), digest: "1f".into() };
            assert_eq!(ManagementPath::parse(&path.location()), Ok(ManagementPath::Binding(path)));
        }
    }

    #[test]
    fn a_search_names_all_but_the_arguments() {
        let destination = BindingDestination::Queue("q".into());
        let path = BindingPath { exchange: "x".into(), destination, key: "a b+".into(), digest: String::new() };
        assert_eq!(ManagementPath::parse("/bindings?key=a+b%2B&src=x&dstq=q"), Ok(ManagementPath::BindingSearch(path)));
        assert_eq!(ManagementPath::parse("/bindings?src=x&dstq=q"), Err(PathError::Incomplete));
    }
}
