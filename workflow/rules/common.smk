import sys

from twinlens import TwinlensError
from twinlens.views.report.texts import figure_captions
from twinlens.pipeline.code import isolated_import_path
from twinlens.pipeline.plan import Plan
from twinlens.pipeline.preflight import check_metrics


def or_exit(function, *args):
    """A fault that the user can fix is one message, with no traceback."""
    try:
        return function(*args)
    except TwinlensError as error:
        sys.exit(f"twinlens: {error}")


plan = or_exit(
    Plan,
    config,
    Path(workflow.current_basedir.get_path_or_uri(secret_free=True)).parents[1],
)
settings, data, RESULTS = plan.config, plan.data, plan.results
DATA_FILES = or_exit(data.all_files, settings.studies)
MODEL = f"{RESULTS}/models/{{model}}.json"
config.update(settings.model_dump(), captions=figure_captions())

# Environments hold dependencies only: every job imports the source that launched the run.
SOURCE = isolated_import_path(Path(".snakemake/twinlens"))
shell.prefix(
    "set -euo pipefail; export PYTHONPATH={SOURCE:q}${{PYTHONPATH:+:$PYTHONPATH}} "
    "HF_HUB_DISABLE_PROGRESS_BARS=1 TRANSFORMERS_VERBOSITY=error; "
)


wildcard_constraints:
    model=r"[\w.-]+",
    dataset=r"[\w.-]+",
    shard=r"\d+of\d+",
    seed=r"\d+",


onstart:
    if workflow.local_exec:
        # The limiter adds a repeating timer for each finished job, and soon takes up a core.
        workflow.scheduler.job_rate_limiter = None
    if not workflow.remote_exec:
        rules_to_run = {job.rule.name for job in workflow.dag.needrun_jobs()}
        in_conda = any(
            method.name == "CONDA"
            for method in workflow.deployment_settings.deployment_method
        )
        or_exit(check_metrics, plan, rules_to_run, in_conda)


def shards_of(output, study):
    """Every shard of one model and dataset."""
    return expand(output, shard=plan.shards(study), allow_missing=True)


def for_each(output, pairs):
    """The files of each (model, dataset)."""
    return [
        file
        for model, dataset in pairs
        for file in expand(output, model=model, dataset=dataset)
    ]


def decoded(study):
    """The outputs of a DecoderLens job."""
    names = ["outputs", "states"] if settings.save_states else ["outputs"]
    folder = "{model}" if study == "capitals" else "{model}/{dataset}"
    return {
        name: f"{RESULTS}/{study}/{folder}/{name}-{{shard}}.parquet" for name in names
    }


def parquets(rule):
    """A summary rule's tables by name, without their CSV copies."""
    return {name: files[0] for name, files in rule.output.items()}


def figures_of(study):
    return report(
        directory(f"{RESULTS}/{study}/figures"),
        patterns=["{figure}.png"],
        caption="../report/figure.rst",
        category=study,
        labels={"figure": "{figure}"},
    )
