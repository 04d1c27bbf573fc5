//! Reads a stored map whose values hold their own keys.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Deserialize, Deserializer, IgnoredAny, MapAccess, Visitor};

/// Gives `take` one value at a time, so that the map is never in memory beside what is made of it.
pub(super) fn read_values<'de, D: Deserializer<'de>, V: Deserialize<'de>>(
    deserializer: D,
    take: impl FnMut(V),
) -> Result<(), D::Error> {
    deserializer.deserialize_map(Values(take, PhantomData))
}

struct Values<F, V>(F, PhantomData<V>);

impl<'de, F: FnMut(V), V: Deserialize<'de>> Visitor<'de> for Values<F, V> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some((IgnoredAny, value)) = map.next_entry()? {
            self.0(value);
        }
        Ok(())
    }
}
