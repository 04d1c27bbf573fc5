//! Changes for a broker from before replication, which refuses a whole request for one field that it does not know.

use axum::http::{Method, StatusCode};
use moorline_model::admin::{Applied, Changes, RESOURCES_PATH, Refusal, RefusalReason, Removal};
use serde_json::json;

use super::{Admin, cause, read};
use crate::bounds::ADMIN_REQUEST_TIMEOUT;
use crate::status::NotReady;

/// A resource that uses a newer field is refused by itself, and holds up no other.
pub async fn change(admin: &Admin, changes: &Changes) -> Result<Applied, NotReady> {
    let remove: Vec<_> = changes.remove.iter().map(|removal| Removal { uid: None, ..removal.clone() }).collect();
    if !remove.is_empty() {
        let removals = Some(json!(Changes { remove, ..Changes::default() }));
        admin.call::<Applied>(Method::POST, RESOURCES_PATH, removals, ADMIN_REQUEST_TIMEOUT).await?;
    }
    let mut refused = Vec::new();
    for resource in &changes.apply {
        let one = Some(json!(Changes { apply: vec![resource.clone()], ..Changes::default() }));
        match admin.send(Method::POST, RESOURCES_PATH, one, ADMIN_REQUEST_TIMEOUT).await? {
            (StatusCode::BAD_REQUEST, body) => refused.push(Refusal {
                key: resource.key(),
                reason: RefusalReason::Invalid,
                message: format!("its Broker needs a newer image for this{}", cause(&body)),
            }),
            answer => refused.extend(read::<Applied>(answer)?.refused),
        }
    }
    Ok(Applied { refused })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use axum::Router;
    use axum::routing::post;
    use moorline_model::{Manager, Resource, Spec, TopicSpec};
    use parking_lot::Mutex;
    use tokio::net::TcpListener;

    use super::super::Access;
    use super::*;

    fn topic(name: &str, allowed_namespaces: Vec<String>) -> Resource {
        let (address, topic, subscription_policy) = (name.into(), name.into(), Default::default());
        Resource {
            namespace: "shop".into(),
            name: name.into(),
            uid: None,
            definition_uid: None,
            manager: Manager::Operator,
            spec: Spec::Topic(TopicSpec { address, topic, subscription_policy, allowed_namespaces, exchange: None }),
        }
    }

    #[tokio::test]
    async fn a_field_that_the_broker_lacks_holds_up_only_its_own_resource() {
        let taken = Arc::new(Mutex::new(Vec::<Changes>::new()));
        let kept = taken.clone();
        let strict = move |body: String| async move {
            match ["allowedNamespaces", "namespaceUids", "\"uid\""].iter().find(|field| body.contains(*field)) {
                Some(field) => (StatusCode::BAD_REQUEST, json!({"error": format!("unknown {field}")}).to_string()),
                None => {
                    kept.lock().push(serde_json::from_str(&body).unwrap());
                    (StatusCode::OK, json!(Applied::default()).to_string())
                }
            }
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        tokio::spawn(axum::serve(listener, Router::new().route(RESOURCES_PATH, post(strict))).into_future());

        let (gone, newer, plain) = (topic("gone", vec![]).key(), topic("newer", vec!["*".into()]), topic("a", vec![]));
        let changes = Changes {
            remove: vec![Removal { uid: Some("1".into()), ..Removal::retaining(gone.clone()) }],
            apply: vec![newer.clone(), plain.clone()],
            namespace_uids: [("shop".into(), "2".into())].into(),
        };
        let admin = Admin { address, ..Access::renew(None, "token", Vec::new()).lone_pod(address.ip()) };
        let message = "its Broker needs a newer image for this: unknown allowedNamespaces".into();
        let refusal = Refusal { key: newer.key(), reason: RefusalReason::Invalid, message };
        assert_eq!(admin.change(&changes).await.unwrap().refused, [refusal]);
        let removals = Changes { remove: vec![Removal::retaining(gone)], ..Changes::default() };
        assert_eq!(*taken.lock(), [removals, Changes { apply: vec![plain], ..Changes::default() }]);
    }
}
