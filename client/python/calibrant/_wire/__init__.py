"""Converts the SDK's own types to and from the messages of the gRPC protocol."""
