//! Raft groups and placement.
