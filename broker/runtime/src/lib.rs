//! The clock, randomness, threads and tasks. Under test they come from the simulation's seed and its paused clock.

use std::sync::Arc;

use tokio::sync::watch;

use crate::ClusterError;

/// The wall clock that entries are stamped with.
#[cfg(not(test))]
pub fn unix_ms() -> u64 {
    let since = std::time::SystemTime::now().duration_since(std::time::UNIX_EPOCH);
    since.map_or(0, |since| since.as_millis() as u64)
}

#[cfg(test)]
pub fn unix_ms() -> u64 {
    crate::simulation::hooks::unix_ms()
}

#[cfg(not(test))]
pub(crate) fn random() -> Result<u64, ClusterError> {
    let bytes = ring::rand::generate(&ring::rand::SystemRandom::new()).map_err(|_| ClusterError::Random)?;
    Ok(u64::from_le_bytes(bytes.expose()))
}

#[cfg(test)]
pub(crate) fn random() -> Result<u64, ClusterError> {
    Ok(fastrand::u64(..))
}

/// Runs work that may wait for the disk.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> std::io::Result<T> {
    if cfg!(test) { Ok(work()) } else { Ok(tokio::task::spawn_blocking(work).await?) }
}

/// Tasks that end together.
#[derive(Clone, Default)]
pub(crate) struct Tasks(Arc<watch::Sender<bool>>);

impl Tasks {
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut stopped = self.0.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                biased;
                _ = stopped.wait_for(|&stopped| stopped) => {}
                () = task => {}
            }
        });
    }

    pub fn stop(&self) {
        self.0.send_replace(true);
    }
}
