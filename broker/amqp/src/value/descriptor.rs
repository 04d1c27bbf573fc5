/// What says which described type a value is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Descriptor<'a> {
    Code(u64),
    Symbol(&'a str),
    /// A descriptor of a type that the specification reserves.
    Other,
}

impl Descriptor<'_> {
    /// Whether this names the type that has the given code and symbol. A client may use either.
    pub fn is(self, code: u64, symbol: &str) -> bool {
        self == Descriptor::Code(code) || self == Descriptor::Symbol(symbol)
    }
}
