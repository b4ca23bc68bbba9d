"""The dimensions and reasons that the tables of several studies share."""

type Dims = tuple[str, ...]

PARAMETER_DIMS = ("model", "parameter")
NOT_RUN = "this analysis was not run"
