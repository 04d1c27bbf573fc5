//! The filters of one link or subscription, compiled.

mod error;
mod headers;
mod properties;
mod read;

use std::collections::BTreeSet;

use moorline_model::{FilterSpec, HeadersBinding};
use moorline_xpath::XPath;

pub use self::error::FilterError;
use self::error::within;
pub use self::headers::read as read_headers_binding;
pub use self::read::{FILTER_CAPABILITIES, read_filters};
use crate::budget::{Budget, OutOfSteps};
use crate::limits::{
    FILTER_BUDGET_STEPS, FILTER_BUDGET_XPATH_STEPS, MAX_BINDING_BYTES, MAX_FILTER_SET_BYTES, MAX_FILTER_STEPS,
    MAX_FILTERS, MAX_SELECTOR_BYTES, MAX_SQL_CHARACTERS, MAX_STREAM_VALUES, MAX_XPATH_BYTES, MAX_XPATH_STEPS,
    MAX_XPATHS, QUICK_FILTER_STEPS, XPATH_SETUP_STEPS,
};
use crate::message::{Exceeded, Message};
use crate::selector::Selector;
use crate::subject;
use crate::syntax::SyntaxError;

type Bindings = [Box<str>];

/// Everything in a [`FilterSpec`] but no-local, which needs to know the sender.
#[derive(Debug, Default)]
pub struct Filter {
    /// Sorted.
    subjects: Box<Bindings>,
    subject_patterns: Box<Bindings>,
    headers: Box<[HeadersBinding]>,
    /// Also the stream filter and the filter expressions.
    selectors: Box<[Selector]>,
    xpaths: Box<[XPath]>,
}

/// The budget that several filters share on one message.
pub struct FilterBudget {
    budget: Budget,
    xpath_steps: u64,
}

impl Default for FilterBudget {
    fn default() -> Self {
        Self { budget: Budget::new(FILTER_BUDGET_STEPS), xpath_steps: FILTER_BUDGET_XPATH_STEPS }
    }
}

impl Filter {
    /// Takes milliseconds if the spec has XPath: call it off the I/O threads then.
    pub fn compile(spec: &FilterSpec) -> Result<Self, FilterError> {
        check_sizes(spec)?;
        let bindings = |texts: &BTreeSet<String>| texts.iter().map(|text| text.as_str().into()).collect();
        Ok(Self {
            subjects: bindings(&spec.subjects),
            subject_patterns: bindings(&spec.subject_patterns),
            headers: spec.headers.iter().cloned().collect(),
            selectors: compile_selectors(spec)?,
            xpaths: parse_all(&spec.xpaths, "XPath expression", |text| Ok(XPath::parse(text)?))?,
        })
    }

    /// Whether the filter has XPath, and so can never accept a message quickly.
    pub fn is_costly(&self) -> bool {
        !self.xpaths.is_empty()
    }

    /// If there is one, a key that is among the [`keys_of`](crate::keys_of) every message that matches.
    pub fn key(&self) -> Option<u64> {
        self.selectors.iter().find_map(Selector::key)
    }

    /// For I/O threads: the answer within microseconds, or `None` if [`matches`](Self::matches) must give it.
    pub fn try_matches(&self, message: &Message) -> Option<bool> {
        let budget = &mut Budget::new(QUICK_FILTER_STEPS);
        Some(self.leading_bindings_match(message, budget).ok()? && self.try_beyond_bindings(message, budget).ok()?)
    }

    /// Always answers, which can take about a second. A message beyond a limit does not match, and
    /// [`Message::exceeded`] then names the limit.
    pub fn matches(&self, message: &Message) -> bool {
        let budget = &mut Budget::new(MAX_FILTER_STEPS);
        let mut metadata_matches =
            || Ok(self.leading_bindings_match(message, budget)? && self.other_metadata_matches(message, budget)?);
        let verdict = match metadata_matches() {
            Ok(true) if self.is_costly() => self.body_matches(message, &mut { MAX_XPATH_STEPS }),
            verdict => verdict.map_err(|OutOfSteps| Exceeded::FilterSteps),
        };
        verdict.inspect_err(|limit| message.note(*limit)).unwrap_or(false)
    }

    /// The answer of [`matches`](Self::matches), or `None` if that would take more than is left of `filter_budget`.
    pub fn matches_within(&self, message: &Message, filter_budget: &mut FilterBudget) -> Option<bool> {
        let budget = &mut filter_budget.budget;
        let metadata_matches =
            self.leading_bindings_match(message, budget).ok()? && self.other_metadata_matches(message, budget).ok()?;
        if !metadata_matches || !self.is_costly() {
            return Some(metadata_matches);
        }
        filter_budget.xpath_steps =
            filter_budget.xpath_steps.checked_sub(XPATH_SETUP_STEPS * self.xpaths.len() as u64)?;
        match self.body_matches(message, &mut filter_budget.xpath_steps) {
            Err(Exceeded::XPathSteps) => None,
            verdict => Some(verdict.inspect_err(|limit| message.note(*limit)).unwrap_or(false)),
        }
    }

    pub(crate) fn matches_everything(&self) -> bool {
        !self.has_bindings() && self.headers.is_empty() && self.selectors.is_empty() && self.xpaths.is_empty()
    }

    /// Whether its leading bindings are all that it asks of a message.
    pub(crate) fn has_only_leading_bindings(&self) -> bool {
        (self.subjects.is_empty() || self.subject_patterns.is_empty())
            && self.headers.is_empty()
            && self.selectors.is_empty()
            && self.xpaths.is_empty()
    }

    pub(crate) fn has_bindings(&self) -> bool {
        !self.subjects.is_empty() || !self.subject_patterns.is_empty()
    }

    /// The keys by which an index stores this filter: its exact subjects, or else its subject patterns.
    pub(crate) fn leading_bindings(&self) -> (&Bindings, &Bindings) {
        (&self.subjects, if self.subjects.is_empty() { &self.subject_patterns } else { &[] })
    }

    /// The answer for a message that is known to match the leading bindings, if there are any.
    #[inline]
    pub(crate) fn try_beyond_bindings(&self, message: &Message, budget: &mut Budget) -> Result<bool, OutOfSteps> {
        match self.other_metadata_matches(message, budget)? {
            true if self.is_costly() => Err(OutOfSteps),
            verdict => Ok(verdict),
        }
    }

    fn leading_bindings_match(&self, message: &Message, budget: &mut Budget) -> Result<bool, OutOfSteps> {
        if self.subjects.is_empty() {
            return self.patterns_match(message, budget);
        }
        let subject = message.subject(budget)?;
        Ok(subject.is_some_and(|subject| self.subjects.binary_search_by(|bound| (**bound).cmp(subject)).is_ok()))
    }

    fn patterns_match(&self, message: &Message, budget: &mut Budget) -> Result<bool, OutOfSteps> {
        one_matches(&self.subject_patterns, |pattern| subject::matches(pattern, message.subject(budget)?, budget))
    }

    #[inline]
    fn other_metadata_matches(&self, message: &Message, budget: &mut Budget) -> Result<bool, OutOfSteps> {
        if !self.subjects.is_empty() && !self.patterns_match(message, budget)? {
            return Ok(false);
        }
        for selector in &self.selectors {
            if !selector.matches(message, budget)? {
                return Ok(false);
            }
        }
        one_matches(&self.headers, |binding| headers::matches(binding, message, budget))
    }

    fn body_matches(&self, message: &Message, steps_left: &mut u64) -> Result<bool, Exceeded> {
        let Some(document) = message.document()? else { return Ok(false) };
        let mut verdict = Ok(false);
        for xpath in &self.xpaths {
            match xpath.matches(document, steps_left) {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                // A cheaper alternative may still match.
                Err(limit) => verdict = Err(limit.into()),
            }
        }
        verdict
    }
}

/// No alternatives at all means that the filter has none of this kind.
#[inline]
fn one_matches<T>(
    alternatives: &[T],
    mut matches: impl FnMut(&T) -> Result<bool, OutOfSteps>,
) -> Result<bool, OutOfSteps> {
    for alternative in alternatives {
        if matches(alternative)? {
            return Ok(true);
        }
    }
    Ok(alternatives.is_empty())
}

fn compile_selectors(spec: &FilterSpec) -> Result<Box<[Selector]>, FilterError> {
    let by_stream_value = (!spec.stream_values.is_empty())
        .then(|| Selector::of_stream_values(&spec.stream_values, spec.match_unfiltered));
    let by_properties: Vec<_> = properties::compile(spec).collect::<Result<_, _>>()?;
    let selectors = parse_all(&spec.selectors, "selector", Selector::parse)?;
    let sql = parse_all(&spec.sql, "SQL filter", Selector::parse_sql)?;
    Ok(by_stream_value.into_iter().chain(by_properties).chain(selectors).chain(sql).collect())
}

fn parse_all<T>(
    texts: &BTreeSet<String>,
    kind: &str,
    parse: fn(&str) -> Result<T, SyntaxError>,
) -> Result<Box<[T]>, FilterError> {
    texts.iter().map(|text| parse(text).map_err(|error| FilterError::locate(error, kind, text))).collect()
}

fn check_sizes(spec: &FilterSpec) -> Result<(), FilterError> {
    let property_filters = [&spec.properties, &spec.application_properties].into_iter().filter(|map| !map.is_empty());
    let maps = spec.headers.iter().map(|binding| &binding.properties).chain(property_filters.clone());
    let mut count = maps.clone().count() + spec.sql.len() + usize::from(!spec.stream_values.is_empty());
    let mut bytes = maps.map(headers::bytes).chain(spec.sql.iter().chain(&spec.stream_values).map(String::len)).sum();
    for (texts, what, limit) in [
        (&spec.subjects, "a direct binding", MAX_BINDING_BYTES),
        (&spec.subject_patterns, "a topic binding", MAX_BINDING_BYTES),
        (&spec.selectors, "the selector", MAX_SELECTOR_BYTES),
        (&spec.xpaths, "an XPath expression", MAX_XPATH_BYTES),
    ] {
        for text in texts {
            within(text.len(), limit, what, "bytes")?;
            count += 1;
            bytes += text.len();
        }
    }
    spec.headers.iter().try_for_each(headers::check)?;
    property_filters.into_iter().try_for_each(properties::check)?;
    for text in &spec.sql {
        within(text.chars().count(), MAX_SQL_CHARACTERS, "the SQL filter", "characters")?;
    }
    within(spec.stream_values.len(), MAX_STREAM_VALUES, "the stream filter", "values")?;
    within(spec.xpaths.len(), MAX_XPATHS, "the filter set", "XPath expressions")?;
    within(count, MAX_FILTERS, "the filter set", "filters")?;
    within(bytes, MAX_FILTER_SET_BYTES, "the filter set", "bytes")
}
