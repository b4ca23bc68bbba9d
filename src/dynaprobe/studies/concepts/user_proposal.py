"""The Python API that proposes concepts for a user's table. It does not import torch."""

from typing import Unpack

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.options import (
    ColumnNames,
    FillPolicy,
    PanelArguments,
    ReadingArguments,
    SeriesSource,
)
from dynaprobe.studies.concepts.design import FUTURE
from dynaprobe.studies.concepts.labels import DEFAULT_CONCEPT_COUNTS, filter_concepts, select_accepted
from dynaprobe.studies.concepts.profiles import profile_windows
from dynaprobe.studies.concepts.proposal import propose_vocabulary
from dynaprobe.studies.concepts.sources import ChatServer
from dynaprobe.studies.concepts.summaries import summarize_windows
from dynaprobe.studies.concepts.user_tables import UserTable
from dynaprobe.studies.concepts.vocabulary import Vocabulary
from dynaprobe.studies.concepts.windows import ConceptWindows


def propose_and_filter(
    train: ConceptWindows, sub_windows: int, server: ChatServer | None = None, description: str = ""
) -> Vocabulary:
    proposed = propose_vocabulary(profile_windows(summarize_windows(train, sub_windows)), server, description)
    return select_accepted(proposed, filter_concepts(proposed, train, sub_windows, DEFAULT_CONCEPT_COUNTS))


def propose_concepts(
    table: SeriesSource,
    target: str,
    covariates: ColumnNames = None,
    *,
    known_covariates: ColumnNames = None,
    past_covariates: ColumnNames = None,
    fill: FillPolicy | None = None,
    lookback: int = 96,
    horizon: int = 96,
    sub_windows: int | None = None,
    server: str | None = None,
    language_model: str | None = None,
    about: str = "",
    timeout: float | None = None,
    reply_tokens: int | None = None,
    free_form: bool = False,
    **reading: Unpack[ReadingArguments],
) -> Vocabulary:
    """Propose concepts for a table from its first 70% of rows.

    With `server` and `language_model`, that model proposes them. It receives the column names, `about`, and
    statistics of those rows. Otherwise they come from templates, and no data leaves the machine.

    Args:
        table: Anything that `read_panel` takes.
        target: The column to forecast.
        covariates: The columns that rules may use besides the target. The default is all numeric columns.
        known_covariates: As in `fit_concept_model`.
        past_covariates: As in `fit_concept_model`. Only look-back rules name them.
        fill: As in `fit_concept_model`.
        lookback: The number of steps that the forecaster will receive.
        horizon: The number of steps that it will forecast.
        sub_windows: The number of sub-windows, which must divide `horizon`.
        server: An OpenAI-compatible address. Its key is read from the variable DYNAPROBE_API_KEY.
        language_model: The model's name on that server.
        about: A description of the data, for the language model.
        timeout: The timeout of each request in seconds. The default is 600.
        reply_tokens: The maximum length of a reply, including any reasoning. The default is the server's.
        free_form: Whether the language model writes its own rules in one reply, which needs a large model.
            Otherwise it chooses among valid rules, in small batches.
        reading: Options of `read_series`.

    Returns:
        The concepts that pass the filter. Their method `save` writes a file that you can edit.
    """
    chat_server = ChatServer.from_options(server, language_model, timeout, reply_tokens, free_form)
    options = {
        "about": about or None,
        "timeout": timeout,
        "reply_tokens": reply_tokens,
        "free_form": free_form or None,
    }
    for option, value in options.items():
        if value is not None and not chat_server:
            raise DynaprobeError(
                f'"{option}" is for a language model. Set "server" and "language_model" too, or leave it out.'
            )
    arguments = PanelArguments(
        **reading, known_covariates=known_covariates, past_covariates=past_covariates, fill=fill
    )
    # With future_known, rules for the horizon may name all covariates that are not past covariates.
    train = UserTable.read(
        table, target, covariates, lookback, horizon, arguments, future_known=True
    ).build_windows("train")
    design = FUTURE.with_changes(sub_windows=sub_windows).adapt_to_windows(train)
    return propose_and_filter(train, design.count_sub_windows(horizon), chat_server, about)
