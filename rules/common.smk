# The rules that several studies share: downloads, features, figures and the report.

from dynaprobe.figures import FIGURES

# Marks a large output, which is deleted after use if the setting `max_intermediates` is set.
intermediate = temp if context.settings.max_intermediates else str


wildcard_constraints:
    # MODEL+random is a model with random weights, and LAW+wide is a law with wider frequency ranges.
    model=context.build_pattern(context.plan.loadable_models) + r"(\+random)?",
    checkpoint=context.build_pattern(context.plan.loadable_models),
    law=context.build_pattern(context.law_codes) + r"(\+wide)?",
    dataset=context.build_pattern(context.dataset_keys),
    source=r"(laws|data)/[^/]+",


# Downloads use the network. They run first and alone, so that they fail before any long job starts.


rule fetch:
    """Download the checkpoints and the data sets."""
    input:
        expand("results/models/{checkpoint}.nc", checkpoint=context.model_keys),
        expand("results/data/{dataset}.nc", dataset=context.dataset_keys),


rule fetch_model:
    """Download a checkpoint, or validate its directory, and record its revision. Build its environment, if it has one."""
    output:
        "results/models/{checkpoint}.nc",
    log:
        "logs/fetch_model/{checkpoint}.log",
    benchmark:
        "logs/fetch_model/{checkpoint}.tsv"
    priority: 10
    localrule: True
    conda:
        context.conda_environment
    threads: context.resources.cpu_count
    resources:
        mem_mb=context.resources.request_memory(200),
        runtime=context.resources.request_runtime(60),
    params:
        checkpoint=context.describe_checkpoint,
        code=context.fingerprint_script("common/fetch_model"),
    script:
        "../workflow/scripts/common/fetch_model.py"


rule fetch_dataset:
    """Download a public data set, and check its checksum."""
    output:
        "results/downloads/{dataset}.csv",
    log:
        "logs/fetch_dataset/{dataset}.log",
    benchmark:
        "logs/fetch_dataset/{dataset}.tsv"
    priority: 10
    localrule: True
    conda:
        context.conda_environment
    threads: context.resources.cpu_count
    resources:
        mem_mb=context.resources.request_memory(300),
        runtime=context.resources.request_runtime(60),
    params:
        public_name=lambda wildcards: context.get_public_dataset_name(wildcards.dataset),
        code=context.fingerprint_script("common/fetch_dataset"),
    script:
        "../workflow/scripts/common/fetch_dataset.py"


rule read_dataset:
    """Read a table of series, and mark its chronological splits."""
    input:
        context.list_dataset_downloads,
    output:
        "results/data/{dataset}.nc",
    log:
        "logs/read_dataset/{dataset}.log",
    benchmark:
        "logs/read_dataset/{dataset}.tsv"
    priority: 10
    localrule: True
    conda:
        context.conda_environment
    threads: context.resources.cpu_count
    resources:
        mem_mb=context.resources.request_memory(
            lambda wildcards: 200 + 8 * context.resources.get_dataset_megabytes(wildcards.dataset)
        ),
        runtime=context.resources.request_runtime(
            lambda wildcards: context.resources.get_dataset_megabytes(wildcards.dataset)
        ),
    params:
        dataset=context.describe_dataset,
        settings=context.select_settings("reading", "panel"),
        code=context.fingerprint_script("common/read_dataset"),
    script:
        "../workflow/scripts/common/read_dataset.py"


# TOTEM's authors publish a pickle, which dynaprobe never loads, so the workflow trains the model totem.


ruleorder: train_totem > fetch_model


rule train_totem:
    """Train TOTEM's tokenizer on the data sets' training splits, and score it on their test splits."""
    input:
        series=expand("results/data/{dataset}.nc", dataset=context.dataset_keys),
    output:
        "results/models/{checkpoint}.nc",
        weights="results/models/{checkpoint}/model.safetensors",
        config="results/models/{checkpoint}/config.json",
    log:
        "logs/train_totem/{checkpoint}.log",
    benchmark:
        "logs/train_totem/{checkpoint}.tsv"
    wildcard_constraints:
        checkpoint=context.build_pattern(context.plan.trained_models),
    conda:
        context.conda_environment
    # On one thread, the weights do not depend on how many processors there are.
    threads: 1
    resources:
        mem_mb=context.resources.request_memory(1100),
        runtime=context.resources.request_runtime(0.025 * context.settings.totem.steps),
    params:
        datasets=[dataset.name for dataset in context.plan.datasets.values()],
        settings=context.select_settings("seed", "totem"),
        code=context.fingerprint_script("common/train_totem"),
    script:
        "../workflow/scripts/common/train_totem.py"


# The Beijing stations, which the expansion and concept studies share.


rule fetch_stations:
    """Download the archive of all stations, and check its checksum."""
    output:
        "results/downloads/beijing.zip",
    log:
        "logs/fetch_stations.log",
    benchmark:
        "logs/fetch_stations.tsv"
    priority: 10
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(200),
        runtime=context.resources.request_runtime(60),
    params:
        code=context.fingerprint_script("common/fetch_stations"),
    script:
        "../workflow/scripts/common/fetch_stations.py"


rule read_station:
    """Read a station's measurements, and mark their chronological splits."""
    input:
        [] if context.settings.data_dir else rules.fetch_stations.output,
    output:
        "results/stations/{station}.nc",
    log:
        "logs/read_station/{station}.log",
    benchmark:
        "logs/read_station/{station}.tsv"
    priority: 10
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(300),
        runtime=context.resources.request_runtime(2),
    params:
        file=context.describe_station,
        code=context.fingerprint_script("common/read_station"),
    script:
        "../workflow/scripts/common/read_station.py"


rule extract_features:
    """Average each layer's output over its positions, for the series that probes are fitted on."""
    input:
        checkpoint=context.get_checkpoint_file,
        bank="results/series/{source}/probe.nc",
    output:
        intermediate("results/features/{model}/{source}.nc"),
        cost="results/costs/features/{model}/{source}.nc",
    log:
        "logs/extract_features/{model}/{source}.log",
    benchmark:
        "logs/extract_features/{model}/{source}.tsv"
    conda:
        context.conda_environment
    threads: context.resources.get_model_threads
    resources:
        mem_mb=context.resources.get_model_memory,
        runtime=context.resources.request_model_runtime(context.resources.count_probe_series),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_model,
        settings=context.select_settings("horizon"),
        code=context.fingerprint_script("common/extract_features"),
    script:
        "../workflow/scripts/common/extract_features.py"


rule extract_raw_features:
    """Compute the spectrum, autocorrelation and moments of the series that probes are fitted on, as a control."""
    input:
        bank="results/series/{source}/probe.nc",
    output:
        "results/features/+raw/{source}.nc",
    log:
        "logs/extract_raw_features/{source}.log",
    benchmark:
        "logs/extract_raw_features/{source}.tsv"
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(
            lambda wildcards: 200 + context.resources.count_probe_series(wildcards) / 100
        ),
        runtime=context.resources.request_runtime(
            lambda wildcards: 1 + context.resources.count_probe_series(wildcards) / 10_000
        ),
    params:
        code=context.fingerprint_script("common/extract_raw_features"),
    script:
        "../workflow/scripts/common/extract_raw_features.py"


rule plot_figure:
    """Draw a figure from its table alone."""
    input:
        table="results/{figure}.nc",
    output:
        "results/{figure}.pdf",
        "results/{figure}.png",
    log:
        "logs/plot_figure/{figure}.log",
    benchmark:
        "logs/plot_figure/{figure}.tsv"
    wildcard_constraints:
        figure=context.build_pattern(FIGURES),
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(400),
        runtime=context.resources.request_runtime(5),
    params:
        code=context.fingerprint_figure,
    script:
        "../workflow/scripts/common/plot_figure.py"


rule write_report:
    """Put the findings, figures and settings of every study that has results on one page."""
    input:
        workflow_run.report.list_input_files,
    output:
        "results/report.html",
    log:
        "logs/write_report.log",
    benchmark:
        "logs/write_report.tsv"
    # Its inputs depend on this run's targets, which a cluster job would not know.
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(400),
        runtime=context.resources.request_runtime(3),
    params:
        current=workflow_run.report.describe_current_run,
        other_files=workflow_run.report.describe_other_files,
        code=workflow_run.report.fingerprint_code,
    script:
        "../workflow/scripts/common/write_report.py"
