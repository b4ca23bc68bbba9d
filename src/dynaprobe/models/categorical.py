"""Encode a categorical covariate as numbers, by the rules of the Chronos-2 pipeline. Imports no torch."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.capabilities import Capabilities
from dynaprobe.models.windows import convert_to_float

NUMERIC_TYPES = {"floating", "integer", "mixed-integer-float", "decimal", "empty"}
CATEGORICAL_TYPES = {"string", "bytes", "boolean", "categorical", "mixed", "mixed-integer"}


def encode_covariate(values: ArrayLike, target: Array, capabilities: Capabilities, name: str) -> Array:
    """Return one covariate of one series as float64. Numbers are returned unchanged.

    The categories come from this series' context alone, so the result does not depend on other series.

    Args:
        values: Shape (context,) or (context + horizon,).
        target: The series' target, shape (variate, context).
        capabilities: Those of the model that will read the result.
        name: Identifies the covariate in error messages.
    """
    if hasattr(values, "detach"):
        values = values.cpu().numpy() if "bool" in str(values.dtype) else convert_to_float(values, name)  # type: ignore[union-attr]
    column = pd.Series(values)
    value_type = pd.api.types.infer_dtype(column)
    if value_type in NUMERIC_TYPES or (value_type == "boolean" and not capabilities.target_encoding):
        return column.to_numpy(np.float64, na_value=np.nan)
    if value_type not in CATEGORICAL_TYPES:
        raise DynaprobeError(f"{name} must hold numbers or categories; got {value_type} values.")
    context = target.shape[1]
    categories = column.iloc[:context].astype("category").cat.categories
    missing_code, unseen_code = len(categories), len(categories) + 1
    codes = categories.get_indexer(column)
    codes = np.where(codes >= 0, codes, np.where(column.isna(), missing_code, unseen_code))
    if capabilities.target_encoding and len(target) == 1:
        return _compute_category_means(codes[:context], target[0], unseen_code + 1)[codes]
    return np.where((codes == unseen_code) & capabilities.missing_values, np.nan, codes)


def _compute_category_means(codes: Array, target: Array, category_count: int) -> Array:
    """Return each category's mean target, with the overall mean counted as one more observation."""
    is_observed = ~np.isnan(target)
    codes, target = codes[is_observed], target[is_observed]
    sums = np.bincount(codes, target, category_count)
    return (sums + target.mean()) / (np.bincount(codes, minlength=category_count) + 1)
