//! Feeds the cache from the API server.

use std::collections::HashSet;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{Secret, Service, ServiceAccount};
use k8s_openapi::api::rbac::v1::RoleBinding;
use kube::core::PartialObjectMeta;
use kube::runtime::watcher::{Config, Event, watcher};
use kube::{Api, Client, Resource};
use moorline_crds::{TOPOLOGY_KINDS, api_resource};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use crate::bounds::{LIST_PAGE_OBJECTS, WATCH_RETRY_DELAY};
use crate::cache::{Cache, Part};
use crate::names::{FIELD_MANAGER, MANAGED_BY_LABEL, Name};

pub fn start(client: &Client, cache: &Arc<Cache>, tasks: &mut JoinSet<()>) {
    let all = Config::default().page_size(LIST_PAGE_OBJECTS);
    let ours = all.clone().labels(&format!("{MANAGED_BY_LABEL}={FIELD_MANAGER}"));
    // Keeps the cache incomplete until every watch is counted.
    cache.begin_listing();
    let mut watches = Watches { client, cache, tasks };
    watches.add(Api::all(client.clone()), &all, Cache::set_broker);
    for kind in TOPOLOGY_KINDS {
        let api = Api::all_with(client.clone(), &api_resource(kind));
        watches.add(api, &all, move |cache, name, object| cache.set_resource(kind, name, object));
    }
    watches.add(Api::all(client.clone()), &ours, Cache::set_stateful_set);
    watches.add(Api::all(client.clone()), &ours, Cache::set_pod);
    watches.add_metadata::<Service>(Part::Service, &ours);
    watches.add_metadata::<ServiceAccount>(Part::ServiceAccount, &ours);
    watches.add_metadata::<RoleBinding>(Part::RoleBinding, &ours);
    // Any Secret may be named as a password.
    watches.add_metadata::<Secret>(Part::Secret, &all);
    cache.end_listing();
}

struct Watches<'a> {
    client: &'a Client,
    cache: &'a Arc<Cache>,
    tasks: &'a mut JoinSet<()>,
}

impl Watches<'_> {
    fn add_metadata<K>(&mut self, part: Part, config: &Config)
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        self.add(Api::<PartialObjectMeta<K>>::all(self.client.clone()), config, move |cache, name, object| {
            cache.set_metadata(part, name, object.as_ref().map(|object| &object.metadata));
        });
    }

    /// `store` gets each object as it changes, or `None` when it is gone.
    fn add<K>(&mut self, api: Api<K>, config: &Config, store: impl Fn(&Cache, Name, Option<K>) + Send + 'static)
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        self.cache.begin_listing();
        self.tasks.spawn(follow(api, config.clone(), self.cache.clone(), store));
    }
}

async fn follow<K>(api: Api<K>, config: Config, cache: Arc<Cache>, store: impl Fn(&Cache, Name, Option<K>))
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let path = api.resource_url().to_owned();
    let mut events = pin!(watcher(api, config));
    // `unlisted` holds what a listing under way has not shown yet. Only a complete listing proves it gone.
    let (mut known, mut unlisted) = (HashSet::new(), HashSet::new());
    let (mut listed_once, mut failing) = (false, false);
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => unlisted.extend(known.drain()),
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                let name = Name::of(object.meta());
                unlisted.remove(&name);
                known.insert(name.clone());
                store(&cache, name, Some(object));
                failing = false;
            }
            Ok(Event::Delete(object)) => {
                let name = Name::of(object.meta());
                known.remove(&name);
                store(&cache, name, None);
            }
            Ok(Event::InitDone) => {
                std::mem::take(&mut unlisted).into_iter().for_each(|name| store(&cache, name, None));
                if !std::mem::replace(&mut listed_once, true) {
                    cache.end_listing();
                }
                failing = false;
            }
            Err(error) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!(path, %error, "the watch failed; retrying");
                }
                tokio::time::sleep(WATCH_RETRY_DELAY).await;
            }
        }
    }
}
