"""DataFrame to DataFrame, with no session, path or clock."""
