//! Stands in for the crate of this name, through which the XPath interpreter reaches ICU.
//!
//! The real one always brings calendars, time zones, date formats and text segmentation, which take minutes to compile
//! and which the interpreter never calls. Remove the patch once the interpreter depends on these three by themselves.

pub use icu_collator as collator;
pub use icu_locid as locid;
pub use icu_normalizer as normalizer;
