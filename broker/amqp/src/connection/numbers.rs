/// Allocates small numbers, and reuses freed ones: our channels, our handles and the slots of links.
#[derive(Default)]
pub(super) struct Numbers {
    next: u32,
    free: Vec<u32>,
}

impl Numbers {
    /// A number that is not in use and is at most `max`, which must be the same in every call.
    pub fn take(&mut self, max: u32) -> Option<u32> {
        self.free.pop().or_else(|| {
            let number = (self.next <= max).then_some(self.next)?;
            self.next += 1;
            Some(number)
        })
    }

    pub fn give_back(&mut self, number: u32) {
        self.free.push(number);
    }
}
