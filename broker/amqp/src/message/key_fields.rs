//! The parts of a message in which its group, its id or its last-value key may be.

use super::{Section, hidden};
use crate::value::Kind;
use crate::{Entries, Value};

const GROUP_ID_POSITION: usize = 10;

/// Read in one pass. Whatever is null or malformed reads as absent.
#[derive(Clone, Debug, Default)]
pub struct KeyFields<'a> {
    pub message_id: Option<Value<'a>>,
    pub group_id: Option<Value<'a>>,
    pub group_sequence: Option<Value<'a>>,
    pub application_properties: Entries<'a>,
}

impl<'a> KeyFields<'a> {
    /// Application properties that count with no setting.
    pub const GROUP_ID: &'static str = "JMSXGroupID";
    pub const GROUP_SEQUENCE: &'static str = "JMSXGroupSeq";
    pub const DUPLICATE_ID: &'static str = "_AMQ_DUPL_ID";

    #[inline]
    pub fn read(message: &'a [u8]) -> Self {
        let (mut fields, mut has_no_group) = (Self::default(), false);
        for Section { kind, contents, .. } in Section::all(message) {
            match kind {
                Kind::DeliveryAnnotations => has_no_group = hidden::get(contents, hidden::NO_GROUP).is_some(),
                Kind::Properties => fields.read_properties(contents),
                Kind::ApplicationProperties => fields.application_properties = contents.as_map().unwrap_or_default(),
                _ => {}
            }
        }
        fields.group_id = fields.group_id.filter(|_| !has_no_group);
        fields
    }

    #[inline]
    fn read_properties(&mut self, list: Value<'a>) {
        let (mut items, is_given) = (list.as_list().unwrap_or_default(), |value: &Value| !value.is_null());
        let has_group = items.claimed() as usize > GROUP_ID_POSITION;
        self.message_id = items.next().filter(is_given);
        if has_group {
            self.group_id = items.nth(GROUP_ID_POSITION - 1).filter(is_given);
            self.group_sequence = items.next().filter(is_given);
        }
    }
}
