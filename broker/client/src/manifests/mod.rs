//! The commands that read or write manifests.

mod export;
mod import;
mod originals;
mod print;
mod validate;

pub use self::export::Export;
pub use self::import::Import;
pub use self::validate::Validate;
