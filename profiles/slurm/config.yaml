# Select with --workflow-profile profiles/slurm, on the login node. docs/guides/cluster.md has the steps.
executor: slurm
jobs: 100 # submitted at a time
local-cores: 2 # for downloads, and jobs of a few seconds
retries: 2 # a job that was killed gets twice the memory and time
latency-wait: 60 # seconds for a result to appear on a shared file system
slurm-pass-command-as-script: true # so that no shell expands the names in your settings

rerun-incomplete: true
scheduler: greedy
keep-going: true
nolock: true # dynaprobe has its own lock, which expires when a run is killed

# Where your site has no defaults, or you want others:
# default-resources:
#   slurm_account: my-account
#   slurm_partition: my-partition
