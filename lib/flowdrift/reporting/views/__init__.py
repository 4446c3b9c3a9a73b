"""Views that answer the usual questions, in SQL that DuckDB and Spark read alike."""

from flowdrift.reporting.views import errors, health, traffic

# Each may use those before it.
VIEWS = (*errors.VIEWS, *traffic.VIEWS, *health.VIEWS)
