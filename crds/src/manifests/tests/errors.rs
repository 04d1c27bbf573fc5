//! What bad manifests are told.

use super::{manifest, profile_with_password, read, secret};

#[track_caller]
fn assert_error(content: impl AsRef<[u8]>, start: &str) {
    let errors = read(content).unwrap_err();
    assert!(errors.len() == 1 && errors[0].starts_with(start), "expected {start:?}, got {errors:?}");
}

#[test]
fn a_bad_field_is_named_with_its_file_and_line() {
    let cases = [
        ("limits:\n  maxMesages: 5", "6: spec.limits.maxMesages: unknown field; did you mean maxMessages?"),
        ("colour: red", "5: spec.colour: unknown field, or one that this version does not support"),
        ("maxMessages: 5", "5: spec.maxMessages: unknown field; did you mean limits.maxMessages?"),
        ("subscriptions:\n- topic: '!a'\n  subjects: [b]", "7: spec.subscriptions[0].subjects: an exclusion"),
        ("subscriptions:\n- topic: a\n  subjects: [b]\n  xpaths: ['(']", "8: spec.subscriptions[0].xpaths: "),
        ("subscriptions:\n- topic: a\n  subjects: [b]\n  selector: b =", "8: spec.subscriptions[0].selector: "),
        ("messageTtl: 1h", "5: spec.messageTtl: unknown field; did you mean messageTTL?"),
        ("messageTTL: 7d", "5: spec.messageTTL: must be a duration"),
        ("messageTTL: 60000", "5: spec.messageTTL: must be a duration"),
        ("consumerTimeout: 0s", "5: spec.consumerTimeout: must be a duration"),
        ("deliveryLimit: -2", "5: spec.deliveryLimit: must be at least -1"),
        ("initialMemberCount: 300", "5: spec.initialMemberCount: must be at most 9"),
        ("delayedRetry:\n  type: All", "5: spec.delayedRetry.min: is required"),
        ("delayedRetry:\n  min: 1s", "5: spec.delayedRetry.type: is required"),
        ("delayedRetry:\n  type: All\n  min: 1m\n  max: 59s", "8: spec.delayedRetry.max: must not be below min"),
        ("groups:\n  enabled: false\n  property: a", "7: spec.groups.property: does nothing with enabled: false"),
        ("groups:\n  property: ''", "6: spec.groups.property: must not be empty"),
        ("deduplication:\n  window: 1d", "6: spec.deduplication.window: must be a duration"),
        ("deduplication: true", "5: spec.deduplication: must be a map of fields"),
        ("lastValue: {}", "5: spec.lastValue.property: is required"),
        ("deadLetter:\n  queue: a", "6: spec.deadLetter.queue: a queue cannot dead-letter to itself"),
        ("deadLetter:\n  strategy: AtMostOnce", "5: spec.deadLetter.queue: is required"),
        ("subscriptions:\n- topic: a\n  namespace: B", "7: spec.subscriptions[0].namespace: must name a namespace"),
        ("deadLetter: {queue: b, exchange: c}", "5: spec.deadLetter.exchange: stands in place of queue"),
        (
            "subscriptions: [{topic: a, headers: [{properties: [{name: b, integer: 1, string: c}]}]}]",
            "5: spec.subscriptions[0].headers[0].properties[0]: takes one of",
        ),
        ("autoDelete: true", "5: spec.autoDelete: unknown field"),
        ("accessType: exclusive", "5: spec.accessType: must be Exclusive or NonExclusive"),
        ("address: 12", "5: spec.address: must be a string"),
        ("address: ''", "5: spec.address: must not be empty"),
        ("limits:\n  maxConsumers: 0", "6: spec.limits.maxConsumers: must be at least 1"),
        ("limits:\n  maxMessages: '5'", "6: spec.limits.maxMessages: must be a whole number"),
        ("limits:\n  maxBytes: 1GB", "6: spec.limits.maxBytes: must be a size"),
        ("limits:\n  maxMessageBytes: 17Mi", "6: spec.limits.maxMessageBytes: must be at most 16Mi"),
        ("subscriptions: a", "5: spec.subscriptions: must be a list"),
        ("subscriptions:\n- topic: a\n- selector: b", "7: spec.subscriptions[1].topic: is required"),
        ("subscriptions:\n- topic: a\n  selector: b =", "7: spec.subscriptions[0].selector: "),
        ("subscriptions:\n- topic: '!a'\n  selector: b", "7: spec.subscriptions[0].selector: an exclusion"),
        ("subscriptions:\n- topic: !a/b", "6: invalid YAML: a value that starts with ! needs quotes"),
        ("address: a\naddress: b", "6: invalid YAML: this field is given twice"),
    ];
    for (spec, expected) in cases {
        assert_error(manifest("Queue", "a", spec), &format!("m.yaml:{expected}"));
    }
}

#[test]
fn the_name_of_a_property_is_bounded_in_bytes() {
    for setting in ["groups", "deduplication", "lastValue"] {
        let spec = format!("{setting}: {{property: {}}}", "é".repeat(128));
        let expected = format!("m.yaml:5: spec.{setting}.property: must name an application property, in 1 to 255");
        assert_error(manifest("Queue", "a", &spec), &expected);
    }
}

#[test]
fn a_slip_in_the_heading_does_not_hide_a_resource() {
    let cases = [
        ("moorline.dev/v1", "moorline.dev/v2", "1: apiVersion: must be moorline.dev/v1"),
        ("moorline.dev/v1", "morline.dev/v1", "1: apiVersion: must be moorline.dev/v1"),
        ("moorline.dev/v1", "v1", "1: apiVersion: must be moorline.dev/v1"),
        ("apiVersion", "apiversion", "1: apiversion: unknown field; did you mean apiVersion?"),
        ("kind", "knid", "2: knid: unknown field; did you mean kind?"),
        ("Queue", "queue", "2: kind: must be Queue"),
        ("spec", "sepc", "4: sepc: unknown field; did you mean spec?"),
        ("name: a", "name: Orders", "3: metadata.name: must be up to 253 lower-case"),
        ("name: a", "name: a, namespce: b", "3: metadata.namespce: unknown field; did you mean namespace?"),
        ("name: a", "", "3: metadata.name: is required"),
    ];
    for (good, bad, expected) in cases {
        assert_error(manifest("Queue", "a", "address: x").replace(good, bad), &format!("m.yaml:{expected}"));
    }
}

#[test]
fn a_slip_in_a_lists_kind_does_not_hide_its_items() {
    let list = "apiVersion: v1\nkind: list\nitems: [{apiVersion: moorline.dev/v1, kind: Queue, metadata: {name: a}}]";
    assert_error(list, "m.yaml:2: kind: must be List");
}

#[test]
fn what_copying_from_elsewhere_leaves_behind_is_named() {
    let good = manifest("Queue", "a", "address: x");
    let cases = [
        (good.replace("apiVersion: ", "apiVersion:\u{a0}"), "line 1 has a no-break space"),
        (good.replace("  address", "\u{a0}\u{a0}address"), "address: has a no-break space"),
        (format!("```yaml\n{good}```\n"), "line 1 is a Markdown fence"),
        ("// Ours.\n{\n  \"kind\": \"List\"\n}\n".into(), "line 1 is no comment"),
    ];
    for (text, cause) in cases {
        let errors = read(text).unwrap_err();
        assert!(errors[0].contains(cause), "expected {cause:?}, got {errors:?}");
    }
}

#[test]
fn every_bad_document_is_reported() {
    let errors = read(manifest("Queue", "a", "x: 1") + &manifest("Topic", "b", "z: 1")).unwrap_err();
    assert!(errors[0].starts_with("m.yaml:5: spec.x: ") && errors[1].starts_with("m.yaml:11: spec.z: "), "{errors:?}");
}

#[test]
fn every_fault_of_one_resource_is_reported() {
    let spec = "colour: red\nmessageTTL: 7d\ndelayedRetry: {type: All}\nlimits: {maxMessages: -1, maxBytes: 1GB}\n\
        subscriptions:\n- {topic: a, selector: 'b ='}\n- {topic: a}\n- {topic: 'topic://a'}\n- {selector: c}";
    let errors = read(manifest("Queue", "a", spec)).unwrap_err();
    let fields: Vec<_> = errors.iter().map(|error| error.split(": ").take(2).collect::<Vec<_>>().join(" ")).collect();
    let expected = [
        "m.yaml:5 spec.colour",
        "m.yaml:6 spec.messageTTL",
        "m.yaml:7 spec.delayedRetry.min",
        "m.yaml:8 spec.limits.maxBytes",
        "m.yaml:8 spec.limits.maxMessages",
        "m.yaml:10 spec.subscriptions[0].selector",
        "m.yaml:12 spec.subscriptions[2].topic",
        "m.yaml:13 spec.subscriptions[3].topic",
    ];
    assert_eq!(fields, expected);
}

#[test]
fn a_clash_names_the_holder() {
    let queue = manifest("Queue", "a", "");
    assert_error(queue.repeat(2), "m.yaml:8: metadata.name: the name is already taken by Queue default/a at m.yaml:1");
    assert_error(
        queue + &manifest("Topic", "b", "address: a"),
        "m.yaml:10: spec.address: the address \"a\" is already",
    );
    let endpoints = manifest("TopicEndpoint", "a", "") + &manifest("TopicEndpoint", "b", "linkName: a");
    assert_error(endpoints, "m.yaml:10: spec.linkName: the link name \"a\" is already taken");
}

#[test]
fn only_one_profile_in_the_brokers_namespace_is_anonymous() {
    let anonymous = |name| manifest("ClientProfile", name, "authentication: {anonymous: true}");
    assert_error(anonymous("a") + &anonymous("b"), "m.yaml:11: spec.authentication.anonymous: the anonymous login");
    assert_error(anonymous("a, namespace: other"), "m.yaml:5: spec.authentication.anonymous: only a profile in");
}

#[test]
fn a_certificate_belongs_to_one_profile() {
    let certified = |name| manifest("ClientProfile", name, "authentication: {certificate: {commonName: shop}}");
    assert_error(certified("a") + &certified("b"), "m.yaml:11: spec.authentication.certificate.commonName: the common");
}

#[test]
fn a_profile_needs_its_password() {
    let field = "spec.authentication.passwordSecretRef";
    let with = |secrets: String| profile_with_password() + &secrets;
    assert_error(manifest("ClientProfile", "a", ""), &format!("m.yaml:1: {field}: is required"));
    assert_error(profile_with_password(), &format!("m.yaml:6: {field}: no Secret default/login"));
    assert_error(with(secret("stringData: {a: b}")), &format!("m.yaml:6: {field}: Secret default/login has no key"));
    assert_error(with(secret("stringData: {password: ''}")), "m.yaml:11: stringData.password: a password cannot be");
    assert_error(with(secret("stringData: {password: a}").repeat(2)), "m.yaml:15: metadata.name: Secret default/login");
}

#[test]
fn no_error_shows_a_password() {
    let values =
        ["*31337", "!31337 x", "@31337", "\"31337", "31337", "[31337]", "a: 31337", "!!int 31337x", "\"\\q31337\""];
    let bodies = values.map(|value| format!("stringData:\n  password: {value}"));
    for body in bodies.into_iter().chain(["data: {password: '31337'}".into()]) {
        let errors = read(profile_with_password() + &secret(&body)).unwrap_err();
        assert!(errors.iter().all(|error| !error.contains("31337") && !error.contains('@')), "{errors:?}");
    }
}

#[test]
fn a_damaged_file_is_not_read_in_part() {
    let good = manifest("Queue", "a", "");
    assert_error(format!("{good}\0\0\0"), "m.yaml:6: holds a NUL");
    assert_error(good.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), "m.yaml:1: holds a NUL");
    assert_error([good.as_bytes(), b"# caf\xe9"].concat(), "m.yaml:6: is not valid UTF-8");
    assert_error(format!("{good}apiVers"), "m.yaml:6: expected a resource");
}

#[test]
fn aliases_and_nesting_are_bounded() {
    let level = |n: usize| format!("l{}: &l{} [{}]\n", n + 1, n + 1, format!("*l{n}, ").repeat(9));
    let laughs = format!("l0: &l0 {}\n{}", "a".repeat(100_000), (0..30).map(level).collect::<String>());
    let spread = format!("a: &a {}\nb: [{}]\n---\n", "a".repeat(10_000), "*a, ".repeat(1000)).repeat(10);
    for text in [laughs, spread, format!("{}{}", "[".repeat(100), "]".repeat(100))] {
        let errors = read(text).unwrap_err();
        assert!(errors[0].contains("with its aliases expanded, a file may hold"), "{errors:?}");
    }
}

#[test]
fn control_characters_in_an_error_are_escaped() {
    assert_error(manifest("Queue", "a", r#""x\ny\e": 1"#), r"m.yaml:5: spec.x\ny\u{1b}: unknown field");
}
