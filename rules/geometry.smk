# The main study's Jacobian inversion and edits. dynamics.smk includes this file.


wildcard_constraints:
    sweep="profile|readout",
    start=r"\d+",
    stop=r"\d+",


rule geometry:
    """Find, for every model and parameter, the edits that make the forecast respond."""
    input:
        expand(
            "results/{kind}/{model}/{law}.nc",
            kind=["profiles", "edits"],
            model=context.model_keys,
            law=context.law_codes,
        ),


rule invert_jacobians:
    """Find the local directions of a chunk of discovery pairs. The Jacobians are never stored."""
    input:
        checkpoint=context.get_checkpoint_file,
        series="results/series/laws/{law}/discovery.nc",
    output:
        intermediate("results/directions/{model}/{law}/{sweep}/{start}-{stop}.nc"),
        cost="results/costs/directions/{model}/{law}/{sweep}/{start}-{stop}.nc",
    log:
        "logs/invert_jacobians/{model}/{law}/{sweep}/{start}-{stop}.log",
    benchmark:
        "logs/invert_jacobians/{model}/{law}/{sweep}/{start}-{stop}.tsv"
    priority: 2
    conda:
        context.conda_environment
    threads: context.resources.get_model_threads
    resources:
        mem_mb=context.resources.get_model_memory,
        runtime=context.resources.request_model_runtime(dynamics_workflow.estimate_jacobian_passes),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_model,
        settings=dynamics_workflow.select_inversion_settings,
        code=context.fingerprint_script("dynamics/invert_jacobians"),
    script:
        "../workflow/scripts/dynamics/invert_jacobians.py"


rule profile_layers:
    """Edit each layer along local directions and their projections, to find k90."""
    input:
        checkpoint=context.get_checkpoint_file,
        series="results/series/laws/{law}/geometry.nc",
        directions=dynamics_workflow.list_profile_directions,
    output:
        "results/profiles/{model}/{law}.nc",
    log:
        "logs/profile_layers/{model}/{law}.log",
    benchmark:
        "logs/profile_layers/{model}/{law}.tsv"
    conda:
        context.conda_environment
    threads: context.resources.get_model_threads
    resources:
        mem_mb=context.resources.get_model_memory,
        runtime=context.resources.request_model_runtime(dynamics_workflow.estimate_profile_passes),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_model,
        settings=dynamics_workflow.select_edit_settings("geometry.profile_evaluation"),
        code=context.fingerprint_script("dynamics/profile_layers"),
    script:
        "../workflow/scripts/dynamics/profile_layers.py"


rule profile_references:
    """Find the k90 of the reference responses themselves, as a null that needs no model."""
    input:
        series="results/series/laws/{law}/geometry.nc",
    output:
        "results/null_profiles/{law}.nc",
    log:
        "logs/profile_references/{law}.log",
    benchmark:
        "logs/profile_references/{law}.tsv"
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(320),
        runtime=context.resources.request_runtime(2),
    params:
        settings=context.select_settings(
            "seed", "bootstrap", "geometry.profile_discovery", "geometry.profile_evaluation"
        ),
        code=context.fingerprint_script("dynamics/profile_references"),
    script:
        "../workflow/scripts/dynamics/profile_references.py"


rule compare_depths:
    """Fit and score an edit and the output-only baseline at each layer of the profile."""
    input:
        checkpoint=context.get_checkpoint_file,
        series="results/series/laws/{law}/geometry.nc",
        directions=dynamics_workflow.list_profile_directions,
    output:
        "results/depths/{model}/{law}.nc",
    log:
        "logs/compare_depths/{model}/{law}.log",
    benchmark:
        "logs/compare_depths/{model}/{law}.tsv"
    conda:
        context.conda_environment
    threads: context.resources.get_model_threads
    resources:
        mem_mb=context.resources.get_model_memory,
        runtime=context.resources.request_model_runtime(dynamics_workflow.estimate_depth_passes),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_model,
        settings=context.select_settings(
            "seed", "bootstrap", "geometry.positions", "geometry.alpha", "geometry.ranks"
        ),
        code=context.fingerprint_script("dynamics/compare_depths"),
    script:
        "../workflow/scripts/dynamics/compare_depths.py"


rule deploy_edits:
    """Fit readouts from the hidden state to an edit, select one, and score it with its controls."""
    input:
        checkpoint=context.get_checkpoint_file,
        series="results/series/laws/{law}/geometry.nc",
        directions=dynamics_workflow.list_readout_directions,
        reference="results/conditional/laws/{law}/geometry.nc",
    output:
        "results/edits/{model}/{law}.nc",
    log:
        "logs/deploy_edits/{model}/{law}.log",
    benchmark:
        "logs/deploy_edits/{model}/{law}.tsv"
    priority: 1
    conda:
        context.conda_environment
    threads: context.resources.get_model_threads
    resources:
        mem_mb=context.resources.get_model_memory,
        runtime=context.resources.request_model_runtime(dynamics_workflow.estimate_edit_passes),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_model,
        settings=dynamics_workflow.select_edit_settings("geometry.ranks"),
        code=context.fingerprint_script("dynamics/deploy_edits"),
    script:
        "../workflow/scripts/dynamics/deploy_edits.py"


rule diagnose_edits:
    """Score shuffled references, steering, the induced change and refits at the selected layer."""
    input:
        checkpoint=context.get_checkpoint_file,
        series="results/series/laws/{law}/geometry.nc",
        directions=dynamics_workflow.list_readout_directions,
        edits="results/edits/{model}/{law}.nc",
    output:
        "results/diagnostics/{model}/{law}.nc",
    log:
        "logs/diagnose_edits/{model}/{law}.log",
    benchmark:
        "logs/diagnose_edits/{model}/{law}.tsv"
    priority: 1
    conda:
        context.conda_environment
    threads: context.resources.get_model_threads
    resources:
        mem_mb=context.resources.get_model_memory,
        runtime=context.resources.request_model_runtime(dynamics_workflow.estimate_edit_passes),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_model,
        settings=dynamics_workflow.select_edit_settings(),
        code=context.fingerprint_script("dynamics/diagnose_edits"),
    script:
        "../workflow/scripts/dynamics/diagnose_edits.py"
