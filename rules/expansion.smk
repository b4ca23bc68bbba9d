# The concept–residual expansion study: does a head on [state; concepts; residual] rely less on shortcuts?

from dynaprobe.studies.expansion.workflow import ExpansionWorkflow

expansion_workflow = ExpansionWorkflow(context)


rule fetch_activity:
    """Download the older-activity trials, and check them against their digest."""
    output:
        "results/downloads/older-activity.zip",
    log:
        "logs/fetch_activity.log",
    benchmark:
        "logs/fetch_activity.tsv"
    priority: 10
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(200),
        runtime=context.resources.request_runtime(60),
    params:
        code=context.fingerprint_script("expansion/fetch_activity"),
    script:
        "../workflow/scripts/expansion/fetch_activity.py"


rule read_activity:
    """Read every trial of the older-activity data."""
    input:
        expansion_workflow.list_activity_downloads,
    output:
        "results/expansion/banks/readings.nc",
    log:
        "logs/read_activity.log",
    benchmark:
        "logs/read_activity.tsv"
    priority: 10
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(250),
        runtime=context.resources.request_runtime(2),
    params:
        directory=expansion_workflow.describe_activity_directory,
        code=context.fingerprint_script("expansion/read_activity"),
    script:
        "../workflow/scripts/expansion/read_activity.py"


rule generate_episodes:
    """Simulate the worn machine or the autoscaled service, and extract each window's concepts."""
    output:
        "results/expansion/banks/{origin}.nc",
    log:
        "logs/generate_episodes/{origin}.log",
    benchmark:
        "logs/generate_episodes/{origin}.tsv"
    wildcard_constraints:
        origin="synthetic|simulator",
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(250 + 350 * expansion_workflow.scale),
        runtime=context.resources.request_runtime(1 + 2 * expansion_workflow.scale),
    params:
        settings=expansion_workflow.select_dataset_settings(),
        code=context.fingerprint_script("expansion/generate_episodes"),
    script:
        "../workflow/scripts/expansion/generate_episodes.py"


rule cut_activity:
    """Cut windows from the activity trials, with or without a synthetic shortcut, and extract their concepts."""
    input:
        readings=rules.read_activity.output[0],
    output:
        "results/expansion/banks/{origin}.nc",
    log:
        "logs/cut_activity/{origin}.log",
    benchmark:
        "logs/cut_activity/{origin}.tsv"
    wildcard_constraints:
        origin="activity|activity-shortcut",
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(250 + 200 * expansion_workflow.scale),
        runtime=context.resources.request_runtime(2),
    params:
        settings=expansion_workflow.select_dataset_settings(),
        code=context.fingerprint_script("expansion/cut_activity"),
    script:
        "../workflow/scripts/expansion/cut_activity.py"


rule cut_air:
    """Cut windows from the Beijing stations, with or without a synthetic shortcut, and extract their concepts."""
    input:
        stations=expansion_workflow.list_station_files,
    output:
        "results/expansion/banks/{origin}.nc",
    log:
        "logs/cut_air/{origin}.log",
    benchmark:
        "logs/cut_air/{origin}.tsv"
    wildcard_constraints:
        origin="air|air-shortcut",
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(300 + 200 * expansion_workflow.scale),
        runtime=context.resources.request_runtime(2),
    params:
        settings=expansion_workflow.select_dataset_settings("expansion.stations"),
        code=context.fingerprint_script("expansion/cut_air"),
    script:
        "../workflow/scripts/expansion/cut_air.py"


use rule extract_features as extract_states with:
    input:
        checkpoint=expansion_workflow.get_checkpoint_file,
        bank="results/expansion/banks/{origin}.nc",
    output:
        "results/expansion/{model}/features/{origin}.nc",
    log:
        "logs/extract_states/{model}/{origin}.log",
    benchmark:
        "logs/extract_states/{model}/{origin}.tsv"
    wildcard_constraints:
        origin="|".join(expansion_workflow.datasets),
    threads: context.resources.request_threads(len(expansion_workflow.datasets))
    resources:
        mem_mb=context.resources.get_model_memory,
        runtime=context.resources.request_model_runtime(expansion_workflow.estimate_extraction_passes),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_model,
        settings=expansion_workflow.select_extraction_settings(),
        code=context.fingerprint_script("common/extract_features"),


rule compare_heads:
    """Fit every head with every recipe for each seed of a task, and measure them."""
    input:
        dataset=expansion_workflow.get_dataset_file,
        features=expansion_workflow.get_features_file,
    output:
        "results/expansion/{model}/comparisons/{task}.nc",
    log:
        "logs/compare_heads/{model}/{task}.log",
    benchmark:
        "logs/compare_heads/{model}/{task}.tsv"
    wildcard_constraints:
        task="|".join(expansion_workflow.tasks),
    conda:
        context.conda_environment
    threads: context.resources.request_threads(len(expansion_workflow.tasks))
    resources:
        mem_mb=context.resources.request_memory(expansion_workflow.estimate_comparison_megabytes),
        runtime=context.resources.request_runtime(expansion_workflow.estimate_comparison_seconds),
    params:
        settings=expansion_workflow.select_head_settings(),
        code=context.fingerprint_script("expansion/compare_heads"),
    script:
        "../workflow/scripts/expansion/compare_heads.py"


rule feed_back_direction:
    """Add the direction that the discovery loop accepts to a task's concepts, and measure the heads again."""
    input:
        dataset=expansion_workflow.get_dataset_file,
        features=expansion_workflow.get_features_file,
    output:
        "results/expansion/{model}/feedback/{task}.nc",
    log:
        "logs/feed_back_direction/{model}/{task}.log",
    benchmark:
        "logs/feed_back_direction/{model}/{task}.tsv"
    wildcard_constraints:
        task="|".join(expansion_workflow.tasks),
    conda:
        context.conda_environment
    threads: context.resources.request_threads(len(expansion_workflow.tasks))
    resources:
        mem_mb=context.resources.request_memory(expansion_workflow.estimate_comparison_megabytes),
        runtime=context.resources.request_runtime(expansion_workflow.estimate_comparison_seconds),
    params:
        settings=expansion_workflow.select_head_settings(),
        code=context.fingerprint_script("expansion/feed_back_direction"),
    script:
        "../workflow/scripts/expansion/feed_back_direction.py"


rule tune_encoder:
    """Fine-tune a model on a task's first seed, as the baseline for cost and robustness."""
    input:
        checkpoint=expansion_workflow.get_checkpoint_file,
        dataset=expansion_workflow.get_dataset_file,
    output:
        "results/expansion/{model}/tuned/{task}.nc",
    log:
        "logs/tune_encoder/{model}/{task}.log",
    benchmark:
        "logs/tune_encoder/{model}/{task}.tsv"
    wildcard_constraints:
        task="|".join(expansion_workflow.tasks),
    conda:
        context.conda_environment
    threads: context.resources.request_threads(len(expansion_workflow.tasks))
    resources:
        mem_mb=context.resources.request_memory(expansion_workflow.estimate_tuning_megabytes),
        runtime=context.resources.request_model_runtime(expansion_workflow.estimate_tuning_passes),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_model,
        settings=context.select_settings("seed", "bootstrap.draws", "expansion.tuning_steps"),
        code=context.fingerprint_script("expansion/tune_encoder"),
    script:
        "../workflow/scripts/expansion/tune_encoder.py"


rule judge_expansion:
    """Combine the tasks of the study or of one stage, and compute the verdict."""
    input:
        expansion_workflow.list_table_inputs,
    output:
        "results/{study_table}.nc",
    log:
        "logs/judge_expansion/{study_table}.log",
    benchmark:
        "logs/judge_expansion/{study_table}.tsv"
    wildcard_constraints:
        study_table="|".join(expansion_workflow.verdict_tables),
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(300),
        runtime=context.resources.request_runtime(5),
    params:
        paths=expansion_workflow.group_table_inputs,
        settings=context.select_settings("expansion.encoder", "expansion.fine_tune", "expansion.tuned_model"),
        code=context.fingerprint_script("expansion/judge_expansion"),
    script:
        "../workflow/scripts/expansion/judge_expansion.py"


rule aggregate_feedback:
    """Combine the feedback results of all tasks."""
    input:
        expansion_workflow.list_feedback_inputs,
    output:
        "results/expansion/feedback.nc",
    log:
        "logs/aggregate_feedback.log",
    benchmark:
        "logs/aggregate_feedback.tsv"
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(300),
        runtime=context.resources.request_runtime(2),
    params:
        paths=expansion_workflow.group_feedback_inputs,
        settings=context.select_settings("expansion.encoder"),
        code=context.fingerprint_script("expansion/aggregate_feedback"),
    script:
        "../workflow/scripts/expansion/aggregate_feedback.py"
