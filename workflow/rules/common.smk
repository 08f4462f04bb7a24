import sys

from twinlens import TwinlensError
from twinlens.pipeline import internals
from twinlens.pipeline.code import isolated_import_path
from twinlens.pipeline.plan import Plan
from twinlens.pipeline.progress import show_progress
from twinlens.studies.registry import STUDIES


def or_exit(function, *args):
    """A fault that the user can fix is one message, with no traceback."""
    try:
        return function(*args)
    except TwinlensError as error:
        sys.exit(f"twinlens: {error}")


plan = or_exit(Plan, config, internals.folder_of_rules(workflow).parents[1])
settings, RESULTS = plan.config, plan.results
DATA_FILES = or_exit(plan.data_files)
MODEL = f"{RESULTS}/models/{{model}}.json"
config.update(settings.model_dump(), captions=plan.captions())
show_progress(RESULTS, dry_run=internals.keeps_own_output(workflow))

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
    internals.spare_the_scheduler(workflow)
    or_exit(
        plan.check_tools,
        internals.rules_to_run(workflow),
        internals.uses_conda(workflow),
    )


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


def summary_params(study, **options):
    """For scripts/summarise.py. `options` are the arguments of the study's `summarise`."""
    return {
        "code": plan.code("summarise", study),
        "study": study,
        "options": options | {"examples": settings.examples},
    }


def tables_of(study):
    """A study's summary tables by name, without their CSV copies."""
    summary = getattr(rules, f"summarise_{study}")
    return {name: files[0] for name, files in summary.output.items()}
