"""The messages of the gRPC protocol, from and to the SDK's own types."""
