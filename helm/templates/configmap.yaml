{{- if not .Values.catalog.existingConfigMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "derivant.configMap" . }}
  labels: {{- include "derivant.labels" . | nindent 4 }}
immutable: true
data: {{- include "derivant.data" . | trim | nindent 2 }}
{{- else if .Values.catalog.files }}
{{- fail "set catalog.files or catalog.existingConfigMap, not both" }}
{{- end }}
