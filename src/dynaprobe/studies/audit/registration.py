"""Registers the settings, table and report section of the study `audit`."""

from dynaprobe.studies.audit.config import AuditSettings
from dynaprobe.studies.common.spec import Study
lazy from dynaprobe.studies.audit.report.section import build_section

STUDY = Study(
    name="audit",
    title="Which model to deploy on your data",
    command="dynaprobe audit FILE",
    settings_class=AuditSettings,
    load_section_builder=lambda: build_section,
    figures={},
    other_tables=("audit",),
)
