from dynaprobe.figures import draw_figure
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    draw_figure(snakemake.wildcards.figure, job.load_input("table"), *snakemake.output)
