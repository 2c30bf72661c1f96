apiVersion: v2
name: calibrant
description: A gRPC service that finds quantization ranges
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
