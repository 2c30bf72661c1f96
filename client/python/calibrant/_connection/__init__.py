"""A client's link to its servers, which makes each batch count exactly once.

`connection` is the way in. `stream` queues batches in `resend_queue`, and `writer` sends them over
`transport` until they are durable. `retries` says what happens after a failure.
"""

# Pickled clients and scopes name the class by this path.
from calibrant._connection.connection import Connection

__all__ = ["Connection"]
