//! The same resources, saved in the ways that people and tools save them.

use super::{manifest, read};

const JSON_QUEUE: &str = r#"{"apiVersion": "moorline.dev/v1", "kind": "Queue", "metadata": {"name": "a"},
	"spec": {"address": "café", "limits": {"maxMessages": 5}}}"#;
const JSON_TOPIC: &str = r#"{"apiVersion":"moorline.dev/v1","kind":"Topic","metadata":{"name":"b"}}"#;

fn plain() -> String {
    manifest("Queue", "a", "address: café\nlimits:\n  maxMessages: 5") + &manifest("Topic", "b", "")
}

#[track_caller]
fn assert_same(content: impl AsRef<[u8]>) {
    let expected = read(plain()).unwrap();
    assert_eq!(expected.len(), 2);
    assert_eq!(read(content), Ok(expected));
}

#[test]
fn line_endings_and_byte_order_marks_change_nothing() {
    assert_same(plain().replace('\n', "\r\n"));
    assert_same(format!("\u{feff}{}", plain()));
    assert_same(plain().replace("---\n", "---\n\u{feff}"));
}

#[test]
fn utf16_is_read_in_both_orders() {
    let text = format!("\u{feff}{}", plain());
    assert_same(text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_same(text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>());
}

#[test]
fn json_lists_and_arrays_are_read() {
    assert_same(format!(r#"{{"apiVersion": "v1", "kind": "List", "items": [{JSON_QUEUE}, {JSON_TOPIC}]}}"#));
    assert_same(format!("[{JSON_QUEUE}, {JSON_TOPIC}]"));
}

#[test]
fn json_objects_may_follow_one_another() {
    assert_same(format!("{JSON_QUEUE}\r\n{JSON_TOPIC}\r\n"));
    assert_same(format!("{JSON_QUEUE}{JSON_TOPIC}"));
    let errors = read(format!("{JSON_QUEUE}\n\n{}", JSON_TOPIC.replace("name", "nane"))).unwrap_err();
    assert!(errors[0].starts_with("m.yaml:4: metadata.nane"), "{errors:?}");
}

#[test]
fn json_may_escape_any_character() {
    let escaped = read(JSON_QUEUE.replace("café", r"caf\u00e9\/\ud83d\ude00"));
    assert_eq!(escaped.unwrap(), read(JSON_QUEUE.replace("café", "café/😀")).unwrap());
}

#[test]
fn comments_and_document_markers_change_nothing() {
    assert_same(format!("# A heading.\n{}", plain().replace('\n', " # why\n  # more\n")));
    assert_same(format!("%YAML 1.2\n---\n{}", plain().replace("---\n", "...\n---\n")));
    assert_same(plain().replace('\n', "\r"));
    assert_same(plain().trim_end_matches("\n---\n"));
}

#[test]
fn other_kinds_may_hold_anything() {
    let other = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n\
        data:\n  8080: 1.5\n  on: .inf\n  big: 99999999999999999999999\n  bytes: !!binary YQ==\n  \
        text: |\n    ---\n    kind: Queue\n---\n";
    assert_same(format!("{other}{}", plain()));
}

#[test]
fn empty_documents_and_other_kinds_are_passed_over() {
    let others = "---\n---\n# nothing\n---\nresources: [a.yaml]\n---\n\
        apiVersion: rabbitmq.com/v1beta1\nkind: Queue\nmetadata: {name: theirs}\nspec: {vhost: x}\n---\n\
        apiVersion: v1\nkind: Secret\nmetadata: {name: unused}\ndata: {key: '?'}\n---\n";
    assert_same(format!("{others}{}{}", manifest("Broker", "moorline", "replicas: 1"), plain()));
    assert_eq!(read(""), Ok(vec![]));
}

#[test]
fn anchors_and_merge_keys_are_expanded() {
    assert_same(
        "apiVersion: v1\nkind: List\nitems:\n\
         - &first {apiVersion: moorline.dev/v1, kind: Queue, metadata: {name: a},\n    \
           spec: {address: café, limits: {maxMessages: 5}}}\n\
         - {<<: *first, kind: Topic, metadata: {name: b}, spec: null}\n",
    );
}

#[test]
fn what_the_api_server_adds_is_passed_over() {
    let added = "metadata: {name: a, namespace: default, uid: 1-2, generation: 3, resourceVersion: '7', \
        creationTimestamp: 2026-01-01T00:00:00Z, annotations: {a: b}, \
        managedFields: [{fieldsV1: {'f:spec': {.: {}}}}]}\n\
        status: {observedGeneration: 3, live: {messages: 1}}";
    assert_same(plain().replace("metadata: {name: a}", added));
}

#[test]
fn a_file_holds_thousands_of_documents() {
    let text: String = (0..2000).map(|n| manifest("Queue", &format!("q{n}"), "")).collect();
    assert_eq!(read(text).unwrap().len(), 2000);
}
