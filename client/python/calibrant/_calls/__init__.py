"""The work behind the public calls that are too long to write out in Scope or Collector."""
