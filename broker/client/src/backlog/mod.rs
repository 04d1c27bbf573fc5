//! The commands that look into a backlog, and clear it.

mod explain;
mod peek;
mod readers;
mod redrive;
mod removal;
mod replay;

pub use self::explain::Explain;
pub use self::peek::Peek;
pub use self::readers::Rewind;
pub use self::redrive::Redrive;
pub use self::removal::{Delete, Purge};
pub use self::replay::Replay;
