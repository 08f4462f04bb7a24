"""What the Snakemake workflow needs: config, sources, resources and the job interface."""
