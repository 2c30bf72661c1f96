# Puts both servers of compose.yaml on the first GPU. It needs the NVIDIA Container Toolkit.
x-gpu: &gpu
  build:
    args: {BASE: cuda}
  environment:
    CALIBRANT_DEVICE: cuda
  deploy:
    resources:
      reservations:
        devices:
          - {driver: nvidia, count: 1, capabilities: [gpu]}

services:
  calibrant-1: *gpu
  calibrant-2: *gpu
