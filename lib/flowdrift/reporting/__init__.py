"""What people read: SQL views, status, alerts and the HTML report."""
