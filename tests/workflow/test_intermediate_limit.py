import time

import pytest
import xarray as xr

pytestmark = pytest.mark.slow

ARGUMENTS = ["results/appendix/cost.nc", "--config", "max_intermediates=1", "laws=[TW]"]


def test_one_set_of_intermediates_exists_at_a_time_and_none_is_computed_again(project):
    run, results, observed = project.start(*ARGUMENTS), project.directory / "results", []
    while run.poll() is None:
        directories = ("features/mine/laws", "directions/mine/TW/readout", "directions/mine/TW/profile")
        observed.append({name for name in directories if any((results / name).glob("*.nc"))})
        time.sleep(0.02)
    assert run.returncode == 0, (project.directory / "started.log").read_text()[-4000:]
    assert max(map(len, observed)) == 1 and len(set().union(*observed)) == 3 and not observed[-1]
    job_counts = xr.load_dataset(results / "appendix/cost.nc")["jobs"]
    assert job_counts.sel(model="mine", stage=["features", "directions"]).values.tolist() == [1, 2]
    assert not project.list_pending_files(*ARGUMENTS)
