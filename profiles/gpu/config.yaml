# Select with --workflow-profile profiles/gpu. Sets `device` to cuda, unless --config sets it.
cores: all
rerun-incomplete: true
scheduler: greedy
keep-going: true
nolock: true # dynaprobe has its own lock, which expires when a run is killed
# The workflow recognizes this profile by this entry, which neither --config nor --resources replaces.
set-resource-scopes:
  gpu_jobs: global
# The maximum number of concurrent model jobs. Each GPU runs one at a time, while the others load their weights.
resources:
  gpu_jobs: 8
