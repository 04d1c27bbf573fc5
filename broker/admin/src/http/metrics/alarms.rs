//! This pod's alarms and missed messages, by namespace. A scrape that may not see names gets their sums.

use std::collections::BTreeMap;

use moorline_core::Broker;
use moorline_model::metrics::{Labels, MetricType, Page};

pub(super) fn write(broker: &Broker, shows_names: bool, page: &mut Page) {
    let shown = |namespace: String| if shows_names { namespace } else { String::new() };

    let mut alarms = BTreeMap::<_, u64>::new();
    for alarm in broker.node.cluster.own_alarms() {
        // Prometheus gives a series without a namespace the pod's, so that label cannot tell the two apart.
        let scope = if alarm.namespace.is_some() { "namespace" } else { "pod" };
        *alarms.entry((alarm.reason, scope, shown(alarm.namespace.unwrap_or_default()))).or_default() += 1;
    }
    let name = "moorline_alarms";
    page.describe(name, MetricType::Gauge, "Alarms that this pod has raised");
    for ((reason, scope, namespace), count) in alarms {
        page.sample(name, Labels(&[("reason", reason.as_str()), ("scope", scope), ("namespace", &namespace)]), count);
    }

    let mut missed = BTreeMap::<_, u64>::new();
    for (namespace, count) in broker.node.cluster.missed() {
        *missed.entry(shown(namespace)).or_default() += count;
    }
    let name = "moorline_messages_missed_total";
    page.describe(name, MetricType::Counter, "Confirmed messages that a namespace's subscribers were not given");
    for (namespace, count) in missed {
        page.sample(name, Labels(&[("namespace", &namespace)]), count);
    }
}
