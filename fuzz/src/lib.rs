//! Each target has `check`, which panics if an input breaks a promise, and `seeds`, the inputs to start from.

mod application;
pub mod engine;
pub mod frames;
pub mod frames091;
pub mod recovery;
pub mod selectors;
#[cfg(test)]
mod tests;
mod wire;

/// Puts the seeds where `cargo fuzz run` looks for its corpus.
#[cfg(not(test))]
pub fn plant(target: &str, seeds: Vec<Vec<u8>>) {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    std::fs::create_dir_all(&folder).unwrap();
    for (number, seed) in seeds.iter().enumerate() {
        std::fs::write(folder.join(format!("seed-{number}")), seed).unwrap();
    }
}
