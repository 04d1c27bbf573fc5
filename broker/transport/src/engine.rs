//! What a [`Transport`](crate::Transport) needs of a protocol's engine.

use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use moorline_amqp::{ConnectionMemory, SharedBudget};
use moorline_amqp091::{Code, Fault};
use moorline_model::Error;

/// Declares the trait, and implements it with each engine's own methods of the same names.
macro_rules! engine {
    ($(fn $name:ident($this:ident: $receiver:ty $(, $argument:ident: $type:ty)*) $(-> $result:ty)?;)*) => {
        /// [`moorline_amqp::Connection`] says what these do.
        pub trait Engine {
            $(fn $name($this: $receiver $(, $argument: $type)*) $(-> $result)?;)*

            /// The broker is short of memory.
            fn close_for(&mut self, error: Error);
        }

        impl Engine for moorline_amqp::Connection {
            $(#[inline] fn $name($this: $receiver $(, $argument: $type)*) $(-> $result)? { $this.$name($($argument),*) })*

            fn close_for(&mut self, error: Error) {
                self.close(Some(error.into()));
            }
        }

        impl Engine for moorline_amqp091::Connection {
            $(#[inline] fn $name($this: $receiver $(, $argument: $type)*) $(-> $result)? { $this.$name($($argument),*) })*

            fn close_for(&mut self, error: Error) {
                self.close(Fault::new(Code::ResourceError, error));
            }
        }
    };
}

engine! {
    fn is_closed(self: &Self) -> bool;
    fn wants_input(self: &Self) -> bool;
    fn input(self: &mut Self) -> &mut BytesMut;
    fn handle_input(self: &mut Self, now: Instant);
    fn output(self: &Self) -> &[u8];
    fn consume_output(self: &mut Self, count: usize, now: Instant);
    fn poll_timeout(self: &Self) -> Option<Instant>;
    fn handle_timeout(self: &mut Self, now: Instant);
    fn restart_idle_timeout(self: &mut Self, now: Instant);
    fn set_shared_budget(self: &mut Self, budget: Arc<dyn SharedBudget>);
    fn set_low_memory(self: &mut Self, low_memory: bool);
    fn memory_in_use(self: &Self) -> ConnectionMemory;
    fn is_waiting_for_memory(self: &Self) -> bool;
    fn resume_sending(self: &mut Self);
}
