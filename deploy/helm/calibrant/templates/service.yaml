apiVersion: v1
kind: Service
metadata:
  name: {{ include "calibrant.name" . }}
  labels: {{- include "calibrant.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "calibrant.selector" . | nindent 4 }}
  ports:
    {{- /* Declared as TCP, so that a service mesh balances connections and not calls. */}}
    - {name: grpc, port: 7807, targetPort: grpc, appProtocol: tcp}
    - {name: http, port: 7808, targetPort: http, appProtocol: tcp}
