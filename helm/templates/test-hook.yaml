{{- if .Values.catalog.testBeforeUpgrade }}
{{- $name := printf "%s-test" (include "derivant.name" .) }}
{{- if not .Values.catalog.existingConfigMap }}
# Hooks run before the new catalog's own ConfigMap exists.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "derivant.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data: {{- include "derivant.data" . | trim | nindent 2 }}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  labels: {{- include "derivant.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-upgrade
    # A failed one stays, for its log.
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        {{- include "derivant.labels" . | nindent 8 }}
        app.kubernetes.io/component: test
    spec:
      {{- include "derivant.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - {{- include "derivant.container" . | nindent 10 }}
          args: [test]
          env:
            {{- include "derivant.paths" . | nindent 12 }}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        {{- include "derivant.volumes" (list . $name) | nindent 8 }}
        - { name: data, emptyDir: {} }
{{- end }}
