"""The names of the study's tasks, stages and datasets. The workflow plans with this module, so it has no imports."""

SHORTCUTS = ("sensor-id", "cadence", "site-scale", "post-event-leak", "calendar")
# Each task reads one dataset of windows.
DATASET_BY_TASK = {
    **dict.fromkeys(SHORTCUTS, "synthetic"),
    "activity": "activity",
    "air-quality": "air",
    "activity-shortcut": "activity-shortcut",
    "air-quality-shortcut": "air-shortcut",
    "action-ranking": "simulator",
    "next-state": "simulator",
}
STAGES = {
    "synthetic": SHORTCUTS,
    "real": ("activity", "air-quality"),
    "simulator": ("action-ranking", "next-state"),
}
MAIN_TASKS = tuple(task for tasks in STAGES.values() for task in tasks)
# The tables that do not hold MAIN_TASKS.
TASKS_BY_TABLE = STAGES | {"discovery": SHORTCUTS, "shortcuts": ("activity-shortcut", "air-quality-shortcut")}
# Some model families have forecast tokens. The study uses no forecast, so the horizon is short.
HORIZON = 16
