// What holds publishers back, or has messages refused or dropped.

import { badge, card, name, notice } from "./basics.js";
import { table } from "./table.js";

/** @import {Alarm} from "../core/types.js" */
/** @import {Column} from "./table.js" */

const MOST_ROWS = 20;

const LABELS = {
  DiskLow: "Disk low",
  MemoryLow: "Memory low",
  QuotaReached: "Quota reached",
  MessagesMissed: "Messages missed",
  CannotCatchUp: "Cannot catch up",
};

/** @type {Column<Alarm>[]} */
const COLUMNS = [
  { label: "Alarm", cell: (alarm) => badge("warn", LABELS[alarm.reason]) },
  { label: "Namespace", cell: (alarm) => name(alarm.namespace ?? "–") },
  { label: "Pod", cell: (alarm) => name(alarm.pod) },
  { label: "Cause", cell: (alarm) => alarm.message },
];

/** @param {Alarm} alarm */
export function alarmNotice({ reason, message }) {
  return notice("warn", `${LABELS[reason]}:`, message);
}

/** @param {Alarm[]} alarms */
export function alarmCard(alarms) {
  const more = alarms.length > MOST_ROWS && `And ${alarms.length - MOST_ROWS} more`;
  const rows = table(COLUMNS, alarms.slice(0, MOST_ROWS), (alarm) => alarms.indexOf(alarm));
  return alarms.length > 0 && card("Alarms", more, rows);
}
