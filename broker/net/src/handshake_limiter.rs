//! Bounds the sockets that have not logged in.
//!
//! A full lobby does not turn newcomers away, or silent sockets would keep everyone out. It drops the oldest socket of
//! the address that takes the most.

use std::collections::{BTreeMap, HashMap};
use std::future::poll_fn;
use std::net::{IpAddr, Ipv6Addr};
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Instant;

use futures_util::task::AtomicWaker;
use moorline_runtime::log_ratelimited;
use parking_lot::Mutex;

use crate::limits::{LOBBY_GRACE, LOBBY_RETRY, SILENT_GRACE, SILENT_SOCKET_BYTES};

pub(crate) struct Lobby {
    max_bytes: usize,
    max_seats: usize,
    room: Mutex<Room>,
}

#[derive(Default)]
struct Room {
    parties: HashMap<IpAddr, Party>,
    bytes: usize,
    seats: usize,
    arrivals: u64,
}

/// The sockets from one source, oldest first.
#[derive(Default)]
struct Party {
    bytes: usize,
    guests: BTreeMap<u64, Guest>,
}

struct Guest {
    since: Instant,
    bytes: usize,
    fate: Arc<Fate>,
}

#[derive(Default)]
struct Fate {
    evicted: AtomicBool,
    waker: AtomicWaker,
}

/// A socket's place in the lobby, until it leaves, is evicted or is dropped.
pub(crate) struct Seat {
    lobby: Arc<Lobby>,
    source: IpAddr,
    number: u64,
    left: AtomicBool,
    fate: Arc<Fate>,
}

/// What counts as one client's address. An IPv6 host usually has a whole /64 to choose from.
pub(crate) fn source_of(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

impl Lobby {
    pub fn new(max_bytes: usize, max_seats: usize) -> Arc<Self> {
        Arc::new(Self { max_bytes, max_seats, room: Mutex::default() })
    }

    /// Waits for a free seat, or for a guest to have had its chance.
    pub async fn enter(self: &Arc<Self>, address: IpAddr) -> Seat {
        loop {
            match self.try_enter(address, Instant::now()) {
                Some(seat) => return seat,
                None => tokio::time::sleep(LOBBY_RETRY).await,
            }
        }
    }

    fn try_enter(self: &Arc<Self>, address: IpAddr, now: Instant) -> Option<Seat> {
        let mut room = self.room.lock();
        // The last quarter is left for what the guests have yet to send.
        while room.seats >= self.max_seats || room.bytes >= self.max_bytes / 4 * 3 {
            let grace = |guest: &Guest| if guest.bytes == SILENT_SOCKET_BYTES { SILENT_GRACE } else { LOBBY_GRACE };
            room.evict_if(|guest| now >= guest.since + grace(guest))?;
        }
        (room.arrivals, room.seats) = (room.arrivals + 1, room.seats + 1);
        let (source, number, fate) = (source_of(address), room.arrivals, Arc::<Fate>::default());
        let guest = Guest { since: now, bytes: 0, fate: fate.clone() };
        room.parties.entry(source).or_default().guests.insert(number, guest);
        room.weigh(source, number, |_| SILENT_SOCKET_BYTES);
        Some(Seat { lobby: self.clone(), source, number, left: AtomicBool::new(false), fate })
    }
}

impl Room {
    fn weigh(&mut self, source: IpAddr, number: u64, weight: impl FnOnce(usize) -> usize) -> Option<()> {
        let party = self.parties.get_mut(&source)?;
        let guest = party.guests.get_mut(&number)?;
        let (before, after) = (guest.bytes, weight(guest.bytes));
        (guest.bytes, party.bytes, self.bytes) = (after, party.bytes + after - before, self.bytes + after - before);
        Some(())
    }

    fn remove(&mut self, source: IpAddr, number: u64) -> Option<Guest> {
        self.weigh(source, number, |_| 0)?;
        self.seats -= 1;
        let guests = &mut self.parties.get_mut(&source)?.guests;
        let guest = guests.remove(&number);
        if guests.is_empty() {
            self.parties.remove(&source);
        }
        guest
    }

    fn evict_if(&mut self, is_due: impl FnOnce(&Guest) -> bool) -> Option<()> {
        let oldest = |party: &Party| party.guests.first_key_value().map(|(&number, _)| std::cmp::Reverse(number));
        let (&source, party) = self.parties.iter().max_by_key(|(_, party)| (party.bytes, oldest(party)))?;
        let (&number, _) = party.guests.first_key_value().filter(|(_, guest)| is_due(guest))?;
        let fate = self.remove(source, number)?.fate;
        fate.evicted.store(true, Ordering::Release);
        fate.waker.wake();
        log_ratelimited!(1, warn, %source, "too many sockets have not logged in, so the oldest are dropped");
        Some(())
    }
}

impl Seat {
    /// Changes how much memory the socket is taken to hold.
    #[inline]
    pub fn weigh(&self, weight: impl FnOnce(usize) -> usize) {
        if !self.left.load(Ordering::Relaxed) {
            let mut room = self.lobby.room.lock();
            room.weigh(self.source, self.number, weight);
            while room.bytes > self.lobby.max_bytes && room.evict_if(|_| true).is_some() {}
        }
    }

    /// Does `work`, unless the socket is evicted first.
    pub async fn attend<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        poll_fn(|cx| {
            self.fate.waker.register(cx.waker());
            if self.fate.evicted.load(Ordering::Acquire) { Poll::Ready(None) } else { work.as_mut().poll(cx).map(Some) }
        })
        .await
    }

    /// The socket has shown who it is, or has gone.
    pub fn leave(&self) {
        if !self.left.swap(true, Ordering::Relaxed) {
            self.lobby.room.lock().remove(self.source, self.number);
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.leave();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(number: u8) -> IpAddr {
        [127, 0, 0, number].into()
    }

    fn evicted<const N: usize>(seats: [&Seat; N]) -> [bool; N] {
        seats.map(|seat| seat.fate.evicted.load(Ordering::Relaxed))
    }

    #[test]
    fn a_newcomer_displaces_the_oldest_of_the_largest_party_once_that_has_had_its_chance() {
        let (lobby, start) = (Lobby::new(1 << 20, 3), Instant::now());
        let [alone, first, second] = [1, 2, 2].map(|number| lobby.try_enter(host(number), start).unwrap());
        assert!(lobby.try_enter(host(3), start).is_none());
        first.weigh(|bytes| bytes + 1);
        assert!(lobby.try_enter(host(3), start + SILENT_GRACE).is_none());
        let newcomer = lobby.try_enter(host(3), start + LOBBY_GRACE).unwrap();
        assert_eq!(evicted([&alone, &first, &second, &newcomer]), [false, true, false, false]);
    }

    #[test]
    fn sending_too_much_gets_no_grace_and_costs_no_other_address_its_seat() {
        let (lobby, start) = (Lobby::new(1 << 20, 10), Instant::now());
        let [modest, greedy, known] = [1, 2, 3].map(|number| lobby.try_enter(host(number), start).unwrap());
        known.leave();
        known.weigh(|_| 1 << 30);
        greedy.weigh(|_| 1 << 20);
        assert_eq!(evicted([&modest, &greedy, &known]), [false, true, false]);
        drop((modest, greedy, known));
        let room = lobby.room.lock();
        assert_eq!((room.bytes, room.seats, room.parties.len()), (0, 0, 0));
    }

    #[test]
    fn a_host_is_one_source_however_it_spells_its_address() {
        let source = |text: &str| source_of(text.parse().unwrap());
        assert_eq!(source("::ffff:127.0.0.1"), source("127.0.0.1"));
        assert_ne!(source("::ffff:127.0.0.1"), source("::ffff:127.0.0.2"));
        assert_eq!(source("fd00::1"), source("fd00::2"));
        assert_ne!(source("fd00:0:0:1::1"), source("fd00::1"));
    }
}
