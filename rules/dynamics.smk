# The main study, on series from laws with known parameters.

from dynaprobe.studies.dynamics.workflow import DynamicsWorkflow

dynamics_workflow = DynamicsWorkflow(context)
shared_rules.register_workflow(dynamics_workflow)


rule generate:
    """Generate every law's series, and compute their conditional references."""
    input:
        expand(
            "results/{kind}/laws/{law}/{purpose}.nc",
            kind=["series", "conditional"],
            law=context.law_codes,
            purpose=["probe", "pairs", "geometry"],
        ),


rule generate_bank:
    """Generate a law's probe series, its matched pairs, its pairs for geometry, or its discovery pairs alone."""
    output:
        "results/series/laws/{law}/{purpose}.nc",
    log:
        "logs/generate_bank/{law}/{purpose}.log",
    benchmark:
        "logs/generate_bank/{law}/{purpose}.tsv"
    # The long jobs and their inputs start first, so that short jobs fill the processors at the end of a run.
    priority: 3
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(
            lambda wildcards: 220 + dynamics_workflow.estimate_series_count(wildcards) / 100
        ),
        runtime=context.resources.request_runtime(
            lambda wildcards: 1 + dynamics_workflow.estimate_series_count(wildcards) / 4000
        ),
    params:
        law=context.describe_law,
        settings=dynamics_workflow.select_dataset_settings,
        code=context.fingerprint_script("dynamics/generate_bank"),
    script:
        "../workflow/scripts/dynamics/generate_bank.py"


rule compute_reference:
    """Compute the posterior and the forecasts of an observer who knows the law."""
    input:
        series="results/series/laws/{law}/{purpose}.nc",
    output:
        "results/conditional/laws/{law}/{purpose}.nc",
    log:
        "logs/compute_reference/{law}/{purpose}.log",
    benchmark:
        "logs/compute_reference/{law}/{purpose}.tsv"
    priority: 3
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(
            lambda wildcards: 320 + dynamics_workflow.estimate_series_count(wildcards) / 100
        ),
        runtime=context.resources.request_runtime(
            lambda wildcards: 1 + dynamics_workflow.estimate_series_count(wildcards) / 600
        ),
    params:
        law=context.describe_law,
        code=context.fingerprint_script("dynamics/compute_reference"),
    script:
        "../workflow/scripts/dynamics/compute_reference.py"


rule extract:
    """Compute every model's features and forecasts of every law's series."""
    input:
        expand(
            "results/{kind}/{model}/laws/{law}.nc",
            kind=["features", "forecasts"],
            model=context.model_keys,
            law=context.law_codes,
        ),


rule probe:
    """Probe every model for each law and parameter."""
    input:
        expand(
            "results/probes/{extractor}/laws/{law}.nc", extractor=context.model_keys, law=context.law_codes
        ),
        expand("results/probes/{extractor}/decodability.nc", extractor=context.model_keys),


rule probe_parameters:
    """Fit a ridge probe per layer and parameter."""
    input:
        features="results/features/{extractor}/laws/{law}.nc",
        series="results/series/laws/{law}/probe.nc",
        reference="results/conditional/laws/{law}/probe.nc",
    output:
        "results/probes/{extractor}/laws/{law}.nc",
    log:
        "logs/probe_parameters/{extractor}/{law}.log",
    benchmark:
        "logs/probe_parameters/{extractor}/{law}.tsv"
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(200 + dynamics_workflow.probe_series_count / 25),
        runtime=context.resources.request_runtime(dynamics_workflow.probe_series_count / 300),
    params:
        settings=context.select_settings("seed", "bootstrap"),
        code=context.fingerprint_script("dynamics/probe_parameters"),
    script:
        "../workflow/scripts/dynamics/probe_parameters.py"


rule probe_laws:
    """Fit a logistic probe per layer that classifies the laws."""
    input:
        features=expand("results/features/{{extractor}}/laws/{law}.nc", law=context.law_codes),
        series=expand("results/series/laws/{law}/probe.nc", law=context.law_codes),
    output:
        "results/probes/{extractor}/decodability.nc",
    log:
        "logs/probe_laws/{extractor}.log",
    benchmark:
        "logs/probe_laws/{extractor}.tsv"
    conda:
        context.conda_environment
    threads: context.resources.request_threads(2 * len(context.model_keys))
    resources:
        mem_mb=context.resources.request_memory(
            220 + len(context.law_codes) * dynamics_workflow.probe_series_count / 60
        ),
        runtime=context.resources.request_runtime(
            len(context.law_codes) * dynamics_workflow.probe_series_count / 200
        ),
    params:
        settings=context.select_settings("seed", "bootstrap"),
        code=context.fingerprint_script("dynamics/probe_laws"),
    script:
        "../workflow/scripts/dynamics/probe_laws.py"


rule respond:
    """Score every model's response to each parameter."""
    input:
        expand("results/responses/{model}/laws/{law}.nc", model=context.model_keys, law=context.law_codes),
        expand("results/matched_responses/{model}/{law}.nc", model=context.model_keys, law=context.law_codes),


rule score_response:
    """Compare the forecast's change with the true future's, in a law's matched pairs."""
    input:
        forecasts="results/forecasts/{model}/laws/{law}.nc",
        series="results/series/laws/{law}/pairs.nc",
        reference="results/conditional/laws/{law}/pairs.nc",
    output:
        "results/responses/{model}/laws/{law}.nc",
    log:
        "logs/score_response/{model}/{law}.log",
    benchmark:
        "logs/score_response/{model}/{law}.tsv"
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(
            200 + dynamics_workflow.max_pair_count * dynamics_workflow.settings.bootstrap.draws / 30_000
        ),
        runtime=context.resources.request_runtime(1 + dynamics_workflow.max_pair_count / 1000),
    params:
        settings=context.select_settings("seed", "bootstrap"),
        code=context.fingerprint_script("dynamics/score_response"),
    script:
        "../workflow/scripts/dynamics/score_response.py"


rule generate_matched_pairs:
    """Generate a law's state-matched pairs, with the conditional reference's forecast change."""
    output:
        "results/matched_pairs/{law}.nc",
    log:
        "logs/generate_matched_pairs/{law}.log",
    benchmark:
        "logs/generate_matched_pairs/{law}.tsv"
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(320 + dynamics_workflow.matched_pair_count / 25),
        runtime=context.resources.request_runtime(1 + dynamics_workflow.matched_pair_count / 100),
    params:
        law=context.describe_law,
        settings=dynamics_workflow.select_matched_pair_settings,
        code=context.fingerprint_script("dynamics/generate_matched_pairs"),
    script:
        "../workflow/scripts/dynamics/generate_matched_pairs.py"


rule score_matched_response:
    """Compare the forecast's change with the conditional reference's, in a law's state-matched pairs."""
    input:
        checkpoint=context.get_checkpoint_file,
        series="results/matched_pairs/{law}.nc",
    output:
        "results/matched_responses/{model}/{law}.nc",
    log:
        "logs/score_matched_response/{model}/{law}.log",
    benchmark:
        "logs/score_matched_response/{model}/{law}.tsv"
    conda:
        context.conda_environment
    threads: context.resources.get_model_threads
    resources:
        mem_mb=context.resources.get_model_memory,
        runtime=context.resources.request_model_runtime(dynamics_workflow.count_matched_series),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_model,
        settings=context.select_settings("seed", "bootstrap"),
        code=context.fingerprint_script("dynamics/score_matched_response"),
    script:
        "../workflow/scripts/dynamics/score_matched_response.py"


rule measure_spectrum:
    """Measure accessibility and response against the period of a sinusoid."""
    input:
        checkpoint=context.get_checkpoint_file,
    output:
        "results/spectra/{model}.nc",
    log:
        "logs/measure_spectrum/{model}.log",
    benchmark:
        "logs/measure_spectrum/{model}.tsv"
    conda:
        context.conda_environment
    threads: context.resources.get_model_threads
    resources:
        mem_mb=context.resources.get_model_memory,
        runtime=context.resources.request_model_runtime(dynamics_workflow.count_spectrum_series),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_model,
        settings=dynamics_workflow.select_spectrum_settings,
        code=context.fingerprint_script("dynamics/measure_spectrum"),
    script:
        "../workflow/scripts/dynamics/measure_spectrum.py"


include: "geometry.smk"


rule aggregate:
    """Build every table of the main study, and the findings."""
    input:
        context.list_table_files(dynamics_workflow.table_names),
        "results/findings.csv",


rule aggregate_checkpoints:
    """Arrange the scores of a model's checkpoints by training step."""
    input:
        dynamics_workflow.list_checkpoint_results,
    output:
        "results/checkpoint_sweep.nc",
    log:
        "logs/aggregate_checkpoints.log",
    benchmark:
        "logs/aggregate_checkpoints.tsv"
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(
            300 + 2 * len(dynamics_workflow.settings.checkpoint_sweep.steps) * len(context.law_codes)
        ),
        runtime=context.resources.request_runtime(3),
    params:
        layout=dynamics_workflow.build_checkpoint_layout,
        code=context.fingerprint_script("dynamics/aggregate_checkpoints"),
    script:
        "../workflow/scripts/dynamics/aggregate_checkpoints.py"


rule export_findings:
    """Write the findings as CSV."""
    input:
        table="results/findings.nc",
    output:
        "results/findings.csv",
    log:
        "logs/export_findings.log",
    benchmark:
        "logs/export_findings.tsv"
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(200),
        runtime=context.resources.request_runtime(1),
    params:
        code=context.fingerprint_script("dynamics/export_findings"),
    script:
        "../workflow/scripts/dynamics/export_findings.py"


rule plot:
    """Draw every figure of the main study."""
    input:
        context.list_figure_files(dynamics_workflow.table_names),
