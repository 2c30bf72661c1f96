"""The work behind those public calls that need more than one request or one kernel."""
