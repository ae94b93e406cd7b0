{{/* The catalog's text by path, as JSON. */}}
{{- define "derivant.files" -}}
{{- $files := deepCopy .Values.catalog.files }}
{{- if not $files }}
  {{- range $path, $bytes := .Files.Glob "example/**" }}
    {{- $_ := set $files (trimPrefix "example/" $path) (toString $bytes) }}
  {{- end }}
{{- end }}
{{- if not (hasKey $files .Values.catalog.source) }}
  {{- fail (printf "catalog.files has no %s; name the root file in catalog.source" .Values.catalog.source) }}
{{- end }}
{{- toJson $files }}
{{- end }}

{{/* A ConfigMap's keys cannot have folders. */}}
{{- define "derivant.key" -}}
{{- if regexMatch "^[-._a-zA-Z0-9]+$" . }}{{ . }}
{{- else }}{{ sha256sum . | trunc 8 }}-{{ regexReplaceAll "[^-._a-zA-Z0-9]" (base .) "_" }}
{{- end }}
{{- end }}

{{- define "derivant.data" -}}
{{- range $path, $text := include "derivant.files" . | fromJson }}
{{ include "derivant.key" $path | quote }}: {{ toJson $text }}
{{- end }}
{{- end }}

{{- define "derivant.checksum" -}}
{{- with .Values.catalog.existingConfigMap }}
  {{- pick (lookup "v1" "ConfigMap" $.Release.Namespace .) "data" "binaryData" | toJson | sha256sum }}
{{- else }}
  {{- include "derivant.files" . | sha256sum }}
{{- end }}
{{- end }}

{{/* Named for its content, so that a running worker never sees another catalog's files. */}}
{{- define "derivant.configMap" -}}
{{ include "derivant.name" . }}-{{ include "derivant.checksum" . | trunc 10 }}
{{- end }}

{{/* Takes the root context, and the name of the chart's ConfigMap. */}}
{{- define "derivant.volumes" -}}
{{- $root := first . }}
{{- $catalog := $root.Values.catalog -}}
- name: catalog
  configMap:
    name: {{ $catalog.existingConfigMap | default (last .) | quote }}
    {{- if not $catalog.existingConfigMap }}
    items:
      {{- range $path, $_ := include "derivant.files" $root | fromJson }}
      - { key: {{ include "derivant.key" $path | quote }}, path: {{ quote $path }} }
      {{- end }}
    {{- else if $catalog.items }}
    items: {{- toYaml $catalog.items | nindent 6 }}
    {{- end }}
- { name: tmp, emptyDir: {} }
{{- with $root.Values.extraVolumes }}{{ toYaml . | nindent 0 }}{{ end }}
{{- end }}
