//! A message as filters see it. It is read on demand, and each read is charged to a budget beforehand.

use std::cell::{Cell, OnceCell};

use moorline_amqp::message::Body;
use moorline_amqp::{Sections, Value};
use moorline_xpath::{Document, Limit};

use crate::budget::{Budget, OutOfSteps};
use crate::limits::{
    MAX_FILTER_STEPS, MAX_MEASURED_SECTIONS, MAX_UNMEASURED_MESSAGE_BYTES, MAX_XML_ATTRIBUTES, MAX_XML_BYTES,
    MAX_XML_DEPTH, MAX_XML_NAMESPACES, MAX_XML_NODES, MAX_XPATH_STEPS,
};

/// Finding a field may mean skipping a value every few bytes.
const METADATA_BYTES_PER_STEP: usize = 4;
const BODY_SECTIONS: [(u64, &str); 3] =
    [(0x75, "amqp:data:binary"), (0x76, "amqp:amqp-sequence:list"), (0x77, "amqp:amqp-value:*")];

/// A limit that made a filter treat a message as not matching, whatever its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Exceeded {
    #[error("a filter needs more than the limit of {MAX_FILTER_STEPS} steps for this message")]
    FilterSteps,
    #[error("an XPath filter could need more than the limit of {MAX_XPATH_STEPS} steps for this document")]
    XPathSteps,
    #[error("the body is larger than the limit of {MAX_XML_BYTES} bytes for XPath")]
    XmlBytes,
    #[error("the document has more than the limit of {MAX_XML_NODES} nodes")]
    XmlNodes,
    #[error("the document is deeper than the limit of {MAX_XML_DEPTH} elements")]
    XmlDepth,
    #[error("an element has more than the limit of {MAX_XML_ATTRIBUTES} attributes")]
    XmlAttributes,
    #[error("an element has more than the limit of {MAX_XML_NAMESPACES} namespace declarations in scope")]
    XmlNamespaces,
}

impl From<Limit> for Exceeded {
    fn from(limit: Limit) -> Self {
        match limit {
            Limit::Steps => Self::XPathSteps,
            Limit::Nodes => Self::XmlNodes,
            Limit::Depth => Self::XmlDepth,
            Limit::Attributes => Self::XmlAttributes,
            Limit::Namespaces => Self::XmlNamespaces,
        }
    }
}

/// Tells the time, in milliseconds since the Unix epoch.
pub type Clock = fn() -> u64;

/// Making one costs nothing. Use the same one for every filter, so that its XML is parsed once.
pub struct Message<'a> {
    bytes: &'a [u8],
    sections: Sections<'a>,
    subject: OnceCell<Option<&'a str>>,
    metadata_bytes: OnceCell<usize>,
    document: OnceCell<Result<Option<Box<Document>>, Exceeded>>,
    exceeded: Cell<Option<Exceeded>>,
    clock: Option<Clock>,
    unix_ms: OnceCell<u64>,
}

impl<'a> Message<'a> {
    /// `subject_override` stands in for the subject in every filter.
    #[inline]
    pub fn new(bytes: &'a [u8], subject_override: Option<&'a str>) -> Self {
        Self {
            bytes,
            sections: Sections::new(bytes),
            subject: subject_override.map_or_else(OnceCell::new, |subject| Some(subject).into()),
            metadata_bytes: OnceCell::new(),
            document: OnceCell::new(),
            exceeded: Cell::new(None),
            clock: None,
            unix_ms: OnceCell::new(),
        }
    }

    /// Gives `UTC()` in a SQL filter its value, which is otherwise unknown. The clock is read only if a filter asks, and
    /// then once.
    #[inline]
    pub fn with_clock(mut self, clock: Clock) -> Self {
        self.clock = Some(clock);
        self
    }

    pub(crate) fn unix_ms(&self) -> Option<u64> {
        self.clock.map(|clock| *self.unix_ms.get_or_init(clock))
    }

    /// The latest limit that [`Filter::matches`](crate::Filter::matches) met on this message, to log and count.
    pub fn exceeded(&self) -> Option<Exceeded> {
        self.exceeded.get()
    }

    pub(crate) fn note(&self, limit: Exceeded) {
        self.exceeded.set(Some(limit));
    }

    #[inline]
    pub(crate) fn subject(&self, budget: &mut Budget) -> Result<Option<&'a str>, OutOfSteps> {
        if let Some(subject) = self.subject.get() {
            return Ok(*subject);
        }
        let subject = self.read(budget)?.properties().subject();
        Ok(*self.subject.get_or_init(|| subject))
    }

    /// Charges for reading one field, which may mean skipping over everything but the body.
    #[inline]
    pub(crate) fn read(&self, budget: &mut Budget) -> Result<&Sections<'a>, OutOfSteps> {
        let bytes = self.metadata_bytes.get_or_init(|| metadata_bytes(self.bytes));
        budget.spend(1 + bytes / METADATA_BYTES_PER_STEP)?;
        Ok(&self.sections)
    }

    pub(crate) fn document(&self) -> Result<Option<&Document>, Exceeded> {
        let parse = || {
            let body = self.sections.body();
            let bytes = match &body {
                Body::Binary(bytes) => bytes,
                Body::Text(text) => text.as_bytes(),
                Body::Value(_) | Body::Absent => return Ok(None),
            };
            if bytes.len() > MAX_XML_BYTES {
                return Err(Exceeded::XmlBytes);
            }
            Ok(str::from_utf8(bytes).map_or(Ok(None), Document::parse)?.map(Box::new))
        };
        self.document.get_or_init(parse).as_ref().map(Option::as_deref).map_err(|limit| *limit)
    }
}

/// An upper bound on the size of everything but the body.
fn metadata_bytes(message: &[u8]) -> usize {
    let mut bytes = message.len();
    if bytes <= MAX_UNMEASURED_MESSAGE_BYTES {
        return bytes;
    }
    let mut rest = message;
    for _ in 0..MAX_MEASURED_SECTIONS {
        let Some((section, after)) = Value::split(rest) else { break };
        if let Some((descriptor, _)) = section.as_described()
            && BODY_SECTIONS.iter().any(|(code, symbol)| descriptor.is(*code, symbol))
        {
            bytes -= rest.len() - after.len();
        }
        rest = after;
    }
    bytes
}
