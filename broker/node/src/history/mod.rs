//! The last hour of depths and rates, for the console's graphs. It is kept in memory.

mod series;
mod store;

pub use self::series::{Figures, Point};
pub use self::store::Subject;
pub(crate) use self::store::{History, Round, Sampled};
