//! Converts messages between AMQP 0-9-1 and their stored form, which is AMQP 1.0's encoding.
//!
//! [`store`] puts each property where RabbitMQ would show it to a consumer on 1.0, and [`load`] does the reverse. For
//! the usual message that loses nothing. Where it would, [`store`] also keeps the *original* properties in the delivery
//! annotations, which no consumer on 1.0 is sent, and [`load`] starts from those.
//!
//! A publisher on 1.0 can write such an original too. So it is checked like any input, and never has a say in
//! `user_id`: that comes from the properties section alone, which the broker has compared with the login.

mod annotations;
mod deaths;
mod encode;
mod expiration;
mod fields;
mod headers;
mod ids;
mod load;
mod plain;
mod properties;
mod reply_to;
mod store;
#[cfg(test)]
mod tests;

pub use encode::arguments;
pub use load::{Loaded, Redelivery, load};
pub use properties::Properties;
pub use store::{Route, store};
