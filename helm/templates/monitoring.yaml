{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "derivant.name" . }}
  labels:
    {{- include "derivant.labels" . | nindent 4 }}
    {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "derivant.selector" . | nindent 6 }}
  endpoints:
    - { port: http, path: /metrics, interval: {{ quote .Values.serviceMonitor.interval }} }
{{- end }}
{{- if .Values.prometheusRule.enabled }}
{{- $release := printf "namespace=%q, job=\"%s-pods\"" .Release.Namespace (include "derivant.name" .) }}
{{- $rules := .Files.Get "alerts.yaml" | replace "job=\"derivant\"" $release }}
{{- $rules = $rules | replace "by (task)" "by (namespace, job, task)" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "derivant.name" . }}
  labels:
    {{- include "derivant.labels" . | nindent 4 }}
    {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- $rules | fromYaml | toYaml | nindent 2 }}
{{- end }}
