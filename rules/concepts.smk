# The concept forecasting study. A case is a station or a data set, with its target.

from dynaprobe.studies.concepts.registration import STUDY as CONCEPTS_STUDY
from dynaprobe.studies.concepts.workflow import DESIGN_SETTINGS, WINDOW_SETTINGS, ConceptsWorkflow

concepts_workflow = ConceptsWorkflow(context)


rule concepts:
    """The concept study's errors, its explanation of two windows, and its ablations."""
    input:
        context.list_figure_files(CONCEPTS_STUDY.figures),


rule summarise_windows:
    """Compute every statistic of the training windows' look-backs, sub-windows and horizons."""
    input:
        series=concepts_workflow.get_series_file,
    output:
        "results/concepts/cases/{case}/summaries.nc",
    log:
        "logs/summarise_windows/{case}.log",
    benchmark:
        "logs/summarise_windows/{case}.tsv"
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(concepts_workflow.scale_megabytes(500)),
        runtime=context.resources.request_runtime(concepts_workflow.scale_seconds(4)),
    params:
        windows=concepts_workflow.describe_windows,
        sub_windows=concepts_workflow.describe_sub_windows,
        settings=context.select_settings(*WINDOW_SETTINGS),
        code=context.fingerprint_script("concepts/summarize_windows"),
    script:
        "../workflow/scripts/concepts/summarize_windows.py"


rule profile_windows:
    """Cluster the training summaries, and take their quantiles."""
    input:
        summaries="results/concepts/cases/{case}/summaries.nc",
    output:
        "results/concepts/cases/{case}/profiles.nc",
    log:
        "logs/profile_windows/{case}.log",
    benchmark:
        "logs/profile_windows/{case}.tsv"
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(1100),
        runtime=context.resources.request_runtime(4),
    params:
        code=context.fingerprint_script("concepts/profile_windows"),
    script:
        "../workflow/scripts/concepts/profile_windows.py"


# It may use the network, so it runs on the submitting node.
rule propose_concepts:
    """Get concepts from the language model if one is set, and otherwise from the bundled file or from templates."""
    input:
        profiles="results/concepts/cases/{case}/profiles.nc",
    output:
        "results/concepts/cases/{case}/proposed.yaml",
        prompt="results/concepts/cases/{case}/prompt.txt",
    log:
        "logs/propose_concepts/{case}.log",
    benchmark:
        "logs/propose_concepts/{case}.tsv"
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(300),
        runtime=context.resources.request_runtime(600),
    params:
        source=concepts_workflow.describe_concept_source,
        code=context.fingerprint_script("concepts/propose_concepts"),
    script:
        "../workflow/scripts/concepts/propose_concepts.py"


rule filter_concepts:
    """Keep the concepts that hold for 10% to 65% of training spans, except near-duplicates."""
    input:
        series=concepts_workflow.get_series_file,
        proposed=concepts_workflow.list_proposal_files,
    output:
        "results/concepts/cases/{case}/filter.nc",
        accepted="results/concepts/cases/{case}/concepts.yaml",
    log:
        "logs/filter_concepts/{case}.log",
    benchmark:
        "logs/filter_concepts/{case}.tsv"
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(concepts_workflow.scale_megabytes(450)),
        runtime=context.resources.request_runtime(concepts_workflow.scale_seconds(3)),
    params:
        windows=concepts_workflow.describe_windows,
        file=concepts_workflow.describe_concept_file,
        sub_windows=concepts_workflow.describe_sub_windows,
        settings=context.select_settings(*WINDOW_SETTINGS),
        code=context.fingerprint_script("concepts/filter_concepts"),
    script:
        "../workflow/scripts/concepts/filter_concepts.py"


# On one thread, the weights do not depend on how many processors there are.
rule train_concepts:
    """Train and score one concept forecaster. An interrupted job resumes from its last epoch."""
    input:
        series=concepts_workflow.get_series_file,
        concepts="results/concepts/cases/{case}/concepts.yaml",
        filter="results/concepts/cases/{case}/filter.nc",
        baselines="results/concepts/cases/{case}/{setting}/baselines.nc",
    output:
        "results/concepts/cases/{case}/{setting}/{variant}/seed{seed}.safetensors",
    log:
        "logs/train_concepts/{case}/{setting}/{variant}/seed{seed}.log",
    benchmark:
        "logs/train_concepts/{case}/{setting}/{variant}/seed{seed}.tsv"
    wildcard_constraints:
        seed=r"\d+",
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(concepts_workflow.scale_megabytes(1300)),
        runtime=context.resources.request_runtime(concepts_workflow.estimate_training_seconds),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        windows=concepts_workflow.describe_windows,
        training=concepts_workflow.describe_training,
        reading=concepts_workflow.get_read_options,
        settings=context.select_settings(*WINDOW_SETTINGS, "concepts.split"),
        code=context.fingerprint_script("concepts/train_concepts"),
    script:
        "../workflow/scripts/concepts/train_concepts.py"


rule score_concepts:
    """Score each seed's forecaster as it is, from its concepts alone, and under each intervention."""
    input:
        series=concepts_workflow.get_series_file,
        models=concepts_workflow.list_model_files,
    output:
        "results/concepts/cases/{case}/{setting}/{variant}/{run}.nc",
    log:
        "logs/score_concepts/{case}/{setting}/{variant}/{run}.log",
    benchmark:
        "logs/score_concepts/{case}/{setting}/{variant}/{run}.tsv"
    wildcard_constraints:
        run="scores|ablation",
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(concepts_workflow.scale_megabytes(1000)),
        runtime=context.resources.request_runtime(
            concepts_workflow.scale_seconds(15 * concepts_workflow.config.seeds)
        ),
    params:
        windows=concepts_workflow.describe_windows,
        settings=context.select_settings(*WINDOW_SETTINGS, *DESIGN_SETTINGS, "concepts.split", "seed"),
        code=context.fingerprint_script("concepts/score_concepts"),
    script:
        "../workflow/scripts/concepts/score_concepts.py"


rule score_baselines:
    """Fit and score boosting, ridge regression, the training median and recent levels."""
    input:
        series=concepts_workflow.get_series_file,
    output:
        "results/concepts/cases/{case}/{setting}/baselines.nc",
    log:
        "logs/score_baselines/{case}/{setting}.log",
    benchmark:
        "logs/score_baselines/{case}/{setting}.tsv"
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(concepts_workflow.scale_megabytes(600)),
        runtime=context.resources.request_runtime(concepts_workflow.scale_seconds(25)),
    params:
        windows=concepts_workflow.describe_windows,
        settings=context.select_settings(*WINDOW_SETTINGS, "concepts.split", "seed"),
        code=context.fingerprint_script("concepts/score_baselines"),
    script:
        "../workflow/scripts/concepts/score_baselines.py"


rule score_zero_shot:
    """Score a pretrained model that takes covariates, on a sample of the windows."""
    input:
        series=concepts_workflow.get_series_file,
        checkpoint=context.get_checkpoint_file,
    output:
        "results/concepts/cases/{case}/{setting}/zero-shot/{model}.nc",
    log:
        "logs/score_zero_shot/{case}/{setting}/{model}.log",
    benchmark:
        "logs/score_zero_shot/{case}/{setting}/{model}.tsv"
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.get_model_memory,
        runtime=context.resources.request_runtime(
            concepts_workflow.scale_seconds(250 / concepts_workflow.config.zero_shot_every)
        ),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        windows=concepts_workflow.describe_windows,
        model=context.describe_model,
        name=concepts_workflow.get_zero_shot_name,
        settings=context.select_settings(*WINDOW_SETTINGS, "concepts.split", "concepts.zero_shot_every"),
        code=context.fingerprint_script("concepts/score_zero_shot"),
    script:
        "../workflow/scripts/concepts/score_zero_shot.py"


rule aggregate_concepts:
    """Aggregate every station's errors, with intervals."""
    input:
        concepts_workflow.list_score_files,
    output:
        "results/concepts.nc",
    log:
        "logs/aggregate_concepts.log",
    benchmark:
        "logs/aggregate_concepts.tsv"
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(300),
        runtime=context.resources.request_runtime(4),
    params:
        files=concepts_workflow.group_score_files,
        settings=context.select_settings(
            *WINDOW_SETTINGS,
            *DESIGN_SETTINGS,
            "concepts.seeds",
            "seed",
            "bootstrap",
        ),
        code=context.fingerprint_script("concepts/aggregate_concepts"),
    script:
        "../workflow/scripts/concepts/aggregate_concepts.py"


rule explain_forecasts:
    """Show the concepts of two windows, sweep some of them, and list each concept's AUROC."""
    input:
        series=concepts_workflow.get_series_file,
        model=concepts_workflow.locate_in_first_case(f"future/main/seed{context.settings.seed}.safetensors"),
        scores=concepts_workflow.locate_in_first_case("future/main/scores.nc"),
    output:
        "results/concepts/explanation.nc",
    log:
        "logs/explain_forecasts.log",
    benchmark:
        "logs/explain_forecasts.tsv"
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(concepts_workflow.scale_megabytes(850)),
        runtime=context.resources.request_runtime(8),
    params:
        windows=concepts_workflow.describe_windows,
        station=concepts_workflow.get_case_name,
        settings=context.select_settings(
            *WINDOW_SETTINGS, "concepts.split", "concepts.swept", "concepts.design"
        ),
        code=context.fingerprint_script("concepts/explain_forecasts"),
    script:
        "../workflow/scripts/concepts/explain_forecasts.py"


rule aggregate_ablations:
    """Aggregate the errors by number of concepts, residual penalty and number of sub-windows."""
    input:
        scores=concepts_workflow.list_ablation_files,
    output:
        "results/concepts/ablations.nc",
    log:
        "logs/aggregate_ablations.log",
    benchmark:
        "logs/aggregate_ablations.tsv"
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(300),
        runtime=context.resources.request_runtime(2),
    params:
        runs=concepts_workflow.list_ablation_runs,
        station=concepts_workflow.get_case_name,
        settings=context.select_settings("concepts.design", "concepts.epochs", "seed"),
        code=context.fingerprint_script("concepts/aggregate_ablations"),
    script:
        "../workflow/scripts/concepts/aggregate_ablations.py"
