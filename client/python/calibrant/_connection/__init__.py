"""A client's link to its servers, which makes each batch count exactly once.

Start at `Connection`, in `connection`. Its `BatchStream` puts each batch into a `ResendQueue`, and
a `Writer` sends the queue over a `Transport` until the server reports the batches as durable, which
means stored safely. `retries` decides what happens after a failure, and a `BatchLedger` keeps the
refusals and warnings that callers have yet to hear of.
"""

# Pickled clients and scopes name the class by this path.
from calibrant._connection.connection import Connection

__all__ = ["Connection"]
