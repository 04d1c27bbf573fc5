//! Why an expression is refused, or is not evaluated on a document.

/// An expression that is not valid, or could cost too much on any document.
#[derive(Debug)]
pub struct ParseError {
    /// Where the fault is, in bytes from the start of the expression.
    pub offset: usize,
    pub message: String,
}

impl ParseError {
    pub(crate) fn new(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }
}

/// Which of the [`limits`](crate::limits) a document or an evaluation would exceed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    Steps,
    Nodes,
    Depth,
    Attributes,
    Namespaces,
}
