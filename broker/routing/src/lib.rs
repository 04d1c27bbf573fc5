//! Addresses, topic matching, selectors and filters.
