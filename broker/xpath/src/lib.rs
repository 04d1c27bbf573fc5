//! XPath over XML bodies.
//!
//! The interpreter cannot be interrupted, so an expression runs only after its worst case on that very document has
//! been worked out and found affordable.
//!
//! ```text
//! text ─▶ precheck ─▶ tree ─▶ rewrite ─┐
//!                                      ├─▶ cost ─▶ interpreter
//! body ─▶ outline ─────────────────────┘
//! ```

mod bag;
mod contain;
mod cost;
mod error;
mod functions;
pub mod limits;
mod outline;
mod precheck;
mod rewrite;

use std::cell::RefCell;

use xee_xpath_ast::ast;
use xee_xpath_compiler::context::StaticContext;
use xee_xpath_compiler::error::SpannedResult;
use xee_xpath_compiler::interpreter::Program;
use xot::Xot;

use self::contain::contained;
pub use self::contain::panic_is_contained;
pub use self::error::{Limit, ParseError};
use self::limits::MAX_XPATH_STEPS;
use self::outline::Outline;

/// Holds the syntax tree, since a compiled program cannot leave its thread.
#[derive(Debug)]
pub struct XPath(ast::XPath);

impl XPath {
    pub fn parse(text: &str) -> Result<Self, ParseError> {
        contained(|| Self::parse_uncontained(text))
            .unwrap_or_else(|| Err(ParseError::new(0, "the XPath library cannot compile this expression")))
    }

    fn parse_uncontained(text: &str) -> Result<Self, ParseError> {
        precheck::precheck(text)?;
        let mut tree = StaticContext::default().parse_xpath(text).map_err(|error| {
            let message = match error {
                xee_xpath_ast::ParserError::UnknownPrefix { .. } => "unknown prefix; write *:name or Q{uri}name",
                _ => "this is not XPath 3.1",
            };
            ParseError::new(error.span().start, message)
        })?;
        rewrite::rewrite(&mut tree.0.value.0);
        let sample = Outline::sample();
        if cost::estimate(&tree, &sample)? > MAX_XPATH_STEPS {
            let message = format!(
                "this could cost more than the limit of {MAX_XPATH_STEPS} steps on a document of only {} nodes; \
                 nest fewer searches, or build smaller values",
                sample.nodes.len()
            );
            return Err(ParseError::new(0, message));
        }
        let xpath = Self(tree);
        xpath.compile().map_err(|fault| {
            let at = fault.span.map_or(0, |span| span.range().start);
            ParseError::new(at, format!("{} ({})", fault.error.message().trim_end_matches('.'), fault.error.code()))
        })?;
        Ok(xpath)
    }

    /// An error during evaluation, such as text where a number is needed, is no match.
    pub fn matches(&self, document: &Document, steps_left: &mut u64) -> Result<bool, Limit> {
        let steps = cost::estimate(&self.0, &document.outline).unwrap_or(u64::MAX);
        *steps_left = steps_left.checked_sub(steps).ok_or(Limit::Steps)?;
        Ok(contained(|| self.evaluate(document)).is_some_and(|result| result.unwrap_or(false)))
    }

    fn compile(&self) -> SpannedResult<Program> {
        xee_xpath_compiler::compile(StaticContext::default(), self.0.clone())
    }

    fn evaluate(&self, document: &Document) -> SpannedResult<bool> {
        let program = self.compile()?;
        let mut context = program.dynamic_context_builder();
        // This sets the implicit time zone to UTC, so that every pod gives the same answer.
        context.context_node(document.root).current_datetime(Default::default());
        let result = program.runnable(&context.build()).many(&mut document.tree.borrow_mut())?;
        Ok(result.effective_boolean_value()?)
    }
}

/// A parsed XML body, which any number of expressions can share.
pub struct Document {
    outline: Outline,
    tree: RefCell<Xot>,
    root: xot::Node,
}

impl Document {
    /// `None` if the text is not XML, or has a document type declaration.
    pub fn parse(text: &str) -> Result<Option<Self>, Limit> {
        let parse = || {
            let Some(outline) = Outline::scan(text)? else { return Ok(None) };
            let mut tree = Xot::new();
            Ok(tree.parse(text).ok().map(|root| Self { outline, tree: tree.into(), root }))
        };
        contained(parse).unwrap_or(Ok(None))
    }
}
