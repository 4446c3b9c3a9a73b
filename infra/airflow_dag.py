"""The night as an Airflow 3 DAG. Credentials come from the worker's environment."""

from datetime import UTC, datetime, timedelta

from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG

HOME = "/opt/flowdrift"


def job(name: str) -> BashOperator:
    return BashOperator(
        task_id=name,
        # 3 is "done, but a capture was damaged".
        bash_command=f". .venv/bin/activate && spark-submit jobs/{name}.py || test $? = 3",
        cwd=HOME,
        env={"FLOWDRIFT_CONFIG": f"{HOME}/conf/flowdrift.toml", "FLOWDRIFT_LOG": "json"},
        append_env=True,
        retries=2,
        retry_delay=timedelta(minutes=15),  # longer than a dead run's lock lasts
    )


with DAG(
    "flowdrift_nightly",
    schedule="30 2 * * *",
    start_date=datetime(2025, 1, 1, tzinfo=UTC),
    catchup=False,  # one night does all the days that were missed
    max_active_runs=1,
) as dag:
    # As a teardown, it runs after a failed night too, and does not hide that failure.
    job("nightly") >> job("maintain").as_teardown(on_failure_fail_dagrun=True)
