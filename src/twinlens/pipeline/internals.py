"""All that the workflow takes from Snakemake's undocumented objects.

Each has a plain path: if a release drops the attribute, the run goes on without it.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from twinlens.pipeline.launch import workflow_root


def folder_of_rules(workflow: Any) -> Path:
    """The folder of the rules file that is being read, or else that of the package's own."""
    try:
        return Path(workflow.current_basedir.get_path_or_uri(secret_free=True))
    except (AttributeError, TypeError):
        return workflow_root() / "workflow" / "rules"


def keeps_own_output(workflow: Any) -> bool:
    """Whether this is a dry run, or a cluster's job. Either keeps Snakemake's own output."""
    try:
        return is_cluster_job(workflow) or workflow.output_settings.dryrun
    except AttributeError:
        return True


def spare_the_scheduler(workflow: Any) -> None:
    """In a local run the rate limiter adds a timer for each finished job, and soon takes a core."""
    with suppress(AttributeError):
        if runs_locally(workflow):
            workflow.scheduler.job_rate_limiter = None


def rules_to_run(workflow: Any) -> set[str]:
    """Without them, a missing tool stops its own job and not the start of the run."""
    return {job.rule.name for job in unfinished_jobs(workflow)}


def unfinished_jobs(workflow: Any) -> list[Any]:
    """Those that this run has planned and not completed, each with its `input` and `output`."""
    try:
        return [] if is_cluster_job(workflow) else list(workflow.dag.needrun_jobs())
    except AttributeError:
        return []


def uses_conda(workflow: Any) -> bool:
    """Where that cannot be told, assume so, which refuses the least."""
    try:
        methods = workflow.deployment_settings.deployment_method
        return any(method.name == "CONDA" for method in methods)
    except AttributeError:
        return True


def runs_locally(workflow: Any) -> bool:
    """Whether jobs run on this machine. Where that cannot be told, its size is not checked."""
    return getattr(workflow, "local_exec", False)


def is_cluster_job(workflow: Any) -> bool:
    """Whether this Snakemake was started by another, to run one job."""
    return getattr(workflow, "remote_exec", False)
