use moorline_amqp::Encoded;
use moorline_model::FilterSpec;
use moorline_routing::{Exceeded, Filter, Message, panic_is_contained};
use proptest::prelude::*;

use crate::support::{Draft, assert_mentions, compile, refusal, xpath};

const ORDER: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<order id="7" placed="2024-03-01" xmlns:s="urn:shipping">
  <total> 120.5 </total><tax>20</tax><s:carrier>Post &amp; Co</s:carrier>
  <item sku="x"><qty>2</qty><price>10</price></item>
  <item sku="y"><qty>1</qty><price>80</price></item>
  <item sku="z"><qty>1</qty><price><![CDATA[0.5]]></price></item>
</order>"#;

fn verdict(spec: &FilterSpec, document: &str) -> Result<bool, Exceeded> {
    let bytes = Draft::default().data(document.as_bytes()).encode();
    let message = Message::new(&bytes, None);
    let matches = compile(spec).matches(&message);
    message.exceeded().filter(|_| !matches).map_or(Ok(matches), Err)
}

fn order_of(items: usize) -> String {
    let item = |n| format!(r#"<item sku="{n}"><qty>2</qty><price>{n}</price></item>"#);
    format!("<order><total>9</total>{}</order>", (0..items).map(item).collect::<String>())
}

#[test]
fn ordinary_expressions_work() {
    for text in [
        "//item[@sku = 'x']",
        "count(order/item) > 2",
        "let $o := ./order return $o/total - $o/tax > 50",
        "contains(//*:carrier, 't & C') and starts-with(order/Q{urn:shipping}carrier, 'Post')",
        "sum(for $i in //item return $i/qty * $i/price) = 100.5",
        "some $i in //item satisfies $i/price > 50",
        "every $i in order/item satisfies xs:integer($i/qty) ge 1",
        "some $a in //item, $b in //item satisfies $a/qty = $b/qty and $a/@sku != $b/@sku",
        "if (order/@id mod 2 = 1) then order/item[last()]/@sku = ('q', 'z') else false()",
        "//price[../qty = 2]/ancestor::order/item[1]/following-sibling::item[1]/@sku = 'y'",
        "string-join(//item ! upper-case(@sku), '-') || '!' = 'X-Y-Z!'",
        "count(distinct-values(//qty)) = 2 and max(//price) = 80 and not(//refund | //void)",
        "xs:date(order/@placed) > xs:date('2024-01-01') and order/tax castable as xs:decimal",
        "//item[starts-with(lower-case(normalize-space(string(price[1]/text()))), '8')]",
    ] {
        assert_eq!(verdict(&xpath(text), ORDER), Ok(true), "{text}");
    }
    for text in ["//item[@sku = 'w']", "count(order/item) > 3", "//carrier", "//*:carrier + 1 > 0", "(1, 2)"] {
        assert_eq!(verdict(&xpath(text), ORDER), Ok(false), "{text}");
    }
}

#[test]
fn spaces_around_a_number_are_ignored_wherever_it_is_used() {
    for text in [
        "a > 1 and a * 2 = 5 and -a = -2.5",
        "a[. + 1 = 3.5] and (a)[1] idiv 1 = 2",
        "let $n := data(a) return abs($n - 3) = 0.5",
        "sum(a) = 2.5 and avg(a) = max(a) and floor(a) = 2",
        "let $exact := 0.1 return ($exact + 0.2) instance of xs:decimal and empty(b + 1)",
    ] {
        assert_eq!(verdict(&xpath(text), "<a>\n  2.5\n</a>"), Ok(true), "{text}");
    }
}

#[test]
fn a_predicate_may_yield_several_nodes_or_a_position() {
    for text in [
        "order[item] and not(order[refund])",
        "order[item | tax] and order[tail(item)] and order[item/qty, tax]",
        "let $all := //item return count(order[$all]) = 1",
        "let $n := 2 return //item[$n]/@sku = 'y' and count(//item[$n]) = 1",
        "(//item)[sum(qty) + 2]/@sku = 'z' and count(//item[string(@missing)]) = 0",
        "count(//item[following::price]) = 2 and count(//item[preceding::qty]) = 2",
    ] {
        assert_eq!(verdict(&xpath(text), ORDER), Ok(true), "{text}");
    }
}

#[test]
fn the_body_is_data_sections_or_a_string_or_binary_value() {
    let filter = compile(&xpath("a = 'é'"));
    let (text, draft) = ("<a>é</a>", Draft::default);
    assert!(filter.is_costly());
    assert!(draft().data(&text.as_bytes()[..4]).data(&text.as_bytes()[4..]).passes(&filter));
    assert!(draft().value(&Encoded::string(text)).passes(&filter));
    assert!(draft().value(&Encoded::binary(text.as_bytes())).passes(&filter));
    assert!(draft().data(format!("\u{feff}{text}").as_bytes()).passes(&filter));
}

#[test]
fn a_body_that_is_not_xml_matches_nothing() {
    let filter = compile(&xpath("true()"));
    for body in [&b""[..], b"{}", b"<a>", b"<a></b>", b"</a>", b"<a/><b/>", b"<a>\xff</a>", b"<a>&x;</a>"] {
        assert!(!Draft::default().data(body).passes(&filter), "{body:?}");
    }
    assert!(!Draft::default().passes(&filter) && !Draft::default().value(&Encoded::long(1)).passes(&filter));
}

#[test]
fn a_document_that_declares_entities_matches_nothing() {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for declaration in [r#""text""#.to_owned(), format!(r#"SYSTEM "file://{file}""#)] {
        let document = format!("<!DOCTYPE a [<!ENTITY x {declaration}>]><a>&x;</a>");
        assert_eq!(verdict(&xpath("true()"), &document), Ok(false));
    }
}

#[test]
fn forms_without_a_known_cost_are_refused() {
    for (text, reason) in [
        ("a[", "not XPath"),
        ("s:a", "Q{uri}name"),
        ("1 = $x", "character 5"),
        ("doc('order.xml')", "doc#1 is not allowed"),
        ("a[unparsed-text('x')]", "unparsed-text#1"),
        ("environment-variable('X')", "environment-variable#1"),
        ("current-dateTime()", "current-dateTime#0"),
        ("matches(a, '(a+)+b')", "matches#2"),
        ("round(1, -1000000000)", "round#2"),
        ("count(1 to 1000000000)", "ranges"),
        ("let $f := function($f) { $f($f) } return $f($f)", "inline functions"),
        ("count#1", "functions as values"),
        ("concat(?, 'a')", "functions as values"),
        ("a => (b)()", "dynamic calls"),
        ("[1]", "arrays"),
        ("schema-element(a)", "kind test"),
        ("a cast as xs:QName", "this type"),
        ("namespace::*", "XPST0010"),
    ] {
        assert_mentions(refusal(&xpath(text)), reason);
    }
}

#[test]
fn expressions_that_explode_are_refused_by_the_step_limit() {
    let doubled = |first, join| format!("let $a := {first}{} return $a", format!(", $a := $a {join} $a").repeat(26));
    for text in [
        "//*[//*[//*]]".to_owned(),
        "for $a in //*, $b in //*, $c in //*, $d in //* return 1".to_owned(),
        doubled("'xx'", "||"),
        doubled("99", "*"),
        format!("let $a := (1, 1){} return $a", ", $a := ($a, $a)".repeat(22)),
        format!("(1, 2){}", " ! (1, 2)".repeat(30)),
        format!("let $a := '..'{} return $a", ", $a := string-join(//*, $a)".repeat(5)),
    ] {
        assert_mentions(refusal(&xpath(&text)), "limit of 5000000 steps");
    }
}

#[test]
fn length_and_nesting_are_bounded_before_parsing() {
    assert_mentions(refusal(&xpath(&"a".repeat(4097))), "the limit is 4096");
    assert_mentions(refusal(&xpath(&"-".repeat(4000))), "limit of 256 tokens");
    for opening in ["(", "a[", "if ("] {
        assert_mentions(refusal(&xpath(&opening.repeat(40))), "nested too deeply");
    }
}

#[test]
fn the_longest_expressions_fit_an_ordinary_stack() {
    for text in [
        format!("{}1", "1+".repeat(127)),
        format!("{}1", "-".repeat(255)),
        format!("exists({}b) or 1", "b+".repeat(125)),
        format!("{}.", ". + ".repeat(127)),
        format!("{}.", "./".repeat(127)),
        format!("{}1", "1 and ".repeat(127)),
        format!(".{}", "[1]".repeat(85)),
        format!(".{}", "[.]".repeat(85)),
        format!("1{}", "=>abs()".repeat(63)),
        format!("{}1", "let $a := 1 return ".repeat(42)),
        format!("{}1{}", "(".repeat(10), ")".repeat(10)),
        format!("'{}'", "é".repeat(2000)),
        format!("not({})", "a".repeat(4000)),
        format!("{}1.5", "0".repeat(4000)),
        format!("{}{}1", "(:".repeat(1000), ":)".repeat(1000)),
    ] {
        assert_eq!(verdict(&xpath(&text), "<a>1</a>"), Ok(true), "{text}");
    }
}

#[test]
fn very_long_numbers_in_a_document_fit_an_ordinary_stack() {
    let zeros = "0".repeat(300_000);
    let document = format!("<a><n>{zeros}1</n><d>PT{zeros}1.{zeros}S</d></a>");
    assert_eq!(verdict(&xpath("a/n = 1"), &document), Ok(true));
    for text in ["xs:decimal(a/n) = 1", "xs:integer(a/n) = 1"] {
        assert_eq!(verdict(&xpath(text), &document), Err(Exceeded::XPathSteps), "{text}");
    }
    assert_eq!(verdict(&xpath("a/d > xs:dayTimeDuration('PT2S')"), &document), Ok(false));
    let document = format!("<a>2024-01-01T00:00:00.{zeros}</a>");
    assert_eq!(verdict(&xpath("a > xs:dateTime('2025-01-01T00:00:00')"), &document), Ok(false));
}

#[test]
fn a_panic_in_the_library_fails_only_that_expression() {
    let mut spec = xpath("1000000000000000000000000000000 div 1 > 0");
    assert_eq!(verdict(&spec, "<a/>"), Ok(false));
    spec.xpaths.insert("a".into());
    assert_eq!(verdict(&spec, "<a/>"), Ok(true));
    assert!(!panic_is_contained());
}

#[test]
fn the_larger_the_document_the_simpler_the_expression_must_be() {
    let (small, large) = (order_of(50), order_of(1500));
    let mut quadratic = xpath("//item[price > 2 * count(//qty)] or //total");
    assert_eq!(verdict(&quadratic, &small), Ok(true));
    assert_eq!(verdict(&quadratic, &large), Err(Exceeded::XPathSteps));
    quadratic.xpaths.insert("let $t := order/total/number() return //item[price * qty > $t]".into());
    assert_eq!(verdict(&quadratic, &large), Ok(true));
}

#[test]
fn documents_are_bounded_in_every_dimension() {
    let nested = |depth| format!("{}{}", "<a>".repeat(depth), "</a>".repeat(depth));
    let attributes = |name: &str, count| (0..count).map(|n| format!(" {name}{n}='u'")).collect::<String>();
    assert_eq!(verdict(&xpath("a"), &nested(64)), Ok(true));
    for (document, limit) in [
        (format!("<a>{}</a>", "x".repeat(1 << 20)), Exceeded::XmlBytes),
        (format!("<a>{}</a>", "<b/>".repeat(100_000)), Exceeded::XmlNodes),
        (nested(65), Exceeded::XmlDepth),
        (format!("<a{}/>", attributes("n", 257)), Exceeded::XmlAttributes),
        (format!("<a{0}><a{0}/></a>", attributes("xmlns:n", 129)), Exceeded::XmlNamespaces),
    ] {
        assert_eq!(verdict(&xpath("a"), &document), Err(limit));
    }
}

proptest! {
    #[test]
    fn any_text_is_an_expression_or_gets_a_located_error(
        text in r"(//|/|\.|item|@sku|\*|\[1]|\[|\(|\)|count\(|'|1|=| div |\||!|,|\$|\(:|::|é|(?s:.)){1,6}",
    ) {
        match Filter::compile(&xpath(&text)) {
            Ok(filter) => drop(Draft::default().data(ORDER.as_bytes()).passes(&filter)),
            Err(error) => assert_mentions(error, "character"),
        }
    }

    #[test]
    fn any_markup_is_read_without_reaching_a_limit(
        markup in r"(<a>|</a>|<b/>|<c |x:y='1'|xmlns:x=''|>|<!\[CDATA\[|]]>|<!--|-->|<\?p\?>|&#|0;|&lt;|(?s:.)){0,8}",
    ) {
        let document = format!("<a>{markup}</a>");
        prop_assert!(verdict(&xpath("//node()"), &document).is_ok());
    }
}
