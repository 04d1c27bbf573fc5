{{- $prefix := include "moorline.prefix" . }}
{{- /*
Helm 4's --wait reads the Broker's conditions. Helm 3's looks only at built-in kinds, so there the operator stays unready
until the Broker is Ready, and is restarted when the Broker changes.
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
  # There is no leader election, so two must not run at once.
  replicas: 1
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
      serviceAccountName: {{ $prefix }}-operator
      {{- include "moorline.podSettings" . | nindent 6 }}
      containers:
        - name: operator
          {{- include "moorline.containerSettings" . | nindent 10 }}
          args:
            - run
            - --default-broker={{ .Release.Namespace }}/{{ .Values.broker.name }}
            - {{ printf "--broker-image=%s" (include "moorline.image" .) | quote }}
            - --broker-image-pull-policy={{ .Values.image.pullPolicy }}
            - --status-role={{ $prefix }}-status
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
