# One image for the driver and the executors. From the project's root:
#   docker build -f infra/Dockerfile -t flowdrift:0.2.0 .
FROM python:3.11-slim-bookworm

RUN apt-get update \
    && apt-get install -y --no-install-recommends default-jre-headless cmake g++ make procps tini \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/flowdrift
COPY pyproject.toml README.md LICENSE NOTICE ./
COPY lib lib
COPY conf conf
COPY jobs jobs
COPY infra infra

ENV SPARK_HOME=/usr/local/lib/python3.11/site-packages/pyspark \
    NUMBA_CACHE_DIR=/var/cache/numba \
    FLOWDRIFT_LOG=json
RUN pip install --no-cache-dir . \
    && flowdrift setup --s3 \
    && infra/build_horovod.sh \
    && rm -rf /root/.cache \
    && useradd --uid 10001 --create-home flowdrift \
    && chown -R flowdrift "$NUMBA_CACHE_DIR"

USER 10001
WORKDIR /home/flowdrift
ENTRYPOINT ["tini", "--", "/opt/flowdrift/infra/entrypoint.sh"]
CMD ["flowdrift", "--help"]
