{{- $prefix := include "moorline.prefix" . }}
{{- define "moorline.toOperator" -}}
subjects:
  - kind: ServiceAccount
    name: {{ include "moorline.account" . }}
    namespace: {{ .Release.Namespace }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "moorline.account" . }}
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "moorline.labels" . | nindent 4 }}
---
# What the operator may do in the namespaces that it serves.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $prefix }}-operator
  labels:
    {{- include "moorline.labels" . | nindent 4 }}
rules:
  - apiGroups: [moorline.dev]
    resources: [brokers]
    verbs: [list, watch]
  - apiGroups: [moorline.dev]
    resources: [queues, topics, topicendpoints, clientprofiles]
    verbs: [get, list, watch]
  - apiGroups: [moorline.dev]
    resources: [brokers/status, queues/status, topics/status, topicendpoints/status, clientprofiles/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To tell a namespace from an earlier one of its name.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [list, watch, patch]
  # Clusters that guard owner references let only those who may delete an object change its owner.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [services, serviceaccounts]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [apps]
    resources: [statefulsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [get, list, watch, create, patch, delete]
{{- range include "moorline.namespaces" . | fromJsonArray | default (list "") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ empty . | ternary "ClusterRoleBinding" "RoleBinding" }}
metadata:
  name: {{ $prefix }}-operator
  {{- with . }}
  namespace: {{ quote . }}
  {{- end }}
  labels:
    {{- include "moorline.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $prefix }}-operator
{{ include "moorline.toOperator" $ }}
{{- end }}
---
# What the operator reads outside any namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $prefix }}-definitions
  labels:
    {{- include "moorline.labels" . | nindent 4 }}
rules:
  # To tell a deleted resource from a deleted definition.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [queues.moorline.dev, topics.moorline.dev, topicendpoints.moorline.dev, clientprofiles.moorline.dev]
    verbs: [get]
  # To make this role the owner of its bindings and of the Lease, so that they go with the release.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [{{ $prefix }}-status]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $prefix }}-definitions
  labels:
    {{- include "moorline.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $prefix }}-definitions
{{ include "moorline.toOperator" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $prefix }}-election
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "moorline.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [{{ $prefix }}-operator]
    verbs: [get, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $prefix }}-election
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "moorline.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $prefix }}-election
{{ include "moorline.toOperator" . }}
---
# All that a broker pod may do. The operator binds it in each namespace that uses the Broker.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $prefix }}-status
  labels:
    {{- include "moorline.labels" . | nindent 4 }}
rules:
  - apiGroups: [moorline.dev]
    resources: [queues, topics, topicendpoints, clientprofiles]
    verbs: [get]
  - apiGroups: [moorline.dev]
    resources: [queues/status, topics/status, topicendpoints/status, clientprofiles/status]
    verbs: [patch]
