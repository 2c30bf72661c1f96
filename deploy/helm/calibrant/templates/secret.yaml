{{- if .Values.tokens.entries }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "calibrant.tokensSecret" . }}
  labels: {{- include "calibrant.labels" . | nindent 4 }}
data:
  tokens.json: {{ dict "tokens" .Values.tokens.entries | toJson | b64enc }}
{{- end }}
