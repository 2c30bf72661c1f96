{{- if not .Values.postgres.url }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "calibrant.name" . }}
  labels: {{- include "calibrant.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.sqlite.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ quote .Values.sqlite.size }}
{{- end }}
