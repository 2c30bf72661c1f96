{{- include "calibrant.validate" . -}}
{{- $postgres := .Values.postgres -}}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.secretName) -}}
{{- /* Each Secret that is in use, by its folder under /etc/calibrant. */ -}}
{{- $secrets := dict -}}
{{- with .Values.tls.secretName }}{{ $_ := set $secrets "tls" . }}{{ end -}}
{{- with .Values.tls.clientCaSecretName }}{{ $_ := set $secrets "client-ca" . }}{{ end -}}
{{- with include "calibrant.tokensSecret" . }}{{ $_ := set $secrets "tokens" . }}{{ end -}}
{{- with and $postgres.url $postgres.caSecretName }}{{ $_ := set $secrets "postgres-ca" . }}{{ end -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "calibrant.name" . }}
  labels: {{- include "calibrant.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if not $postgres.url }}
    type: Recreate
    {{- else }}
    type: RollingUpdate
    {{- /* An extra pod would wait for a spare GPU, which there may never be. */}}
    rollingUpdate:
      maxSurge: {{ ternary 0 1 .Values.gpu.enabled }}
      maxUnavailable: {{ ternary 1 0 .Values.gpu.enabled }}
    {{- end }}
  selector:
    matchLabels: {{- include "calibrant.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "calibrant.labels" . | nindent 8 }}
      annotations:
        {{- /* The server reads its tokens only when it starts. */}}
        checksum/tokens: {{ toJson .Values.tokens | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      {{- /* A Service named calibrant would set variables that begin with CALIBRANT_. */}}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --device={{ ternary "cuda" "cpu" .Values.gpu.enabled }}
            - --max-memory-bytes={{ int .Values.memoryBudgetGiB }}GiB
            - {{ print "--store=" ($postgres.url | default "/var/lib/calibrant/calibrant.db") | quote }}
            {{- if hasKey $secrets "tls" }}
            - --tls-cert=/etc/calibrant/tls/tls.crt
            - --tls-key=/etc/calibrant/tls/tls.key
            {{- end }}
            {{- if hasKey $secrets "client-ca" }}
            - --tls-client-ca=/etc/calibrant/client-ca/ca.crt
            {{- end }}
            {{- if hasKey $secrets "tokens" }}
            - --tokens=/etc/calibrant/tokens/tokens.json
            {{- end }}
            {{- if .Values.insecure }}
            - --insecure
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if or (not .Values.gpu.enabled) $postgres.url .Values.extraEnv }}
          env:
          {{- end }}
            {{- if not .Values.gpu.enabled }}
            {{- /* Otherwise the CUDA image is given all of its node's GPUs. */}}
            - {name: NVIDIA_VISIBLE_DEVICES, value: void}
            {{- end }}
            {{- if $postgres.url }}
            - {name: PGSSLMODE, value: {{ $postgres.sslMode }}}
            {{- with $postgres.passwordSecretName }}
            - name: PGPASSWORD
              valueFrom:
                secretKeyRef: {name: {{ quote . }}, key: {{ quote $postgres.passwordSecretKey }}}
            {{- end }}
            {{- end }}
            {{- if hasKey $secrets "postgres-ca" }}
            - {name: PGSSLROOTCERT, value: /etc/calibrant/postgres-ca/ca.crt}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7807}
            - {name: http, containerPort: 7808}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          resources:
            {{- $memory := printf "%dMi" (mul .Values.memoryBudgetGiB 1536) }}
            requests:
              cpu: {{ quote .Values.cpu }}
              memory: {{ $memory }}
              {{- if .Values.gpu.enabled }}
              {{ .Values.gpu.resource }}: "1"
              {{- end }}
            limits:
              memory: {{ $memory }}
              {{- if .Values.gpu.enabled }}
              {{ .Values.gpu.resource }}: "1"
              {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if not $postgres.url }}
            - {name: store, mountPath: /var/lib/calibrant}
            {{- end }}
            {{- range $folder, $_ := $secrets }}
            - {name: {{ $folder }}, mountPath: /etc/calibrant/{{ $folder }}, readOnly: true}
            {{- end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- if not $postgres.url }}
        - name: store
          persistentVolumeClaim: {claimName: {{ include "calibrant.name" . }}}
        {{- end }}
        {{- range $folder, $secret := $secrets }}
        - name: {{ $folder }}
          secret:
            secretName: {{ quote $secret }}
            defaultMode: 0440
            {{- /* An authority's Secret may hold its key too. */}}
            {{- if hasSuffix "-ca" $folder }}
            items: [{key: ca.crt, path: ca.crt}]
            {{- end }}
        {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "calibrant.selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "affinity" "nodeSelector" "runtimeClassName" "tolerations" }}
      {{- if $value }}
      {{ $key }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
