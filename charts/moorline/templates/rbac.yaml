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
    resources: [queues, streams, topics, topicendpoints, clientprofiles]
    verbs: [get, list, watch]
  - apiGroups: [moorline.dev]
    resources:
      [brokers/status, queues/status, streams/status, topics/status, topicendpoints/status, clientprofiles/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To tell a namespace from an earlier one of its name.
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get]
  # It creates pods only as a dry run, to see that a roll can work.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, delete]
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
  - apiGroups: [batch]
    resources: [cronjobs]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, patch, delete]
  # It passes these on to teams, for a Broker's own pods, and Kubernetes lets no one grant what they do not have.
  - apiGroups: [""]
    resources: [pods/portforward]
    verbs: [get, create]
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
    resourceNames:
      - queues.moorline.dev
      - streams.moorline.dev
      - topics.moorline.dev
      - topicendpoints.moorline.dev
      - clientprofiles.moorline.dev
    verbs: [get]
  # To match their labels against a Broker's selector.
  - apiGroups: [""]
    resources: [namespaces]
    {{- with include "moorline.namespaces" . | fromJsonArray }}
    resourceNames: {{ toJson . }}
    {{- end }}
    verbs: [list, watch]
  # To learn the zones of a Broker's pods.
  - apiGroups: [""]
    resources: [nodes]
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
    resources: [queues, streams, topics, topicendpoints, clientprofiles]
    verbs: [get]
  - apiGroups: [moorline.dev]
    resources: [queues/status, streams/status, topics/status, topicendpoints/status, clientprofiles/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
{{- if .Values.aggregateRoles }}
---
# Kubernetes adds these rules to its view role, and so to edit and admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $prefix }}-view
  labels:
    {{- include "moorline.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [moorline.dev]
    resources: [queues, streams, topics, topicendpoints, clientprofiles]
    verbs: [get, list, watch]
---
# And these to edit, and so to admin. Brokers are left to the platform's team, since they set the quotas.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $prefix }}-edit
  labels:
    {{- include "moorline.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [moorline.dev]
    resources: [queues, streams, topics, topicendpoints, clientprofiles]
    verbs: [create, update, patch, delete, deletecollection]
  # The operator lets this account forward ports to the pods of the namespace's Brokers.
  - apiGroups: [""]
    resources: [serviceaccounts]
    resourceNames: [moorline-port-forward]
    verbs: [impersonate]
{{- end }}
