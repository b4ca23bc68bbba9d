"""The workflow's logic: settings, planning, fingerprints, job execution and the interface to Snakemake."""
