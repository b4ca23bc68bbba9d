from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.concepts.case_windows import load_case_windows
from dynaprobe.studies.concepts.design import ConceptDesign
from dynaprobe.studies.concepts.summaries import summarize_windows

with run_job(snakemake) as job:
    (train,) = load_case_windows(job.load_input("series")["value"], ["train"], **job.params.windows)
    design = ConceptDesign(**job.params.sub_windows).adapt_to_windows(train)
    job.write_output(summarize_windows(train, design.count_sub_windows(train.task.horizon)))
