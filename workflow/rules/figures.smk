# Every study ends alike: `draw_NAME` draws what `summarise_NAME` wrote, and `NAME` is its target.
for study in STUDIES:

    rule:
        name:
            f"draw_{study}"
        input:
            **tables_of(study),
        output:
            report(
                directory(f"{RESULTS}/{study}/figures"),
                patterns=["{figure}.png"],
                caption="../report/figure.rst",
                category=study,
                labels={"figure": "{figure}"},
            ),
        log:
            plan.log(f"draw_{study}"),
        localrule: True
        conda:
            plan.env("analysis")
        params:
            code=plan.code("draw", study),
            study=study,
            style=settings.figures.model_dump(),
        script:
            "../../scripts/draw.py"

    rule:
        name:
            study
        input:
            f"{RESULTS}/{study}/figures",
