//! Bounds on expressions and documents. Stored subscriptions are compiled again at each start, so a bound may rise but
//! never fall.

/// Bounds the depth of the syntax tree, which is walked by recursion.
pub const MAX_XPATH_TOKENS: usize = 256;
/// The parser reads what is inside a bracket twice, so a token counts double for each bracket around it.
pub const MAX_XPATH_NESTED_TOKENS: usize = 4096;
/// Integers have no fixed width in XPath, and long ones take more than linear time.
pub const MAX_XPATH_DIGITS: usize = 4096;
/// What one filter's expressions may cost on one document. Such a step is about a tenth of a microsecond.
pub const MAX_XPATH_STEPS: u64 = 5_000_000;
/// Elements, attributes, runs of text, comments and processing instructions.
pub const MAX_XML_NODES: usize = 100_000;
pub const MAX_XML_DEPTH: usize = 64;
/// On one element.
pub const MAX_XML_ATTRIBUTES: usize = 256;
/// Declared on one element and its ancestors together.
pub const MAX_XML_NAMESPACES: usize = 256;
