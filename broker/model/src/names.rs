//! Makes valid Kubernetes names from any text.

use ring::digest::{SHA256, digest};

pub const MAX_LABEL_BYTES: usize = 63;
/// With a number after it, a stem still fits a label.
const MAX_STEM_BYTES: usize = 55;

/// Whether it has the form of a DNS label, whatever its length.
pub fn is_label(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !text.is_empty() && !text.starts_with('-') && !text.ends_with('-') && text.bytes().all(allowed)
}

/// The text's letters and digits, as a label.
pub fn stem(text: &str) -> String {
    let words: Vec<_> = text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let mut stem = if words.is_empty() { "unnamed".to_owned() } else { words.join("-").to_ascii_lowercase() };
    stem.truncate(MAX_STEM_BYTES);
    stem.trim_end_matches('-').to_owned()
}

/// The namespace that stands for one of RabbitMQ's virtual hosts. `None` for `/`, which has no name of its own.
pub fn namespace_of_vhost(vhost: &str) -> Option<String> {
    match vhost {
        "" | "/" => None,
        _ if is_label(vhost) && vhost.len() <= MAX_LABEL_BYTES => Some(vhost.to_owned()),
        _ => {
            let stem = stem(vhost);
            // Names in other scripts, and long ones, would otherwise share a namespace.
            let letters = |text: &str| text.bytes().filter(u8::is_ascii_alphanumeric).count();
            let [a, b, c, ..] = *digest(&SHA256, vhost.as_bytes()).as_ref() else { unreachable!("it has 32 bytes") };
            let is_whole = vhost.is_ascii() && letters(&stem) == letters(vhost);
            Some(if is_whole { stem } else { format!("{stem}-{a:02x}{b:02x}{c:02x}") })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_virtual_host_that_loses_letters_gains_a_hash() {
        let long = "x".repeat(70);
        let names = ["Billing/EU", "日本", "中国", "größe", "größé", "//", &long, &long[1..]];
        let namespaces = names.map(|name| namespace_of_vhost(name).unwrap());
        assert_eq!(namespaces[..2], ["billing-eu", "unnamed-cf2abf"]);
        assert!(namespaces.iter().all(|name| is_label(name) && name.len() <= MAX_LABEL_BYTES));
        assert_eq!(std::collections::HashSet::from(namespaces).len(), names.len());
    }
}
