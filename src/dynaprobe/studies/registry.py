"""The list of studies. The settings, rules, tables, figures and report sections all follow from it."""

from dynaprobe.studies.audit.registration import STUDY as AUDIT
from dynaprobe.studies.concepts.registration import STUDY as CONCEPTS
from dynaprobe.studies.dynamics.registration import STUDY as DYNAMICS
from dynaprobe.studies.expansion.registration import STUDY as EXPANSION
from dynaprobe.studies.explanation.registration import STUDY as EXPLANATION
from dynaprobe.studies.injection.registration import STUDY as INJECTION
from dynaprobe.studies.mechanisms.registration import STUDY as MECHANISMS
from dynaprobe.studies.shifts.registration import STUDY as SHIFTS

STUDIES = (DYNAMICS, INJECTION, AUDIT, EXPLANATION, MECHANISMS, SHIFTS, EXPANSION, CONCEPTS)
RESULT_PATHS = {kind: pattern for study in STUDIES for kind, pattern in study.result_paths.items()}
