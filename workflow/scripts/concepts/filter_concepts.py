from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.concepts.case_windows import load_case_windows
from dynaprobe.studies.concepts.design import ConceptDesign
from dynaprobe.studies.concepts.labels import (
    DEFAULT_CONCEPT_COUNTS,
    build_filter_table,
    filter_concepts,
    select_accepted,
)
from dynaprobe.studies.concepts.vocabulary import read_vocabulary

with run_job(snakemake) as job:
    (train,) = load_case_windows(job.load_input("series")["value"], ["train"], **job.params.windows)
    user_file = job.params.file
    vocabulary = read_vocabulary(
        user_file["path"] if user_file else snakemake.input.proposed[0], train.task.channels
    )
    design = ConceptDesign(**job.params.sub_windows).adapt_to_windows(train)
    decisions = filter_concepts(
        vocabulary,
        train,
        design.count_sub_windows(train.task.horizon),
        None if user_file else DEFAULT_CONCEPT_COUNTS,
    )
    select_accepted(vocabulary, decisions).save(snakemake.output.accepted)
    job.write_output(build_filter_table(decisions))
