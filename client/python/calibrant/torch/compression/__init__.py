"""From a scope's statistics to a quantized checkpoint."""

from calibrant.torch.compression._compress import compress

__all__ = ["compress"]
