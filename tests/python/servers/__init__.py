"""The servers that the load tests start on loopback."""
