//! Replicated queue state and the leader's dispatcher.
