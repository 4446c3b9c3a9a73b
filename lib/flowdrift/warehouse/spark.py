"""The Spark session: local by default, or whatever spark-submit was told."""

import os
import sys
from typing import TYPE_CHECKING

from flowdrift.files.location import Location, s3_endpoint, s3_region
from flowdrift.settings.operations import SparkSettings
from flowdrift.warehouse import spark_install
from flowdrift.warehouse.scratch import new_scratch_folder

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

# Results depend on these, so they are set whatever the cluster's defaults are.
_REQUIRED = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.enabled": "true",
    "spark.sql.execution.arrow.pyspark.enabled": "true",
    "spark.sql.execution.arrow.pyspark.validateSchema.enabled": "true",
    "spark.sql.parquet.outputTimestampType": "TIMESTAMP_MICROS",
}

# Metering shuffles raw addresses, so scratch files get a key that lives only in memory. And an
# event log holds spark-submit's arguments, among them whom to erase.
_PRIVATE = {
    "spark.io.encryption.enabled": "true",
    "spark.redaction.regex": "(?i)secret|password|token|access[.]?key|pseudonym_key|--erase",
}

# Delta's own defaults for these suit hundreds of cores, and cost seconds a commit on a few.
_ONE_TASK_PER_CORE = (
    "spark.databricks.delta.snapshotPartitions",
    "spark.sql.sources.parallelPartitionDiscovery.parallelism",
)


def _s3_conf() -> dict[str, str]:
    """Tell Hadoop what Arrow and deltalake read from the environment. It reads the keys itself."""
    conf: dict[str, str] = {}
    if endpoint := s3_endpoint():
        conf |= {"fs.s3a.endpoint": endpoint, "fs.s3a.path.style.access": "true"}
    if region := s3_region():
        conf["fs.s3a.endpoint.region"] = region
    told = {f"spark.hadoop.{key}": value for key, value in conf.items()}
    variables = {"AWS_ENDPOINT_URL": endpoint, "AWS_REGION": region}
    return told | {f"spark.executorEnv.{name}": value for name, value in variables.items() if value}


def start_session(settings: SparkSettings, warehouse: Location | None = None) -> "SparkSession":
    from pyspark import SparkConf, SparkContext
    from pyspark.sql import SparkSession

    if running := SparkSession.getActiveSession():
        return running
    on_s3 = warehouse is not None and warehouse.is_s3
    if "PYSPARK_GATEWAY_PORT" not in os.environ:  # else spark-submit has started the JVM
        spark_install.require_installed(s3=on_s3)
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)

    progress = {"spark.ui.showConsoleProgress": str(sys.stderr.isatty()).lower()}
    conf = spark_install.DELTA_CONF | progress | _s3_conf() | _PRIVATE | settings.conf | _REQUIRED
    if settings.master:
        conf["spark.master"] = settings.master
    SparkContext._ensure_initialized(conf=SparkConf().setAll(list(conf.items())))
    given = SparkConf().setAll(list(conf.items()))
    is_local = given.get("spark.master", "local").startswith("local")
    if is_local:
        given.setIfMissing("spark.ui.enabled", "false")
        given.setIfMissing("spark.driver.host", "127.0.0.1")
        given.setIfMissing("spark.driver.bindAddress", "127.0.0.1")
        if not given.contains("spark.local.dir"):
            given.set("spark.local.dir", new_scratch_folder())
    spark = SparkSession.builder.appName("flowdrift").config(conf=given).getOrCreate()
    spark.sparkContext.setLogLevel(settings.log_level)
    if is_local:
        for key in (*_ONE_TASK_PER_CORE, "spark.sql.shuffle.partitions"):
            if not given.contains(key):
                spark.conf.set(key, str(spark.sparkContext.defaultParallelism))
    return spark
