# The audit: a backtest of each model on each data set, its sensitivities, and an injection test that fits the data.

from dynaprobe.studies.audit.workflow import SENSITIVITY_PASS_COUNT, AuditWorkflow

audit_workflow = AuditWorkflow(context)


rule audit:
    """Rank the models on every data set, and write the recommendation as JSON."""
    input:
        "results/audit.nc",
        "results/audit/result.json",


rule read_panel:
    """Read a data set with its targets and covariates."""
    input:
        context.list_dataset_downloads,
    output:
        "results/audit/{dataset}/panel.nc",
    log:
        "logs/read_panel/{dataset}.log",
    benchmark:
        "logs/read_panel/{dataset}.tsv"
    priority: 10
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(audit_workflow.estimate_panel_megabytes),
        runtime=context.resources.request_runtime(audit_workflow.estimate_panel_seconds),
    params:
        dataset=context.describe_dataset,
        settings=context.select_settings("reading", "panel"),
        code=context.fingerprint_script("audit/read_panel"),
    script:
        "../workflow/scripts/audit/read_panel.py"


rule plan_backtest:
    """Choose the lengths that are not set, and the windows on which all models are scored."""
    input:
        panel="results/audit/{dataset}/panel.nc",
    output:
        "results/audit/{dataset}/plan.nc",
    log:
        "logs/plan_backtest/{dataset}.log",
    benchmark:
        "logs/plan_backtest/{dataset}.tsv"
    priority: 10
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(audit_workflow.estimate_panel_megabytes),
        runtime=context.resources.request_runtime(audit_workflow.estimate_panel_seconds),
    params:
        lengths=audit_workflow.lengths,
        fitted_models=audit_workflow.describe_fitted_models,
        settings=audit_workflow.plan_settings,
        code=context.fingerprint_script("audit/plan_backtest"),
    script:
        "../workflow/scripts/audit/plan_backtest.py"


rule forecast_windows:
    """Forecast the backtest's windows for one chunk of the series."""
    input:
        checkpoint=context.get_checkpoint_file,
        panel="results/audit/{dataset}/panel.nc",
        plan="results/audit/{dataset}/plan.nc",
    output:
        "results/audit/{dataset}/models/{model}/forecasts/{chunk}.nc",
    log:
        "logs/forecast_windows/{dataset}/{model}/{chunk}.log",
    benchmark:
        "logs/forecast_windows/{dataset}/{model}/{chunk}.tsv"
    wildcard_constraints:
        chunk=r"\d+",
    conda:
        context.conda_environment
    threads: audit_workflow.get_model_threads
    resources:
        mem_mb=audit_workflow.get_model_memory,
        runtime=context.resources.request_model_runtime(audit_workflow.estimate_chunk_passes),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_deployed_model,
        chunk_count=audit_workflow.get_chunk_count,
        code=context.fingerprint_script("audit/forecast_windows"),
    script:
        "../workflow/scripts/audit/forecast_windows.py"


rule measure_covariate_importance:
    """Remove each covariate, and measure the change of the error on a sample of windows."""
    input:
        checkpoint=context.get_checkpoint_file,
        panel="results/audit/{dataset}/panel.nc",
        plan="results/audit/{dataset}/plan.nc",
    output:
        "results/audit/{dataset}/models/{model}/covariates.nc",
    log:
        "logs/measure_covariate_importance/{dataset}/{model}.log",
    benchmark:
        "logs/measure_covariate_importance/{dataset}/{model}.tsv"
    conda:
        context.conda_environment
    threads: audit_workflow.get_model_threads
    resources:
        mem_mb=audit_workflow.get_model_memory,
        runtime=context.resources.request_model_runtime(SENSITIVITY_PASS_COUNT),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_deployed_model,
        settings=context.select_settings("seed", "bootstrap"),
        code=context.fingerprint_script("audit/measure_covariate_importance"),
    script:
        "../workflow/scripts/audit/measure_covariate_importance.py"


rule sweep_context:
    """Measure the error and the time at several context lengths, on a sample of windows."""
    input:
        checkpoint=context.get_checkpoint_file,
        panel="results/audit/{dataset}/panel.nc",
        plan="results/audit/{dataset}/plan.nc",
    output:
        "results/audit/{dataset}/models/{model}/context.nc",
    log:
        "logs/sweep_context/{dataset}/{model}.log",
    benchmark:
        "logs/sweep_context/{dataset}/{model}.tsv"
    conda:
        context.conda_environment
    threads: audit_workflow.get_model_threads
    resources:
        mem_mb=audit_workflow.get_model_memory,
        runtime=context.resources.request_model_runtime(SENSITIVITY_PASS_COUNT),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_deployed_model,
        settings=context.select_settings("seed", "bootstrap"),
        code=context.fingerprint_script("audit/sweep_context"),
    script:
        "../workflow/scripts/audit/sweep_context.py"


rule score_backtest:
    """Score all models on the same windows, with paired intervals and calibration."""
    input:
        audit_workflow.list_score_inputs,
        panel="results/audit/{dataset}/panel.nc",
        plan="results/audit/{dataset}/plan.nc",
    output:
        "results/audit/{dataset}/scores.nc",
    log:
        "logs/score_backtest/{dataset}.log",
    benchmark:
        "logs/score_backtest/{dataset}.tsv"
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(audit_workflow.estimate_scoring_megabytes),
        runtime=context.resources.request_runtime(audit_workflow.estimate_panel_seconds),
    params:
        files=audit_workflow.describe_score_inputs,
        settings=context.select_settings("seed", "bootstrap"),
        code=context.fingerprint_script("audit/score_backtest"),
    script:
        "../workflow/scripts/audit/score_backtest.py"


rule inject_audit_components:
    """Add trends and sinusoids to windows of the backtest's lengths."""
    input:
        panel="results/audit/{dataset}/panel.nc",
        plan="results/audit/{dataset}/plan.nc",
    output:
        "results/audit/{dataset}/pairs.nc",
    log:
        "logs/inject_audit_components/{dataset}.log",
    benchmark:
        "logs/inject_audit_components/{dataset}.tsv"
    priority: 5
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(audit_workflow.estimate_panel_megabytes),
        runtime=context.resources.request_runtime(audit_workflow.estimate_panel_seconds),
    params:
        split_rows=audit_workflow.get_split_rows,
        settings=context.select_settings("seed", "injection.strengths", "injection.test"),
        code=context.fingerprint_script("audit/inject_audit_components"),
    script:
        "../workflow/scripts/audit/inject_audit_components.py"


rule measure_audit_injection:
    """Measure how much of each added trend, sinusoid and season the forecast follows."""
    input:
        checkpoint=context.get_checkpoint_file,
        pairs="results/audit/{dataset}/pairs.nc",
    output:
        "results/audit/{dataset}/models/{model}/injection.nc",
    log:
        "logs/measure_audit_injection/{dataset}/{model}.log",
    benchmark:
        "logs/measure_audit_injection/{dataset}/{model}.tsv"
    # The figure and the report follow from this job, and take longer than the scores do.
    priority: 5
    conda:
        context.conda_environment
    threads: audit_workflow.get_model_threads
    resources:
        mem_mb=audit_workflow.get_model_memory,
        runtime=context.resources.request_model_runtime(SENSITIVITY_PASS_COUNT),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_deployed_model,
        settings=context.select_settings("seed", "bootstrap", "injection.span_channels"),
        code=context.fingerprint_script("audit/measure_audit_injection"),
    script:
        "../workflow/scripts/audit/measure_audit_injection.py"


rule summarize_audit:
    """Recommend a model for each data set, and word its risks."""
    input:
        audit_workflow.list_summary_inputs,
    output:
        "results/audit.nc",
        json="results/audit/result.json",
    log:
        "logs/summarize_audit.log",
    benchmark:
        "logs/summarize_audit.tsv"
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(1000),
        runtime=context.resources.request_runtime(5),
    params:
        datasets=audit_workflow.describe_summary_inputs,
        models=audit_workflow.describe_models,
        settings=context.select_settings("findings", "audit.failed_models"),
        code=context.fingerprint_script("audit/summarize_audit"),
    script:
        "../workflow/scripts/audit/summarize_audit.py"
