# The covariate response: real series with a synthetic covariate whose effect is known.

from dynaprobe.studies.explanation.workflow import ExplanationWorkflow

explanation_workflow = ExplanationWorkflow(context)
context.add_input_check("measure_covariate_response", explanation_workflow.validate_dataset)


rule covariate_response:
    """Build the table and the figure of the covariate response."""
    input:
        context.list_table_files(["covariate_response"]),
        context.list_figure_files(["covariate_response"]),


rule measure_covariate_response:
    """Forecast matched pairs that differ in one future event, and probe the events' effect size."""
    input:
        checkpoint=context.get_checkpoint_file,
        series="results/data/{dataset}.nc",
    output:
        "results/covariate_responses/{model}/{dataset}.nc",
    log:
        "logs/measure_covariate_response/{model}/{dataset}.log",
    benchmark:
        "logs/measure_covariate_response/{model}/{dataset}.tsv"
    conda:
        context.conda_environment
    threads: context.resources.request_threads(len(context.model_keys) * len(context.dataset_keys))
    resources:
        mem_mb=context.resources.get_model_memory,
        runtime=context.resources.request_model_runtime(explanation_workflow.pass_count),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_deployed_model,
        settings=explanation_workflow.settings,
        code=context.fingerprint_script("explanation/measure_covariate_response"),
    script:
        "../workflow/scripts/explanation/measure_covariate_response.py"


rule aggregate_covariate_response:
    """Combine the covariate responses of all models and data sets into one table."""
    input:
        explanation_workflow.list_response_files(),
    output:
        "results/covariate_response.nc",
    log:
        "logs/aggregate_covariate_response.log",
    benchmark:
        "logs/aggregate_covariate_response.tsv"
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(300),
        runtime=context.resources.request_runtime(3),
    params:
        layout=explanation_workflow.get_table_layout(),
        code=context.fingerprint_script("explanation/aggregate_covariate_response"),
    script:
        "../workflow/scripts/explanation/aggregate_covariate_response.py"
