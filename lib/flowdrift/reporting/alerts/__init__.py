"""The ways an alert leaves: a webhook, and gauges for Prometheus."""
