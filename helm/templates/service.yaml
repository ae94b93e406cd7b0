# For HTTP captures and the console.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "derivant.name" . }}
  labels: {{- include "derivant.labels" . | nindent 4 }}
spec:
  selector: {{- include "derivant.selector" . | nindent 4 }}
  ports:
    - { name: http, port: {{ .Values.listen.port }}, targetPort: http }
---
# Each pod by name, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "derivant.name" . }}-pods
  labels:
    {{- include "derivant.labels" . | nindent 4 }}
    app.kubernetes.io/component: worker
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "derivant.selector" . | nindent 4 }}
  ports:
    - { name: http, port: {{ .Values.listen.port }}, targetPort: http }
