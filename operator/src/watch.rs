//! Feeds the cache from the API server.

use std::collections::{BTreeSet, HashSet};
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;

use futures_util::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{Namespace, Secret, ServiceAccount};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::rbac::v1::{Role, RoleBinding};
use kube::core::{ApiResource, DynamicObject, PartialObjectMeta};
use kube::runtime::watcher::{self, Config, Event, watcher};
use kube::{Api, Client, Resource};
use moorline_crds::{Broker, TOPOLOGY_KINDS, api_resource};
use moorline_model::Kind;
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;

use crate::bounds::{LIST_PAGE_OBJECTS, LIST_PAGE_RESOURCES, LIST_PAGE_SECRETS, WATCH_RETRY_DELAY};
use crate::cache::{Cache, Part};
use crate::metrics::{Source, count_error};
use crate::names::{BACKUP_LABEL, BROKER_LABEL, FIELD_MANAGER, MANAGED_BY_LABEL, Name};

/// Watches the given namespaces, or with none the whole cluster.
pub fn start(client: &Client, namespaces: &BTreeSet<String>, cache: &Arc<Cache>, tasks: &mut JoinSet<()>) {
    let all = Config::default().page_size(LIST_PAGE_OBJECTS);
    let ours = all.clone().labels(&format!("{MANAGED_BY_LABEL}={FIELD_MANAGER}"));
    // Keeps the cache incomplete until every watch is counted.
    cache.begin_listing();
    let confined = namespaces.iter().map(|namespace| Some(namespace.as_str()));
    for namespace in confined.chain(namespaces.is_empty().then_some(None)) {
        let mut watches = Watches { client, namespace, cache, tasks };
        // Untyped, since one object that cannot be decoded would fail the whole listing.
        watches.add(watches.untyped(&ApiResource::erase::<Broker>(&())), &all, Cache::set_broker);
        for kind in TOPOLOGY_KINDS {
            watches.add(
                watches.untyped(&api_resource(kind)),
                &all.clone().page_size(LIST_PAGE_RESOURCES),
                move |cache, name, object| cache.set_resource(kind, name, object),
            );
        }
        watches.add(watches.api(), &ours, Cache::set_stateful_set);
        watches.add(watches.api(), &ours, Cache::set_pod);
        // A claim has only the labels of its StatefulSet's selector.
        watches.add(watches.api(), &all.clone().labels(BROKER_LABEL), Cache::set_claim);
        watches.add_metadata::<PodDisruptionBudget>(Part::DisruptionBudget, &ours);
        watches.add(watches.api(), &ours, Cache::set_service);
        watches.add(watches.api(), &ours, Cache::set_cron_job);
        watches.add(watches.api(), &all.clone().labels(BACKUP_LABEL), Cache::set_backup_pod);
        let named = namespace.map_or(all.clone(), |name| all.clone().fields(&format!("metadata.name={name}")));
        watches.add(Api::<PartialObjectMeta<Namespace>>::all(client.clone()), &named, |cache, name, object| {
            cache.set_namespace(name.name, object.map(|object| object.metadata));
        });
        watches.add_metadata::<ServiceAccount>(Part::ServiceAccount, &ours);
        watches.add_metadata::<Role>(Part::Role, &ours);
        watches.add_metadata::<RoleBinding>(Part::RoleBinding, &ours);
        // Any Secret may be named as a password.
        let cache = cache.clone();
        let secrets = watches.api::<PartialObjectMeta<Secret>>();
        watches.follow(secrets, &all.clone().page_size(LIST_PAGE_SECRETS), move |event| match event {
            Event::Apply(secret) | Event::Delete(secret) => cache.note_secret(Some(&Name::of(&secret.metadata))),
            Event::InitDone => cache.note_secret(None),
            Event::Init | Event::InitApply(_) => {}
        });
    }
    cache.end_listing();
}

struct Watches<'a> {
    client: &'a Client,
    namespace: Option<&'a str>,
    cache: &'a Arc<Cache>,
    tasks: &'a mut JoinSet<()>,
}

impl Watches<'_> {
    fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        match self.namespace {
            Some(namespace) => Api::namespaced(self.client.clone(), namespace),
            None => Api::all(self.client.clone()),
        }
    }

    fn untyped(&self, resource: &ApiResource) -> Api<DynamicObject> {
        match self.namespace {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, resource),
            None => Api::all_with(self.client.clone(), resource),
        }
    }

    fn add_metadata<K>(&mut self, part: Part, config: &Config)
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
            + Clone
            + Debug
            + DeserializeOwned
            + Send
            + 'static,
    {
        self.add(self.api::<PartialObjectMeta<K>>(), config, move |cache, name, object| {
            cache.set_metadata(part, name, object.as_ref().map(|object| &object.metadata));
        });
    }

    /// `store` gets each object as it changes, or `None` when it is gone.
    fn add<K>(&mut self, api: Api<K>, config: &Config, store: impl Fn(&Cache, Name, Option<K>) + Send + 'static)
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        let cache = self.cache.clone();
        // `unlisted` holds what a listing under way has not shown yet. Only a complete listing proves it gone.
        let (mut known, mut unlisted) = (HashSet::new(), HashSet::new());
        self.follow(api, config, move |event| match event {
            Event::Init => unlisted.extend(known.drain()),
            Event::InitApply(object) | Event::Apply(object) => {
                let name = Name::of(object.meta());
                unlisted.remove(&name);
                known.insert(name.clone());
                store(&cache, name, Some(object));
            }
            Event::Delete(object) => {
                let name = Name::of(object.meta());
                known.remove(&name);
                store(&cache, name, None);
            }
            Event::InitDone => std::mem::take(&mut unlisted).into_iter().for_each(|name| store(&cache, name, None)),
        });
    }

    fn follow<K>(&mut self, api: Api<K>, config: &Config, handle: impl FnMut(Event<K>) + Send + 'static)
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    {
        self.cache.begin_listing();
        self.tasks.spawn(follow(api, config.clone(), self.cache.clone(), handle));
    }
}

async fn follow<K>(api: Api<K>, config: Config, cache: Arc<Cache>, mut handle: impl FnMut(Event<K>))
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let path = api.resource_url().to_owned();
    let mut events = pin!(watcher(api, config));
    let is_optional = path.ends_with(&format!("/{}", api_resource(Kind::Stream).plural));
    let (mut listed_once, mut failing) = (false, false);
    while let Some(event) = events.next().await {
        match event {
            Ok(event) => {
                let is_listed = matches!(event, Event::InitDone);
                failing &= matches!(event, Event::Init);
                handle(event);
                if is_listed && !std::mem::replace(&mut listed_once, true) {
                    cache.end_listing();
                }
            }
            Err(error) => {
                count_error(Source::Watch);
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!(path, %error, "the watch failed; retrying");
                }
                // An upgrade may bring the Stream definition or its rights after this image, and nothing else should
                // wait for them. No Stream is removed on this evidence, since each absence is confirmed by a read.
                if is_optional && is_not_installed(&error) && !std::mem::replace(&mut listed_once, true) {
                    cache.end_listing();
                }
                tokio::time::sleep(WATCH_RETRY_DELAY).await;
            }
        }
    }
}

fn is_not_installed(error: &watcher::Error) -> bool {
    matches!(error, watcher::Error::InitialListFailed(kube::Error::Api(status)) if [403, 404].contains(&status.code))
}
