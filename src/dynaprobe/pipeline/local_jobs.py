"""Assigns the jobs of a local run to fork servers, and tells each server what to import ahead of time."""

from collections.abc import Iterable
from typing import NamedTuple

from dynaprobe.core.user_code import parse_user_file
from dynaprobe.models.catalogue import BASELINES, MODELS
from dynaprobe.pipeline.fingerprints import list_imported_modules
from dynaprobe.pipeline.fork_server import ScriptResult
from dynaprobe.pipeline.forking import ServerKind, can_fork, ensure_server
from dynaprobe.pipeline.identities import list_preloadable_modules
from dynaprobe.pipeline.plan import Plan
from dynaprobe.pipeline.planned_job import PlannedJob
from dynaprobe.pipeline.wildcards import strip_variant

# The slow imports that the scripts of these rules do on first use.
LAZY_MODULES_BY_RULE = {
    "plot_figure": ["dynaprobe.plotting.page", "matplotlib.backends.backend_pdf", "fontTools.subset"]
}


class Assignment(NamedTuple):
    server_kind: ServerKind
    modules: list[str]


class LocalJobs:
    """Runs those of the pending `jobs` that can be forked."""

    def __init__(self, jobs: Iterable[PlannedJob], plan: Plan) -> None:
        self._assignments = {job.logs[0]: _assign_job(job, plan) for job in jobs if can_fork(job.may_use_gpu)}
        modules_by_kind: dict[ServerKind, dict[str, None]] = {}
        for kind, modules in self._assignments.values():
            modules_by_kind.setdefault(kind, {}).update(dict.fromkeys(modules))
        # The other servers are forks of the base server, and must not wait for its imports.
        for kind in sorted(modules_by_kind, key=lambda kind: kind == "base"):
            ensure_server(kind).preload(modules_by_kind[kind])

    def run_script(
        self, log_file: str, script: str, thread_count: int, temporary_directory: str
    ) -> ScriptResult | None:
        """Run the `script` of the job with this `log_file`, or return None if it needs a new process."""
        if not (assignment := self._assignments.get(log_file)):
            return None
        server = ensure_server(assignment.server_kind)
        return server.run_script(script, assignment.modules, thread_count, temporary_directory)


def list_checkpoint_modules(plan: Plan) -> list[str]:
    """Return the modules that load the catalogue's checkpoints among the setting `models`."""
    sources = (model.source for model in plan.models.values() if model.source in MODELS)
    return [module for source in sources for module in list_preloadable_modules(source)]


def _assign_job(job: PlannedJob, plan: Plan) -> Assignment:
    modules = [*list_imported_modules(job.script), *LAZY_MODULES_BY_RULE.get(job.rule_name, [])]
    model = plan.loadable_models.get(strip_variant(job.wildcards.get("model", "")))
    if not model or not job.may_use_gpu:
        return Assignment("base", modules)
    return Assignment(_select_server(model.source), [*list_preloadable_modules(model.source), *modules])


def _select_server(source: str) -> ServerKind:
    return "base" if source in BASELINES else "user" if parse_user_file(source) else "checkpoint"
