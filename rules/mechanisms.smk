# Where a model represents one parameter of a law, and whether its forecast uses that representation.

from dynaprobe.studies.mechanisms.workflow import MechanismsWorkflow

mechanisms_workflow = MechanismsWorkflow(context)


rule mechanisms:
    """Build the tables and figures of the probes, erasures, patching maps, layer similarities and autoencoders."""
    input:
        context.list_table_files(mechanisms_workflow.table_names),
        context.list_figure_files(mechanisms_workflow.table_names),


rule probe_layers:
    """Probe every layer for the parameter, and for the forecast change that it implies."""
    input:
        checkpoint=context.get_checkpoint_file,
        features="results/features/{model}/laws/{law}.nc",
        random_features="results/features/{model}+random/laws/{law}.nc",
    output:
        "results/mechanisms/probes/{model}/{law}/{parameter}.nc",
    log:
        "logs/probe_layers/{model}/{law}/{parameter}.log",
    benchmark:
        "logs/probe_layers/{model}/{law}/{parameter}.tsv"
    conda:
        context.conda_environment
    threads: context.resources.request_threads(2 * len(context.model_keys))
    resources:
        mem_mb=context.resources.get_model_memory,
        runtime=context.resources.request_model_runtime(mechanisms_workflow.estimate_probe_passes),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_model,
        law=context.describe_law,
        settings=mechanisms_workflow.build_pair_settings("pair_count", "probe", "bootstrap"),
        code=context.fingerprint_script("mechanisms/probe_layers"),
    script:
        "../workflow/scripts/mechanisms/probe_layers.py"


rule erase_parameter:
    """Erase the parameter at each layer, and measure how much of the response is lost."""
    input:
        checkpoint=context.get_checkpoint_file,
        series="results/series/laws/{law}/probe.nc",
    output:
        "results/mechanisms/erasure/{model}/{law}/{parameter}.nc",
    log:
        "logs/erase_parameter/{model}/{law}/{parameter}.log",
    benchmark:
        "logs/erase_parameter/{model}/{law}/{parameter}.tsv"
    conda:
        context.conda_environment
    threads: context.resources.request_threads(2 * len(context.model_keys))
    resources:
        mem_mb=context.resources.get_model_memory,
        runtime=context.resources.request_model_runtime(mechanisms_workflow.estimate_erasure_passes),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_model,
        law=context.describe_law,
        settings=mechanisms_workflow.build_pair_settings("pair_count", "mechanisms.random_count", "bootstrap"),
        code=context.fingerprint_script("mechanisms/erase_parameter"),
    script:
        "../workflow/scripts/mechanisms/erase_parameter.py"


rule patch_pairs:
    """Patch each cell between the two series of the parameter's pairs."""
    input:
        checkpoint=context.get_checkpoint_file,
    output:
        "results/mechanisms/patching/{model}/{law}/{parameter}.nc",
    log:
        "logs/patch_pairs/{model}/{law}/{parameter}.log",
    benchmark:
        "logs/patch_pairs/{model}/{law}/{parameter}.tsv"
    conda:
        context.conda_environment
    threads: context.resources.request_threads(2 * len(context.model_keys))
    resources:
        mem_mb=context.resources.get_model_memory,
        runtime=context.resources.request_model_runtime(mechanisms_workflow.estimate_patching_passes),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_model,
        law=context.describe_law,
        settings=mechanisms_workflow.build_pair_settings(
            "patching_pair_count", "mechanisms.by", "mechanisms.method"
        ),
        code=context.fingerprint_script("mechanisms/patch_pairs"),
    script:
        "../workflow/scripts/mechanisms/patch_pairs.py"


rule train_autoencoder:
    """Train a sparse autoencoder on one site, and score it on held-out series."""
    input:
        checkpoint=context.get_checkpoint_file,
        series="results/series/laws/{law}/probe.nc",
    output:
        "results/mechanisms/autoencoder/{model}/{law}.nc",
        weights="results/mechanisms/autoencoder/{model}/{law}.safetensors",
    log:
        "logs/train_autoencoder/{model}/{law}.log",
    benchmark:
        "logs/train_autoencoder/{model}/{law}.tsv"
    conda:
        context.conda_environment
    threads: context.resources.request_threads(2 * len(context.model_keys))
    resources:
        mem_mb=mechanisms_workflow.get_autoencoder_memory,
        runtime=context.resources.request_model_runtime(mechanisms_workflow.estimate_autoencoder_passes),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_model,
        settings=context.select_settings(
            "seed",
            "horizon",
            "mechanisms.site",
            "mechanisms.feature_count",
            "mechanisms.k",
            "mechanisms.step_count",
        ),
        code=context.fingerprint_script("mechanisms/train_autoencoder"),
    script:
        "../workflow/scripts/mechanisms/train_autoencoder.py"


rule compare_layers:
    """Compare a model's layers with those of the first model, by centered kernel alignment."""
    input:
        features="results/features/{model}/laws/{law}.nc",
        other_features=mechanisms_workflow.get_first_features,
    output:
        "results/mechanisms/similarity/{model}/{law}.nc",
    log:
        "logs/compare_layers/{model}/{law}.log",
    benchmark:
        "logs/compare_layers/{model}/{law}.tsv"
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(700),
        runtime=context.resources.request_runtime(5 + mechanisms_workflow.series_count / 200),
    params:
        other_model=mechanisms_workflow.get_first_model_name,
        code=context.fingerprint_script("mechanisms/compare_layers"),
    script:
        "../workflow/scripts/mechanisms/compare_layers.py"


rule aggregate_mechanisms:
    """Stack the models' results of one analysis as a table."""
    input:
        mechanisms_workflow.list_table_inputs,
    output:
        "results/mechanisms/{analysis}.nc",
    log:
        "logs/aggregate_mechanisms/{analysis}.log",
    benchmark:
        "logs/aggregate_mechanisms/{analysis}.tsv"
    wildcard_constraints:
        analysis=context.build_pattern(mechanisms_workflow.analyses),
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(300),
        runtime=context.resources.request_runtime(3),
    params:
        layout=mechanisms_workflow.build_table_layout,
        settings=mechanisms_workflow.select_table_settings,
        code=context.fingerprint_script("mechanisms/aggregate_mechanisms"),
    script:
        "../workflow/scripts/mechanisms/aggregate_mechanisms.py"
