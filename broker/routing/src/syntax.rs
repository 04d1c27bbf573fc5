//! The error that the parsers of selectors and of XPath share.

use moorline_xpath::ParseError;

/// A fault at one place in a selector or an XPath expression.
#[derive(Debug)]
pub(crate) struct SyntaxError {
    pub offset: usize,
    pub message: String,
}

impl SyntaxError {
    pub(crate) fn new(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }
}

impl From<ParseError> for SyntaxError {
    fn from(ParseError { offset, message }: ParseError) -> Self {
        Self { offset, message }
    }
}
