# Unlike `include:`, this keeps the default target.
workflow.include("workflow/Snakefile", overwrite_default_target=True)
