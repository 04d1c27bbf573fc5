//! What can be asked of the registry, from any pod.

use bytes::Bytes;
use moorline_amqp::{Attach, Error};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::admission::{Join, Leave};
use super::census::{CountConsumers, ListClients, ListLinks};
use super::changes::{Change, Delete, Resize};
use super::managed::CountLink;
use super::nodes::CreateOnPublish;
use super::release::{Lift, Release};
use super::{Holdings, Registry};
use crate::coordination::{decode, encode};
use crate::dead_letters::MakeDeadMessageQueue;
use crate::declare::Declare;
use crate::management::Manage;

/// Runs on the coordinator's pod, with the registry to itself. An election can make it run twice.
pub(crate) trait Call: Listed + Serialize + DeserializeOwned + Send + Sync + 'static {
    type Answer: Serialize + DeserializeOwned + Send + 'static;

    /// Whether the answer waits until every pod with a lease has what the call changed.
    const AWAITS_PODS: bool = true;

    fn run(&self, registry: &mut Registry<'_>) -> impl Future<Output = Result<Self::Answer, Error>> + Send;

    /// False if the next coordinator will learn enough from the pod's holdings. Such a call fails at once without one.
    fn awaits_coordinator(&self) -> bool {
        true
    }

    /// Notes on the calling pod what its client now holds. There is no answer if the call failed.
    fn note(&self, _answer: Option<&Self::Answer>, _holdings: &mut Holdings) {}
}

pub(crate) trait Listed {
    const KIND: Kind;
}

macro_rules! calls {
    ($($kind:ident: $call:ty,)*) => {
        #[derive(Clone, Copy, Debug, Serialize, Deserialize)]
        pub(crate) enum Kind {
            $($kind,)*
        }

        $(impl Listed for $call {
            const KIND: Kind = Kind::$kind;
        })*

        impl Kind {
            /// Runs a call that came from another pod.
            pub async fn run(self, call: &[u8], registry: &mut Registry<'_>) -> Result<Bytes, Error> {
                match self {
                    $(Self::$kind => Ok(encode(&Box::pin(registry.run(&decode::<$call>(call)?)).await?)),)*
                }
            }
        }
    };
}

calls! {
    Join: super::admission::Join,
    Leave: super::admission::Leave,
    Attach: super::attach::AttachLink,
    Release: super::release::Release,
    Lift: super::release::Lift,
    CreateOnPublish: super::nodes::CreateOnPublish,
    MakeDeadMessageQueue: crate::dead_letters::MakeDeadMessageQueue,
    CountLink: super::CountLink,
    Manage: crate::management::Manage,
    Declare: crate::declare::Declare,
    Change: super::changes::Change,
    Delete: super::changes::Delete,
    Resize: super::changes::Resize,
    CountConsumers: super::census::CountConsumers,
    ListClients: super::census::ListClients,
    ListLinks: super::census::ListLinks,
}
