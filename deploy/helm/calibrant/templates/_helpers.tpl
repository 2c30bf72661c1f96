{{/* Short enough to take the suffix -tokens. */}}
{{- define "calibrant.name" -}}
{{- $name := ternary .Release.Name (print .Release.Name "-calibrant") (contains "calibrant" .Release.Name) -}}
{{- $name | trunc 56 | trimSuffix "-" -}}
{{- end -}}

{{- define "calibrant.selector" -}}
app.kubernetes.io/name: calibrant
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "calibrant.labels" -}}
{{ include "calibrant.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "calibrant.tokensSecret" -}}
{{- if .Values.tokens.entries -}}
{{ include "calibrant.name" . }}-tokens
{{- else -}}
{{ .Values.tokens.secretName }}
{{- end -}}
{{- end -}}

{{/* Refuses values that would give pods that cannot start, or that leak a password. */}}
{{- define "calibrant.validate" -}}
{{- $tokens := include "calibrant.tokensSecret" . -}}
{{- with .Values -}}
{{- if not .image.repository -}}
{{- fail "set image.repository to where you pushed the image" -}}
{{- end -}}
{{- if and (gt (int .replicas) 1) (not .postgres.url) -}}
{{- fail "more than one replica needs postgres.url: a SQLite file has one server" -}}
{{- end -}}
{{- if and .tls.clientCaSecretName (not .tls.secretName) -}}
{{- fail "tls.clientCaSecretName needs tls.secretName" -}}
{{- end -}}
{{- if not (or .insecure (and .tls.secretName (or $tokens .tls.clientCaSecretName))) -}}
{{- fail "set tls.secretName and either tokens or tls.clientCaSecretName, or else insecure=true" -}}
{{- end -}}
{{- if and .tokens.secretName .tokens.entries -}}
{{- fail "set tokens.secretName or tokens.entries, not both" -}}
{{- end -}}
{{- if regexMatch "^postgresql://[^/@]*:[^/@]*@|[?&]password=" .postgres.url -}}
{{- fail "postgres.url holds a password: name its Secret in postgres.passwordSecretName" -}}
{{- end -}}
{{- end -}}
{{- end -}}
