"""horovodrun, but with no secret on a command line.

Horovod writes its whole environment into each worker's command, where `ps` shows it. Local
workers inherit it anyway, and remote ones should have credentials of their own.
"""

_PLAIN = ("PATH", "LANG", "LD_LIBRARY_PATH", "PYTHONPATH", "PYTHONUNBUFFERED")
_OF_S3 = ("AWS_ENDPOINT_URL", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_EC2_METADATA_DISABLED")


def may_travel(name: str) -> bool:
    is_tuning = name.startswith(("HOROVOD_", "NCCL_", "OMP_", "NUMBA_"))
    return is_tuning or name in _PLAIN + _OF_S3


if __name__ == "__main__":
    from horovod.runner.common.util import env
    from horovod.runner.launch import run_commandline

    env.is_exportable = may_travel
    run_commandline()
