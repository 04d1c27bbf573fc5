//! A user's permissions in one vhost become a ClientProfile, which allows no name that they did not.

use moorline_crds::manifests::omit_password;
use moorline_model::{CreateRights, DEAD_MESSAGE_QUEUE, ProfileLimits, ProfileSpec, Spec};
use moorline_routing::Pattern;
use moorline_routing::limits::MAX_RIGHTS_PATTERNS;
use serde_json::{Value, json};

use super::Vhost;
use super::definitions::{Definitions, Permission, TopicPermission, User};
use super::exchanges::Exchanges;
use super::expression::{Expression, Stem};

/// To write to this is to be able to send to every queue.
const DEFAULT_EXCHANGE: &str = "amq.default";
/// To read this is to be able to use direct reply-to, which is a temporary queue here.
const DIRECT_REPLY_TO: &str = "amq.rabbitmq.reply-to";
const MAX_CONNECTIONS: &str = "max-connections";

/// What one of a permission's three expressions allows.
struct Grant {
    expression: Option<Expression>,
    /// `None` if no patterns can say it.
    stems: Option<Vec<Stem>>,
}

impl Vhost<'_> {
    /// `home` is the broker's own namespace.
    pub(super) fn add_users(&mut self, all: &Definitions, exchanges: &Exchanges, home: &str) {
        let vhost = self.name;
        let queues = all.queues.iter().filter(|queue| queue.vhost == vhost).map(|queue| queue.name.as_str());
        let queues: Vec<_> = queues.chain([DEAD_MESSAGE_QUEUE]).collect();
        let topics: Vec<_> = exchanges.keys().map(String::as_str).collect();
        for permission in all.permissions.iter().filter(|permission| permission.vhost == vhost) {
            let subject = format!("user {:?}", permission.user);
            let by_key: Vec<_> =
                all.topic_permissions.iter().filter(|it| it.vhost == vhost && it.user == permission.user).collect();
            let user = all.users.iter().find(|user| user.name == permission.user);
            let max_connections = user.and_then(|user| user.limits.0.get(MAX_CONNECTIONS)?.as_u64());
            let profile = ProfileSpec {
                limits: ProfileLimits { max_connections, ..ProfileLimits::default() },
                ..self.rights(&subject, permission, &by_key, &queues, &topics)
            };
            let password = user.and_then(|user| user.password.as_deref()).filter(|password| !password.is_empty());
            self.add_profile(&subject, &permission.user, profile, password, home);
        }
    }

    fn add_profile(&mut self, subject: &str, user: &str, profile: ProfileSpec, password: Option<&str>, home: &str) {
        let namespace = self.namespace.clone();
        let Some(manifest) = self.add(subject, user, &Spec::ClientProfile(Box::new(profile))) else { return };
        let name = manifest["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let secret = format!("{name}-password");
        manifest["spec"]["authentication"]["passwordSecretRef"]["name"] = json!(secret);
        if let Some(password) = password {
            let metadata = json!({"name": secret, "namespace": namespace});
            let data = json!({"password": password});
            self.manifests
                .push(json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}));
        } else {
            omit_password(manifest);
            self.remark(
                subject,
                format!("needs the Secret {secret}, with the key password: a hash cannot be converted"),
            );
        }
        if namespace != home {
            self.remark(subject, format!("logs in as {name}@{namespace}, or as {name} if it names its vhost"));
        } else if name != user {
            self.remark(subject, format!("logs in as {name}"));
        }
    }

    fn rights(
        &mut self,
        subject: &str,
        permission: &Permission,
        by_key: &[&TopicPermission],
        queues: &[&str],
        topics: &[&str],
    ) -> ProfileSpec {
        let [write, read] = [("write", &permission.write), ("read", &permission.read)].map(|(right, text)| {
            let grant = Grant::new(text);
            if grant.expression.is_none() {
                self.remark(subject, format!("may {right} nothing: the expression {text:?} cannot be read"));
            } else if grant.stems.is_none() {
                self.remark(subject, format!("may {right} only the names that {text:?} matches now"));
            }
            grant
        });
        let mut topics_for = |right: &str, grant: &Grant, keys: fn(&TopicPermission) -> &str| {
            let limited = by_key.iter().filter(|rule| !Grant::new(keys(rule)).is_everything());
            let limited: Vec<_> = limited.map(|rule| rule.exchange.as_str()).filter(|it| grant.allows(it)).collect();
            for name in &limited {
                let cause = "rights by routing key have no equivalent";
                self.remark(subject, format!("may not {right} the exchange {name:?}, nor any made later: {cause}"));
            }
            let names: Vec<_> = topics.iter().copied().filter(|name| !limited.contains(name)).collect();
            grant.patterns("topic", &names, limited.is_empty())
        };
        let to_any_queue = ["queue://>", "#P2P/>"].map(String::from).into_iter();
        let mut publish: Vec<_> = to_any_queue.filter(|_| write.allows(DEFAULT_EXCHANGE)).collect();
        publish.extend(topics_for("write", &write, |rule| &rule.write));
        let mut consume = read.patterns("queue", queues, true);
        consume.extend(topics_for("read", &read, |rule| &rule.read));
        for patterns in [&mut publish, &mut consume].into_iter().filter(|list| list.len() > MAX_RIGHTS_PATTERNS) {
            patterns.truncate(MAX_RIGHTS_PATTERNS);
            self.remark(subject, format!("loses its rights beyond the limit of {MAX_RIGHTS_PATTERNS} patterns"));
        }

        let configure = Grant::new(&permission.configure);
        let all = configure.is_everything();
        if !all && !["", "^$"].contains(&permission.configure.as_str()) {
            let text = &permission.configure;
            self.remark(subject, format!("may create nothing: create cannot be kept to the names in {text:?}"));
        }
        let temporary = all || read.allows(DIRECT_REPLY_TO);
        let create = CreateRights { queues: all, topics: all, temporary, ..CreateRights::default() };
        ProfileSpec { publish, consume, create, ..ProfileSpec::default() }
    }
}

impl Grant {
    /// To RabbitMQ, the empty expression allows nothing.
    fn new(text: &str) -> Self {
        let expression = Expression::new(if text.is_empty() { "^$" } else { text }).ok();
        let is_plain = |stem: &Stem| !stem.text.contains(['*', '>']);
        let stems = expression.as_ref().and_then(Expression::stems).filter(|stems| stems.iter().all(is_plain));
        Self { expression, stems }
    }

    fn allows(&self, name: &str) -> bool {
        self.expression.as_ref().is_some_and(|expression| expression.matches(name))
    }

    fn is_everything(&self) -> bool {
        self.stems.iter().flatten().any(|stem| stem.text.is_empty() && !stem.is_whole)
    }

    /// Wildcards, if they are wanted and can say it, and then each allowed one of `names` that they miss.
    fn patterns(&self, scheme: &str, names: &[&str], with_wildcards: bool) -> Vec<String> {
        let stems = self.stems.iter().flatten().filter(|stem| with_wildcards && stem.text != DEFAULT_EXCHANGE);
        let texts = stems.map(|Stem { text, is_whole }| match is_whole {
            true => text.clone(),
            false if text.is_empty() => ">".to_owned(),
            false => format!("{text}*"),
        });
        let mut patterns: Vec<_> = texts.filter_map(|text| Pattern::parse(&text).ok()).collect();
        for name in names.iter().filter(|name| self.allows(name)) {
            if !patterns.iter().any(|pattern| pattern.matches(name)) {
                patterns.extend(Pattern::parse(name).ok().filter(|pattern| !pattern.has_wildcards()));
            }
        }
        patterns.iter().map(|pattern| format!("{scheme}://{}", pattern.as_str())).collect()
    }
}

/// What holds for a user in every vhost.
pub(super) fn remark_on_users(outside: &mut Vhost, all: &Definitions) {
    for User { name, tags, limits, .. } in &all.users {
        let subject = format!("user {name:?}");
        if !all.permissions.iter().any(|permission| permission.user == *name) {
            outside.remark(&subject, "is left out: it has no permissions");
        }
        if ![Value::Null, json!(""), json!([])].contains(tags) {
            outside.remark(&subject, format!("loses the tags {tags}: the admin API and the console take a token"));
        }
        for key in limits.0.keys().filter(|key| *key != MAX_CONNECTIONS) {
            outside.remark(&subject, format!("loses {key}: it has no equivalent"));
        }
    }
}
