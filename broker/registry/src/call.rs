//! What can be asked of the registry, from any pod.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use moorline_metadata::{Exchange, ExchangeBinding, Identity, TopologyCommand};
use moorline_model::admin::{Changes, LinkView, Refusal};
use moorline_model::audit::Caller;
use moorline_model::{Error, LinkId, Manager, QueueId, ResourceKey, ScopeId};
use moorline_queue::PipelineId;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::attach_request::{AttachRequest, Attached};
use crate::definition::QueueDefinition;
use crate::holdings::{Claim, LinkKey};
use crate::protocol::{Kind, decode, encode};

/// An election can make a call run twice, so each is safe to repeat.
pub trait Call: Serialize {
    const KIND: Kind;
    type Answer: DeserializeOwned;

    fn note(&self) -> Note {
        Note::Nothing
    }

    fn encode(&self) -> Bytes
    where
        Self: Sized,
    {
        encode(self)
    }

    fn decode_answer(answer: Bytes) -> Result<Self::Answer, Error> {
        decode(&answer)
    }
}

/// What a call changes in the holdings that its pod keeps for the next coordinator.
pub enum Note {
    Nothing,
    Join(Arc<Identity>),
    Leave(PipelineId),
    /// The claim is in the answer.
    Attach(LinkKey),
    Count(LinkKey, Claim),
    Release {
        link: LinkKey,
        closes: bool,
    },
    EndScope(PipelineId, ScopeId),
}

/// Lets a connection open.
#[derive(Serialize, Deserialize)]
pub struct Join(pub Arc<Identity>);

/// Releases all that the connection still holds.
#[derive(Serialize, Deserialize)]
pub struct Leave(pub PipelineId);

/// An attach as cluster version 1 has it: see [`Version1Attach`](crate::Version1Attach).
#[derive(Serialize)]
pub struct EncodedAttach {
    pub link: (PipelineId, LinkId),
    pub call: Bytes,
}

#[derive(Serialize, Deserialize)]
pub struct Release {
    pub client: PipelineId,
    pub link: LinkId,
    /// The detach closes the link, and that may end its queue.
    pub closes: bool,
}

/// Ends the subscriptions that the scope has kept.
#[derive(Serialize, Deserialize)]
pub struct EndScope(pub PipelineId, pub ScopeId);

/// Creates the queue that a message without a link address is for, unless it has come to exist.
#[derive(Serialize, Deserialize)]
pub struct CreateOnPublish {
    pub client: Arc<Identity>,
    pub address: String,
}

/// Creates a namespace's `#DEAD_MSG_QUEUE`.
#[derive(Serialize, Deserialize)]
pub struct MakeDeadMessageQueue {
    pub namespace: String,
}

/// Changes nothing. Its answer follows every earlier change on the pod's channel.
#[derive(Serialize, Deserialize)]
pub struct CatchUp;

/// Counts a link that has no queue against its profile's limit.
#[derive(Serialize, Deserialize)]
pub struct CountLink {
    pub client: Arc<Identity>,
    pub link: LinkId,
    pub claim: Claim,
}

/// A client's change to queues, exchanges or bindings. The answer says whether anything changed.
#[derive(Serialize, Deserialize)]
pub struct Manage {
    pub client: Arc<Identity>,
    pub change: Management,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Management {
    PutQueue { name: String, definition: Box<QueueDefinition> },
    DeleteQueue { name: String },
    PutExchange { name: String, exchange: Exchange },
    DeleteExchange { name: String },
    Bind { queue: String, binding: ExchangeBinding },
    Unbind { queue: String, binding: ExchangeBinding },
    // Since version 2.
    BindExchange { exchange: String, binding: ExchangeBinding },
    UnbindExchange { exchange: String, binding: ExchangeBinding },
    // Counts as a use of the queue, for `x-expires`.
    RenewQueue { name: String },
    // These are refused as a conflict if the queue has consumers, or the exchange has bindings from it.
    DeleteUnusedQueue { name: String },
    DeleteUnusedExchange { name: String },
}

/// Puts resources in force, and takes others out of it.
#[derive(Serialize, Deserialize)]
pub struct Declare {
    /// Validated.
    pub changes: Changes,
    /// Retires whatever else this manager has declared.
    pub only: Option<(Manager, BTreeSet<ResourceKey>)>,
    #[serde(default)]
    pub caller: Caller,
}

/// Commands that do no harm if they are applied twice.
#[derive(Serialize, Deserialize)]
pub struct Change(pub Vec<TopologyCommand>);

/// Deletes a node with its messages, unless a resource in force declares it.
#[derive(Serialize, Deserialize)]
pub struct Delete(pub QueueId);

/// Has the pods from this number on leave, or says why they cannot.
#[derive(Serialize, Deserialize)]
pub struct Resize(pub u32);

/// Of one node, or of all that have any.
#[derive(Serialize, Deserialize)]
pub struct CountConsumers(pub Option<QueueId>);

#[derive(Serialize, Deserialize)]
pub struct ListClients;

/// The connections that fit, each with its links. A queue leaves out the other links, and connections that have none.
#[derive(Default, Serialize, Deserialize)]
pub struct ListLinks {
    pub namespace: Option<String>,
    pub connection: Option<u64>,
    pub queue: Option<QueueId>,
}

macro_rules! calls {
    ($($call:ident -> $answer:ty $(, |$this:ident| $note:expr)?;)*) => {
        $(impl Call for $call {
            const KIND: Kind = Kind::$call;
            type Answer = $answer;

            $(fn note(&self) -> Note {
                let $this = self;
                $note
            })?
        })*

        /// A call as the coordinator has it.
        pub(crate) enum Received {
            $($call(Arc<$call>),)*
            EncodedAttach(Bytes),
        }

        impl Received {
            pub fn decode(kind: Kind, call: Bytes) -> Result<Self, Error> {
                Ok(match kind {
                    $(Kind::$call => Self::$call(decode(&call)?),)*
                    Kind::EncodedAttach => Self::EncodedAttach(call),
                })
            }
        }
    };
}

calls! {
    Join -> (), |call| Note::Join(call.0.clone());
    Leave -> (), |call| Note::Leave(call.0);
    AttachRequest -> Attached, |call| Note::Attach((call.client.pipeline, call.link));
    Release -> (), |call| Note::Release { link: (call.client, call.link), closes: call.closes };
    EndScope -> (), |call| Note::EndScope(call.0, call.1);
    CountLink -> (), |call| Note::Count((call.client.pipeline, call.link), call.claim.clone());
    CatchUp -> ();
    CreateOnPublish -> ();
    MakeDeadMessageQueue -> ();
    Manage -> bool;
    Declare -> Vec<Refusal>;
    Change -> ();
    Delete -> ();
    Resize -> Result<(), String>;
    CountConsumers -> FxHashMap<QueueId, u64>;
    ListClients -> Vec<Arc<Identity>>;
    ListLinks -> Vec<(Arc<Identity>, Vec<(LinkId, LinkView)>)>;
}

impl Call for EncodedAttach {
    const KIND: Kind = Kind::EncodedAttach;
    type Answer = Bytes;

    fn note(&self) -> Note {
        Note::Attach(self.link)
    }

    fn encode(&self) -> Bytes {
        self.call.clone()
    }

    fn decode_answer(answer: Bytes) -> Result<Bytes, Error> {
        Ok(answer)
    }
}
