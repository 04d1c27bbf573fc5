//! The commands that look into a backlog, and clear it.

mod explain;
mod peek;
mod redrive;
mod removal;

pub use self::explain::Explain;
pub use self::peek::Peek;
pub use self::redrive::Redrive;
pub use self::removal::{Delete, Purge};
