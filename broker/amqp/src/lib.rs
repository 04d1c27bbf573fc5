//! The server side of AMQP 1.0, without I/O.
