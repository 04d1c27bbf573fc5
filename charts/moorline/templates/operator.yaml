{{- $prefix := include "moorline.prefix" . }}
{{- /*
Helm 4's --wait reads the Broker's conditions. Helm 3's looks only at built-in kinds, so there the operator stays unready
until the Broker has nothing left to do, and is restarted when the Broker changes.
*/}}
{{- $awaitBroker := and .Values.broker.create (hasPrefix "v3" .Capabilities.HelmVersion.Version) }}
{{- $annotations := deepCopy (.Values.operator.podAnnotations | default dict) }}
{{- if $awaitBroker }}
{{- $_ := set $annotations "moorline.dev/broker-checksum" (include "moorline.brokerSpec" . | sha256sum) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $prefix }}-operator
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "moorline.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.operator.replicas | default 1 }}
  # Brokers serve without an operator, and two versions of it would undo each other's work.
  strategy:
    type: Recreate
  selector:
    matchLabels:
      {{- include "moorline.operatorSelector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "moorline.operatorSelector" . | fromYaml) (.Values.operator.podLabels | default dict) | toYaml | nindent 8 }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "moorline.account" . }}
      {{- include "moorline.podSettings" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "moorline.operatorSelector" . | nindent 14 }}
      containers:
        - name: operator
          {{- include "moorline.containerSettings" . | nindent 10 }}
          args:
            - run
            - --default-broker={{ .Release.Namespace }}/{{ .Values.broker.name }}
            - {{ printf "--broker-image=%s" (include "moorline.image" .) | quote }}
            - --broker-image-pull-policy={{ .Values.image.pullPolicy }}
            - --status-role={{ $prefix }}-status
            - --lease={{ .Release.Namespace }}/{{ $prefix }}-operator
            - --identity=$(POD_NAME)
            {{- range include "moorline.namespaces" . | fromJsonArray }}
            - --namespace={{ . }}
            {{- end }}
            - --probes=0.0.0.0:8080
            {{- if $awaitBroker }}
            - --await-default-broker
            {{- end }}
          ports:
            - name: probes
              containerPort: 8080
          readinessProbe:
            httpGet:
              path: /readyz
              port: probes
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet:
              path: /healthz
              port: probes
            timeoutSeconds: 3
            failureThreshold: 6
