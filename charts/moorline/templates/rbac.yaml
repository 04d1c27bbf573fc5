{{- $prefix := include "moorline.prefix" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $prefix }}-operator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "moorline.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $prefix }}-operator
  labels:
    {{- include "moorline.labels" . | nindent 4 }}
rules:
  - apiGroups: [moorline.dev]
    resources: [brokers, queues, topics, topicendpoints, clientprofiles]
    verbs: [get, list, watch]
  - apiGroups: [moorline.dev]
    resources: [brokers/status, queues/status, topics/status, topicendpoints/status, clientprofiles/status]
    verbs: [patch]
  # To tell a deleted resource from a deleted definition.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [queues.moorline.dev, topics.moorline.dev, topicendpoints.moorline.dev, clientprofiles.moorline.dev]
    verbs: [get]
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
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
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [get, list, watch, create, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $prefix }}-operator
  labels:
    {{- include "moorline.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $prefix }}-operator
subjects:
  - kind: ServiceAccount
    name: {{ $prefix }}-operator
    namespace: {{ .Release.Namespace }}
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
