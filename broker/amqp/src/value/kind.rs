//! The described types of the specification that a client sends us.

use super::{Descriptor, Value};

macro_rules! kinds {
    ($($kind:ident = $code:literal, $symbol:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub(crate) enum Kind {
            $($kind = $code,)*
        }

        impl Kind {
            /// The kind of a described value, by code or by symbol, and what it describes.
            #[inline]
            pub fn of(value: Value<'_>) -> Option<(Self, Value<'_>)> {
                let (descriptor, inner) = value.as_described()?;
                match descriptor {
                    $(Descriptor::Code($code) | Descriptor::Symbol($symbol) => Some((Self::$kind, inner)),)*
                    _ => None,
                }
            }

            #[inline(always)]
            pub fn numbered(number: u8) -> Option<Self> {
                match number {
                    $($code => Some(Self::$kind),)*
                    _ => None,
                }
            }

            pub fn symbol(self) -> &'static str {
                match self {
                    $(Self::$kind => $symbol,)*
                }
            }
        }
    };
}

kinds! {
    Open = 0x10, "amqp:open:list";
    Begin = 0x11, "amqp:begin:list";
    Attach = 0x12, "amqp:attach:list";
    Flow = 0x13, "amqp:flow:list";
    Transfer = 0x14, "amqp:transfer:list";
    Disposition = 0x15, "amqp:disposition:list";
    Detach = 0x16, "amqp:detach:list";
    End = 0x17, "amqp:end:list";
    Close = 0x18, "amqp:close:list";
    Error = 0x1d, "amqp:error:list";
    Received = 0x23, "amqp:received:list";
    Accepted = 0x24, "amqp:accepted:list";
    Rejected = 0x25, "amqp:rejected:list";
    Released = 0x26, "amqp:released:list";
    Modified = 0x27, "amqp:modified:list";
    Source = 0x28, "amqp:source:list";
    Target = 0x29, "amqp:target:list";
    Coordinator = 0x30, "amqp:coordinator:list";
    Declare = 0x31, "amqp:declare:list";
    Discharge = 0x32, "amqp:discharge:list";
    Declared = 0x33, "amqp:declared:list";
    TransactionalState = 0x34, "amqp:transactional-state:list";
    SaslInit = 0x41, "amqp:sasl-init:list";
    SaslResponse = 0x43, "amqp:sasl-response:list";
    Header = 0x70, "amqp:header:list";
    DeliveryAnnotations = 0x71, "amqp:delivery-annotations:map";
    MessageAnnotations = 0x72, "amqp:message-annotations:map";
    Properties = 0x73, "amqp:properties:list";
    ApplicationProperties = 0x74, "amqp:application-properties:map";
    Data = 0x75, "amqp:data:binary";
    AmqpSequence = 0x76, "amqp:amqp-sequence:list";
    AmqpValue = 0x77, "amqp:amqp-value:*";
    Footer = 0x78, "amqp:footer:map";
}

impl std::fmt::Display for Kind {
    /// The type's name in the specification.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.symbol().split(':').nth(1).unwrap_or_default())
    }
}
