//! The crate's behaviour through its public API. The `naive_*` functions are slow, obvious versions to compare with.

mod addresses;
mod bindings;
mod index;
mod property_filters;
mod resources;
mod selector_model;
mod selectors;
mod sql;
mod sql_model;
mod support;
mod topics;
mod xpath;
