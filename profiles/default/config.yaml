cores: all
rerun-incomplete: true
scheduler: greedy
keep-going: true
nolock: true # dynaprobe has its own lock, which expires when a run is killed
