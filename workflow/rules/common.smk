from twinlens.pipeline import internals
from twinlens.pipeline.internals import or_exit
from twinlens.studies.registry import STUDIES

plan = or_exit(internals.set_up, workflow)
settings, RESULTS = plan.config, plan.results
config = plan.job_config()  # a new one, since a module shares the old with its host
DATA_FILES = or_exit(plan.data_files)
MODEL = f"{RESULTS}/models/{{model}}.json"


wildcard_constraints:
    model=r"[\w.-]+",
    dataset=r"[\w.-]+",
    shard=r"\d+of\d+",
    seed=r"\d+",
    lens="(tuned/)?",  # the tuned lens's files lie in a folder beside the raw one's


onstart:
    or_exit(internals.before_first_job, workflow, rules, plan)


onerror:
    internals.mark_outdated(internals.unfinished_jobs(workflow, rules))


internals.keep_hooks(workflow)


def shards_of(output, study):
    """Every shard of one model and dataset."""
    return expand(output, shard=plan.shards(study), allow_missing=True)


def for_each(output, pairs, lenses=("",)):
    """The files of each (model, dataset), under each lens."""
    return [
        file
        for lens in lenses
        for model, dataset in pairs
        for file in expand(output, model=model, dataset=dataset, lens=lens)
    ]


def decoded(folder, lens="{lens}"):
    """The outputs of a DecoderLens job."""
    names = ["outputs", "states"] if settings.save_states else ["outputs"]
    return {name: f"{folder}/{lens}{name}-{{shard}}.parquet" for name in names}


def fitted(folder):
    """The outputs of a job that fits a tuned lens."""
    return {"lens": directory(f"{folder}/tuned_lens"), "fit": f"{folder}/fit.parquet"}


def if_tuned(lens):
    return lambda wildcards: str(lens).format(**wildcards) if wildcards.lens else []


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


def task_settings(*keys):
    return lambda wildcards: tasks.files[wildcards.dataset].pick(*keys)


def task_inputs(wildcards):
    return or_exit(tasks.tables, wildcards.dataset) | {
        "clips": or_exit(tasks.clips, wildcards.dataset)
    }


def task_rows(columns=None):
    """A model job's rows, or with no columns those to fit on. It reruns only if they change.

    They are no input file: Snakemake would rerun every reader of an edited table, or, were the
    file `ancient`, none. A param that takes `input` is not tracked, so the digest stands for it.
    """

    def rows(wildcards):
        if columns is None:
            return tasks.items(wildcards.dataset)[1]
        shard = wildcards.get("shard", "1of1")
        return tasks.shard(wildcards.dataset, wildcards.model, shard, columns)

    return {
        "rows": lambda wildcards, input: rows(wildcards).to_dict("list"),
        "digest": lambda wildcards: task_shards.digest(rows(wildcards)),
    }


def task_scores(wildcards):
    """Asking for this study with no table set up gets a message, and not an empty summary."""
    if not TASK_PAIRS:
        or_exit(tasks.check)
    return for_each(rules.score_task.output.scores[0], TASK_PAIRS, tasks.lenses())
