//! A subscription's bindings on application properties.

use moorline_model::{self as model, Scalar};
use moorline_routing::limits::MAX_HEADERS_PROPERTIES;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Invalid;
use crate::from_model::Unwritable;

const UNWRITABLE_VALUE: Unwritable =
    "a headers binding has a value that is not a string, a boolean, a 64-bit integer or a finite number";

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct HeadersBinding {
    /// Whether All (the default) of the properties must match, or Any.
    #[serde(rename = "match")]
    #[schemars(extend("enum" = ["All", "Any"]))]
    match_: Option<String>,
    /// The application properties to look for. Each takes at most one value, and with none only has to be there.
    #[schemars(length(max = MAX_HEADERS_PROPERTIES))]
    properties: Vec<Property>,
}

// A value's field names its type, because YAML and the API server do not keep 1.0 apart from 1.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
struct Property {
    /// The property's name.
    name: String,
    /// It must be this string or symbol.
    string: Option<String>,
    /// It must be this integer.
    integer: Option<i64>,
    /// It must be this float or double.
    number: Option<f64>,
    /// It must be this boolean.
    boolean: Option<bool>,
}

impl HeadersBinding {
    /// `path` is where the binding stands in its manifest.
    pub fn to_model(&self, path: &str) -> Result<model::HeadersBinding, Invalid> {
        let mut binding = model::HeadersBinding { any: self.match_.as_deref() == Some("Any"), ..Default::default() };
        for (index, property) in self.properties.iter().enumerate() {
            let refuse = |message| Invalid::new(format!("{path}.properties[{index}]"), message);
            let value = property.value().ok_or_else(|| refuse("takes one of string, integer, number and boolean"))?;
            if binding.properties.insert(property.name.clone(), value).is_some() {
                return Err(refuse("repeats a name: for alternatives, add another entry to headers"));
            }
        }
        Ok(binding)
    }
}

impl TryFrom<model::HeadersBinding> for HeadersBinding {
    type Error = Unwritable;

    fn try_from(model::HeadersBinding { any, properties }: model::HeadersBinding) -> Result<Self, Unwritable> {
        let properties = properties.into_iter().map(|(name, value)| Property::from_model(name, value));
        Ok(Self { match_: any.then(|| "Any".into()), properties: properties.collect::<Result<_, _>>()? })
    }
}

impl Property {
    fn from_model(name: String, value: Scalar) -> Result<Self, Unwritable> {
        let mut property = Self { name, string: None, integer: None, number: None, boolean: None };
        match value {
            Scalar::Present => {}
            Scalar::Text(value) => property.string = Some(value),
            Scalar::Integer(value) => property.integer = Some(value),
            Scalar::Float(bits) if f64::from_bits(bits).is_finite() => property.number = Some(f64::from_bits(bits)),
            Scalar::Bool(value) => property.boolean = Some(value),
            _ => return Err(UNWRITABLE_VALUE),
        }
        Ok(property)
    }

    /// `None` if it has several.
    fn value(&self) -> Option<Scalar> {
        let values = [
            self.string.clone().map(Scalar::Text),
            self.integer.map(Scalar::Integer),
            // Adding zero turns -0.0 into 0.0, as the broker does with a message's.
            self.number.map(|number| Scalar::Float((number + 0.0).to_bits())),
            self.boolean.map(Scalar::Bool),
        ];
        let mut values = values.into_iter().flatten();
        let first = values.next().unwrap_or(Scalar::Present);
        values.next().is_none().then_some(first)
    }
}
