-- Argo CD's health of any of Moorline's kinds. It needs none of Lua's libraries.
local status = obj.status or {}
if status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "the operator has not seen this generation yet" }
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end

-- The first that applies decides. What may arrive later in the same sync, such as a Secret, only delays it.
local rules = {
  { type = "ReconcilePaused", status = "True", health = "Suspended" },
  { type = "Stalled", status = "True", health = "Degraded" },
  { type = "Ready", status = "False", reason = "NoQuorum", health = "Degraded" },
  { type = "Reconciling", status = "True", health = "Progressing" },
  { type = "ResolvedRefs", status = "False", health = "Progressing" },
  { type = "Ready", status = "True", health = "Healthy" },
}
for _, rule in ipairs(rules) do
  local found = conditions[rule.type]
  if found and found.status == rule.status and (rule.reason == nil or rule.reason == found.reason) then
    return { status = rule.health, message = found.message }
  end
end
return { status = "Progressing", message = "it is not Ready" }
