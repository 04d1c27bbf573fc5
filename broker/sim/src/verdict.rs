//! What a checker returns.

/// The error says which promise was broken, and how.
pub type Verdict = Result<(), String>;

macro_rules! demand {
    ($condition:expr, $($violation:tt)+) => {
        if !$condition {
            return Err(format!($($violation)+));
        }
    };
}

pub(crate) use demand;

/// Reports every violation among them.
pub fn all_of(verdicts: impl IntoIterator<Item = Verdict>) -> Verdict {
    let violations: Vec<_> = verdicts.into_iter().filter_map(Result::err).collect();
    demand!(violations.is_empty(), "{}", violations.join("\nAlso: "));
    Ok(())
}
