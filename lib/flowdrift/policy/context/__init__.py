"""What the flows around a flow, and its server, say about its app."""
