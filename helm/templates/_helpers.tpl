{{/* Short enough for the suffixes that Kubernetes adds to a StatefulSet's name. */}}
{{- define "derivant.name" -}}
{{- $release := .Release.Name }}
{{- ternary $release (printf "%s-derivant" $release) (contains "derivant" $release) | trunc 48 | trimSuffix "-" -}}
{{- end }}

{{- define "derivant.selector" -}}
app.kubernetes.io/name: derivant
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: worker
{{- end }}

{{- define "derivant.labels" -}}
app.kubernetes.io/name: derivant
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* What the workers' pods and the test's share. */}}
{{- define "derivant.pod" -}}
# Service links can look like DERIVANT_* settings.
enableServiceLinks: false
automountServiceAccountToken: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- range $name := list "imagePullSecrets" "serviceAccountName" "nodeSelector" "tolerations" }}
{{- with get $.Values $name }}
{{ $name }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{- define "derivant.container" -}}
name: derivant
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
workingDir: /pipeline
terminationMessagePolicy: FallbackToLogsOnError
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
resources: {{- toYaml .Values.resources | nindent 2 }}
{{- with .Values.envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
volumeMounts:
  - { name: catalog, mountPath: /pipeline, readOnly: true }
  - { name: data, mountPath: /data }
  - { name: tmp, mountPath: /tmp }
  {{- with .Values.extraVolumeMounts }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{- define "derivant.paths" -}}
- { name: DERIVANT_SOURCE, value: {{ printf "/pipeline/%s" .Values.catalog.source | quote }} }
- { name: DERIVANT_DATA_DIR, value: /data }
- { name: XDG_CACHE_HOME, value: /data/cache }
{{- end }}
