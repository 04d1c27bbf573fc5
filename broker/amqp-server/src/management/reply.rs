//! The answers to requests.

use moorline_amqp::{Descriptor, Encoded, Value};
use moorline_model::{Error, ErrorKind};

use super::map;

const PROPERTIES: u64 = 0x73;
const APPLICATION_PROPERTIES: u64 = 0x74;
const AMQP_VALUE: u64 = 0x77;

pub(super) struct Reply {
    status: &'static str,
    body: Option<Encoded>,
}

impl Reply {
    pub const DONE: Self = Self { status: "204", body: None };

    pub fn ok(body: Encoded) -> Self {
        Self { status: "200", body: Some(body) }
    }

    pub fn created(body: Encoded) -> Self {
        Self { status: "201", body: Some(body) }
    }

    pub fn wrong_method() -> Self {
        let text = "a queue takes GET, PUT and DELETE, its messages DELETE, an exchange PUT and DELETE, \
                    /bindings POST and, with a query, GET, and one binding DELETE";
        Self { status: "405", body: Some(Encoded::string(text)) }
    }

    pub fn encode(self, request_id: Option<Value>) -> Vec<u8> {
        let mut properties = vec![Encoded::null(); 6];
        properties[3] = Encoded::string(self.status);
        properties[5] = request_id.unwrap_or(Value::NULL).to_encoded();
        let sections = [
            (PROPERTIES, Encoded::list(&properties)),
            (APPLICATION_PROPERTIES, map([("http:response", Encoded::string("1.1"))])),
            (AMQP_VALUE, self.body.unwrap_or_else(Encoded::null)),
        ];
        let sections = sections.map(|(code, contents)| Encoded::described(Descriptor::Code(code), &contents));
        sections.iter().flat_map(Encoded::as_bytes).copied().collect()
    }
}

impl From<Error> for Reply {
    fn from(error: Error) -> Self {
        let status = match error.kind {
            ErrorKind::Invalid | ErrorKind::Malformed | ErrorKind::Locked => "400",
            ErrorKind::Unauthorized | ErrorKind::OverLimit => "403",
            ErrorKind::NotFound => "404",
            ErrorKind::Conflict => "409",
            _ => "503",
        };
        Self { status, body: Some(Encoded::string(&error.description)) }
    }
}
