use moorline_amqp::{Descriptor, Encoded};
use moorline_model::FilterSpec;
use moorline_routing::{Filter, Message};

pub const MESSAGE_ID: usize = 0;
pub const SUBJECT: usize = 3;
pub const CORRELATION_ID: usize = 5;

/// A message under construction.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub header: Vec<Encoded>,
    pub annotations: Vec<(Encoded, Encoded)>,
    pub fields: Vec<Encoded>,
    pub properties: Vec<(Encoded, Encoded)>,
    pub body: Vec<Encoded>,
}

impl Draft {
    pub fn field(mut self, position: usize, value: Encoded) -> Self {
        self.fields.resize(self.fields.len().max(position + 1), Encoded::null());
        self.fields[position] = value;
        self
    }

    pub fn subject(self, subject: Option<&str>) -> Self {
        self.field(SUBJECT, subject.map_or_else(Encoded::null, Encoded::string))
    }

    pub fn property(mut self, name: &str, value: Encoded) -> Self {
        self.properties.push((Encoded::string(name), value));
        self
    }

    pub fn annotation(mut self, key: &str, value: Encoded) -> Self {
        self.annotations.push((Encoded::symbol(key), value));
        self
    }

    pub fn data(mut self, bytes: &[u8]) -> Self {
        self.body.push(section(0x75, &Encoded::binary(bytes)));
        self
    }

    pub fn value(mut self, value: &Encoded) -> Self {
        self.body.push(section(0x77, value));
        self
    }

    pub fn encode(&self) -> Vec<u8> {
        let metadata = [
            section(0x70, &Encoded::list(&self.header)),
            section(0x72, &Encoded::map(&self.annotations)),
            section(0x73, &Encoded::list(&self.fields)),
            section(0x74, &Encoded::map(&self.properties)),
        ];
        metadata.iter().chain(&self.body).map(Encoded::as_bytes).collect::<Vec<_>>().concat()
    }

    /// Also checks that a quick answer, where there is one, is the same.
    pub fn passes(&self, filter: &Filter) -> bool {
        let bytes = self.encode();
        let quick = filter.try_matches(&Message::new(&bytes, None));
        let message = Message::new(&bytes, None);
        let verdict = filter.matches(&message);
        assert_eq!(message.exceeded(), None);
        assert!(quick.is_none_or(|quick| quick == verdict));
        if let (true, Some(key), Some(keys)) = (verdict, filter.key(), moorline_routing::keys_of(&bytes)) {
            assert!(keys.contains(&key), "a queue would not have offered the message to this filter");
        }
        verdict
    }
}

fn section(code: u64, contents: &Encoded) -> Encoded {
    Encoded::described(Descriptor::Code(code), contents)
}

pub fn raw(code: u8, body: &[u8]) -> Encoded {
    Encoded::from_bytes(&[&[code], body].concat()).unwrap()
}

pub fn double(value: f64) -> Encoded {
    raw(0x82, &value.to_be_bytes())
}

pub fn compile(spec: &FilterSpec) -> Filter {
    Filter::compile(spec).unwrap_or_else(|error| panic!("{spec:?}: {error}"))
}

pub fn refusal(spec: &FilterSpec) -> String {
    Filter::compile(spec).err().unwrap_or_else(|| panic!("{spec:?} was accepted")).to_string()
}

pub fn selector(text: &str) -> FilterSpec {
    FilterSpec::from_selector(Some(text))
}

pub fn sql(text: &str) -> FilterSpec {
    FilterSpec { sql: [text.to_owned()].into(), ..FilterSpec::default() }
}

pub fn subject_pattern(pattern: &str) -> FilterSpec {
    FilterSpec { subject_patterns: [pattern.to_owned()].into(), ..FilterSpec::default() }
}

pub fn xpath(text: &str) -> FilterSpec {
    FilterSpec { xpaths: [text.to_owned()].into(), ..FilterSpec::default() }
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{text:?} does not mention {part:?}");
}
