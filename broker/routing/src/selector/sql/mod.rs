//! The SQL dialect of [AMQP Filter Expressions], as far as RabbitMQ implements it.
//!
//! It parses into the same tree as a JMS selector. Where the dialects disagree, the tree has a node for each.
//!
//! [AMQP Filter Expressions]: https://docs.oasis-open.org/amqp/filtex/v1.0/csd01/filtex-v1.0-csd01.html

mod compare;
mod parse;
mod token;

pub(super) use self::parse::parse;
