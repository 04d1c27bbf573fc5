//! A selector, and after a zero byte the message to apply it to.

use moorline_model::FilterSpec;
use moorline_routing::{Filter, Message};

use super::wire::message;

pub fn check(input: &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == 0);
    let (text, bytes) = (String::from_utf8_lossy(parts.next().unwrap_or_default()), parts.next().unwrap_or_default());
    let verdict = |text: &str| {
        let filter = Filter::compile(&FilterSpec::from_selector(Some(text))).map_err(|error| error.to_string()).ok()?;
        let message = Message::new(bytes, None);
        let matches = filter.matches(&message);
        assert!(filter.try_matches(&message).is_none_or(|quick| quick == matches), "the quick answer differs");
        message.exceeded().is_none().then_some(matches)
    };
    let text = text.trim();
    let Some(matches) = verdict(text) else { return };
    // The longer forms may be beyond a limit, and then say nothing.
    assert_ne!(verdict(&format!("({text})")), Some(!matches), "brackets change the answer");
    assert_ne!(verdict(&format!("NOT (NOT ({text}))")), Some(!matches), "two negations change the answer");
    assert!(!matches || verdict(&format!("NOT ({text})")) != Some(true), "it is both true and false");
}

pub fn seeds() -> Vec<Vec<u8>> {
    let selectors = [
        "colour = 'r''d' OR n BETWEEN -5 AND 0x1F",
        "colour NOT LIKE 'r\\_%d_' ESCAPE '\\' AND NOT missing IS NOT NULL",
        "\"a-b\" = TRUE AND a-b <> 'é' AND colour IN ('red', 'blue')",
        "-n * 1.5e3 / (9223372036854775807L + 017) >= .5f - -9223372036854775808 / -1",
        "JMSPriority > 3 OR JMSMessageID = 'ID:AMQP_ULONG:7' OR JMSType LIKE 'a%' OR JMSTimestamp <= 1",
        "JMSDeliveryMode = 'PERSISTENT' AND JMSCorrelationID IS NULL AND JMSXGroupID NOT IN ('g')",
    ];
    selectors.map(|selector| [selector.as_bytes(), &[0], &message()].concat()).into()
}
