"""Puts Delta into the installed Spark, so that a bare `spark-submit` needs no flag."""

import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

from flowdrift.errors import SetupError

DELTA_CONF = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}

# Each is fetched without its dependencies, which include older Hadoop and Parquet than Spark's.
_S3_JARS = (
    ("org.apache.hadoop", "hadoop-aws", "3.5.0"),
    ("software.amazon.awssdk", "bundle", "2.35.4"),
    ("software.amazon.s3.analyticsaccelerator", "analyticsaccelerator-s3", "1.3.1"),
)
_OLDEST_JAVA = 17

# For runs too short for the JVM's best compiler to pay off.
QUICK_START_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"

_QUIET_LOGGING = """\
rootLogger.level = error
rootLogger.appenderRef.stderr.ref = console
appender.console.type = Console
appender.console.name = console
appender.console.target = SYSTEM_ERR
appender.console.layout.type = PatternLayout
appender.console.layout.pattern = %d{yy/MM/dd HH:mm:ss} %p %c{1}: %m%n%ex
# Without these two, Spark announces at each start that it changes the level.
logger.shell.name = org.apache.spark.api.python.PythonGatewayServer
logger.shell.level = error
"""


def spark_home() -> Path:
    if home := os.environ.get("SPARK_HOME"):
        return Path(home)
    package = importlib.util.find_spec("pyspark")
    assert package and package.origin
    return Path(package.origin).parent


def _missing_jars(s3: bool) -> list[tuple[str, str, str]]:
    spark_series = version("pyspark").rsplit(".", 1)[0]
    wanted = [
        ("io.delta", f"delta-spark_{spark_series}_2.13", version("delta-spark")),
        ("io.delta", "delta-storage", version("delta-spark")),
        *(_S3_JARS if s3 else ()),
    ]
    return [j for j in wanted if not (spark_home() / "jars" / f"{j[1]}-{j[2]}.jar").exists()]


def _java() -> str:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=f"{home}/bin" if home else None)
    if java is None:
        raise _needs_java(f"there is none in JAVA_HOME ({home})" if home else "none is installed")
    return java


def _needs_java(problem: str) -> SetupError:
    return SetupError(
        f"Spark needs Java {_OLDEST_JAVA} or later, and {problem}. On Debian or Ubuntu run "
        "`apt-get install default-jre-headless`; or point JAVA_HOME at a Java that you have."
    )


def require_installed(*, s3: bool) -> None:
    _java()
    if missing := _missing_jars(s3):
        command = "flowdrift setup --s3" if s3 else "flowdrift setup"
        raise SetupError(f"Spark at {spark_home()} lacks {missing[0][1]}. Run `{command}`.")


def install(*, s3: bool) -> None:
    banner = subprocess.run([_java(), "-version"], capture_output=True, text=True).stderr
    found = re.search(r'version "(\d+)', banner)
    if found and int(found[1]) < _OLDEST_JAVA:
        raise _needs_java("the one installed is older")
    for jar in _missing_jars(s3):
        _fetch(*jar)
    defaults = DELTA_CONF | {
        "spark.driver.memory": "4g",
        "spark.sql.session.timeZone": "UTC",
    }
    _write_unless_present("spark-defaults.conf", "".join(f"{k} {v}\n" for k, v in defaults.items()))
    _write_unless_present("log4j2.properties", _QUIET_LOGGING)


def _write_unless_present(name: str, text: str) -> None:
    file = spark_home() / "conf" / name
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        file.write_text(text)


def _fetch(group: str, artifact: str, release: str) -> None:
    """Ivy comes with Spark. IVY_SETTINGS may name a settings file that points it at a mirror."""
    jars = spark_home() / "jars"
    mirror = ["-settings", os.environ["IVY_SETTINGS"]] if "IVY_SETTINGS" in os.environ else []
    with tempfile.TemporaryDirectory(dir=jars.parent) as scratch:
        fetched = Path(scratch) / f"{artifact}-{release}.jar"
        ivy = [_java(), "-jar", str(next(jars.glob("ivy-*.jar"))), "-cache", scratch, *mirror]
        wanted = ["-dependency", group, artifact, release, "-notransitive", "-confs", "master"]
        pattern = f"{scratch}/[artifact]-[revision].[ext]"
        done = subprocess.run(
            [*ivy, *wanted, "-types", "jar", "-retrieve", pattern, "-error"],
            capture_output=True,
            text=True,
        )
        if done.returncode or not fetched.is_file():
            raise SetupError(
                f"Could not download {group}:{artifact}:{release}. Check the network, or put "
                f"{fetched.name} into {jars} yourself.\n{(done.stdout + done.stderr)[-600:]}"
            )
        fetched.rename(jars / fetched.name)
